"""Whether a new model may replace the current one unseen, and what changed, in a few sentences."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from kpcamon.evaluation.compare.changes import NOTABLE_RATIO, largest_move, no_longer_watched, shifts
from kpcamon.evaluation.compare.misses import describe_dropped, dropped_alarms, missed_failures
from kpcamon.evaluation.compare.sides import LATEST_ROWS, Sides, known_steps, score_both
from kpcamon.history.events import FAILURE, NORMAL
from kpcamon.history.reader import History
from kpcamon.text.wording import listed, moment
from kpcamon.training.previous import kept_log, read_again
from kpcamon.training.settings import Settings
from kpcamon.training.trained import TrainedModel
from kpcamon_agent.core.arrays import stretches

MUCH_LESS_SENSITIVE = 3.0  # the ratio of smallest shifts
FAILURE_ROWS = 2000  # at the end of a long failure, where it is plainest
LEAD_IN = 500  # rows before a stretch that matters, in which the charts settle
NOTABLE_RANGE = 0.25  # of the range that the current model knows


class Review(NamedTuple):
    words: str  # a sentence on each line
    hold_back: bool


def review(current: TrainedModel, new: TrainedModel, sources: Sequence[Any], settings: Settings) -> Review:
    """A model that was trained from the current one has its settings, so it must also see as much."""
    trained_from_it = new.summary.previous == current.id
    gateway_start = None
    if trained_from_it:
        export, _, gateway_start = read_again(current.core, sources, settings.changed())
        sources, settings = [export], replace(settings, rename={})
    if gateway_start is None or new.summary.machines > 1:
        sides = score_both(current, new, sources, settings)
        dropped = dropped_alarms(sides, settings)
    else:  # a gateway's log accounts for every alarm, so only its failures need a look
        sides = score_both(current, new, sources, settings, excerpt=lambda history: _excerpt(history, new))
        dropped = missed_failures(sides, kept_log(new.core, sides.new.history))
    lines = describe_dropped(sides, dropped)
    losses = []
    if trained_from_it:
        losses = [*_losses(current, new, settings), *_unjudged_steps(sides)]
        lines = [*losses, *lines, *_what_changed(sides)]
    return Review("\n".join(lines), bool(losses) or any(each.missed for each in dropped))


def _excerpt(history: History, new: TrainedModel) -> History:
    """The failures and the latest rows, each as a run."""
    if len(history.runs) > 1:
        return history
    times = history.runs[0].times
    wanted = np.arange(len(times)) >= len(times) - LEAD_IN - LATEST_ROWS
    for failure in (each for each in kept_log(new.core, history) if each.kind == FAILURE):
        first, last = np.searchsorted(times, [failure.time, failure.end], side="right")
        wanted[max(first - LEAD_IN, last - FAILURE_ROWS, 0) : last] = True
    runs = [history.runs[0]._replace(times=times[rows]) for rows in stretches(wanted)]
    return dataclasses.replace(history, runs=runs, blocks=history.blocks * len(runs))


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


def _unjudged_steps(sides: Sides) -> Iterator[str]:
    """Steps that the current model alarms on, which the new one takes as normal though nobody said so."""
    current, new = sides.current.model, sides.new.model
    smallest = {each.column: each.smallest_shift for each in current.summary.sensitivities}
    called_normal = [each.end for each in kept_log(new.core, sides.new.history) if each.kind == NORMAL]
    judged_until = max([current.summary.end, *called_normal])
    steps = [
        f"{step.sensor} {step.size:+.3g} on {moment(step.time)}"
        for step in new.summary.lasting_steps
        if not step.confirmed
        and step.time > judged_until
        and abs(step.size) >= smallest.get(step.sensor, np.inf)
    ]
    if steps:
        yield f"The new model takes as normal a step that no verdict covers: {listed(steps, 4)}."


def _what_changed(sides: Sides) -> Iterator[str]:
    current, new = sides.current.model, sides.new.model
    units = {column: f" {sensor.unit}".rstrip() for sensor in new.core.sensors for column in sensor.columns}
    for step in known_steps(new):
        if step.time > current.summary.end:
            moved = [f"{name} {size:+.3g}{units[name]}" for name, size in step.moved.items()]
            yield f"A step on {moment(step.time)} is now normal: {listed(moved, 4)}."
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
    before, after = sides.current.alarm[-LATEST_ROWS:], sides.new.alarm[-LATEST_ROWS:]
    yield f"Of the last {len(after):,} rows, {after.mean():.1%} are in alarm (was {before.mean():.1%})."


def _changed_ranges(current: TrainedModel, new: TrainedModel) -> Iterator[str]:
    before = {sensor.name: sensor for sensor in current.core.sensors}
    for sensor in new.core.sensors:
        old = before.get(sensor.name)
        if old is None or len(sensor.columns) > 1:
            continue
        if max(abs(sensor.low - old.low), abs(sensor.high - old.high)) > NOTABLE_RANGE * (old.high - old.low):
            was = f"{old.low:.4g} to {old.high:.4g}"
            yield f"{sensor.name} from {sensor.low:.4g} to {sensor.high:.4g} (was {was})"
