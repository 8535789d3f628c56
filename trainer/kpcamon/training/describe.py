"""A model in words, as `train` and `inspect` print it."""

import math
import textwrap

from kpcamon.history.quality import describe as quality_lines
from kpcamon.text.wording import duration, listed, moment
from kpcamon.training.diagnosis.summaries import mode_lines, prediction_lines
from kpcamon.training.summary import Summary
from kpcamon_agent.core.model import Model

_WIDTH = 110


def describe(model: Model, summary: Summary) -> str:
    sections = {
        "History": [*quality_lines(summary.quality), *_use(model, summary)],
        "Tried": _trials(summary),
        "Learned": _learned(model, summary),
        "False alarms": _false_alarms(model, summary),
        "Smallest lasting shift that raises the alarm": _sensitivities(summary),
        "Prediction": prediction_lines(summary.prediction) if summary.prediction else [],
        "Fault modes": mode_lines(summary.modes) if summary.modes else [],
        "Take note": [*_cautions(summary), *summary.notes],
    }
    lines = [f"Model {model.id}: {len(model.sensors)} sensors, a step every {duration(model.grid.period)}"]
    for title, section in sections.items():
        if section:
            lines += ["", title]
            lines += [
                textwrap.fill(line, _WIDTH, initial_indent="  ", subsequent_indent="    ") for line in section
            ]
    return "\n".join(lines)


def _use(model: Model, summary: Summary) -> list[str]:
    def when(seconds: float) -> str:
        return moment(seconds) if summary.timed else f"row {seconds / model.grid.period + 1:.0f}"

    span = f", from {when(summary.start)} to {when(summary.end)} UTC" if summary.timed else ""
    lines = [f"{summary.steps:,} steps{span}; learned from {summary.learned_from:,}"]
    unused = {
        "switched off": summary.off,
        "excluded": summary.excluded,
        "left out, with too few sensors reporting": summary.stale,
        "set aside as spikes": summary.spikes,
    }
    lines += [
        f"{count:,} steps ({count / summary.steps:.1%}) {why}" for why, count in unused.items() if count
    ]
    longest = sorted(summary.set_aside, key=lambda each: -each.steps)
    for each in sorted(longest[:8], key=lambda each: each.start):
        lines.append(f"Set aside as abnormal: {when(each.start)} to {when(each.end)}, led by {each.sensor}")
    if longest[8:]:
        lines.append(f"Set aside as abnormal: {len(longest[8:])} shorter stretches")
    return lines


def _trials(summary: Summary) -> list[str]:
    lines = ["σ / median distance  whitened  window  components  faults found"]
    for trial in summary.trials:
        whitened = "yes" if trial.whiten else "no"
        lines.append(
            f"{trial.width:>19g}{whitened:>10}{trial.window:>8}{trial.components:>12}{trial.found:>14.1%}"
            + "  chosen" * trial.chosen
        )
    faults = "labelled faults" if summary.judged_by_labels else "small faults put into held-out steps"
    lines.append(
        f"The winner finds most of the {faults} at equal false alarms. A near tie goes to the plainer one, "
        "and a longer window must find 10 points more, since it delays alarms."
    )
    weights = ", ".join(f"{weight:g} found {found:.0%}" for weight, found in summary.smoothing_trials)
    return [*lines, f"Smoothing weights, on lasting shifts (a near tie goes to the slowest): {weights}"]


def _learned(model: Model, summary: Summary) -> list[str]:
    projection, window, rule = model.projection, model.window, model.alarm
    kernel = projection.kernel
    shape = f", σ = {math.sqrt(0.5 / kernel.gamma):.3g}" if kernel.kind == "rbf" else ""
    method = {
        "exact": f"exact, on {len(projection.anchors)} support samples",
        "nystroem": f"Nyström, on {len(projection.anchors)} anchors",
        "random_features": f"{2 * len(projection.anchors)} random features",
    }[projection.method]
    if projection.method != "exact":
        method += f", with an approximation error of {summary.approximation_error:.2%}"
    lines = [
        f"Kernel: {kernel.kind}{shape}; {method}",
        f"Components: {projection.n_components}, with {projection.explained.sum():.1%} of the variance",
        f"Window: {window.length} steps, every {window.hop} ({', '.join(window.features)})",
        f"Drift: smoothing weight {model.drift.weight:g}; operating regions: {len(model.reference.weights)}",
        "Limits: T² {:.4g}, SPE {:.4g}, drift {:.4g}".format(*model.limits),
        f"Alarm: raised by {rule.raise_after} windows in a row over a limit, "
        f"cleared by {rule.clear_after} under {rule.clear_below:.0%} of every limit",
    ]
    if off := model.off:
        lines.append(f"Off: while {model.columns[off.column][1]} {'<' if off.below else '>'} {off.value:g}")
    return lines


def _false_alarms(model: Model, summary: Summary) -> list[str]:
    lines = [
        f"Budget: {summary.budget * 100:g}% of healthy time. On held-out steps: {summary.held_out_share:.2%} "
        f"in alarm, or {summary.alarms_per_week:.2g} alarms per week"
    ]
    judged = summary.learned_from * model.grid.period
    if judged < 7 * 86400:
        lines.append(
            f"That is measured on {duration(judged)}: what the history never showed may still raise one."
        )
    return lines


def _sensitivities(summary: Summary) -> list[str]:
    cells = [f"{each.column} ±{each.smallest_shift:.3g}" for each in summary.sensitivities]
    width = max(map(len, cells)) + 2
    across = max(1, (_WIDTH - 2) // width)
    return [
        "".join(cell.ljust(width) for cell in cells[i : i + across]).rstrip()
        for i in range(0, len(cells), across)
    ]


def _cautions(summary: Summary) -> list[str]:
    lines = []
    if slow := [each.column for each in summary.sensitivities if each.slow]:
        lines.append(
            f"The history is too short to show the range of these slow sensors: {listed(slow)}. They get "
            "wide limits, and are watched for sudden change. A longer history tightens them."
        )
    if constant := [
        each.column for each in summary.sensitivities if each.constant and "unseen" not in each.column
    ]:
        lines.append(f"Constant in the history, so any move raises the alarm: {listed(constant)}.")
    return lines
