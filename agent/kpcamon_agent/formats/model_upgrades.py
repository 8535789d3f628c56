"""Model formats 1 and 2 → a model of today, as the file is read.

Neither holds rows of the history, so rows that are drawn from what they do hold stand in for it. Such rows
cannot show the shape of healthy operation closely enough to raise an alarm by. So an upgraded model's kernel
PCA is linear and gives the trajectory and warnings, and its alarms come from the charts and their old limits.
"""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.charts.flatline import FlatlineChart
from kpcamon_agent.core.charts.noise import NoiseChart
from kpcamon_agent.core.charts.shift import ShiftChart
from kpcamon_agent.core.charts.trend import Trend
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.kpca.kernels import Kernel
from kpcamon_agent.core.kpca.projection import Projection
from kpcamon_agent.core.kpca.statistics import KernelLimits, KernelModel
from kpcamon_agent.core.lineage import Change, total_moved
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.residuals.behaviour import NormalBehaviour, Residuals, Role
from kpcamon_agent.core.residuals.stops import Starts, Stops
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.fitting.behaviour import Columns, Fit, fit_behaviour, spread_of
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.detector import (
    LONGEST_FREEZE,
    NOISE_WEIGHT,
    SHORTEST_FLATLINE,
    Healthy,
    experience_of,
    feed_of,
    fit_detector,
)
from kpcamon_agent.fitting.findings import with_sensitivities
from kpcamon_agent.fitting.stops import NEVER, find_run_indicators, fit_stops

_ROWS = 3000
_KEPT = "sensors", "grid", "alarm", "predictor", "modes", "changes"
_GONE = "trials", "smoothing_trials", "training_scores", "held_out_scores", "alarms_per_week", "false_alarms"
_NOTE = "This model was upgraded from format {}. Train it again to get today's limits and kernel PCA."
_LEVEL, _CREEP, _FROZEN = 0, 1, 5  # rows of format 1's allowances
_RESTED = 20  # the least limit that format 1 gave a column that had ever stood still


def upgraded(old: dict[str, Any], version: int) -> Model:
    """From the fields of a file of that format, with their arrays in place."""
    fields = {key: old[key] for key in _KEPT if key in old}
    fields |= _from_format_1(old) if version == 1 else _from_format_2(old)
    summary = {key: value for key, value in old["summary"].items() if key not in _GONE}
    summary["notes"] = [*summary["notes"], _NOTE.format(version)]
    model = msgspec.convert(fields | {"longest_gap": old["patience"]}, Model)
    return with_sensitivities(model.with_summary(summary))


def _from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    """Its expected values and its charts carry over as they are."""
    detector = old["detector"]
    fit = _fit_of_format_2(old)
    behaviour, count = fit.behaviour, len(fit.behaviour.roles)
    flatline, noise, starts = detector["flatline"], detector["moving_range"], detector["starts"]
    lively = behaviour.watched & (noise["restless"] > 0) & (flatline["limits"] < NEVER / 100)
    stuck = FlatlineChart(
        lively=lively,
        limits=np.maximum(flatline["limits"], SHORTEST_FLATLINE),
        usual_change=np.exp(flatline["usual_move"]),
        low=flatline["low"],
        high=flatline["high"],
    )
    kernel, kernel_limits = _linear_pca(behaviour, _drawn_from_slopes(fit), np.zeros(count))
    new = Detector(
        stops=_stops_of_format_2(old, behaviour),
        starts=Starts(starts["settle"], starts["pause"], starts["reach"]) if starts else _no_starts(count),
        behaviour=behaviour,
        kernel=kernel,
        feed=feed_of(fit, stuck, noise["usual"][:count], 0.0, flatline["frozen_after"]),
        spread=fit.spread,
        given_others=_chart_of_format_2(detector, slice(count)),
        given_inputs=_chart_of_format_2(detector, slice(count, None)),
        noise=NoiseChart(noise["limits"] / detector["constants"]["margin"], NOISE_WEIGHT),
        flatline=stuck,
        kernel_limits=kernel_limits,
        experience=experience_of(behaviour, old["summary"]["learned_from"], old["grid"]["period"]),
        trend=Trend(old["trend"]["usual"], tuple(old["trend"]["steady"].tolist())),
        shifts=np.zeros(count),
    )
    if phases := old["phases"]:
        phases["clock"]["longest_gap"] = phases["clock"].pop("patience")
    return {"off": old["off"], "run_indicators": old["witnesses"], "detector": new, "phases": phases}


def _fit_of_format_2(old: dict[str, Any]) -> Fit:
    fields = dict(old["detector"]["behaviour"])
    regression = dict(fields.pop("anchors"))
    regression["corrections"] = regression.pop("preimage")
    usual, rounding = Residuals(*fields.pop("spread").reshape(2, -1)), fields.pop("rounding")
    constants = Constants(slope_error=fields.pop("slope_error"))
    added_modes = fields.pop("ways")
    behaviour = msgspec.convert(
        fields | {"regression": regression, "added_modes": added_modes}, NormalBehaviour
    )
    spread = spread_of(behaviour, usual, np.array(behaviour.range), rounding, constants)
    if old["unit_widening"] is not None and not old["changes"]:
        others, inputs = old["unit_widening"].reshape(2, -1)
        spread = replace(spread, sister_others=others, sister_inputs=inputs)
    return Fit(behaviour, spread)


