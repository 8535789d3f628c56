// Draws the figures that the page carries as data. Those along the timeline zoom together.
"use strict";

// The buttons are named one by one, since plotly's own choice includes one that uploads the chart.
const CONFIG = { displaylogo: false, scrollZoom: false, showTips: false, doubleClick: "reset", modeBarButtons: [["toImage", "resetViews"]] };
const TIMED_CONFIG = { ...CONFIG, doubleClick: false, showAxisDragHandles: false, modeBarButtons: [["toImage"]] };
const MARGIN = { l: 132, r: 12, b: 60 }; // alike in all timed figures, so that they line up
const NARROW = 500;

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
    this.worst = null; // the reading to ring: its column, place and value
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
    if (!("timed" in plot.dataset)) return;
    plot.on("plotly_relayout", (change) => "xaxis.range[0]" in change && this.zoom(plot.layout.xaxis.range));
    plot.on("plotly_doubleclick", () => this.zoom(this.whole));
    plot.on("plotly_click", ({ points: [point] }) => {
      const band = plot.bands?.[point.curveNumber]?.[point.pointNumber];
      if (band?.crowd?.size > 1) this.show(band.start, band.end);
      else if (band) this.choose(band.entry, band.part);
      else if (point.data.columns) this.chart(point.data.columns[point.y]);
    });
  }

  // It has drawn all but WebGL by the time that it returns, which printing relies on.
  draw(plot) {
    const index = chooserOf(plot)?.selectedIndex ?? 0;
    const { data, layout, heading } = this.unpacked(this.report.figures[plot.id][index]);
    const [width, timed] = [plot.clientWidth, "timed" in plot.dataset];
    plot.previousElementSibling.textContent = heading ?? "";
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
      trace.text = trace.columns.map((column) => times.map((time) => `${bands.columns[column]}<br>${time}`));
    }
    if (plot.id === "readings" && this.worst?.[0] === index) {
      const [, place, value] = this.worst;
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
  show(start, end) {
    const room = Math.max((end - start) / 4, 30 * this.timeline.period);
    const run = this.timeline.calendar ? { start: 0, end: Infinity } : lastUpTo(this.timeline.runs, (each) => each.start, start + 0.001);
    return this.zoom([Math.max(start - room, run.start), Math.min(end + room, Math.max(end, run.end), this.whole[1])]);
  }

  choose(entry, part = entry.lead) {
    const [, column, worst] = entry.parts[part] ?? [];
    this.worst = worst ? [column, ...worst] : null;
    this.show(entry.start, entry.end);
    return this.chart(column);
  }

  chart(column) {
    const plot = this.plots.find((each) => each.id === "readings");
    if (!plot) return;
    if (chooserOf(plot) && column != null) chooserOf(plot).selectedIndex = column;
    plot.closest(".card").scrollIntoView({ block: "nearest" });
    return this.draw(plot);
  }
}

function chooserOf(plot) {
  return document.getElementById(`${plot.id}-view`);
}
