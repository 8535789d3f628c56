"""Model format 3: every stored field, by name. docs/model-format.md says what they mean.

The writer stores these fields and no others, so a change to a class cannot change the format unnoticed.
A letter in a shape stands for one size throughout a model.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from kpcamon_agent.core.model import Model


class Array(NamedTuple):
    shape: str | None = "C"  # None where the part checks it itself
    type: str = "float64"
    positive: bool = False


def _plain(*names: str) -> dict[str, Any]:
    """Numbers, text, or lists of them."""
    return dict.fromkeys(names)


def _arrays(*names: str, like: Array) -> dict[str, Any]:
    return dict.fromkeys(names, like)


_COLUMNS, _POSITIVE, _FLAGS, _ANY = Array(), Array(positive=True), Array(type="bool"), Array(None)
_THRESHOLD = _plain("column", "value", "below")
_KERNEL = _plain("kind", "gamma", "degree", "coef0")
_SHIFT_CHART = {
    **_plain("fast_weight", "slow_weight", "baseline_weight", "joint_limit"),
    **_arrays("fast_limits", "slow_limits", "jump_limits", "slow_cuts", "warning_limits", like=_POSITIVE),
    "baseline_limits": _COLUMNS,
}
_DETECTOR = {
    "stops": {
        "zero_below": _COLUMNS,
        "partners": Array(type="int64"),
        **_plain("least_zeros", "most_zeros_seen"),
    },
    "starts": {**_plain("settle", "pause"), "reach": _COLUMNS},
    "behaviour": {
        **_plain("roles", "angles"),
        **_arrays("mean", "low", "high", like=_COLUMNS),
        "scale": _POSITIVE,
        "slopes": Array("CC"),
        "input_slopes": Array("IC"),
        "regression": {
            "metric": _POSITIVE,
            "points": Array("PC"),
            "curved": None,
            **_arrays("corrections", "local_spread", like=Array("JP")),
        },
        "added_modes": _arrays("centres", "moves", like=Array("QC")),
    },
    "kernel": {
        "weights": _COLUMNS,
        "projection": {
            "kernel": _KERNEL,
            "method": None,
            "anchors": Array("AC"),
            "coefficients": Array("MK"),
            **_arrays("basis_means", "mean_weights", like=Array("M")),
            "variances": Array("K", positive=True),
            "total_variance": None,
        },
    },
    "feed": {
        "watched": _FLAGS,
        **_arrays("least_rounding", "most_rounding", "usual_move", "most_unchanged", like=_COLUMNS),
        **_plain(
            "frozen_after",
            "rounded_after",
            "weight",
            "noisy_from",
            "least_echo",
            "noisy_share",
            "noisy_time",
            "held_share",
            "lasting_after",
        ),
    },
    "spread": {
        **_arrays(
            "given_others", "given_inputs", "resolution", "sister_others", "sister_inputs", like=_POSITIVE
        ),
        **_arrays("slope_errors", "usual_low", "usual_high", "zero", like=_COLUMNS),
        **_arrays("varies", "sensors", "conditions", like=_FLAGS),
        **_plain("most_extrapolation", "excess_gain", "gross_share"),
    },
    "given_others": _SHIFT_CHART,
    "given_inputs": _SHIFT_CHART,
    "noise": {"limits": _POSITIVE, **_plain("weight", "cut")},
    "flatline": {
        "lively": _FLAGS,
        "limits": _POSITIVE,
        **_arrays("usual_change", "low", "high", like=_COLUMNS),
    },
    "kernel_limits": _plain("control", "action", "weight"),
    "experience": {
        **_arrays("sensors", "inputs", "settings", like=_FLAGS),
        **_arrays("low", "high", "slack", like=_COLUMNS),
        **_plain("weight", "due_share"),
    },
    "trend": _plain("usual", "steady", "spans", "highest", "least_rise"),
    "shifts": _COLUMNS,
}
# A part may be null, and where the model has a list of parts, each has the fields given here.
SCHEMA: dict[str, Any] = {
    "sensors": {
        **_plain("name", "hold", "low", "high", "unit", "states", "missing"),
        "waveform": _plain("sample_rate", "bands", "fault_frequencies", "envelope_band"),
        "wrap": _plain("edge", "shift"),
    },
    "grid": _plain("period", "phase", "regular", "angles"),
    "longest_gap": None,
    "off": {"any_of": _THRESHOLD},
    "run_indicators": {"running": _THRESHOLD, "steps": None},
    "detector": _DETECTOR,
    "alarm": _plain("raise_after", "clear_after", "clear_below"),
    "predictor": {
        **_plain("target", "intercept"),
        "averages": {**_arrays("bounds", "centre", "basis", like=_ANY), "spans": None},
        "kernel": _KERNEL,
        **_arrays("directions", "anchors", "weights", "slopes", like=_ANY),
        "interval": {
            **_plain("floor", "ceiling"),
            **_arrays("knots", "margins", "ages", "doubts", like=_ANY),
        },
    },
    "modes": {
        **_plain("names", "span", "symptom_span", "margin"),
        "symptoms": {
            **_plain("columns", "level"),
            **_arrays("centre", "now", "before", "usual_step", "liveliness", like=_ANY),
        },
        "signatures": _arrays("means", "roots", "slopes", "offsets", "wander", like=_ANY),
        "limits": _ANY,
    },
    "phases": {
        "clock": _plain("first", "count", "longest_gap"),
        "paces": _plain("phase", "column", "rising", "marks", "usual", "longest"),
    },
    "fixed_limits": _THRESHOLD,
    "changes": _plain("parent", "start", "end", "steps", "kind", "moved", "widened", "settings", "resting"),
    "summary": None,
}


def stored_fields(model: Model) -> dict[str, Any]:
    """The schema's fields of a model. ValueError if they do not fit together."""
    behaviour, projection = model.detector.behaviour, model.detector.kernel.projection
    sizes = {"C": len(model.columns), "I": len(behaviour.explaining), "J": len(behaviour.regression.curved)}
    sizes["M"] = len(projection.anchors) * (2 if projection.method == "random_features" else 1)
    fields: dict[str, Any] = _picked(model, SCHEMA, "", sizes)

    trend, limits = model.detector.trend, model.detector.kernel_limits
    if len(behaviour.roles) != sizes["C"] or not len(trend.steady) == len(trend.spans) == 5:
        raise ValueError("a list has the wrong length")
    if not min(model.longest_gap, model.detector.starts.settle, *limits.control, limits.action) > 0:
        raise ValueError("gaps, times and limits must be positive")
    if not all(0 <= column < sizes["C"] for column in _named_columns(model)):
        raise ValueError("it names a column that it does not have")
    return fields


