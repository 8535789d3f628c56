// Draws the figures that the page carries as data. The body gets `data-drawn` once all of them stand.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);

const AXIS = { automargin: true, gridcolor: "rgba(31,41,51,0.08)", ticklabelstandoff: 4, zeroline: false, title: { standoff: 8 } };
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#323f4b" },
    margin: { l: 50, r: 12, t: 28, b: 40 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal", itemsizing: "constant" },
    hovermode: "closest",
    xaxis: AXIS,
    yaxis: AXIS,
  },
};
// The buttons are named one by one, since plotly's own choice includes one that uploads the chart.
const CONFIG = { displaylogo: false, scrollZoom: false, doubleClick: "reset", modeBarButtons: [["toImage", "resetViews"]] };

function hasWebGL() {
  const context = document.createElement("canvas").getContext("webgl");
  context?.getExtension("WEBGL_lose_context")?.loseContext();
  return Boolean(context);
}

function replaceWithNote(plot, text) {
  document.getElementById(`${plot.id}-view`)?.parentElement.remove();
  plot.replaceWith(Object.assign(document.createElement("p"), { className: "note", textContent: text }));
}

// Charts along the timeline zoom together.
const timeCharts = ["control", "readings", "prediction"].map((id) => document.getElementById(id)).filter(Boolean);
let zoom = null;

function zoomTo(range) {
  zoom = range;
  const behind = timeCharts.filter((plot) => plot.layout && String(plot.layout.xaxis.range) !== String(range));
  return Promise.all(behind.map((plot) => Plotly.relayout(plot, { "xaxis.range": [...range] })));
}

function unpacked(item) {
  if (item === null || typeof item !== "object") return item;
  if (Array.isArray(item)) return item.map(unpacked);
  if ("pooled" in item) return report.pool[item.pooled];
  return Object.fromEntries(Object.entries(item).map(([key, value]) => [key, unpacked(value)]));
}

// A 3-D figure keeps its camera from one view to the next, and a chart its zoom.
async function draw(plot, index) {
  const { data, layout } = unpacked(report.figures[plot.id][index]);
  if (layout.scene) layout.scene.uirevision = "kept";
  await Plotly.react(plot, data, { ...layout, template: TEMPLATE }, CONFIG);
  if (zoom) await zoomTo(zoom);
}

function fit(plot) {
  if (plot.layout && plot.clientWidth) Plotly.relayout(plot, { width: plot.clientWidth, height: plot.clientHeight });
}

async function drawAll() {
  const webgl = hasWebGL();
  // WebGL takes longest to start, so its figures come last.
  const plots = [".plot:not([data-webgl])", ".plot[data-webgl]"].flatMap((kind) => [...document.querySelectorAll(kind)]);
  for (const plot of plots) {
    if ("webgl" in plot.dataset && !webgl) {
      replaceWithNote(plot, "This figure needs WebGL, which this browser lacks or has switched off.");
      continue;
    }
    const chooser = document.getElementById(`${plot.id}-view`);
    await draw(plot, chooser?.selectedIndex ?? 0);
    chooser?.addEventListener("change", () => draw(plot, chooser.selectedIndex));
    if (timeCharts.includes(plot)) plot.on("plotly_relayout", () => zoomTo([...plot.layout.xaxis.range]));
    await new Promise((resume) => setTimeout(resume)); // the page stays usable meanwhile
  }
  document.body.dataset.drawn = "";
}

function fitAll() {
  document.querySelectorAll(".plot").forEach(fit);
}

addEventListener("resize", fitAll);
matchMedia("print").addEventListener("change", fitAll);
drawAll();
