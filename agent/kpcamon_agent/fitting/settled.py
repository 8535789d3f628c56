"""Where, in the readings around a fault, the present way of running began."""

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model

LEAST_STEPS = 20
_STEP_OF_SHIFT = 0.5  # of a column's smallest shift that alarms: less of a step than this does not count
_STEP_OF_FAULT = 0.1  # nor does one so small beside the fault, whose effect varies with the load


def settled_from(model: Model, values: Floats) -> int:
    """The first of the rows (n, C) after the residuals' last step, by binary segmentation.

    A ramp counts as many steps. At least LEAST_STEPS rows are left, not counting those of a stop.
    """
    behaviour, known = model.detector.behaviour, np.isfinite(values)
    stopped = model.detector.stops.find(values, known).machine[:, 0]
    if model.off:
        stopped = stopped | model.off.holds(values, known)
    running = np.flatnonzero(~stopped)
    if len(running) <= LEAST_STEPS:
        return 0
    scaled = behaviour.bounded(np.where(known, values, behaviour.mean)[running])
    errors = behaviour.compare(behaviour.complete(scaled, ~known[running])).given_others
    shifts = (errors * behaviour.scale / model.detector.smallest_shifts)[:, behaviour.watched]
    fault = np.abs(np.median(shifts[-LEAST_STEPS:], axis=0)).max()
    first = 0
    while (count := len(shifts) - first) > LEAST_STEPS:
        sums = np.cumsum(shifts[first:] - shifts[first:].mean(axis=0), axis=0)[: count - LEAST_STEPS]
        before = np.arange(1, len(sums) + 1)
        weights = before * (count - before) / count
        steps = np.abs(sums).max(axis=1) / weights
        best = int((steps * np.sqrt(weights)).argmax())
        if steps[best] < max(_STEP_OF_SHIFT, _STEP_OF_FAULT * fault):
            break
        first += best + 1
    return int(running[first])
