// Draws the figures that the page carries as data. Those along the timeline zoom together.
"use strict";

// The buttons are named one by one, since plotly's own choice includes one that uploads the chart.
const CONFIG = { displaylogo: false, scrollZoom: false, showTips: false, doubleClick: "reset", modeBarButtons: [["toImage", "resetViews"]] };
const DOUBLE_CLICK = 400; // ms
const TIMED_CONFIG = { ...CONFIG, doubleClick: false, doubleClickDelay: DOUBLE_CLICK, showAxisDragHandles: false, modeBarButtons: [["toImage"]] };
const MARGIN = { l: 132, r: 12, b: 60 }; // alike in all timed figures, so that they line up
const NARROW = 500;
const ARROWS = { ArrowLeft: -1, ArrowRight: 1 };

function template() {
  const axis = { automargin: true, gridcolor: "var(--grid)", ticklabelstandoff: 4, zeroline: false, title: { standoff: 8, font: { size: 13 } } };
  const layout = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12.1, color: "var(--ink)" },
    paper_bgcolor: "var(--card)",
    plot_bgcolor: "var(--card)",
    modebar: { bgcolor: "var(--card)", color: "var(--grey)", activecolor: "var(--ink)" },
    margin: { l: 50, r: 12, t: 28, b: 40 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal", itemsizing: "constant" },
    hovermode: "closest",
    hoverlabel: { align: "left" },
    xaxis: axis,
    yaxis: axis,
  };
  return { layout };
}

// Gives the style sheet's colours their present values, in place. Text that only looks like one stays.
function painted(item, style, isColour = false) {
  if (typeof item === "string") return isColour && item.startsWith("var(") ? style.getPropertyValue(item.slice(4, -1)).trim() : item;
  if (item === null || typeof item !== "object" || (Array.isArray(item) && !isColour && typeof item[0] !== "object")) return item;
  for (const key of Object.keys(item)) {
    if (key !== "z") item[key] = painted(item[key], style, Array.isArray(item) ? isColour : key.includes("color"));
  }
  return item;
}

// The y range that holds the lines between two places.
function fitted(data, [from, to]) {
  const reaches = (x, i) => (x[i + 1] ?? x[i]) >= from && (x[i - 1] ?? x[i]) <= to;
  const valuesOf = (test) => data.flatMap(({ x, y }) => y.filter((value, i) => value !== null && test(x, i)));
  const within = valuesOf((x, i) => x[i] >= from && x[i] <= to);
  const inside = within.length > 2 * data.length ? within : valuesOf(reaches);
  if (!inside.length) return undefined;
  const [low, high] = [Math.min(...inside), Math.max(...inside)];
  const room = 0.06 * (high - low) || 0.01 * Math.abs(high) || 1;
  return [low - room, high + room];
}

class Figures {
  constructor(report) {
    this.report = report;
    this.timeline = report.timeline && new Timeline(report.timeline);
    this.bands = new Bands(report.entries, this.timeline);
    this.whole = this.range = [0, this.timeline?.span];
    this.chosen = null; // the entry
    this.plots = [];
  }

  unpacked(item) {
    if (item === null || typeof item !== "object") return item;
    if (Array.isArray(item)) return item.map((each) => this.unpacked(each));
    if ("pooled" in item) return this.report.pool[item.pooled];
    return Object.fromEntries(Object.entries(item).map(([key, value]) => [key, this.unpacked(value)]));
  }

  async add(plot) {
    const drawn = this.draw(plot);
    this.plots.push(plot);
    await drawn;
    chooserOf(plot)?.addEventListener("change", () => this.draw(plot));
    // A finger scrolls the page, and a tap still reaches the chart as a click.
    for (const touch of ["touchstart", "touchmove", "touchend"]) {
      plot.addEventListener(touch, (event) => event.stopPropagation(), { capture: true, passive: true });
    }
    plot.addEventListener("keydown", (event) => event.key in ARROWS && this.step(plot, ARROWS[event.key]));
    if (!("timed" in plot.dataset)) return;
    plot.on("plotly_relayout", (change) => "xaxis.range[0]" in change && this.zoom(plot.layout.xaxis.range));
    // A click may scroll the page, so it waits until it is known not to begin a double click.
    let waiting;
    plot.on("plotly_doubleclick", () => {
      clearTimeout(waiting);
      this.zoom(this.whole);
    });
    plot.on("plotly_click", ({ points: [point], event }) => {
      const band = plot.bands?.[point.curveNumber]?.[point.pointNumber];
      const column = this.bands.columns[point.data.columns?.[point.y]];
      clearTimeout(waiting);
      if (event.detail < 2) waiting = setTimeout(() => this.clicked(band, column), DOUBLE_CLICK);
    });
  }

  clicked(band, column) {
    if (band?.crowd.length > 1) this.zoomTo(band.start, band.end);
    else if (band) this.choose(band.crowd[0]);
    else if (column) this.chart(column);
  }

  // An arrow key goes to the next band of the timeline, or turns a 3-D figure.
  step(plot, direction) {
    if (plot.layout.scene) {
      const { x, y, z } = plot.layout.scene.camera.eye;
      const [cos, sin] = [Math.cos(0.3), Math.sin(0.3 * direction)];
      Plotly.relayout(plot, { "scene.camera.eye": { x: x * cos - y * sin, y: x * sin + y * cos, z } });
    } else if (plot.id === "timeline" && this.bands.byTime.length) {
      const { byTime } = this.bands;
      const now = byTime.indexOf(this.chosen);
      this.choose(byTime.at((now < 0 ? Math.min(direction, 0) : now + direction) % byTime.length));
    }
  }

