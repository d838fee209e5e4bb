"use strict";

// Choosers: each shows one of its section's views.
for (const chooser of document.querySelectorAll(".chooser")) {
  const section = chooser.closest("section");
  const buttons = [...chooser.querySelectorAll("button")];
  const choose = (chosen) => {
    section.querySelectorAll(".choice").forEach((choice, at) => (choice.hidden = at !== chosen));
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === chosen));
    section.dispatchEvent(new Event("chosen"));
  };
  buttons.forEach((button, at) => button.addEventListener("click", () => choose(at)));
  chooser.addEventListener("change", () => choose(chooser.selectedIndex));
}

// The op table. Each op is a tbody, with its row and its details; only those in view are in the document.
(() => {
  const table = document.querySelector("#ops table");
  if (!table) return;
  const FIRST_ROWS = 25;
  const [search, count, more] = ["op-search", "op-count", "op-more"].map((id) => document.getElementById(id));
  const headers = [...table.tHead.rows[0].cells];
  const byTime = [...table.tBodies].map((body) => ({
    body,
    cells: body.rows[0].cells,
    words: [...body.querySelectorAll(".text, .category, .code, dd")].map((part) => part.textContent).join(" ").toLowerCase(),
  }));
  let ops = byTime;
  let limit = FIRST_ROWS;

  function show() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = ops.filter((op) => words.every((word) => op.words.includes(word)));
    const shown = found.slice(0, limit);
    table.replaceChildren(table.tHead, ...shown.map((op) => op.body));
    count.textContent = `${shown.length} of ${found.length}${search.value.trim() ? " that match" : ""}`;
    more.hidden = shown.length === found.length;
  }

  // What is unknown comes last in both directions.
  function sort(header, column) {
    const numeric = header.matches(".number, .share, .fraction");
    const before = header.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : numeric;
    headers.forEach((each) => each.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = numeric
      ? (a, b) => a.dataset.value - b.dataset.value
      : (a, b) => collator.compare(a.textContent, b.textContent);
    const unknown = (cell) => cell.matches(".unknown, :empty");
    ops = [...byTime].sort((first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      return unknown(a) || unknown(b) ? unknown(a) - unknown(b) : compare(a, b) * (descending ? -1 : 1);
    });
    show();
  }

  function expand(body, open = body.rows[1].hidden) {
    body.rows[1].hidden = !open;
    body.rows[0].setAttribute("aria-expanded", open);
  }

  function reveal(row) {
    const op = byTime[row];
    search.value = "";
    limit = Math.max(limit, ops.indexOf(op) + 1);
    show();
    expand(op.body, true);
    op.body.scrollIntoView({ block: "center" });
    op.body.rows[0].focus({ preventScroll: true });
  }

  headers.forEach((header, column) => header.addEventListener("click", () => sort(header, column)));
  search.addEventListener("input", () => {
    limit = FIRST_ROWS;
    show();
  });
  more.addEventListener("click", () => {
    limit *= 4;
    show();
  });
  for (const { body } of byTime) {
    body.rows[0].addEventListener("click", () => getSelection().isCollapsed && expand(body));
    body.rows[0].addEventListener("keydown", (event) => event.key === "Enter" && expand(body));
  }
  for (const link of document.querySelectorAll('a[href^="#op-"]')) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      reveal(Number(link.hash.slice("#op-".length)));
    });
  }
  document.addEventListener("reveal-op", (event) => reveal(event.detail));
  show();
})();
