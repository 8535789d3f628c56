"""How two models differ in themselves: sensors, settings, and what each takes as normal."""

import math
from typing import NamedTuple

from kpcamon.evaluation.compare.sides import Sides
from kpcamon.text.tables import aligned
from kpcamon.text.wording import duration, listed, moment
from kpcamon.training.trained import TrainedModel

# Two trainings on like data differ by less than this.
NOTABLE_RATIO = 1.5
SHIFTS_SHOWN = 30


class Shift(NamedTuple):
    column: str
    current: float
    new: float

    @property
    def ratio(self) -> float:
        return self.new / self.current


def _smallest(model: TrainedModel) -> dict[tuple[str, str], float]:
    """By column and unit, since figures in different units do not compare."""
    units = {column: sensor.unit for sensor in model.core.sensors for column in sensor.columns}
    return {(each.column, units[each.column]): each.smallest_shift for each in model.summary.sensitivities}


def shifts(current: TrainedModel, new: TrainedModel) -> list[Shift]:
    """Of the columns that both watch; first those where the new model has lost most."""
    before, after = _smallest(current), _smallest(new)
    both = [Shift(key[0], before[key], after[key]) for key in before if before[key] and after.get(key)]
    return sorted(both, key=lambda shift: -shift.ratio)


def shift_table(current: TrainedModel, new: TrainedModel) -> list[str]:
    every = shifts(current, new)
    most_changed = set(sorted(every, key=lambda shift: -abs(math.log(shift.ratio)))[:SHIFTS_SHOWN])
    rows = [
        (each.column, f"±{each.current:.3g}", f"±{each.new:.3g}", _sensitivity(each.ratio))
        for each in every
        if each in most_changed
    ]
    lines = aligned([("Sensor", "Current", "New", ""), *rows]) if rows else []
    if len(every) > len(rows):
        lines.append(f"and {len(every) - len(rows):,} that changed less")
    return lines


def _sensitivity(ratio: float) -> str:
    if max(ratio, 1 / ratio) < NOTABLE_RATIO:
        return ""
    return f"{max(ratio, 1 / ratio):,.1f} times {'less' if ratio > 1 else 'more'} sensitive"


def cautions(sides: Sides) -> list[str]:
    """Signs that the new model has learned wear as normal, or has lost sight of something."""
    current, new = sides.current.model, sides.new.model
    lines = []
    duller = [each for each in shifts(current, new) if each.ratio >= NOTABLE_RATIO]
    if duller:
        names = [f"{each.column} ({each.ratio:,.1f} times)" for each in duller]
        lines.append(f"The new model needs a larger shift to raise the alarm on {listed(names, 4)}.")
    if move := largest_move(sides):
        column, size = move
        lines += [
            f"The new model expects {column} to read {abs(size):.3g} {'more' if size > 0 else 'less'}, "
            "a shift that the current one takes for a fault.",
            "Unless the machine was changed or mended, the new model has learned wear as normal.",
        ]
    if dropped := no_longer_watched(current, new):
        lines.append(f"The new model no longer watches {listed(dropped)}.")
    if added := _only(new, current):
        lines.append(f"The new model also needs {listed(added)}: check that the agent receives that.")
    return lines


def largest_move(sides: Sides) -> tuple[str, float] | None:
    """The column whose expected value has moved furthest, if by more than the current model allows.

    One sensor that has moved drags along what is expected of the others, so only the worst is named.
    """
    moves = sides.moves()
    both = shifts(sides.current.model, sides.new.model)
    worst = max(both, key=lambda each: abs(moves.get(each.column, 0)) / each.current, default=None)
    if worst and abs(moves.get(worst.column, 0)) > worst.current:
        return worst.column, moves[worst.column]
    return None


def no_longer_watched(current: TrainedModel, new: TrainedModel) -> list[str]:
    watched = set(_watched(new))
    return [name for name in _watched(current) if name not in watched]


def _watched(model: TrainedModel) -> list[str]:
    """A sensor that was taken for a counter is in the model, but raises no alarm."""
    columns = {each.column for each in model.summary.sensitivities}
    return [sensor.name for sensor in model.core.sensors if not columns.isdisjoint(sensor.columns)]


def _only(model: TrainedModel, other: TrainedModel) -> list[str]:
    known = set(other.sensors)
    return [name for name in model.sensors if name not in known]


def changes(current: TrainedModel, new: TrainedModel) -> list[str]:
    before, after = _facts(current), _facts(new)
    rows = [
        (key, before[key], after[key])
        for key in before
        if key in ("Sensors", "Period") or before[key] != after[key]
    ]
    units = {sensor.name: sensor.unit for sensor in current.core.sensors}
    sensors = {
        "Sensors added": _only(new, current),
        "Sensors removed": _only(current, new),
        "Units changed": [
            f"{sensor.name} from {units[sensor.name] or 'none'} to {sensor.unit or 'none'}"
            for sensor in new.core.sensors
            if units.get(sensor.name, sensor.unit) != sensor.unit
        ],
    }
    lines = [f"{title}: {listed(names, 50)}" for title, names in sensors.items() if names]
    return [*aligned([("", "Current", "New"), *rows]), *lines]


def _facts(model: TrainedModel) -> dict[str, str]:
    core, summary, off, rule = model.core, model.summary, model.core.off, model.core.alarm
    return {
        "Sensors": f"{len(core.sensors):,}",
        "Period": duration(core.grid.period),
        "History from": moment(summary.start) if summary.timed else "-",
        "History to": moment(summary.end) if summary.timed else "-",
        "Steps learned from": f"{summary.learned_from:,}",
        "Off while": off.written(core.column_names) if off else "-",
        "False-alarm budget": f"{summary.budget * 100:g}%",
        "Steps to raise, clear": f"{rule.raise_after}, {rule.clear_after} under {rule.clear_below:.0%}",
        "Predicts": core.target or "-",
        "Fault modes": listed(core.mode_names) or "-",
    }
