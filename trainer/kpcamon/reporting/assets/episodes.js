// The table of alarm episodes, a page at a time. Names reach the page as text nodes only.
"use strict";

const PAGE = 10;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function showEpisodes(episodes, card) {
  const { names, timeline } = episodes;
  let place = 0;
  const starts = episodes.start.map((step) => (place += step));
  const date = (milliseconds) => new Date(milliseconds).toISOString().slice(0, -1).replace("T", " ");
  const number = (value, digits) => value.toLocaleString("en", { maximumSignificantDigits: digits });

  function when(i) {
    const time = starts[i] + timeline.shifts[episodes.run[i]];
    return timeline.timed ? date(time).slice(0, -4) : `row ${number(Math.round(time / timeline.period) + 1, 15)}`;
  }

  function lasted(i) {
    const length = episodes.length[i] + timeline.period;
    if (!timeline.timed) return `${number(Math.round(length / timeline.period), 15)} rows`;
    const units = [["days", 864e5, 2], ["h", 36e5, 1], ["min", 6e4, 1], ["s", 1e3, 0]];
    const [unit, size] = units.find(([, size, least]) => length >= least * size);
    return `${number(length / size, 3)} ${unit}`;
  }

  function others(i) {
    const notable = [1, 2].filter((rank) => episodes.shares[rank][i] >= 5);
    return notable.map((rank) => `${names.sensors[episodes.sensors[rank][i]]} (${episodes.shares[rank][i]}%)`).join(", ");
  }

  function link(i) {
    const button = element("button", when(i));
    button.addEventListener("click", () => {
      const margin = Math.max(episodes.length[i] / 2, 30 * timeline.grain);
      const range = [starts[i] - margin, starts[i] + episodes.length[i] + margin];
      zoomTo(range.map((edge) => (timeline.calendar ? date(edge) : edge / timeline.period + 1)));
      document.getElementById("control").scrollIntoView({ block: "center" });
    });
    return button;
  }

  const columns = [
    names.runs.length > 1 && ["Run", (i) => names.runs[episodes.run[i]]],
    [timeline.timed ? "Start (UTC)" : "Start", link],
    ["Most to blame", (i) => element("span", element("b", names.columns[episodes.column[i]]), ` (${episodes.shares[0][i]}%)`)],
    ["Read", (i) => number(episodes.readings[i][0], 12)],
    ["Expected", (i) => number(episodes.readings[i][1], 12)],
    ["Severity", (i) => number(episodes.severity[i], 3)],
    ["Lasted", lasted],
    ["End", (i) => names.endings[episodes.ending[i]]],
    names.modes.length && ["Mode", (i) => names.modes[episodes.mode[i]]],
    ["Also", others],
  ].filter(Boolean);

  const byTime = [...starts.keys()];
  const orders = [[...byTime].sort((a, b) => episodes.severity[b] - episodes.severity[a]), byTime];
  const chooser = card.querySelector("select");
  const [status, previous, next] = card.querySelector(".pager").children;
  let first = 0;

  function turnTo(row) {
    first = row;
    const shown = orders[chooser.selectedIndex].slice(first, first + PAGE);
    const rows = shown.map((i) => element("tr", ...columns.map(([, cell]) => element("td", cell(i)))));
    card.querySelector("tbody").replaceChildren(...rows);
    status.textContent = `${number(first + 1, 15)} to ${number(first + shown.length, 15)} of ${number(starts.length, 15)}`;
    previous.disabled = first === 0;
    next.disabled = first + PAGE >= starts.length;
  }

  card.querySelector("thead").append(element("tr", ...columns.map(([heading]) => element("th", heading))));
  status.parentElement.hidden = starts.length <= PAGE;
  chooser.addEventListener("change", () => turnTo(0));
  previous.addEventListener("click", () => turnTo(first - PAGE));
  next.addEventListener("click", () => turnTo(first + PAGE));
  turnTo(0);
}

if (report.episodes) showEpisodes(report.episodes, document.getElementById("episodes"));
