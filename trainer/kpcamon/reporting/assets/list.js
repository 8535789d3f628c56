// The list of entries, a page at a time. Names reach the page as text nodes only.
"use strict";

const PAGE = 10;
const PRINTED = 100;
// In the order of the chooser's options. The entries come by urgency, and what is still on always leads.
const ORDERS = [() => 0, (a, b) => b.severity - a.severity, (a, b) => a.start - b.start];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A tag name breaks after a separator, and not within a word or a number.
function breakable(text) {
  return text.split(/(?<=[._/])(?=\p{L})/u).flatMap((piece, i) => (i ? [element("wbr"), piece] : piece));
}

class EntryList {
  constructor(card, figures) {
    const { timeline, bands } = figures;
    const zone = timeline.timed ? ` (${timeline.zone})` : "";
    Object.assign(this, { card, figures, first: 0, entries: bands.entries.filter((entry) => entry.listed) });
    const headings = [timeline.several && "Run", `From${zone}`, "To", "Lasted", "Sensor", "Details"];
    this.columns = [...headings.entries()].filter(([, heading]) => heading);
    const cells = ["What", ...headings.filter(Boolean)].map((heading) => element("th", {}, heading));
    card.querySelector("thead").append(element("tr", {}, ...cells));
    [this.status, this.previous, this.next] = card.querySelector(".pager").children;
    this.chooser = card.querySelector("select");
    this.chooser.parentElement.hidden = this.entries.length < 3;
    this.chooser.addEventListener("change", () => this.turnTo(0));
    this.previous.addEventListener("click", () => this.turnTo(this.first - PAGE));
    this.next.addEventListener("click", () => this.turnTo(this.first + PAGE));
    this.turnTo(0);
  }

  row(entry) {
    const button = element("button", { type: "button" }, entry.title);
    button.style.setProperty("--tone", entry.colour);
    const cells = this.columns.map(([index, heading]) => {
      const cell = element("td", { className: `cell-${index}` }, ...breakable(entry.cells[index]));
      cell.dataset.heading = heading.split(" ")[0];
      return cell;
    });
    const row = element("tr", { className: entry.live ? "live" : "" }, element("td", {}, button), ...cells);
    row.addEventListener("click", ({ target }) => (target === button || getSelection().isCollapsed) && this.figures.choose(entry));
    return row;
  }

  turnTo(first) {
    this.first = first;
    this.show(first, PAGE);
  }

  show(first, most) {
    const order = ORDERS[this.chooser.selectedIndex];
    const shown = [...this.entries].sort((a, b) => b.live - a.live || order(a, b)).slice(first, first + most);
    this.card.querySelector("tbody").replaceChildren(...shown.map((entry) => this.row(entry)));
    const [from, to, all] = [first + 1, first + shown.length, this.entries.length].map((number) => number.toLocaleString("en"));
    this.status.textContent = `${from} to ${to} of ${all}`;
    this.status.parentElement.hidden = shown.length === this.entries.length;
    this.previous.disabled = first === 0;
    this.next.disabled = first + most >= this.entries.length;
  }

  // Paper cannot be paged through, so it starts at the top and has every entry that is still on.
  forPrint(printing) {
    if (printing) this.show(0, Math.max(PRINTED, this.entries.filter((entry) => entry.live).length));
    else this.turnTo(this.first);
  }
}
