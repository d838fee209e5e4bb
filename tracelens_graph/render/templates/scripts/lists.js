"use strict";

// Long lists: each shows the first of its items that match its search and its section's category.

function describeCount(shown, found, total) {
  if (found === total) return !total ? "None." : shown < total ? `${shown} of ${total}` : "";
  return found ? `${shown} of ${found} that match` : "Nothing matches.";
}

for (const list of all(".list")) {
  const [search, more, count] = ["input", ".more", ".count"].map((selector) => list.querySelector(selector));
  const filter = list.closest("section").querySelector(".category-filter");
  const first = Number(list.dataset.first);
  const texts = new Map();
  let limit = first;

  function textOf(item) {
    if (!texts.has(item)) {
      const parts = all("td:is(.text, .category, .code), .words", item);
      texts.set(item, parts.map((part) => part.textContent).join(" ").toLowerCase());
    }
    return texts.get(item);
  }

  function matching() {
    const words = search?.value.toLowerCase().match(/\S+/g) ?? [];
    const inCategory = all(".item", list).filter((item) => !filter?.value || item.dataset.category === filter.value);
    return inCategory.filter((item) => words.every((word) => textOf(item).includes(word)));
  }

  function show() {
    const [items, found] = [all(".item", list), matching()];
    const shown = new Set(found.slice(0, limit));
    for (const item of items) item.hidden = !shown.has(item);
    // A heading shows if any item under it does.
    let heading;
    for (const each of all(".heading, .item", list)) {
      if (each.matches(".heading")) (heading = each).hidden = true;
      else if (heading && !each.hidden) heading.hidden = false;
    }
    more.hidden = shown.size === found.length;
    count.textContent = describeCount(shown.size, found.length, items.length);
  }

  for (const field of [search, filter].filter(Boolean)) {
    field.addEventListener(eventOf(field), () => {
      limit = first;
      show();
    });
  }
  more.addEventListener("click", () => {
    const next = matching()[limit];
    limit *= 4;
    show();
    next.tabIndex = -1;
    next.focus({ preventScroll: true }); // the button may be gone
  });
  list.addEventListener("sorted", show);
  list.addEventListener("reveal", ({ target }) => {
    const item = target.closest(".item");
    if (!matching().includes(item)) setField(search, "");
    if (!matching().includes(item)) setField(filter, "");
    limit = Math.max(limit, matching().indexOf(item) + 1);
    show();
    expand(item, true);
  });
  show();
  list.classList.add("ready");
}
