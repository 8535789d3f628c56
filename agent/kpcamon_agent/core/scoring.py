"""The path from steps to the alarm, for streams of one model or of many. Start at `score_steps`.

Arrays are (T, B, C). What belongs to a whole stream is (T, B, 1), so that it broadcasts against them.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, State, by_stream, count, every, some
from kpcamon_agent.core.blame import Trouble, contributions
from kpcamon_agent.core.charts import Averages
from kpcamon_agent.core.detector import Examined
from kpcamon_agent.core.groups import Group, examine, off_states, passed_on
from kpcamon_agent.core.resample.holding import Held
from kpcamon_agent.core.residuals.behaviour import FURTHEST, Residuals
from kpcamon_agent.core.residuals.feed import Movement, Noise, Readings
from kpcamon_agent.core.residuals.spread import standardised
from kpcamon_agent.core.scores import (
    APPEARS_OFF,
    FEED_DIFFERS,
    FROZEN,
    NO_LIMIT,
    NO_NOTICE,
    NOTICES,
    OFF,
    OUTSIDE_EXPERIENCE,
    RETRAIN_DUE,
    RUNNING_WHILE_OFF,
    SCORING,
    SETTING_CHANGED,
    WHOLE_ASSET,
    Scores,
)
from kpcamon_agent.core.sensors import LARGEST
from kpcamon_agent.core.stages import Stages


class _Observed(NamedTuple):
    """What was read, and what state the machine was in."""

    held: Held  # with the muted sensors lost, and undeclared stops off
    readings: Floats  # finite
    live: Bools  # (T, B, 1): the step is scored
    known: Bools  # and the column has a reading in it
    idle: Bools
    appears_off: Bools  # (T, B, 1)
    settling: Floats | None  # what a recent start adds to each spread
    feed: Readings


class _Charted(NamedTuple):
    signed: Floats  # each column's worst chart over its limit
    own: Floats  # the worst of the charts that, unlike a residual's, move no other column
    judged: Bools
    of_others: Averages
    of_inputs: Averages
    drift: Floats  # (T, B, 1), like the warning: the worst of all charts, 1 at the limit
    warning: Floats


def score_steps(
    stages: Stages, state: dict[str, State], groups: Sequence[Group], times: Floats, values: Floats
) -> Scores:
    seen = _observe(stages, state, groups, times, values)
    examined = examine(groups, seen.readings, seen.held.lost, seen.live, seen.settling)
    judged = seen.known & stages.columns.watched & ~seen.idle & ~seen.feed.frozen
    residuals, noise, noise_chart = _standardise(stages, state, groups, seen, examined, judged)
    charted = _chart(stages, state, groups, times, seen, residuals, noise, noise_chart, judged)

    drift = charted.drift
    statistics = np.concatenate([examined.kernel[..., :2], drift], axis=2)
    can_judge = seen.live & _kernel_can_judge(stages, seen, examined, noise)
    by_kernel, kernel_warning = stages.kernel_limits.advance(
        state["kernel_limits"], statistics[..., :2] * can_judge, seen.live
    )
    severity = np.maximum(drift, by_kernel)
    warning = np.maximum(charted.warning, kernel_warning)
    past_limits = None
    if any(group.model.fixed_limits for group in groups):
        past_limits = stages.fixed.advance({}, seen.readings, seen.known & ~seen.idle).ratios
        severity = np.maximum(severity, np.abs(past_limits).max(axis=2, keepdims=True))
    levels = _levels(stages, state, severity, warning, seen.live)

    troubles = (levels | (np.concatenate([severity, warning], axis=2) > 1)) & seen.live
    blame = _blame(stages, groups, examined, charted, troubles, by_kernel > drift)
    broken_limit = np.full(times.shape, NO_LIMIT)
    if past_limits is not None:
        broken_limit = stages.fixed.worst_broken(past_limits)
        blame[broken_limit != NO_LIMIT] = _shares(past_limits[broken_limit != NO_LIMIT])

    wear = np.maximum(charted.of_others.wear, charted.of_inputs.wear).max(axis=2, keepdims=True)
    rate, steps_left = stages.trend.advance(state["trend"], wear, seen.live)
    values = _with_estimates(stages, seen, examined)
    prediction, mode = _diagnose(groups, values, seen.live[..., 0], levels[..., 0])
    over = np.concatenate([statistics[..., :2] > stages.kernel_limits.control, drift > 1], axis=2)
    return Scores(
        time=times,
        state=seen.held.state,
        window=seen.live[..., 0],
        statistics=statistics,
        over=over & seen.live,
        alarm=levels[..., 0],
        warning=levels[..., 1],
        notices=_notices(stages, state, groups, seen, examined, noise),
        broken_limit=broken_limit,
        widening=np.ones(times.shape) if noise.added is None else np.sqrt(1 + noise.added.max(axis=2)),
        severity=severity[..., 0],
        drift_rate=(rate / stages.columns.period)[..., 0],
        time_to_limit=(steps_left * stages.columns.period)[..., 0],
        components=examined.kernel[..., 2:],
        estimated=_by_sensor(stages, groups, seen.held.lost),
        blame=blame,
        value=values,
        expected=values - examined.compared.given_others * stages.columns.scale,
        residuals=charted.signed,
        prediction=prediction,
        mode=mode,
        columns=[group.model.columns for group in groups for _ in range(group.size)],
    )


def _observe(
    stages: Stages, state: dict[str, State], groups: Sequence[Group], times: Floats, values: Floats
) -> _Observed:
    held = stages.holding.advance(state["holding"], times, values)
    status = off_states(groups, held)
    if some(muted := state["columns"]["muted"] > 0):
        held = held._replace(lost=held.lost | muted, fresh=held.fresh & ~muted)
    readings = np.minimum(held.values, LARGEST)

    stopped = stages.stops.find(readings, ~(held.gone | muted) & (status == SCORING)[..., None])
    status[stopped.machine[..., 0]] = OFF
    live = (status == SCORING)[..., None]
    off = (status == OFF)[..., None]
    settling = None
    if some(stages.starts.reach * stages.columns.watched):
        ages = stages.starts.ages(state["starts"], times[..., None], live, off, stopped.idle)
        left = stages.starts.left(ages) * (live & stages.columns.watched)
        settling = left if some(left) else None

    feed = stages.feed.read(state["feed"], readings, held.fresh & live, held.lost)
    known = live & ~held.lost
    held = held._replace(state=status)
    return _Observed(held, readings, live, known, stopped.idle, stopped.unfamiliar, settling, feed)


def _standardise(
    stages: Stages,
    state: dict[str, State],
    groups: Sequence[Group],
    seen: _Observed,
    examined: Examined,
    judged: Bools,
) -> tuple[Residuals, Noise, Floats]:
    """The residuals in deviations, the feed's noise, and the noise chart that it is measured by."""
    rounded_to = seen.feed.rounded_to
    if rounded_to is not None:
        rounded_to = rounded_to * seen.known / stages.columns.scale
    compared = examined.compared
    variances = stages.spread.variances(compared, partial(passed_on, groups), rounded_to, seen.settling)
    residuals = standardised(compared, variances)

    def echoes(noise: Floats) -> Floats:
        usual = np.square(stages.spread.usual.given_others)
        return passed_on(groups, noise * usual).given_others / usual

    moves = stages.feed.moves(state["feed"], residuals.given_others, judged)
    noise_chart = stages.noise.advance(state["noise"], moves, judged).ratios
    noise = stages.feed.noise(
        state["feed"], Movement(moves, noise_chart, seen.feed.still, judged, seen.live), echoes
    )
    if noise.added is not None:
        residuals = standardised(compared, stages.spread.with_noise(variances, noise.added))
    return residuals, noise, noise_chart


