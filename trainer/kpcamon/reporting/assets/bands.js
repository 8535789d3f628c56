// Entries as bands: in the timeline's lanes, and faintly behind the other charts.
"use strict";

const [LEAST_BAND, WIDEST_CROWD] = [3, 45]; // pixels
const SHADED = ["Alarm", "Nuisance alarm", "Warning", "No data", "Too few sensors", "Switched off"];

class Bands {
  constructor({ fields, rows, columns, labels }, timeline) {
    Object.assign(this, { columns, timeline });
    this.labels = new Map(columns.map((column, i) => [column, labels[i]]));
    this.entries = rows.map((row) => Object.fromEntries(fields.map((field, i) => [field, row[i]])));
    const drawn = this.entries.filter((entry) => entry.lane);
    this.byTime = [...drawn].sort((a, b) => a.start - b.start);
    // The most urgent title comes last, so that it is drawn on top.
    this.byTitle = new Map(drawn.reverse().map((entry) => [entry.title, []]));
    for (const entry of this.byTime) this.byTitle.get(entry.title).push(entry);
  }

  // None is too short to see. Those that would then lie on one another become one band, whose `crowd` has them all.
  within(title, [from, to], width) {
    const [least, widest] = [LEAST_BAND, WIDEST_CROWD].map((pixels) => (pixels * (to - from)) / width);
    const brief = ({ start, end }) => end - start < least;
    const bands = [];
    for (const entry of this.byTitle.get(title) ?? []) {
      const { start, end } = entry;
      if (end < from || start > to) continue;
      const last = bands.at(-1);
      const left = Math.max(from, Math.min(start, to - least));
      const right = Math.min(to, Math.max(end, left + least));
      const jostles = last && left < last.right && last.right - last.left < widest && brief(entry) && (last.crowd.length > 1 || brief(last));
      if (jostles || start < last?.end) {
        last.crowd.push(entry);
        [last.right, last.end] = [Math.max(last.right, right), Math.max(last.end, end)];
      } else bands.push({ crowd: [entry], start, end, left, right });
    }
    return bands;
  }

  // As lines of plotly's markup.
  words({ crowd, start, end }) {
    const [from, to] = [start, end].map((place) => this.timeline.words(place));
    const [{ title, cells, live }] = crowd;
    if (crowd.length > 1) {
      const some = crowd.slice(0, 4).filter((entry) => entry.cells);
      const lines = some.map(({ cells: [, since, , lasted, sensor] }) => escaped(`${since}, ${lasted} ${sensor}`));
      return [`<b>${escaped(title)}</b>, ${crowd.length.toLocaleString("en")} times`, `from ${from}`, `to ${to}`, ...lines];
    }
    const [run, since, until, lasted, sensor] = cells?.map(escaped) ?? ["", from, to, ""];
    const times = until ? [`from ${since}`, live ? until : `to ${until}`] : [`at ${since}`];
    return [`<b>${escaped(title)}</b> ${lasted}`, this.timeline.several && run && `Run ${run}`, ...times, sensor].filter(Boolean);
  }

  // The sensors of a band or, in a lane that several kinds share, its kind.
  label({ crowd }) {
    const [{ title, lane, column, first_column }] = crowd;
    if (crowd.some((entry) => entry.column !== column)) return "";
    const sensors = [first_column, column].filter(Boolean).map((name) => this.labels.get(name) ?? name);
    return sensors.join(", then ") || (lane === title ? "" : title);
  }

  traces(lanes, range, width) {
    const pixel = (range[1] - range[0]) / width;
    return [...this.byTitle].map(([title, [{ lane, colour }]]) => {
      const bands = this.within(title, range, width);
      // A label stands in its band, or else after it if the lane has room.
      const positions = bands.map((band, i) => {
        const room = (7 * this.label(band).length + 8) * pixel;
        if (room < band.right - band.left) return "inside";
        return lane === title && band.right + room < (bands[i + 1]?.left ?? range[1]) ? "outside" : "none";
      });
      return {
        type: "bar",
        orientation: "h",
        name: escaped(title),
        showlegend: lane === lanes.at(-1), // the other lanes name their bands
        base: bands.map((band) => band.left),
        x: bands.map((band) => band.right - band.left),
        y: bands.map(() => lanes.indexOf(lane)),
        width: 0.8,
        text: bands.map((band) => escaped(this.label(band))),
        textposition: positions,
        insidetextanchor: "middle",
        constraintext: "none",
        textangle: 0,
        hovertext: bands.map((band) => this.words(band).join("<br>")),
        hoverinfo: "text",
        marker: { color: colour, pattern: { shape: bands.map((band) => (band.crowd.length > 1 ? "/" : "")), fillmode: "overlay", fgcolor: "var(--card)" } },
        bands,
      };
    });
  }

  shading(range, width) {
    return SHADED.flatMap((title) => {
      const bands = this.within(title, range, width);
      if (!bands.length) return [];
      const path = bands.map(({ left, right }) => `M${left},0V1H${right}V0Z`).join("");
      return { type: "path", path, yref: "paper", layer: "below", fillcolor: bands[0].crowd[0].colour, opacity: 0.14, line: { width: 0 } };
    });
  }
}