def _chart_of_format_2(detector: dict[str, Any], half: slice) -> ShiftChart:
    charts, constants = detector["charts"], detector["constants"]
    return ShiftChart(
        fast_weight=constants["fast_weight"],
        slow_weight=constants["slow_weight"],
        baseline_weight=min(charts["baseline_weight"], 0.5),
        fast_limits=charts["fast_limits"][half],
        slow_limits=charts["slow_limits"][half],
        baseline_limits=charts["allowances"][half],
        jump_limits=np.full_like(charts["fast_limits"][half], NEVER),
        slow_cuts=constants["margin"] * charts["slow_limits"][half],
        warning_limits=charts["warning_limits"][half],
        joint_limit=NEVER,
    )


def _stops_of_format_2(old: dict[str, Any], behaviour: NormalBehaviour) -> Stops:
    """It knew a stop by two sensors, and scored it. Those that reach zero are now idle with the first."""
    starts = old["detector"]["starts"]
    if not (starts and starts["stopped"]):
        return _stops_of_range(behaviour, old["off"] is None and old["phases"] is None)
    names = [column for sensor in msgspec.convert(old["sensors"], list[Sensor]) for column in sensor.columns]
    moved = total_moved(msgspec.convert(old["changes"], list[Change]))
    trained_low = behaviour.low - [moved.get(name, 0.0) for name in names]
    zero_below = np.where(
        behaviour.watched & (np.abs(trained_low) < 0.05 * behaviour.high), 0.1 * behaviour.high, 0.0
    )
    first, second = starts["stopped"]["any_of"][0]
    partners = np.where(zero_below > 0, first["column"], -1).astype(np.int64)
    for own, other in (first, second), (second, first):
        zero_below[own["column"]], partners[own["column"]] = own["value"], other["column"]
    # A rare stop was never learned, so it cannot be scored.
    least = max(2.0, int(np.count_nonzero(zero_below)) // 2) if starts["rarely_stopped"] else NEVER
    return Stops(zero_below, partners, float(least), NEVER)


def _stops_of_range(behaviour: NormalBehaviour, whole_machine: bool) -> Stops:
    """For a machine that never stood in its history."""
    ends = np.stack([behaviour.low, behaviour.high])
    clear_of_zero = behaviour.watched & (behaviour.low > 0.05 * behaviour.high)
    stops = fit_stops(ends, np.ones(ends.shape, dtype=bool), behaviour.watched, whole_machine=False)
    least = max(2.0, np.ceil(behaviour.watched.sum() / 3)) if whole_machine else NEVER
    return Stops(
        stops.zero_below * clear_of_zero, np.full(len(ends.T), -1, dtype=np.int64), float(least), 0.0
    )


def _no_starts(count: int) -> Starts:
    return Starts(1.0, NEVER, np.zeros(count))


def _drawn_from_slopes(fit: Fit) -> Floats:
    """Rows of the normal distribution that has these slopes, and rows about each operating point."""
    behaviour, deviation = fit.behaviour, np.hypot(fit.spread.given_others, np.sqrt(fit.spread.resolution))
    precision = behaviour.slopes / np.square(deviation)
    sizes, axes = np.linalg.eigh((precision + precision.T) / 2)
    rng = np.random.RandomState(0)  # its stream never changes
    noise = rng.standard_normal((_ROWS, len(sizes)))
    normal = noise / np.sqrt(sizes.clip(1 / len(sizes))) @ axes.T
    near_points = np.resize(behaviour.operating_points, noise.shape) + noise * deviation
    scaled = np.concatenate([normal / normal.std(axis=0), near_points])
    return behaviour.mean + behaviour.scale * scaled


def _linear_pca(behaviour: NormalBehaviour, rows: Floats, _: Floats) -> tuple[KernelModel, KernelLimits]:
    """With the unit vectors for anchors, the linear kernel's values are the row itself."""
    weights = behaviour.having("sensor", "input").astype(np.float64)
    x = (rows - behaviour.mean) / behaviour.scale * weights
    mean = x.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T, bias=True)))
    variances, axes = variances[::-1].clip(1e-12), axes[:, ::-1]
    kept = min(int(np.searchsorted(variances.cumsum(), 0.9 * variances.sum())) + 1, 16)
    projection = Projection(
        Kernel("linear"),
        "nystroem",
        np.eye(len(mean)),
        axes[:, :kept].copy(),
        mean,
        mean,
        variances[:kept].copy(),
        float(variances.sum()),
    )
    t2, spe = (
        max(Constants().margin * float(np.quantile(each, 0.99)), 1e-9) for each in projection.project(x)[1:]
    )
    return KernelModel(weights, projection), KernelLimits((t2, spe), NEVER, Constants().slow_weight)


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """It described health as a mixture of Gaussians, and a detector is fitted to rows drawn from that."""
    reference, summary = old["reference"], old["summary"]
    limits = old["drift"]["allowances"] * old["limits"][2]
    roles = _roles_of_format_1(msgspec.convert(old["sensors"], list[Sensor]), reference, limits)
    chance = min(summary["budget"] * old["alarm"]["raise_after"], 0.25)
    constants = Constants(chance=chance, slow_weight=old["drift"]["weight"])
    rows = _drawn_from_mixture(reference, roles)

    fit, held_out = fit_behaviour(rows, Columns.of(rows, roles), constants, cuts=(0.6,))
    behaviour = replace(fit.behaviour, low=reference["low"], high=reference["high"])
    every = np.ones(rows.shape, dtype=bool)
    detector = fit_detector(
        Fit(behaviour, fit.spread),
        held_out,
        Healthy(rows, every, every),
        _stops_of_range(behaviour, not old["off"]),
        _no_starts(len(roles)),
        _linear_pca,
        old["grid"]["period"],
        constants,
    )
    off = msgspec.convert({"any_of": [[old["off"]]]}, OffCondition) if old["off"] else None
    indicators = off and find_run_indicators(off, rows, rows[:0], behaviour.watched, constants.margin)
    detector = _with_limits_of_format_1(detector, limits, reference, summary["learned_from"])
    return {"off": off, "run_indicators": indicators, "detector": detector}


