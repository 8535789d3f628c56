"""A model in words, as `train` and `inspect` print it. An engineer's four questions come first."""

import textwrap
from itertools import compress

from kpcamon.history.quality import describe as quality_lines
from kpcamon.text.wording import count, duration, listed, moment
from kpcamon.training.diagnosis.summaries import mode_lines, prediction_lines
from kpcamon.training.summary import Sensitivity, Summary
from kpcamon_agent.core.lineage import Change, total_moved
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.residuals.behaviour import Role

_WIDTH = 110
_SHIFT_LINES = 3  # on the first screen; a longer table follows further down
_MOST_LISTED = 8  # stretches set aside, and overhauls
_DAY, _DAYS_A_MONTH = 86_400, 30
_WHY = {"abnormal": "abnormal", "wear": "wear that ended in a repair", "failure": "a logged failure"}
_ROLES: dict[Role, str] = {
    "sensor": "Watched",
    "input": "Inputs, which explain the others and are never blamed",
    "setting": "Settings, for which a new value is a notice",
    "counter": "Counters, for the prediction alone",
}


def describe(model: Model, summary: Summary, details: bool = False) -> str:
    """`details` adds what is inside the detector."""
    shifts = _in_columns([f"{each.column} ±{each.smallest_shift:.3g}" for each in summary.sensitivities])
    sections = {
        "What is watched": _watched(model, summary),
        "What would be noticed": _noticed(model, summary, shifts),
        "How often it may cry wolf": false_alarms(model, summary),
        "What to do next": _next_steps(model, summary),
        "The smallest shift of every sensor": shifts if len(shifts) > _SHIFT_LINES else [],
        "Prediction": prediction_lines(summary.prediction) if summary.prediction else [],
        "Fault modes": mode_lines(summary.modes) if summary.modes else [],
        "Accepted as normal since training": lineage(model),
        "Accepted before this training": [_accepted(change) for change in summary.accepted[-_MOST_LISTED:]],
        "History": history_lines(model, summary),
        "Inside the detector": _inside_the_detector(model) if details else [],
    }
    lines = [
        f"Model {model.id}: {count(len(model.sensors), 'sensor')}, a step every "
        f"{duration(model.grid.period)}, trained on {history_length(model, summary)}"
    ]
    for title, section in sections.items():
        if section:
            lines += ["", title, *map(_wrapped, section)]
    return "\n".join(lines)


def history_length(model: Model, summary: Summary) -> str:
    """Such as "60 days of 10 machines". The time of pooled machines is not added up."""
    if summary.timed:
        seconds = summary.steps * model.grid.period / summary.machines
        length = duration(min(seconds, summary.end - summary.start + model.grid.period))
    else:
        length = count(summary.steps, "row")
    return f"{length} of {summary.machines:,} machines" if summary.machines > 1 else length


def _watched(model: Model, summary: Summary) -> list[str]:
    names = model.column_names
    owners = [sensor.name for sensor in model.sensors for _ in sensor.columns]
    lines = []
    for role, title in _ROLES.items():
        having = [each == role for each in model.detector.behaviour.roles]
        if sensors := list(dict.fromkeys(compress(owners, having))):
            lines.append(f"{title}: {listed(sensors, 12 if role == 'sensor' else 30)}")
    if model.grid.angles:
        lines.append(f"Angles, which wrap at 360: {listed([owners[each] for each in model.grid.angles])}")
    if dropped := [each.name for each in summary.quality.dropped]:
        lines.append(f"Not watched, for the reasons under History: {listed(dropped)}")
    if model.off:
        lines.append(f"Nothing is watched while {model.off.written(names)}")
    stops = model.detector.stops
    if stops.least_zeros <= (stops.zero_below > 0).sum():
        lines.append(f"With {stops.least_zeros:.0f} or more sensors at zero, the machine counts as off")
    return lines


def _noticed(model: Model, summary: Summary, shifts: list[str]) -> list[str]:
    names = model.column_names
    lines = ["A lasting shift of this size or more raises the alarm, in each sensor's own unit:"]
    lines += shifts[:_SHIFT_LINES]
    if len(shifts) > _SHIFT_LINES:
        lines.append(f"All {len(summary.sensitivities):,} are listed below.")
    if model.shifts:
        chosen = [f"{name} ±{size:g}" for name, size in model.shifts.items()]
        lines.append(f"Shifts set with --shift: {listed(chosen, 30)}")
    if model.fixed_limits:
        limits = [limit.written(names) for limit in model.fixed_limits]
        lines.append(f"Fixed limits, which no accept or retraining moves: {listed(limits, 30)}")
    return [*lines, *_phase_times(model), *slow_sensors(summary)]


