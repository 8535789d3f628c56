// Unpacks the page's data and sets it going. The body gets `data-drawn` once every figure stands.
"use strict";

async function unpack() {
  const bytes = Uint8Array.from(atob(document.getElementById("data").textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function hasWebGL() {
  const context = document.createElement("canvas").getContext("webgl");
  context?.getExtension("WEBGL_lose_context")?.loseContext();
  return Boolean(context);
}

// A WebGL canvas is wiped once it has been shown, and so prints blank. Paper gets a copy of a fresh frame.
function addStill(plot) {
  const { glplot } = plot._fullLayout.scene._scene;
  glplot.redraw();
  const still = Object.assign(glplot.canvas.cloneNode(), { className: "still" });
  still.getContext("2d").drawImage(glplot.canvas, 0, 0);
  glplot.canvas.after(still);
}

function listen(figures, list) {
  for (const button of document.querySelectorAll("[data-zoom]")) {
    const [left, right] = JSON.parse(button.dataset.zoom); // the new ends, as shares of the present range
    button.addEventListener("click", () => {
      const [from, to] = figures.range;
      figures.zoom([from + left * (to - from), from + right * (to - from)]);
    });
  }
  for (const button of document.querySelectorAll("[data-range]")) {
    const [from, to, column] = JSON.parse(button.dataset.range);
    button.addEventListener("click", () => {
      figures.zoom([from, to]);
      if (column !== undefined) figures.reveal(column);
    });
  }
  // A phone resizes whenever its address bar slides away, so only a new width counts.
  addEventListener("resize", () => figures.redraw((plot) => plot.layout.width !== plot.clientWidth));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => figures.redraw());
  // The page takes the paper's width and colours first, so that the figures are drawn for it and not shrunk.
  for (const [event, printing] of [["beforeprint", true], ["afterprint", false]]) {
    addEventListener(event, () => {
      document.documentElement.classList.toggle("paper", printing);
      list?.forPrint(printing);
      figures.redraw();
      for (const still of document.querySelectorAll(".still")) still.remove();
      if (printing) figures.plots.filter((plot) => plot.layout.scene).forEach(addStill);
    });
  }
}

async function start() {
  const figures = new Figures(await unpack());
  const card = document.getElementById("episodes");
  listen(figures, card && new EntryList(card, figures));
  for (const plot of document.querySelectorAll(".plot:not([data-webgl])")) {
    await figures.add(plot);
    await new Promise((resume) => setTimeout(resume)); // the page stays usable meanwhile
  }
  // WebGL takes longest to start, so its figures come last.
  const webgl = hasWebGL();
  for (const plot of document.querySelectorAll(".plot[data-webgl]")) {
    if (webgl) await figures.add(plot);
    else {
      chooserOf(plot)?.parentElement.remove();
      plot.replaceWith(element("p", { className: "note" }, "This figure needs WebGL, which this browser lacks or has switched off."));
    }
  }
  document.body.dataset.drawn = "";
}

start();