  // It has drawn all but WebGL by the time that it returns, which printing relies on.
  draw(plot) {
    const index = chooserOf(plot)?.selectedIndex ?? 0;
    const { data, layout, heading } = this.unpacked(this.report.figures[plot.id][index]);
    const [width, timed] = [plot.clientWidth, "timed" in plot.dataset];
    if (heading) plot.previousElementSibling.textContent = heading;
    for (const trace of data) {
      if (trace.places) trace.text = trace.places.map((place) => this.timeline.words(place));
      if (trace.dimensions) trace.dimensions.length = Math.min(trace.dimensions.length, Math.floor(width / 85));
    }
    if (layout.scene) {
      layout.scene.uirevision = `kept at ${width}`; // the camera, from one view to the next
      for (const axis of "xyz") layout.scene.camera.eye[axis] *= Math.max(1.1, 1.1 * NARROW / width);
    }
    if (timed) this.alongTimeline(plot, index, data, layout);
    const figure = { data, layout: { ...layout, template: template(), width, height: plot.clientHeight } };
    painted(figure, getComputedStyle(plot));
    // At a new width, plotly makes room for a legend only if the legend is new too.
    if (plot.layout && plot.layout.width !== width && !("webgl" in plot.dataset)) Plotly.relayout(plot, { showlegend: false });
    return Plotly.react(plot, figure.data, figure.layout, timed ? TIMED_CONFIG : CONFIG);
  }

  alongTimeline(plot, index, data, layout) {
    const { range, timeline, bands } = this;
    const lines = data.every((trace) => trace.mode);
    // A phone has no room to spare, so there only names get the wide margin.
    const left = plot.clientWidth < NARROW ? (lines ? 62 : 84) : MARGIN.l;
    const width = Math.max(100, plot.clientWidth - left - MARGIN.r); // a hidden frame has none
    const { xaxis, annotations, shapes } = timeline.layout(range, width);
    if (plot.id === "timeline") {
      data.push(...bands.traces(layout.meta, range, width));
      plot.bands = data.map((trace) => trace.bands);
      for (const trace of data) delete trace.bands;
    }
    for (const trace of data) {
      if (trace.mode) trace.text = trace.x.map((place) => (place === null ? "" : timeline.words(place)));
      if (!trace.columns) continue;
      const times = trace.z[0].map((_, i) => timeline.words(i * trace.dx));
      trace.text = trace.columns.map((column) => times.map((time) => `${escaped(bands.columns[column])}<br>${time}`));
    }
    if (plot.id === "readings" && this.chosen?.worst && this.chosen.column === bands.columns[index]) {
      const [place, value] = this.chosen.worst;
      const marker = { symbol: "circle-open", size: 11, color: "var(--ink)", line: { width: 2 } };
      data.push({ ...data.at(-1), name: "Worst", mode: "markers", showlegend: true, x: [place], y: [value], text: [timeline.words(place)], marker });
    }
    if (lines) shapes.push(...bands.shading(range, width));
    layout.yaxis.range ??= fitted(data, range);
    for (const name of Object.keys(layout).filter((key) => key.startsWith("yaxis"))) {
      layout[name].fixedrange = true;
    }
    const legend = plot.id !== "residuals" && layout.showlegend !== false;
    Object.assign(layout, {
      xaxis: { ...layout.xaxis, ...xaxis, showgrid: plot.id !== "residuals" },
      annotations: [...(layout.annotations ?? []), ...annotations],
      shapes: [...(layout.shapes ?? []), ...shapes],
      margin: { ...MARGIN, l: left, t: (legend ? 28 : 6) + 16 * timeline.several, ...layout.margin },
      legend: { ...layout.legend, y: 1 + (4 + 16 * timeline.several) / (plot.clientHeight - 80), ...(left < MARGIN.l && { x: -0.2 }) },
      hoverdistance: lines ? 60 : 10,
    });
  }

  redraw(which = () => true) {
    return Promise.all(this.plots.filter(which).map((plot) => this.draw(plot)));
  }

  zoom([from, to]) {
    const [, span] = this.whole;
    const length = Math.min(span, Math.max(to - from, 5 * this.timeline.period));
    const start = Math.max(0, Math.min((from + to - length) / 2, span - length));
    this.range = [start, start + length];
    return this.redraw((plot) => "timed" in plot.dataset);
  }

  // A stretch with what led up to it and what followed, but nothing of another machine.
  zoomTo(start, end) {
    const room = Math.max((end - start) / 4, 30 * this.timeline.period);
    const run = this.timeline.calendar ? { start: 0, end: Infinity } : lastUpTo(this.timeline.runs, (each) => each.start, end - 0.001);
    this.zoom([Math.max(start - room, run.start), Math.min(end + room, Math.max(end, run.end), this.whole[1])]);
  }

  choose(entry) {
    this.chosen = entry;
    document.getElementById("timeline").previousElementSibling.textContent = [entry.title, ...(entry.cells?.slice(1, 5) ?? [])].filter(Boolean).join(" · ");
    this.zoomTo(entry.start - entry.lead_in, entry.end);
    this.reveal(entry.column);
  }

  // The timeline comes into view, with as much of the column's readings as there is room for.
  reveal(column) {
    this.chart(column);
    document.getElementById("timeline").scrollIntoView({ block: "nearest" });
  }

  chart(column) {
    const plot = this.plots.find((each) => each.id === "readings");
    if (!plot) return;
    if (chooserOf(plot) && this.bands.columns.includes(column)) chooserOf(plot).selectedIndex = this.bands.columns.indexOf(column);
    plot.closest(".card").scrollIntoView({ block: "nearest" });
    this.draw(plot);
  }
}

function chooserOf(plot) {
  return document.getElementById(`${plot.id}-view`);
}
