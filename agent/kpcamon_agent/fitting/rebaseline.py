"""Take a short stretch as the new normal, and keep all else that the model knows."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.charts.contributions import Contributions
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.lineage import Change
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.residuals.behaviour import AddedModes, NormalBehaviour, Residuals
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.errors import InputError
from kpcamon_agent.fitting.behaviour import thinned
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.findings import with_sensitivities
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

    Only `sensors` may move, if they are given. With those, or with `offset`, no operating mode is added.
    """
    names = model.column_names
    allowed = model.detector.behaviour.watched & _named(model, sensors)
    times, rows, known = _scored(model, times, values)
    detector, new_settings = _with_new_settings(_as_one_unit(model.detector), rows)
    behaviour = detector.behaviour
    # Every sensor is solved for, or one that may move would be moved to explain the fault of another.
    free = behaviour.watched & known.any(axis=0)
    moves = _find_moves(detector, rows, free, np.zeros(len(names)))

    middle = np.median(behaviour.scaled(rows), axis=0)
    outside = (moves != 0) & ((middle < behaviour.range[0]) | (middle > behaviour.range[1]))
    # A recalibration or a repair moves a sensor or two. A new load takes most of them somewhere new.
    new_mode = not (sensors or offset) and outside.sum() >= max(2, behaviour.watched.sum() / 2)
    if new_mode:  # it is taken for the nearest known one, moved
        away = (middle - behaviour.operating_points) * free
        moves = _find_moves(detector, rows, free, away[np.vecdot(away, away).argmin()])
    left_wrong = (moves != 0) & ~allowed
    moves *= allowed
    if left_wrong.any() and not moves.any():
        raise InputError(
            f"what has moved is {', '.join(names[i] for i in np.flatnonzero(left_wrong))}: "
            "name that with --sensor if the machine is sound"
        )
    amounts = moves * behaviour.scale
    if new_mode:
        detector = replace(detector, behaviour=_with_mode(behaviour, rows, moves))
    else:
        detector = _shifted(detector, amounts)
    if not known.all():  # what was lost is estimated anew, from the new baseline
        new = detector.behaviour
        rows = np.where(known, rows, new.mean + new.scale * new.complete(new.scaled(rows), ~known))
    judged = known & ~detector.stops.find(rows, known).idle
    detector, factors, resting = widened(detector, rows, judged, allowed, names)

    change = Change(
        parent=model.id,
        start=float(times[0]),
        end=float(times[-1]),
        steps=len(times),
        kind="way of running" if new_mode else "offset",
        moved={names[i]: float(amounts[i]) for i in np.argsort(-np.abs(moves))[: np.count_nonzero(moves)]},
        widened=factors,
        settings={names[i]: float(rows[-1, i]) for i in np.flatnonzero(new_settings)},
        resting=tuple(names[i] for i in np.flatnonzero(resting)),
    )
    low, high = detector.behaviour.low, detector.behaviour.high
    ranged = tuple(
        replace(sensor, low=float(low[i]), high=float(high[i]))
        for sensor, i in zip(model.sensors, first_columns(model.sensors), strict=True)
    )
    model = replace(model, sensors=ranged, detector=detector, changes=(*model.changes, change), id="")
    return with_sensitivities(model)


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
    monitor = Monitor(replace(model, predictor=None, modes=None))
    slot = np.array([monitor.open()])
    parts = []
    for start in range(max(0, len(times) - MOST_STEPS), len(times), 1000):
        scores = monitor.advance(slot, times[start : start + 1000, None], values[start : start + 1000, None])
        live = scores.state[:, 0] == SCORING
        parts.append((scores.time[live, 0], scores.value[live, 0], ~scores.estimated[live, 0]))
    if (count := sum(len(part[0]) for part in parts)) < FEWEST_STEPS:
        raise TooFewSteps(
            f"only {count} steps could be scored: give a stretch of 20 or more in which the machine ran"
        )
    times, rows, known = (np.concatenate(each) for each in zip(*parts, strict=True))
    return times, rows, known.repeat([len(sensor.columns) for sensor in model.sensors], axis=1)


def _as_one_unit(detector: Detector) -> Detector:
    """With a baseline of its own, a unit needs no room for its sisters."""
    ones = np.ones(len(detector.shifts))
    return replace(detector, spread=replace(detector.spread, sister_others=ones, sister_inputs=ones))


