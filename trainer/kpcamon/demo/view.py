"""What the demo shows: a live panel on a terminal, and plain lines anywhere else."""

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from kpcamon.demo.stack import Scrape

FULL_BAR = 3.0  # times the limit


def status(page: Scrape) -> str:
    if page.value("alarm"):
        return "ALARM"
    state = next((name for name, on in page.by("state", "state").items() if on), "warming_up")
    return "healthy" if state == "scoring" else state.replace("_", " ")


def blame(page: Scrape) -> str:
    shares = page.by("sensor", "contribution_ratio")
    if not shares or not page.value("alarm"):
        return ""
    sensor = max(shares, key=shares.__getitem__)
    read, expected = (page.by("sensor", name)[sensor] for name in ("sensor_value", "sensor_expected"))
    return f"{sensor} reads {read:.4g} where {expected:.4g} is expected"


class View:
    def __init__(self, console: Console, live: Live | None) -> None:
        self._console, self._live, self._status = console, live, ""

    def show(self, page: Scrape, minute: int, readings: dict[str, float], truth: str) -> None:
        """Each change of status is a line that stays; the panel below it shows the present."""
        now = status(page)
        if now != self._status:
            self._status = now
            line = f"minute {minute:3}: {now}" + (f": {why}" if (why := blame(page)) else "")
            self._console.print(line, style="bold red" if now == "ALARM" else "")
        if self._live:
            self._live.update(_panel(page, minute, readings, truth), refresh=True)


def _panel(page: Scrape, minute: int, readings: dict[str, float], truth: str) -> RenderableType:
    sensors = Table.grid(padding=(0, 2))
    sensors.add_column(style="dim")
    sensors.add_column(justify="right", width=8)
    for name, value in readings.items():
        sensors.add_row(name, f"{value:.2f}")

    statistics = Table.grid(padding=(0, 1))
    for title, name in (("T²", "t2"), ("SPE", "spe"), ("Drift", "drift"), ("Severity", "severity")):
        ratio = (page.value(name) or 0) / (page.value(f"{name}_limit") or 1)
        colour = "red" if ratio > 1 else "green"
        bar = ProgressBar(FULL_BAR, ratio, width=18, complete_style=colour, finished_style=colour)
        statistics.add_row(title, bar, "" if page.value(name) is None else f"{ratio:5.1f} × limit")

    both = Table.grid(padding=(0, 4))
    both.add_row(sensors, statistics)
    colour = {"ALARM": "red", "healthy": "green"}.get(status(page), "blue")
    verdict = Text.assemble((f" {status(page)} ", f"bold reverse {colour}"), " ", blame(page))
    title = f"pump, minute {minute}"
    return Panel(Group(verdict, "", both), title=title, subtitle=truth, border_style=colour, width=78)
