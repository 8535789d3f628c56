"""Whether a new model may replace the current one unseen, and what changed, in a few sentences."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from kpcamon.evaluation.compare.changes import NOTABLE_RATIO, largest_move, no_longer_watched, shifts
from kpcamon.evaluation.compare.misses import describe_dropped, dropped_alarms
from kpcamon.evaluation.compare.sides import Sides, known_steps, score_both
from kpcamon.text.wording import listed, moment
from kpcamon.training.previous import read_again
from kpcamon.training.settings import Settings
from kpcamon.training.trained import TrainedModel

MUCH_LESS_SENSITIVE = 3.0  # the ratio of smallest shifts
NOTABLE_RANGE = 0.25  # of the range that the current model knows


class Review(NamedTuple):
    words: str  # a sentence on each line
    hold_back: bool


def review(current: TrainedModel, new: TrainedModel, sources: Sequence[Any], settings: Settings) -> Review:
    """A model that was trained from the current one has its settings, so it must also see as much."""
    trained_from_it = new.summary.previous == current.id
    if trained_from_it:
        sources = [read_again(current.core, sources, settings.changed()).export]
        settings = replace(settings, rename={})
    sides = score_both(current, new, sources, settings)
    dropped = dropped_alarms(sides, settings)
    lines = describe_dropped(sides, dropped)
    losses = []
    if trained_from_it:
        losses = list(_losses(current, new, settings))
        lines = [*losses, *lines, *_what_changed(sides)]
    return Review("\n".join(lines), bool(losses) or any(each.missed for each in dropped))


def _losses(current: TrainedModel, new: TrainedModel, settings: Settings) -> Iterator[str]:
    """Those that nobody asked for."""
    duller = [
        f"{each.column} (±{each.new:.3g}, from ±{each.current:.3g})"
        for each in shifts(current, new)
        if each.ratio >= MUCH_LESS_SENSITIVE and each.column not in new.core.shifts
    ]
    if duller:
        yield f"The new model is much less sensitive to {listed(duller, 4)}."
    asked = settings.ignore or settings.only or settings.inputs
    if (lost := no_longer_watched(current, new)) and not asked:
        yield f"The new model no longer watches {listed(lost)}."


def _what_changed(sides: Sides) -> Iterator[str]:
    current, new = sides.current.model, sides.new.model
    units = {column: f" {sensor.unit}".rstrip() for sensor in new.core.sensors for column in sensor.columns}
    for step in known_steps(new):
        if step.time > current.summary.end:
            moved = [f"{name} {size:+.3g}{units[name]}" for name, size in step.moved.items()]
            yield f"A step on {moment(step.time)} is now normal: {listed(moved, 4)}."
    for step in new.summary.lasting_steps:
        if step.time > current.summary.end and not step.confirmed:
            yield f"No verdict covers the step in {step.sensor}: check that it was harmless."
    for drift in new.summary.drifts:
        distance = f"{drift.size:+.3g}{units[drift.sensor]}"
        yield f"{drift.sensor} has drifted {distance} from its first baseline. That was not learned."
    if move := largest_move(sides):
        column, size = move
        yield f"It expects {column} to read {abs(size):.3g}{units[column]} {'more' if size > 0 else 'less'}."
    if ranges := list(_changed_ranges(current, new)):
        yield f"It knows {listed(ranges, 4)}."
    changed = [
        f"±{each.new:.3g}{units[each.column]} for {each.column} (was ±{each.current:.3g})"
        for each in shifts(current, new)
        if max(each.ratio, 1 / each.ratio) >= NOTABLE_RATIO
    ]
    if changed:
        yield f"The smallest shift that alarms is {listed(changed, 4)}."
    else:
        yield "The smallest shifts that alarm are about the same."
    if modes := [
        name for name in new.core.mode_names if name not in (*current.core.mode_names, "normal", "unknown")
    ]:
        yield f"It can now name these faults: {listed(modes)}."
    if lost := [name for name in current.core.mode_names if name not in new.core.mode_names]:
        yield f"It can no longer name {listed(lost)}: give the older history that has those faults."
    before, after = (sides.rows.length(side.alarm) / sides.rows.lengths.sum() for side in sides[1:])
    yield f"On this history, time in alarm goes from {before:.1%} to {after:.1%}."


def _changed_ranges(current: TrainedModel, new: TrainedModel) -> Iterator[str]:
    before = {sensor.name: sensor for sensor in current.core.sensors}
    for sensor in new.core.sensors:
        old = before.get(sensor.name)
        if old is None or len(sensor.columns) > 1:
            continue
        if max(abs(sensor.low - old.low), abs(sensor.high - old.high)) > NOTABLE_RANGE * (old.high - old.low):
            was = f"{old.low:.4g} to {old.high:.4g}"
            yield f"{sensor.name} from {sensor.low:.4g} to {sensor.high:.4g} (was {was})"
