"""The report's tables of runs and of fault modes."""

from kpcamon.evaluation.episodes import ALARM
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.page import Table
from kpcamon.reporting.phrases import interval
from kpcamon.reporting.verdict import counts_down, standings
from kpcamon.text.wording import percent
from kpcamon.training.diagnosis.summaries import ModeSummary
from kpcamon.training.summary import Summary

MOST_RUNS = 500


def runs(found: Findings, summary: Summary) -> Table:
    timeline, target, rows, places = found.timeline, found.model.target, [], []
    for machine, state, _, episode in standings(found, summary)[:MOST_RUNS]:
        seconds, start = machine.end - machine.start, timeline.place(machine.runs[0], machine.start)
        estimate = "" if machine.prediction is None else interval(*machine.prediction)
        state = "No alarm" if state == "Healthy" else state
        rows.append(
            [
                machine.name,
                *[estimate] * bool(target),
                f"{state}: {found.narrator.sensor(episode)}" if episode else state,
                f"{len(machine.of_kind(ALARM)):,}",
                timeline.length(seconds),
                percent(machine.watched() / seconds),
            ]
        )
        places.append((start, start + seconds))
    life, runs = counts_down(summary), len(found.machines)
    estimate = f"Life left ({target})" if life else f"Latest estimate of {target}"
    headings = ["Run", *[estimate] * bool(target), "At its end", "Alarms", "Length", "Watched"]
    caption = "The one with least life left comes first." if life else "The most urgent comes first."
    caption += f" These are the first {MOST_RUNS}." * (runs > MOST_RUNS) + " Choose one to see it alone."
    return Table("runs", f"The {runs:,} runs", caption, headings, rows, places)


def modes(summary: ModeSummary) -> Table:
    rows = [
        [
            mode.name,
            f"{mode.rows:,}",
            "" if mode.accuracy is None else percent(mode.accuracy),
            ", ".join(mode.marks),
        ]
        for mode in summary.modes
    ]
    caption = "The kinds of fault that the model can name. An alarm that fits none of them is “unknown”."
    headings = ["Mode", "Steps learned from", "Named rightly when held out", "What marks it"]
    return Table("modes", "Fault modes", caption, headings, rows)