def _roles_of_format_1(
    sensors: list[Sensor], reference: dict[str, Floats], limits: Floats
) -> tuple[Role, ...]:
    """What format 1 watched stays watched, but for what never moved and for states."""
    states = [bool(sensor.states) for sensor in sensors for _ in sensor.columns]
    settings = states | (reference["low"] == reference["high"])
    return tuple(
        "counter" if limit > NEVER / 10 else "setting" if setting else "sensor"
        for limit, setting in zip(limits[_LEVEL], settings, strict=True)
    )


def _drawn_from_mixture(reference: dict[str, Floats], roles: tuple[Role, ...]) -> Floats:
    rng = np.random.RandomState(0)  # its stream never changes
    size = max(_ROWS, 8 * len(roles))
    regions = rng.choice(len(reference["weights"]), size, p=reference["weights"] / reference["weights"].sum())
    scaled = rng.standard_normal((size, len(roles)))
    for number, centre in enumerate(reference["centres"]):
        root = np.linalg.cholesky(reference["covariances"][number])
        scaled[regions == number] = centre + scaled[regions == number] @ root.T
    rows = reference["mean"] + reference["scale"] * scaled
    low, high = reference["low"], reference["high"]
    return np.where(np.array(roles) == "setting", np.where(rows - low < high - rows, low, high), rows)


def _with_limits_of_format_1(
    detector: Detector, limits: Floats, reference: dict[str, Floats], steps: int
) -> Detector:
    """Drawn rows have no order in time, so the limits for wandering and for resting are carried over.

    Format 1's deviations are the residuals given the other columns, in much the same unit.
    """
    behaviour = detector.behaviour
    old = np.where(behaviour.watched, limits, 0.0)
    # A reading could pass either end of its range by as much, and may stay there.
    ends = (
        np.maximum(reference["high"] - behaviour.mean, behaviour.mean - reference["low"]) / reference["scale"]
    )

    def carried_over(chart: ShiftChart, more: Floats | float) -> ShiftChart:
        fast, slow = old[_LEVEL] + more, old[_CREEP] + more
        return replace(
            chart,
            baseline_weight=min(1 / (Constants().baseline_span * steps), chart.slow_weight),
            baseline_limits=np.maximum(
                chart.baseline_limits - slow, 0.0
            ),  # the old limits have their own room
            fast_limits=np.maximum(chart.fast_limits, fast),
            slow_limits=np.maximum(chart.slow_limits, slow),
            jump_limits=np.maximum(chart.jump_limits, fast),
            slow_cuts=np.maximum(chart.slow_cuts, Constants().margin * slow),
            warning_limits=np.maximum(chart.warning_limits, 0.75 * slow),
            joint_limit=NEVER,
        )

    rests = limits[_FROZEN].clip(SHORTEST_FLATLINE, NEVER)
    lively = behaviour.watched & (rests < _RESTED)
    return replace(
        detector,
        given_others=carried_over(detector.given_others, 0.0),
        given_inputs=carried_over(detector.given_inputs, ends * behaviour.watched),
        flatline=replace(
            detector.flatline, lively=lively, limits=rests, low=behaviour.low, high=behaviour.high
        ),
        # Real readings have longer tails than those drawn from Gaussians.
        noise=replace(detector.noise, limits=Constants().margin * detector.noise.limits),
        feed=replace(
            detector.feed,
            most_unchanged=np.where(lively, detector.feed.most_unchanged, 2.0),
            frozen_after=float(np.median(rests[behaviour.watched]).clip(10, LONGEST_FREEZE)),
        ),
    )
