"use strict";

// Draws each panel's chosen figure in the page's colours.
(() => {
  const panels = JSON.parse(document.getElementById("figures").textContent);
  // Listed one by one, so that no release of plotly adds a button that sends the data elsewhere.
  const config = { responsive: true, displaylogo: false, modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]] };

  function template() {
    const style = getComputedStyle(document.body);
    const [card, ink, soft, line] = ["card", "ink", "soft", "line"].map((name) => style.getPropertyValue(`--${name}`).trim());
    const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true, ticks: "outside", tickcolor: card, title: { standoff: 6, font: { size: 11 } } };
    return {
      data: { scatter: [{ marker: { opacity: 0.85, line: { color: card, width: 0.7 } } }], bar: [{ marker: { line: { width: 0 } } }] },
      layout: {
        font: { family: style.fontFamily, size: 11, color: soft },
        paper_bgcolor: card,
        plot_bgcolor: card,
        margin: { l: 10, r: 10, t: 22, b: 10 },
        showlegend: true,
        legend: { itemsizing: "constant", traceorder: "normal", orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
        hovermode: "closest",
        hoverlabel: { bgcolor: card, bordercolor: line, align: "left", namelength: -1, font: { color: ink, size: 12 } },
        xaxis: axis,
        yaxis: axis,
      },
    };
  }

  async function draw(plot, { data, layout }) {
    await Plotly.newPlot(plot, data, { ...layout, template: template() }, config);
    plot.on("plotly_click", ({ points: [{ customdata: row }] }) => {
      if (Number.isInteger(row)) document.dispatchEvent(new CustomEvent("reveal-op", { detail: row }));
    });
  }

  for (const [id, figures] of Object.entries(panels)) {
    const section = document.getElementById(id);
    if (!figures.length || !section) continue;
    const drawChosen = () =>
      section.querySelectorAll(".plot").forEach((plot, at) => plot.parentElement.hidden || draw(plot, figures[at]));
    section.addEventListener("chosen", drawChosen);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawChosen);
    drawChosen();
  }
})();
