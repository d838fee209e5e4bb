"use strict";

// Tables whose headers sort them. The table gets the event "sorted".

const collator = new Intl.Collator("en", { numeric: true });

function sortTable(table, header, firstOrder) {
  const numeric = header.matches(".number, .share, .fraction");
  const before = header.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  all("[aria-sort]", table).forEach((each) => each.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const compare = numeric
    ? (a, b) => a.dataset.value - b.dataset.value
    : (a, b) => collator.compare(a.textContent, b.textContent);
  const unknown = (cell) => cell.matches(".unknown");
  const sorted = [...firstOrder].sort((first, second) => {
    const [a, b] = [first, second].map((item) => item.rows[0].cells[header.cellIndex]);
    // What is unknown comes last in both directions.
    return unknown(a) || unknown(b) ? unknown(a) - unknown(b) : compare(a, b) * (descending ? -1 : 1);
  });
  table.append(...sorted); // the headers stay in place, and so does the focus
  table.dispatchEvent(new Event("sorted", { bubbles: true }));
}

for (const table of all("table")) {
  const firstOrder = [...table.tBodies];
  for (const button of all("thead button", table)) {
    button.addEventListener("click", () => sortTable(table, button.parentElement, firstOrder));
  }
}
