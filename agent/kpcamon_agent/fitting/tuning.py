"""What an engineer knows better than the history: the shifts that matter, and fixed limits."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kpcamon_agent.core.fixed_limits import FixedLimit
from kpcamon_agent.core.model import Model


def tuned(model: Model, shifts: Mapping[str, float], limits: Sequence[FixedLimit]) -> Model:
    """A new model, with no id yet, that has these shifts and fixed limits in place of any that it had.

    `shifts` are by the exact names of watched columns, in their own units.
    """
    return replace(model, shifts=dict(shifts), fixed_limits=tuple(limits), id="")