def _phase_times(model: Model) -> list[str]:
    if not model.phases:
        return []
    names, clock = model.column_names, model.phases.clock
    paces = {pace.phase: pace for pace in model.phases.paces}
    lines = []
    for phase, name in enumerate(names[clock.first : clock.first + clock.count]):
        found = "not timed, since it is rare or its length varies widely"
        if pace := paces.get(phase):
            found = f"usually {duration(pace.usual[-1])}, and late after {duration(pace.longest[-1])}"
            if pace.marks:
                found += f", or sooner if {names[pace.column]} lags"
        lines.append(f"Time while {name}: {found}")
    return lines


def slow_sensors(summary: Summary) -> list[str]:
    slow = [f"{each.column} (±{each.smallest_drift:.3g})" for each in summary.sensitivities if each.slow]
    if not slow:
        return []
    return [
        f"The history is too short to show the range of these slow sensors: {listed(slow)}. A gradual "
        "move of less than that is only a warning. A longer history tightens them."
    ]


def false_alarms(model: Model, summary: Summary) -> list[str]:
    """What the forward test found, what the user's own shifts cost, and what no test on a history shows."""
    costly = [each for each in summary.sensitivities if (each.alarms_a_month or 0) >= 0.1]
    return [
        _forward_test(model, summary),
        *map(_cost_of_shift, costly),
        "A history cannot show what it does not hold. Another season, a new load or a recalibrated sensor "
        "can raise an alarm that stands until you accept the change or retrain.",
    ]


def _forward_test(model: Model, summary: Summary) -> str:
    if summary.alarms_a_month is None or not summary.tested_days:
        return "This model holds no forward test. Train it again to get one."
    months = summary.tested_days / _DAYS_A_MONTH
    alarms = round(summary.alarms_a_month * months)
    if not summary.timed:
        rows = count(summary.tested_days * _DAY / model.grid.period, "row")
        return (
            f"A forward test on {rows}, each judged by earlier rows alone, raised {count(alarms, 'alarm')}."
        )
    tested = duration(summary.tested_days * _DAY / summary.machines)
    if summary.machines > 1:
        tested += " of each machine"
    sentence = (
        f"{_rate(summary.alarms_a_month)}: a forward test on {tested}, judged by earlier data alone, "
        f"raised {alarms or 'none'}."
    )
    if months < 1:
        sentence += " A test of under a month gives only a rough figure."
    return sentence


def _cost_of_shift(sensitivity: Sensitivity) -> str:
    return (
        f"The shift of ±{sensitivity.smallest_shift:.3g} on {sensitivity.column} is within its noise, which "
        f"adds about {_rate(sensitivity.alarms_a_month or 0)}. A larger --shift gives fewer."
    )


def _rate(alarms_a_month: float) -> str:
    number = f"{alarms_a_month:.2g}" if alarms_a_month < 10 else f"{alarms_a_month:,.0f}"
    return f"{number} {'alarm' if number == '1' else 'alarms'} a month"


def _next_steps(model: Model, summary: Summary) -> list[str]:
    steps = [*_limits_already_broken(model), *_moved_baselines(summary), *summary.notes]
    if summary.set_aside:
        steps.append("Check that the stretches set aside, under History, were not healthy running.")
    steps.append("Try the model on later data: kpcamon report MODEL.onnx later.csv -o report.html")
    steps.append("Then name it in the gateway's agent.yaml, and test that with kpcamon-agent check.")
    return steps


def _moved_baselines(summary: Summary) -> list[str]:
    lines = []
    if drifts := [f"{each.sensor} {each.size:+.3g} {each.machine}".strip() for each in summary.drifts]:
        lines.append(
            f"The history drifts: {listed(drifts, _MOST_LISTED)} by its end. That was taken for wear, so the "
            "model stands at the first healthy level, and may raise the alarm at once. If the machine is "
            "healthy, give its latest days the kind `normal` in the log, and train again."
        )
    if sensors := list(dict.fromkeys(each.sensor for each in summary.lasting_steps if not each.confirmed)):
        lines.append(
            f"Check the lasting steps of {listed(sensors)}, under History. The model takes the latest level "
            "as healthy. If a step was a fault, leave out the time since then with --exclude."
        )
    if sensors := list(dict.fromkeys(each.sensor for each in summary.possible_steps)):
        lines.append(
            f"The steps of {listed(sensors)}, under History, were left in and widen the limits, because this "
            "machine's sensors wander. If one was a recalibration, log it as a `change` and train again."
        )
    return lines


def _limits_already_broken(model: Model) -> list[str]:
    behaviour, lines = model.detector.behaviour, []
    for limit in model.fixed_limits:
        low, high = behaviour.low[limit.column], behaviour.high[limit.column]
        broken = high > limit.value if limit.below else low < limit.value
        if broken:
            lines.append(
                f"Check the limit {limit.written(model.column_names)}, which is what a healthy machine must "
                f"keep to. The history read {low:.3g} to {high:.3g}, so healthy running may raise the alarm."
            )
    return lines