def _chart(
    stages: Stages,
    state: dict[str, State],
    groups: Sequence[Group],
    times: Floats,
    seen: _Observed,
    residuals: Residuals,
    noise: Noise,
    noise_chart: Floats,
    judged: Bools,
) -> _Charted:
    # What is not watched is charted as zero: to pass over a step is slower, and would give the same.
    watched = stages.columns.watched
    counted = judged | ~watched
    if seen.settling is not None:  # under a start's wide spread a fault looks small, which is no recovery
        counted &= (seen.settling == 0) | (np.abs(residuals.given_others) > stages.given_others.fast_limits)
    if not every(watched):
        residuals = Residuals(residuals.given_others * watched, residuals.given_inputs * watched)
    others, of_others = stages.given_others.advance(state["given_others"], residuals.given_others, counted)
    inputs, of_inputs = stages.given_inputs.advance(state["given_inputs"], residuals.given_inputs, counted)
    assert of_others and of_inputs
    signed = np.where(np.abs(inputs) > np.abs(others), inputs, others)
    if not every(counted):  # a chart that is not updated can keep an alarm up, but cannot raise one
        np.clip(signed, -1.0, 1.0, out=signed, where=~counted & (seen.held.gone | ~seen.held.lost))

    # What a differing feed does to many sensors is no fault of any one.
    own = noise_chart * (judged & ~noise.differs)
    if some(seen.feed.still):
        may_stick = stages.flatline.may_stick(seen.readings, seen.feed.rounded_to) & ~noise.differs
        np.maximum(own, stages.flatline.advance({}, seen.feed.still, judged & may_stick).ratios, out=own)
    for group in groups:
        if group.model.phases:
            late = group.model.phases.advance(group.state, times[:, group.streams], group.held(seen.held))
            np.maximum(group.of(own), late, out=group.of(own))
    signed = np.copysign(np.maximum(np.abs(signed), own), signed)

    drift = np.abs(signed).max(axis=2, keepdims=True)
    np.maximum(drift, stages.given_others.together(of_others, counted), out=drift)
    np.maximum(drift, stages.given_inputs.together(of_inputs, counted), out=drift)

    moved = np.abs(of_others.slow) / stages.given_others.warning_limits
    np.maximum(moved, np.abs(of_inputs.slow) / stages.given_inputs.warning_limits, out=moved)
    return _Charted(signed, own, judged, of_others, of_inputs, drift, moved.max(axis=2, keepdims=True))