def _picked(value: Any, schema: Any, path: str, sizes: dict[str, int]) -> Any:
    if isinstance(schema, Array):
        return _checked(value, schema, path, sizes)
    if schema is None or value is None:
        return msgspec.to_builtins(value, enc_hook=np.generic.item)
    if isinstance(value, tuple):
        return [_picked(each, schema, path, sizes) for each in value]
    return {
        name: _picked(getattr(value, name), part, f"{path}.{name}".lstrip("."), sizes)
        for name, part in schema.items()
    }


def _checked(array: np.ndarray, wanted: Array, path: str, sizes: dict[str, int]) -> np.ndarray:
    if wanted.shape:
        shape = tuple(map(sizes.setdefault, wanted.shape, array.shape))
        if array.shape != shape or array.ndim != len(wanted.shape):
            raise ValueError(f"{path} has shape {array.shape}, which does not fit the rest")
    if array.dtype.kind != np.dtype(wanted.type).kind:
        raise ValueError(f"{path} is not of the type {wanted.type}")
    if not np.isfinite(array).all() or (wanted.positive and not (array > 0).all()):
        raise ValueError(f"{path} is not finite, or not positive")
    return array.astype(wanted.type, copy=False)


def _named_columns(model: Model) -> set[int]:
    behaviour = model.detector.behaviour
    named = {*behaviour.angles, *behaviour.regression.curved, *(each.column for each in model.fixed_limits)}
    named |= set(model.detector.stops.partners.tolist()) - {-1}
    for part in model.off, model.phases:
        named |= part.columns if part else set()
    if model.run_indicators:
        named |= {each.column for each in model.run_indicators.running}
    return named
