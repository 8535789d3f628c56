// Places on the timeline as words and as ticks, in the history's zone whatever the reader's own.
"use strict";

const DAY = 86400;
const TICK_SECONDS = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY];
const TICK_MONTHS = [1, 2, 3, 6, 12, 24, 60, 120, 600];

const escaped = (text) => text.replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);

// The last of the sorted items whose key is at most `value`, or else the first.
function lastUpTo(items, key, value) {
  let [low, high] = [0, items.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (key(items[middle]) <= value) low = middle;
    else high = middle - 1;
  }
  return items[low];
}

class Timeline {
  constructor(data) {
    Object.assign(this, data);
    this.runs = data.runs.map(([name, start, length, first]) => ({ name, start, end: start + length, shift: first - start }));
    this.several = this.runs.length > 1;
  }

  offset(time) {
    return lastUpTo(this.offsets, ([since]) => since, time)[1];
  }

  // The reading of the zone's clocks, or the row's number.
  clock(time) {
    return this.timed ? time + this.offset(time) : time / this.period + 1;
  }

  // As plotly's markup.
  words(place) {
    const run = lastUpTo(this.runs, (each) => each.start, place + this.period / 1000);
    const clock = this.clock(place + run.shift);
    const when = this.timed ? stamp(clock).slice(0, this.period < 1 ? 23 : 19) : `row ${Math.round(clock).toLocaleString("en")}`;
    return this.several ? `Run ${escaped(run.name)}, ${when}` : when;
  }

  // The time axis for a range that is `width` pixels wide, and the marks that name its runs.
  layout([from, to], width) {
    const pixel = (to - from) / width;
    const runs = this.runs.filter((run) => run.end > from && run.start < to);
    const parts = this.calendar ? [{ start: 0, end: this.span, shift: this.runs[0].shift }] : runs;
    const ticks = parts.flatMap((run) => {
      const room = this.calendar || !this.several ? 0 : 35 * pixel; // or two runs' ticks would touch
      const [start, end] = [Math.max(from, run.start + room), Math.min(to, run.end - room)];
      const times = start < end ? this.ticks(start + run.shift, end + run.shift, 62 * pixel) : [];
      return times.map(([time, text]) => [time - run.shift, text]);
    });
    const title = !ticks.length && this.several ? "Runs, side by side" : this.timed ? `Time (${this.zone})` : "Row";
    const xaxis = { type: "linear", range: [from, to], tickangle: 0, title: { text: title } };
    [xaxis.tickvals, xaxis.ticktext] = [0, 1].map((part) => ticks.map((tick) => tick[part]));

    const [annotations, edges] = [[], []];
    let free = from;
    for (const run of this.several ? runs : []) {
      const start = Math.max(from, run.start);
      if (start < free) continue;
      const name = run.name.length > 24 ? `…${run.name.slice(-23)}` : run.name;
      const text = runs.length > width / 60 ? name : `Run ${name}`;
      annotations.push({ text: escaped(text), x: start, xanchor: "left", yref: "paper", y: 1, yanchor: "bottom", showarrow: false });
      edges.push(`M${run.start},0V1`);
      free = start + (7 * text.length + 8) * pixel;
    }
    const shapes = edges.length ? [{ type: "path", path: edges.join(""), yref: "paper", line: { color: "var(--grey)", width: 1 } }] : [];
    return { xaxis, annotations, shapes };
  }

  // Round times at least `apart` seconds apart, each with its text.
  ticks(start, end, apart) {
    const [first, last] = [this.clock(start), this.clock(end)];
    const multiples = (step, from, to) =>
      Array.from({ length: Math.floor(to / step) - Math.ceil(from / step) + 1 }, (_, i) => (Math.ceil(from / step) + i) * step);
    if (!this.timed) {
      const least = Math.max(1, apart / this.period);
      const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
      return multiples(step, first, last).map((row) => [(row - 1) * this.period, row.toLocaleString("en")]);
    }
    const step = TICK_SECONDS.find((each) => each >= apart);
    const months = TICK_MONTHS.find((each) => each * 30 * DAY >= apart) ?? TICK_MONTHS.at(-1);
    const month = (clock) => 12 * new Date(1000 * clock).getUTCFullYear() + new Date(1000 * clock).getUTCMonth();
    const clocks = step
      ? multiples(step, first, last)
      : multiples(months, month(first - 1) + 1, month(last)).map((each) => Date.UTC(Math.floor(each / 12), each % 12) / 1000);
    // Each has a second line that says which day or year it is in, where that is news.
    const lines = clocks.map((clock) => {
      const [, day, name, year, time] = new Date(1000 * clock).toUTCString().split(" ");
      if (step < DAY) return [time.slice(0, step < 60 ? 8 : 5), `${+day} ${name} ${year}`];
      return [step ? `${+day} ${name}` : name, year];
    });
    return clocks.map((clock, i) => [
      clock - this.offset(clock - this.offset(clock)),
      lines[i][1] === lines[i - 1]?.[1] ? lines[i][0] : lines[i].join("<br>"),
    ]);
  }
}

function stamp(clock) {
  return new Date(Math.round(1000 * clock)).toISOString().replace("T", " ");
}
