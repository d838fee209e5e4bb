"use strict";

// Draws each panel's chosen figure in the page's colours.

// Listed one by one, so that no release of plotly adds a button that sends the data elsewhere.
const PLOT_CONFIG = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };

function plotTemplate() {
  const style = getComputedStyle(document.body);
  const [card, ink, soft, line, warn] = ["card", "ink", "soft", "line", "warn"].map((name) => style.getPropertyValue(`--${name}`).trim());
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true, ticks: "outside", tickcolor: card, title: { standoff: 6, font: { size: 11 } } };
  return {
    data: { scatter: [{ marker: { opacity: 0.85, line: { color: card, width: 0.7 } } }], bar: [{ marker: { line: { width: 0 } } }] },
    layout: {
      font: { family: style.fontFamily, size: 11, color: soft },
      title: { font: { size: 13, color: warn }, x: 0.01 },
      paper_bgcolor: card,
      plot_bgcolor: card,
      margin: { l: 10, r: 10, t: 26, b: 10 },
      showlegend: true,
      legend: { itemsizing: "constant", traceorder: "normal", orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
      hovermode: "closest",
      hoverlabel: { bgcolor: card, bordercolor: line, align: "left", namelength: -1, font: { color: ink, size: 12 } },
      xaxis: axis,
      yaxis: axis,
    },
  };
}

function draw(plot, figure, category) {
  const data = figure.data.filter(({ name }) => !category || !name || name === category);
  const mark = markIn({ data });
  Plotly.newPlot(plot, [...data, ...mark], { ...figure.layout, template: plotTemplate() }, PLOT_CONFIG);
  plot.on("plotly_click", ({ points: [{ customdata: op }] }) => op === undefined || jump(`#dot-${op}`, plot));
}

for (const [id, figures] of Object.entries(JSON.parse(document.getElementById("figures").textContent))) {
  if (!figures.length) continue;
  const section = document.getElementById(id);
  const filter = section.querySelector(".category-filter");
  const drawChosen = () =>
    all(".plot", section).forEach((plot, at) => plot.parentElement.hidden || draw(plot, figures[at], filter?.value));
  section.addEventListener("chosen", drawChosen);
  filter?.addEventListener("change", drawChosen);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawChosen);
  if (id === "roofline") setUpDots(section, figures);
  setTimeout(drawChosen); // one at a time, so that the page shows and answers meanwhile
}
