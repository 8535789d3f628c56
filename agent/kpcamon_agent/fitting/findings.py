"""What a detector can be expected to notice, for the model's summary."""

import math

import numpy as np

from kpcamon_agent.core.model import Model

_WANDERS = 1.5  # times the smallest sudden shift, from which a slow drift gets a figure of its own


def with_sensitivities(model: Model) -> Model:
    """The model, with the smallest shifts that its detector has now in its summary."""
    detector, names = model.detector, model.column_names
    slow_noise = model.summary.get("slow_noise", {})
    found = []
    for column in np.flatnonzero(detector.behaviour.watched).tolist():
        shift, drift = float(detector.smallest_shifts[column]), float(detector.smallest_drifts[column])
        entry = {"column": names[column], "smallest_shift": shift, "slow": drift > _WANDERS * shift}
        entry["smallest_drift"] = drift
        if detector.shifts[column] and names[column] in slow_noise:
            entry["alarms_a_month"] = _alarms_a_month(shift, *slow_noise[names[column]])
        found.append(entry)
    return model.with_summary({"sensitivities": found})


def _alarms_a_month(shift: float, deviation: float, at_one_deviation: float) -> float:
    """Rice's formula for how often normal noise passes a level, from how often it passed one deviation."""
    return at_one_deviation * math.exp((1 - (shift / deviation) ** 2) / 2)