def _with_new_settings(detector: Detector, rows: Floats) -> tuple[Detector, Bools]:
    behaviour, last = detector.behaviour, rows[-1]
    new = behaviour.having("setting") & ((last < behaviour.low) | (last > behaviour.high))
    behaviour = replace(
        behaviour,
        low=np.where(new, np.minimum(behaviour.low, last), behaviour.low),
        high=np.where(new, np.maximum(behaviour.high, last), behaviour.high),
    )
    experience = replace(detector.experience, low=behaviour.range[0], high=behaviour.range[1])
    return replace(detector, behaviour=behaviour, experience=experience), new


def _find_moves(detector: Detector, rows: Floats, free: Bools, start: Floats) -> Floats:
    """The scaled shifts (C,), of as few columns as will do, that bring the rows back to normal.

    The column most to blame is mended first, since that may be all that upset the others.
    """
    behaviour = detector.behaviour
    scaled = behaviour.scaled(thinned(rows, _SOLVED_ON))
    tighter, warning = detector.scaled_limits("tighter_limits"), detector.scaled_limits("warning_limits")
    margin = Constants().margin
    limits = Residuals(
        np.minimum(tighter.given_others, warning.given_others) / margin, tighter.given_inputs / margin
    )
    contributions = Contributions(behaviour, limits)
    unread = np.broadcast_to(behaviour.watched & ~free, scaled.shape)
    moves, chosen = start.copy(), np.zeros(len(free), dtype=bool)

    def excess() -> Residuals:
        """The median residuals over their limits, after the moves so far."""
        mended = (scaled - moves).clip(*behaviour.bounds)
        if unread.any():  # its estimate must follow the others as they are mended
            mended = behaviour.complete(mended, unread)
        compared = behaviour.compare(mended)
        given_others = np.median(compared.given_others, axis=0) * behaviour.watched / limits.given_others
        given_inputs = np.median(compared.given_inputs, axis=0) * behaviour.watched / limits.given_inputs
        # A reading is free to be anywhere that the load takes it, and only what lies beyond that is a shift.
        return Residuals(given_others, given_inputs - given_inputs.clip(-1, 1))

    def solve() -> None:
        """Many sensors may move together as a change of load would, unseen, so the least move is taken."""
        prior = np.diag(_PRIOR / detector.spread.usual.given_others[chosen])
        directions = contributions.directions(chosen)
        for _ in range(_ROUNDS):
            left = excess()
            beyond_load = directions.given_inputs * np.where(left.given_inputs != 0, 1.0, 0.01)
            effects = np.vstack([directions.given_others.T, beyond_load.T, prior])
            wanted = np.concatenate([*left, -prior @ (moves - start)[chosen]])
            moves[chosen] += np.linalg.lstsq(effects, wanted)[0]

    while np.abs(left := excess()).max() > 1 and (candidates := free & ~chosen).any():
        middle = np.median(scaled - moves, axis=0)[None]
        charts = Residuals(left.given_others[None], left.given_inputs[None])
        blame = contributions.of(charts, middle, middle - middle @ behaviour.slopes, candidates[None])[0]
        if blame.max() < 1:
            break
        chosen[np.where(candidates, blame, -1).argmax()] = True
        if chosen.sum() > _MOST_SINGLED_OUT:
            chosen[:], moves[:] = free, start
        solve()
    return moves


def _shifted(detector: Detector, amounts: Floats) -> Detector:
    behaviour, flatline = detector.behaviour, detector.flatline
    return replace(
        detector,
        behaviour=replace(
            behaviour,
            mean=behaviour.mean + amounts,
            low=behaviour.low + amounts,
            high=behaviour.high + amounts,
        ),
        flatline=replace(flatline, low=flatline.low + amounts, high=flatline.high + amounts),
    )


def _with_mode(behaviour: NormalBehaviour, rows: Floats, moves: Floats) -> NormalBehaviour:
    trained = behaviour.operating_points
    modes = behaviour.added_modes or AddedModes(trained, np.zeros_like(trained))
    plain = replace(behaviour, added_modes=None).scaled(rows)
    # Where the stretch lay in a mode that was added before, that mode's move has already been made.
    earlier = np.median(plain - behaviour.scaled(rows), axis=0)
    centres = np.vstack([modes.centres, np.median(plain, axis=0)])
    return replace(behaviour, added_modes=AddedModes(centres, np.vstack([modes.moves, moves + earlier])))
