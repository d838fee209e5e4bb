"use strict";

// The small controls: choosers, category filters, rows that open, and copy buttons.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const eventOf = (field) => (field.matches("select") ? "change" : "input");

/** Sets a field as if the user had, so that whatever listens to it follows. */
function setField(field, value) {
  if (!field || field.value === value) return;
  field.value = value;
  field.dispatchEvent(new Event(eventOf(field)));
}

/** Shows one of a section's views, and tells the section with the event "chosen". */
function choose(section, chosen) {
  all(".choice", section).forEach((choice, at) => (choice.hidden = at !== chosen));
  all(".chooser button", section).forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
  all("select.chooser", section).forEach((select) => (select.selectedIndex = chosen));
  section.dispatchEvent(new Event("chosen"));
}

for (const chooser of all(".chooser")) {
  const section = chooser.closest("section");
  all("button", chooser).forEach((button, at) => button.addEventListener("click", () => choose(section, at)));
  chooser.addEventListener("change", () => choose(section, chooser.selectedIndex));
}

for (const filter of all(".category-filter")) {
  filter.addEventListener("change", () => all(".category-filter").forEach((other) => setField(other, filter.value)));
}

/** Opens or closes the details of a table's row. */
function expand(item, open) {
  const details = item.querySelector(".details");
  if (!details) return;
  details.hidden = !(open ?? details.hidden);
  item.querySelector("[aria-expanded]").setAttribute("aria-expanded", !details.hidden);
}

async function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // a page from a plain HTTP server has no clipboard
  }
}

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("tr")?.querySelector("[aria-expanded]");
  const isSelectingText = !getSelection().isCollapsed && !opener?.contains(target);
  if (target.matches(".copy")) {
    copy(target);
  } else if (opener && !isSelectingText) {
    expand(opener.closest(".item"));
    opener.focus({ preventScroll: true });
  }
});
