"""What an engineer knows better than the history: the shifts that matter, and fixed limits."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.charts.fixed import FixedLimit
from kpcamon_agent.core.model import Model
from kpcamon_agent.fitting.findings import with_sensitivities


def tuned(model: Model, shifts: Mapping[str, float], limits: Sequence[FixedLimit]) -> Model:
    """A new model, with no id yet, that has these shifts and fixed limits in place of any that it had.

    `shifts` are by the exact names of watched columns, in their own units.
    """
    sizes = np.array([shifts.get(name, 0.0) for name in model.column_names], dtype=np.float64)
    model = replace(model, detector=replace(model.detector, shifts=sizes), fixed_limits=tuple(limits), id="")
    return with_sensitivities(model)
