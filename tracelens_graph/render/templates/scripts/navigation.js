"use strict";

// Jumps within the page. Each has an address, and Back returns to the place, search and filter before it.
// The target gets the event "reveal" first, so that whatever hides it can show it.

const placesLeft = new Map(); // by the state of their history entry: a function that returns there

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  all(".target").forEach((earlier) => earlier.classList.remove("target"));
  target?.dispatchEvent(new Event("reveal", { bubbles: true }));
  target?.classList.add("target");
  return target;
}

function arrive() {
  const target = reveal();
  if (!target) return;
  const withPlot = target.closest("#roofline");
  withPlot?.scrollIntoView({ block: "nearest" });
  target.scrollIntoView({ block: withPlot ? "nearest" : "start" });
  const focused = target.querySelector(":scope > tr [aria-expanded]") ?? target;
  if (focused === target) target.tabIndex = -1;
  focused.focus({ preventScroll: true });
}

/** Returns a function that brings back the fields, the focus, and `origin` to its height in the window. */
function rememberPlace(origin) {
  const fields = all(".category-filter, .list input").map((field) => [field, field.value]);
  const anchor = origin.closest("header") ? document.body : origin; // the header does not scroll
  const { top } = anchor.getBoundingClientRect();
  return () => {
    for (const [field, value] of fields) setField(field, value);
    origin.dispatchEvent(new Event("reveal", { bubbles: true }));
    scrollBy(0, anchor.getBoundingClientRect().top - top);
    origin.focus({ preventScroll: true });
  };
}

function jump(hash, origin) {
  if (hash !== location.hash) {
    const state = performance.timeOrigin + performance.now();
    placesLeft.set(state, rememberPlace(origin));
    history.replaceState(state, "");
    history.pushState(null, "", hash);
  }
  arrive();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  jump(link.hash, link);
});

addEventListener("popstate", ({ state }) => {
  const returnThere = placesLeft.get(state);
  if (returnThere) reveal();
  // After the browser's own scrolling, which knows nothing of the rows that have opened since.
  setTimeout(returnThere ?? arrive);
});
addEventListener("DOMContentLoaded", arrive);