def _kernel_can_judge(stages: Stages, seen: _Observed, examined: Examined, noise: Noise) -> Bools:
    """(T, B, 1). T² and SPE speak for a combination of readings that was never seen.

    Beyond the trained range they only say that the row is new, and the charts judge how bad that is. Nor
    have they a spread that could allow for an estimate, a start, or a feed that differs.
    """
    doubtful = seen.held.lost | (np.abs(examined.compared.excess) > stages.experience.slack)
    for cause in seen.settling, seen.feed.rounded_to:
        if cause is not None:
            doubtful |= cause > 0
    sound: Bools = (count(doubtful & ~stages.experience.settings) == 0) & ~noise.differs
    return sound


def _blame(
    stages: Stages,
    groups: Sequence[Group],
    examined: Examined,
    charted: _Charted,
    troubles: Bools,
    by_kernel: Bools,
) -> Floats:
    """Each column's share. With no alarm or warning (T, B, 2) in sight, its worst chart will do."""
    evidence = np.abs(charted.signed)
    near_alarm, near_warning = troubles[..., 0], troubles[..., 1]
    troubled = near_alarm | near_warning
    troubled_streams = by_stream(troubled)
    for group in groups if any(troubled_streams) else ():
        if not any(troubled_streams[group.streams]):
            continue
        steps, streams = np.nonzero(troubled[:, group.streams])
        at = steps, streams + group.streams.start
        own = *at, slice(group.width)
        trouble = Trouble(
            near_alarm[at],
            near_warning[at],
            by_kernel[..., 0][at] & near_alarm[at],
            examined.scaled[own],
            examined.scaled[own] - examined.compared.given_others[own],
            charted.judged[own],
            Averages(*(each[own] for each in charted.of_others)),
            Averages(*(each[own] for each in charted.of_inputs)),
        )
        found = contributions(group.model.detector, trouble, group.model.alarm.clear_below)
        evidence[own] = np.where(trouble.judged, np.maximum(found, charted.own[own]), evidence[own])
    return _shares(evidence + stages.columns.watched * 1e-150)  # with no evidence, the sensors share alike


