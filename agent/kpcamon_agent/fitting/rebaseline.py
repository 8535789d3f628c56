"""Take a short stretch as the new normal, and keep all else that the model knows."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.drift.contributions import Contributions
from kpcamon_agent.core.kpca.behaviour import NormalBehaviour, Ways
from kpcamon_agent.core.lineage import Change
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.errors import InputError
from kpcamon_agent.fitting.behaviour import thinned
from kpcamon_agent.fitting.findings import sensitivities
from kpcamon_agent.fitting.widening import widened

FEWEST_STEPS, MOST_STEPS = 5, 5000  # of a longer stretch, the end counts
_SOLVED_ON, _ROUNDS = 400, 3
_MOST_SINGLED_OUT = 2  # with more, every sensor is taken to have an offset of its own, as in a sister machine
_PRIOR = 0.1  # what a move of one deviation costs, beside a residual that is left at its limit


class TooFewSteps(InputError):
    """The stretch holds next to nothing that could be scored."""


def rebaseline(
    model: Model, times: Floats, values: Floats, sensors: Collection[str] | None = None, offset: bool = False
) -> Model:
    """A new model, with no id yet. `times` (n,) and `values` (n, C) are steps, as from `Grid.steps`.

    Only `sensors` may move, if they are given. With those, or with `offset`, no way of running is added.
    """
    names, detector = model.column_names, model.detector
    allowed = detector.behaviour.watched & _named(model, sensors)
    times, rows, known = _scored(model, times, values)
    behaviour, settings = _with_new_settings(detector.behaviour, rows)
    detector, some, free = (
        replace(detector, behaviour=behaviour),
        thinned(rows, _SOLVED_ON),
        behaviour.watched & known.any(axis=0),
    )
    moves = _find_moves(detector, some, free, np.zeros(len(names)))

    middle = np.median(behaviour.scaled(rows), axis=0)
    outside = (moves != 0) & ((middle < behaviour.range[0]) | (middle > behaviour.range[1]))
    # A recalibration or a repair moves a sensor or two. A new load takes most of them somewhere new.
    new_way = not (sensors or offset) and outside.sum() >= max(2, behaviour.watched.sum() / 2)
    if new_way:  # it is taken for the nearest known one, moved
        away = (middle - behaviour.anchors.points / behaviour.anchors.metric) * free
        moves = _find_moves(detector, some, free, away[np.vecdot(away, away).argmin()])
    # Every sensor is solved for, or one that may move would be moved to explain the fault of another.
    left_wrong, moves = (moves != 0) & ~allowed, moves * allowed
    if left_wrong.any() and not moves.any():
        raise InputError(
            f"what has moved is {', '.join(names[i] for i in np.flatnonzero(left_wrong))}: "
            "name that with --sensor if the machine is sound"
        )
    amounts = moves * behaviour.scale
    if new_way:
        detector = replace(detector, behaviour=_with_way(behaviour, rows, moves))
    else:
        low, high = (getattr(detector.flatline, edge) + amounts for edge in ("low", "high"))
        flatline = replace(detector.flatline, low=low, high=high)
        detector = replace(detector, behaviour=_shifted(behaviour, amounts), flatline=flatline)
    if not known.all():  # what was lost is estimated anew, from the new baseline
        new = detector.behaviour
        estimated = new.complete(new.scaled(rows), ~known)
        rows = np.where(known, rows, new.mean + new.scale * estimated)
    detector, factors, resting = widened(detector, rows, known, allowed, names)

    change = Change(
        parent=model.id,
        start=float(times[0]),
        end=float(times[-1]),
        steps=len(times),
        kind="way of running" if new_way else "offset",
        moved={names[i]: float(amounts[i]) for i in np.argsort(-np.abs(moves))[: np.count_nonzero(moves)]},
        widened=factors,
        settings={names[i]: float(rows[-1, i]) for i in np.flatnonzero(settings)},
        resting=tuple(names[i] for i in np.flatnonzero(resting)),
    )
    low, high = detector.behaviour.low, detector.behaviour.high
    return replace(
        model,
        sensors=tuple(
            replace(sensor, low=float(low[i]), high=float(high[i]))
            for sensor, i in zip(model.sensors, first_columns(model.sensors), strict=True)
        ),
        detector=detector,
        changes=(*model.changes, change),
        summary=model.summary | {"sensitivities": sensitivities(detector, names)},
        id="",
    )


def _named(model: Model, sensors: Collection[str] | None) -> Bools:
    owners = [sensor.strip().casefold() for sensor, _ in model.columns]
    watched = {
        owner
        for owner, is_watched in zip(owners, model.detector.behaviour.watched, strict=True)
        if is_watched
    }
    for name in sensors or ():
        if name.strip().casefold() not in watched:
            choices = ", ".join(sensor.name for sensor in model.sensors if sensor.name.casefold() in watched)
            raise InputError(f"the model watches no sensor {name!r}: name one of {choices[:300]}")
    return np.isin(owners, [name.strip().casefold() for name in sensors or owners])


def _scored(model: Model, times: Floats, values: Floats) -> tuple[Floats, Floats, Bools]:
    """The latest steps that the monitor scores: their times, their completed rows, and what was read."""
    monitor, parts = Monitor(replace(model, predictor=None, modes=None)), []
    slot, first = np.array([monitor.open()]), max(0, len(times) - MOST_STEPS)
    for start in range(first, len(times), 1000):
        scores = monitor.advance(slot, times[start : start + 1000, None], values[start : start + 1000, None])
        live = scores.state[:, 0] == SCORING
        parts.append((scores.time[live, 0], scores.value[live, 0], ~scores.estimated[live, 0]))
    if (count := sum(len(part[0]) for part in parts)) < FEWEST_STEPS:
        raise TooFewSteps(
            f"only {count} steps could be scored: give a stretch of 20 or more in which the machine ran"
        )
    times, rows, known = (np.concatenate(each) for each in zip(*parts, strict=True))
    return times, rows, known.repeat([len(sensor.columns) for sensor in model.sensors], axis=1)


def _with_new_settings(behaviour: NormalBehaviour, rows: Floats) -> tuple[NormalBehaviour, Bools]:
    last, settings = rows[-1], behaviour.having("setting")
    new = settings & ((last < behaviour.low) | (last > behaviour.high))
    low, high = (
        np.where(new, pick(edge, last), edge)
        for pick, edge in ((np.minimum, behaviour.low), (np.maximum, behaviour.high))
    )
    return replace(behaviour, low=low, high=high), new


def _find_moves(detector: Detector, rows: Floats, allowed: Bools, start: Floats) -> Floats:
    """The scaled shifts (C,), of as few columns as will do, that bring the rows back to normal.

    The column most to blame is mended first, since that may be all that upset the others.
    """
    behaviour, charts, count = detector.behaviour, detector.charts, len(allowed)
    limits = np.minimum(charts.warning_limits, charts.tighter_limits) / detector.constants.margin
    # A level is free to be anywhere that the load takes it, and only what lies beyond that is a shift.
    limits[count:] = charts.tighter_limits[count:] / detector.constants.margin
    contributions, scaled = Contributions(behaviour, limits), behaviour.scaled(rows)
    moves, chosen = start.copy(), np.zeros(count, dtype=bool)
    unread = behaviour.watched & ~allowed

    def excess() -> Floats:
        mended = (scaled - moves).clip(*behaviour.bounds)
        if unread.any():  # its estimate must follow the others as they are mended
            mended = behaviour.complete(mended, np.broadcast_to(unread, mended.shape))
        levels = mended - mended[:, behaviour.explaining] @ behaviour.input_slopes
        both = np.median(np.concatenate([behaviour.compare(mended).errors, levels], axis=1), axis=0)
        found: Floats = both * np.tile(behaviour.watched * behaviour.scale, 2) / (behaviour.units * limits)
        found[count:] -= found[count:].clip(-1, 1)
        return found

    def solve() -> None:
        """Many sensors may move together as a change of load would, unseen, so the least move is taken."""
        prior = np.diag(_PRIOR * behaviour.scale / behaviour.units[:count])[np.ix_(chosen, chosen)]
        for _ in range(_ROUNDS):
            left, directions = excess(), contributions.directions(chosen)
            directions[:, count:] *= np.where(left[count:] != 0, 1.0, 0.01)
            wanted = np.append(left, -prior @ (moves - start)[chosen])
            moves[chosen] += np.linalg.lstsq(np.vstack([directions.T, prior]), wanted)[0]

    while np.abs(left := excess()).max() > 1 and (allowed & ~chosen).any():
        middle = np.median(scaled - moves, axis=0)[None]
        blame = contributions.of(left[None], middle, middle @ behaviour.slopes, (allowed & ~chosen)[None])[0]
        if blame.max() < 1:
            break
        chosen[np.where(allowed & ~chosen, blame, -1).argmax()] = True
        if chosen.sum() > _MOST_SINGLED_OUT:
            chosen[:], moves[:] = allowed, start
        solve()
    return moves


def _shifted(behaviour: NormalBehaviour, amounts: Floats) -> NormalBehaviour:
    return replace(
        behaviour, mean=behaviour.mean + amounts, low=behaviour.low + amounts, high=behaviour.high + amounts
    )


def _with_way(behaviour: NormalBehaviour, rows: Floats, moves: Floats) -> NormalBehaviour:
    trained = behaviour.anchors.points / behaviour.anchors.metric
    ways, plain = (
        behaviour.ways or Ways(trained, np.zeros_like(trained)),
        replace(behaviour, ways=None).scaled(rows),
    )
    # Where the stretch lay in a way that was added before, that way's move has already been made.
    earlier = np.median(plain - behaviour.scaled(rows), axis=0)
    centres, shifts = (
        np.vstack([ways.centres, np.median(plain, axis=0)]),
        np.vstack([ways.moves, moves + earlier]),
    )
    return replace(behaviour, ways=Ways(centres, shifts))
