"use strict";

// The roofline's dots. Picking one marks it, and lists it with the dots that it overlaps, so that each can be reached.

let pickedOp;

/** Returns a figure's dots, each with its op's row. */
function dotsOf(figure) {
  return figure.data.flatMap(({ customdata = [], name, x, y, marker }) =>
    customdata.map((op, at) => ({ op, category: name, x: x[at], y: y[at], size: marker.size[at] })),
  );
}

/** Returns the series that marks the picked dot; none if the figure lacks it. */
function markIn(figure) {
  const color = getComputedStyle(document.body).getPropertyValue("--ink");
  return dotsOf(figure)
    .filter(({ op }) => op === pickedOp)
    .map(({ x, y, size }) => ({
      x: [x],
      y: [y],
      name: "picked",
      mode: "markers",
      hoverinfo: "skip",
      showlegend: false,
      marker: { symbol: "square-open", size: size + 10, color, opacity: 1, line: { width: 2 } },
    }));
}

/** Returns the ops whose dots touch the picked one, at the plot's present size and zoom. */
function overlapping(plot, figure, category) {
  const dots = dotsOf(figure).filter((dot) => !category || dot.category === category);
  const picked = dots.find(({ op }) => op === pickedOp);
  const { width, height } = plot.querySelector(".nsewdrag").getBoundingClientRect();
  const pixels = (ratio, { range: [low, high] }, length) => (Math.log10(ratio) / (high - low)) * length;
  const distance = ({ x, y }) =>
    Math.hypot(pixels(x / picked.x, plot.layout.xaxis, width), pixels(y / picked.y, plot.layout.yaxis, height));
  return dots.filter((dot) => distance(dot) < (dot.size + picked.size) / 2).map(({ op }) => op);
}

function setUpDots(section, figures) {
  const [filter, plots, entries] = [section.querySelector(".category-filter"), all(".plot", section), all("#dots li")];
  section.addEventListener("reveal", ({ target }) => {
    if (!target.dataset.op) return;
    pickedOp = Number(target.dataset.op);
    const found = figures.map((figure) => dotsOf(figure).find(({ op }) => op === pickedOp));
    const shown = plots.findIndex((plot) => !plot.parentElement.hidden);
    const at = found[shown] ? shown : found.findIndex(Boolean);
    if (filter.value !== found[at].category) setField(filter, "");
    choose(section, at);
    const near = overlapping(plots[at], figures[at], filter.value);
    for (const entry of entries) entry.hidden = !near.includes(Number(entry.dataset.op));
    target.parentElement.prepend(target);
  });
}
