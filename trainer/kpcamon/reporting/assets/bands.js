// Entries as bands: in the timeline's lanes, and faintly behind the other charts.
"use strict";

const [LEAST_BAND, WIDEST_CROWD] = [3, 45]; // pixels
const SHADED = ["Alarm", "Warning", "No data", "Too few sensors", "Switched off"];

class Bands {
  constructor({ fields, rows, columns, labels }, timeline) {
    Object.assign(this, { columns, labels, timeline });
    this.entries = rows.map((row) => Object.fromEntries(fields.map((field, i) => [field, row[i]])));
    // By title, the most urgent last so that it is drawn on top. A part of an entry is a piece of its own.
    this.pieces = new Map();
    for (const entry of [...this.entries].reverse()) {
      if (!this.pieces.has(entry.title)) this.pieces.set(entry.title, []);
      const parts = entry.parts.length ? entry.parts : [[entry.start, null, null]];
      parts.forEach(([start, column], part) =>
        this.pieces.get(entry.title).push({ entry, part, column, start, end: parts[part + 1]?.[0] ?? entry.end }),
      );
    }
    for (const pieces of this.pieces.values()) pieces.sort((a, b) => a.start - b.start);
  }

  // None is too short to see. Those that would then lie on one another become one band, with a `crowd`.
  within(title, [from, to], width) {
    const [least, widest] = [LEAST_BAND, WIDEST_CROWD].map((pixels) => (pixels * (to - from)) / width);
    const brief = (piece) => piece.end - piece.start < least;
    const bands = [];
    for (const piece of this.pieces.get(title) ?? []) {
      if (piece.end <= from || piece.start >= to) continue;
      const last = bands.at(-1);
      const left = Math.max(from, Math.min(piece.start, to - least));
      const right = Math.min(to, Math.max(piece.end, left + least));
      const jostles = last && left < last.right && last.right - last.left < widest && brief(piece) && (last.crowd || brief(last));
      if (jostles || piece.start < last?.end) {
        last.crowd ??= new Set([last.entry]);
        last.crowd.add(piece.entry);
        [last.right, last.end] = [Math.max(last.right, right), Math.max(last.end, piece.end)];
      } else bands.push({ ...piece, left, right });
    }
    return bands;
  }

  hover({ entry, crowd, start, end, column }) {
    const [from, to] = [start, end].map((place) => this.timeline.words(place));
    if (crowd?.size > 1) {
      const some = [...crowd].slice(0, 4).filter(({ cells }) => cells.length);
      const lines = some.map(({ cells: [, since, , lasted, sensor] }) => escaped(`${since}, ${lasted} ${sensor}`));
      return [`<b>${escaped(entry.title)}</b>, ${crowd.size.toLocaleString("en")} times`, `from ${from}`, `to ${to}`, ...lines].join("<br>");
    }
    const [run, since, until, lasted] = entry.cells.length ? entry.cells.map(escaped) : ["", from, to, ""];
    const lines = [`<b>${escaped(entry.title)}</b> ${lasted}`, this.timeline.several && run && `Run ${run}`];
    lines.push(`from ${since}`, entry.live ? until : `to ${until}`);
    if (column !== null && !crowd) lines.push(this.columns[column] + (entry.parts.length > 1 ? `, from ${from}` : ""));
    return lines.filter(Boolean).join("<br>");
  }

  traces(lanes, range, width) {
    const pixel = (range[1] - range[0]) / width;
    return [...this.pieces].map(([title, [{ entry }]]) => {
      const bands = this.within(title, range, width);
      const label = (band) => (band.crowd?.size > 1 ? "" : band.column === null ? escaped(title) : this.labels[band.column]);
      return {
        type: "bar",
        orientation: "h",
        name: escaped(title),
        showlegend: entry.lane === lanes.at(-1), // the other lanes name their bands
        base: bands.map((band) => band.left),
        x: bands.map((band) => band.right - band.left),
        y: bands.map(() => lanes.indexOf(entry.lane)),
        width: 0.8,
        text: bands.map((band) => (7 * label(band).length + 8 < (band.right - band.left) / pixel ? label(band) : "")),
        textposition: "inside",
        insidetextanchor: "middle",
        constraintext: "none",
        textangle: 0,
        hovertext: bands.map((band) => this.hover(band)),
        hoverinfo: "text",
        marker: {
          color: entry.colour,
          line: { color: "var(--card)", width: bands.map((band) => (band.part ? 1 : 0)) },
          pattern: { shape: bands.map((band) => (band.crowd?.size > 1 ? "/" : "")), fillmode: "overlay", fgcolor: "var(--card)" },
        },
        bands,
      };
    });
  }

  shading(range, width) {
    return SHADED.flatMap((title) => {
      const bands = this.within(title, range, width);
      if (!bands.length) return [];
      const path = bands.map(({ left, right }) => `M${left},0V1H${right}V0Z`).join("");
      return { type: "path", path, yref: "paper", layer: "below", fillcolor: bands[0].entry.colour, opacity: 0.14, line: { width: 0 } };
    });
  }
}