def _shares(sizes: Floats) -> Floats:
    squares = np.square(sizes)
    squares /= squares.sum(axis=-1, keepdims=True)
    return squares


def _levels(stages: Stages, state: dict[str, State], severity: Floats, warning: Floats, live: Bools) -> Bools:
    """(T, B, 2): the alarm and the warning."""
    if some(grace := state["columns"]["grace"]):
        graced = live.cumsum(axis=0) <= grace
        severity = np.maximum(severity, graced * stages.alarm.clear_below)
        grace[...] = np.maximum(grace - live.sum(axis=0), 0)
    return stages.alarm.advance(state["alarm"], np.concatenate([severity, warning], axis=2), live)


def _with_estimates(stages: Stages, seen: _Observed, examined: Examined) -> Floats:
    """The readings, with an estimate for each that is lost, and a wild one cut off."""
    replaced = seen.held.lost | (np.abs(examined.uncut) > FURTHEST)
    if not some(replaced):
        return seen.readings
    return np.where(replaced, stages.columns.mean + stages.columns.scale * examined.scaled, seen.readings)


def _by_sensor(stages: Stages, groups: Sequence[Group], lost: Bools) -> Bools:
    sensors = max(len(group.model.sensors) for group in groups)
    if not some(lost):
        return lost[..., :sensors]
    columns = np.broadcast_to(stages.columns.sensor_columns, lost.shape)[..., :sensors]
    return np.take_along_axis(lost, columns, axis=2)


def _diagnose(
    groups: Sequence[Group], values: Floats, live: Bools, alarm: Bools
) -> tuple[Floats | None, Ints | None]:
    """The prediction and the fault mode, of the models that have them."""
    prediction = mode = None
    for group in groups:
        model, streams = group.model, group.streams
        if model.predictor:
            prediction = np.full((*live.shape, 3), np.nan) if prediction is None else prediction
            memory = group.state["predictor"]
            prediction[:, streams] = model.predictor.advance(memory, group.of(values), live[:, streams])
        if model.modes:
            mode = np.full(live.shape, -1) if mode is None else mode
            memory = group.state["modes"]
            mode[:, streams] = model.modes.advance(
                memory, group.of(values), live[:, streams], alarm[:, streams]
            )
    return prediction, mode


def _notices(
    stages: Stages,
    state: dict[str, State],
    groups: Sequence[Group],
    seen: _Observed,
    examined: Examined,
    noise: Noise,
) -> Ints:
    """(T, B, kinds), as `Scores.notices` has them."""
    notices = np.full((*seen.live.shape[:2], len(NOTICES)), NO_NOTICE)
    frozen = seen.feed.frozen.any(axis=2)
    notices[frozen, FROZEN] = WHOLE_ASSET
    notices[noise.lasting[..., 0] & ~frozen, FEED_DIFFERS] = WHOLE_ASSET
    notices[seen.appears_off[..., 0], APPEARS_OFF] = WHOLE_ASSET

    novelty = stages.experience.advance(state["experience"], examined.uncut, seen.known)
    notices[..., SETTING_CHANGED] = novelty.setting_changed
    notices[..., OUTSIDE_EXPERIENCE] = novelty.outside_experience
    notices[..., RETRAIN_DUE] = novelty.retrain_due

    off = seen.held.state == OFF
    for group in groups:
        indicators, condition = group.model.run_indicators, group.model.off
        if (
            indicators
            and condition
            and (some(off[:, group.streams]) or some(group.state["running_while_off"]))
        ):
            held = group.held(seen.held)
            running = indicators.advance(
                group.state, held.values, ~held.gone, held.state == OFF, held.state == SCORING
            )
            suspect = condition.any_of[0][0].column  # a notice names one sensor
            notices[:, group.streams][running, RUNNING_WHILE_OFF] = suspect
    return notices
