"""A model in words, as `train` and `inspect` print it."""

import textwrap
from itertools import compress

from kpcamon.history.quality import describe as quality_lines
from kpcamon.text.wording import count, duration, listed, moment
from kpcamon.training.diagnosis.summaries import mode_lines, prediction_lines
from kpcamon.training.summary import Summary
from kpcamon_agent.core.kpca.behaviour import Role
from kpcamon_agent.core.lineage import total_moved
from kpcamon_agent.core.model import Model

_WIDTH = 110
_WHY = {"abnormal": "abnormal", "wear": "wear that ended in a stop", "failure": "a logged failure"}


def describe(model: Model, summary: Summary) -> str:
    sections = {
        "History": [*quality_lines(summary.quality), *_use(model, summary)],
        "Roles": _roles(model),
        "Learned": _learned(model),
        "Accepted as normal since training": lineage(model),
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
        f"{steps:,} steps ({steps / summary.steps:.1%}) {why}" for why, steps in unused.items() if steps
    ]
    longest = sorted(summary.set_aside, key=lambda each: -each.steps)
    for each in sorted(longest[:8], key=lambda each: each.start):
        led = f"led by {each.sensor}" if each.sensor else "with no sign beforehand"
        where = f" in {each.machine}" * bool(each.machine)
        lines.append(f"Set aside as {_WHY[each.why]}{where}: {when(each.start)} to {when(each.end)}, {led}")
    if longest[8:]:
        lines.append(f"Set aside as abnormal: {len(longest[8:])} shorter stretches")
    for overhaul in summary.overhauls[-8:]:
        moves = listed([f"{name} {amount:+.3g}" for name, amount in (overhaul.moved or {}).items()])
        found = f"moved {moves or 'nothing'}"
        if overhaul.moved is None:
            found = "too little has followed to show its effect; run `kpcamon rebaseline` once it has"
        lines.append(
            f"Overhaul{f' of {overhaul.machine}' * bool(overhaul.machine)} at {when(overhaul.time)}: {found}"
        )
    if spreads := [
        f"{name} ±{each:.2g}" for name, each in zip(model.column_names, summary.sisters, strict=False) if each
    ]:
        lines.append(
            f"The units differ by offsets, which were taken off: {listed(spreads)}. Limits are wider "
            "by as much, until `kpcamon rebaseline` or the agent gives a unit a baseline of its own."
        )
    return lines


def _roles(model: Model) -> list[str]:
    behaviour, owners = model.detector.behaviour, [each.name for each in model.sensors for _ in each.columns]
    titles: dict[Role, str] = {
        "sensor": "Watched",
        "input": "Inputs, which explain the others and are never blamed",
        "setting": "Settings, for which a new value is a notice",
        "counter": "Counters, for the prediction alone",
    }
    groups = {title: list(compress(owners, behaviour.having(role))) for role, title in titles.items()}
    groups["Angles, which wrap at 360"] = [owners[column] for column in behaviour.angles]
    return [f"{title}: {listed(list(dict.fromkeys(names)), 30)}" for title, names in groups.items() if names]


def _learned(model: Model) -> list[str]:
    detector, rule, names = model.detector, model.alarm, model.column_names
    anchors, explained = detector.behaviour.anchors, detector.trajectory.explained
    curved = listed([names[column] for column in anchors.curved])
    lines = [
        f"Kernel: {count(len(anchors.points), 'anchor')}. "
        + (f"It follows the curves of {curved}" if curved else "Straight lines serve every sensor"),
        f"Components: {len(explained)}, with {explained.sum():.1%} of the variance",
        "Limits: T² {:.4g}, SPE {:.4g}, drift {:.4g}".format(*model.limits),
        f"Alarm: raised by {count(rule.raise_after, 'step')} in a row with drift over its limit, "
        "T² over {:.4g} or SPE over {:.4g}; ".format(*detector.action_limits)
        + f"cleared by {rule.clear_after} with a severity under {rule.clear_below:g}",
    ]
    if model.off:
        lines.append(f"Off: while {model.off.written(names)}")
    if phases := model.phases:
        timed = {pace.phase: pace for pace in phases.paces}
        for phase, name in enumerate(names[phases.clock.first :][: phases.clock.count]):
            found = "not timed, since it is rare or its length varies widely"
            if pace := timed.get(phase):
                found = f"usually {duration(pace.usual[-1])}, and late after {duration(pace.longest[-1])}"
                found += f", or sooner if {names[pace.column]} lags" * bool(pace.marks)
            lines.append(f"Time while {name}: {found}")
    if (starts := detector.starts) and starts.reach.any():
        moved = listed(list(compress(names, starts.reach)))
        lines.append(f"Settling: for {duration(starts.settle)} after a start, with wider limits for {moved}")
    return lines


def lineage(model: Model) -> list[str]:
    lines = [
        f"From model {change.parent}, on {change.steps:,} steps to {moment(change.end)} UTC: {change}"
        for change in model.changes
    ]
    total = ", ".join(f"{name} {amount:+.3g}" for name, amount in total_moved(model.changes).items())
    return lines + [f"Moved in all since training: {total}"] * bool(total)


def _false_alarms(model: Model, summary: Summary) -> list[str]:
    low, high = summary.false_alarms
    return [
        f"Expect {low:.0%} to {high:.1%} of healthy time in alarm. Most false alarms come from a lasting "
        f"change that these {duration(summary.learned_from * model.grid.period)} never showed, such as a "
        "season, a new load or a recalibration."
    ]


def _sensitivities(summary: Summary) -> list[str]:
    cells = [f"{each.column} ±{each.smallest_shift:.3g}" for each in summary.sensitivities]
    width = max(map(len, cells)) + 2
    across = max(1, (_WIDTH - 2) // width)
    return [
        "".join(cell.ljust(width) for cell in cells[i : i + across]).rstrip()
        for i in range(0, len(cells), across)
    ]


def _cautions(summary: Summary) -> list[str]:
    slow = [each.column for each in summary.sensitivities if each.slow]
    line = (
        f"The history is too short to show the range of these slow sensors: {listed(slow)}. They get wide "
        "alarm limits, and a smaller move is a warning. A longer history tightens them."
    )
    return [line] * bool(slow)
