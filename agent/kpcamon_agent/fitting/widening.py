"""Widen the limits that an accepted stretch would still pass, once its shift has been taken out."""

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.drift.flatline import NEVER
from kpcamon_agent.core.drift.noise import SPAN
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median

_NEAR = 0.8  # of a limit, above which an alarm would not clear
_SHARE = 0.95  # of the stretch, which must be quiet. The rest may be the tail of what went before


def widened(
    detector: Detector, rows: Floats, known: Bools, allowed: Bools, names: list[str]
) -> tuple[Detector, dict[str, float], Bools]:
    """For rows (n, C). Also gives the factor on each limit that grew, and the columns that never changed."""
    behaviour, charts, constants = detector.behaviour, detector.charts, detector.constants
    _, residuals, weights = behaviour.compare(behaviour.scaled(rows).clip(*behaviour.bounds))
    residuals *= np.tile(known, 2)

    def factor(series: Floats, limits: Floats | tuple[float, float] | float, free: Bools | bool) -> Floats:
        ratios = np.quantile(series, _SHARE, axis=0) / limits
        return np.where((ratios > _NEAR) & free, constants.margin * ratios, 1.0)

    state = one_stream(charts.start())
    shifts = factor(
        np.abs(charts.advance(state, residuals[:, None], None, constants).alarm[:, 0]),
        1.0,
        np.tile(allowed, 2),
    )
    moves = np.abs(np.diff(residuals[:, None, : len(names)], axis=0))
    noise = factor(
        ewma(moves, 1 / SPAN, None, np.zeros((1, len(names))))[:, 0], detector.moving_range.limits, allowed
    )
    # T² and SPE weigh each residual by its limit, and must not go on alarming for what its chart now allows.
    trajectory = replace(
        detector.trajectory, gains=detector.trajectory.gains / np.maximum(shifts, np.tile(noise, 2))
    )
    statistics = np.column_stack(trajectory.project(residuals, weights)[1:])[:, None]
    lasting = running_median(statistics, None, np.zeros((1, MEDIAN_OF - 1, 2)))[:, 0]
    joint = factor(lasting, detector.action_limits, bool((allowed == behaviour.watched).all()))

    flatline = detector.flatline
    longest = flatline.rests(rows, known)[0].max(axis=0) * allowed
    resting = (longest > flatline.limits) & (longest >= len(rows) / 2)
    rests = np.where(longest > flatline.limits, constants.margin * (1 + longest), flatline.limits)

    t2, spe = joint.tolist()
    detector = replace(
        detector,
        flatline=replace(flatline, limits=np.where(resting, NEVER / 10, rests)),
        moving_range=replace(detector.moving_range, limits=detector.moving_range.limits * noise),
        trajectory=trajectory,
        limits=(detector.limits[0] * t2, detector.limits[1] * spe),
        action_limits=(detector.action_limits[0] * t2, detector.action_limits[1] * spe),
        charts=replace(
            charts,
            fast_limits=charts.fast_limits * shifts,
            slow_limits=charts.slow_limits * shifts,
            warning_limits=charts.warning_limits * shifts,
        ),
    )
    factors = np.append(np.maximum(shifts.reshape(2, -1).max(axis=0), noise), joint).tolist()
    return (
        detector,
        {name: each for name, each in zip([*names, "T²", "SPE"], factors, strict=True) if each > 1},
        resting,
    )