def history_lines(model: Model, summary: Summary) -> list[str]:
    """What training did with the history, and how it was read."""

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
    for why, steps in unused.items():
        if steps:
            lines.append(f"{steps:,} steps ({steps / summary.steps:.1%}) {why}")

    longest_first = sorted(summary.set_aside, key=lambda each: -each.steps)
    for each in sorted(longest_first[:_MOST_LISTED], key=lambda each: each.start):
        led = f"led by {each.sensor}" if each.sensor else "with no sign beforehand"
        where = f" in {each.machine}" if each.machine else ""
        lines.append(f"Set aside as {_WHY[each.why]}{where}: {when(each.start)} to {when(each.end)}, {led}")
    if shorter := longest_first[_MOST_LISTED:]:
        lines.append(f"Set aside as abnormal: {len(shorter)} shorter stretches")

    for overhaul in summary.overhauls[-_MOST_LISTED:]:
        if overhaul.moved is None:
            found = "too little has followed to show its effect; run `kpcamon rebaseline` once it has"
        else:
            found = f"moved {moves(overhaul.moved) or 'nothing'}"
        whose = f" of {overhaul.machine}" if overhaul.machine else ""
        lines.append(f"Overhaul{whose} at {when(overhaul.time)}: {found}")

    for step in summary.lasting_steps[-_MOST_LISTED:]:
        where = f" in {step.machine}" if step.machine else ""
        told = "confirmed" if step.confirmed else "not in the log"
        lines.append(f"Lasting step{where} at {when(step.time)}: {step.sensor} {step.size:+.3g} ({told})")
    if earlier := summary.lasting_steps[:-_MOST_LISTED]:
        lines.append(f"Lasting steps: {len(earlier)} earlier ones")

    for step in summary.possible_steps[-_MOST_LISTED:]:
        where = f" in {step.machine}" if step.machine else ""
        lines.append(f"Lasting step{where} at {when(step.time)}: {step.sensor} {step.size:+.3g} (left in)")

    spreads = zip(model.column_names, summary.sisters, strict=False)
    if offsets := [f"{name} ±{spread:.2g}" for name, spread in spreads if spread]:
        lines.append(
            f"The units differ by offsets, which were taken off: {listed(offsets)}. Limits are wider "
            "by as much, until `kpcamon rebaseline` or `kpcamon-agent accept` gives a unit its own baseline."
        )
    return lines + quality_lines(summary.quality)


def lineage(model: Model) -> list[str]:
    lines = [_accepted(change) for change in model.changes]
    if total := total_moved(model.changes):
        lines.append(f"Moved in all since training: {moves(total, len(total))}")
    return lines


def _accepted(change: Change) -> str:
    return f"From model {change.parent}, on {change.steps:,} steps to {moment(change.end)} UTC: {change}"


def moves(amounts: dict[str, float], most: int = _MOST_LISTED) -> str:
    return listed([f"{name} {amount:+.3g}" for name, amount in amounts.items()], most)


def _inside_the_detector(model: Model) -> list[str]:
    detector, rule, names = model.detector, model.alarm, model.column_names
    projection, kernel = detector.kernel.projection, detector.kernel.projection.kernel
    width = "" if kernel.kind == "linear" else f", σ = {(2 * kernel.gamma) ** -0.5:.3g}"
    curved = listed([names[column] for column in detector.behaviour.regression.curved])
    lines = [
        f"Kernel PCA: {kernel.kind}{width}, {projection.method}, {count(len(projection.anchors), 'anchor')}",
        f"Components: {projection.n_components}, with {projection.explained.sum():.1%} of the variance",
        f"Expected values: straight lines, with curves for {curved or 'no sensor'}",
        "Limits: T² {:.4g}, SPE {:.4g}, drift {:.4g}".format(*model.limits),
        f"Alarm: raised by {count(rule.raise_after, 'step')} in a row with drift over its limit "
        f"or SPE over {detector.kernel_limits.action:.4g}; "
        f"cleared by {rule.clear_after} with a severity under {rule.clear_below:g}",
    ]
    if (starts := detector.starts).reach.any():
        moved = listed(list(compress(names, starts.reach)))
        lines.append(f"Settling: for {duration(starts.settle)} after a start, with wider limits for {moved}")
    return lines


def _in_columns(cells: list[str]) -> list[str]:
    width = max(map(len, cells)) + 2
    across = max(1, (_WIDTH - 2) // width)
    rows = [cells[first : first + across] for first in range(0, len(cells), across)]
    return ["".join(cell.ljust(width) for cell in row).rstrip() for row in rows]


def _wrapped(line: str) -> str:
    """An option such as --off-when is never split, so that it can be copied."""
    return textwrap.fill(line, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
