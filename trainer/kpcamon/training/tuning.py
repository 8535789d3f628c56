"""The settings `shifts` and `limits`, matched to a model's columns and put into it."""

from collections.abc import Mapping, Sequence

from kpcamon.history.names import key, suggestion
from kpcamon.training.settings import limit_parts
from kpcamon_agent.core.charts.fixed import FixedLimit
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.fitting.tuning import tuned


def with_shifts_and_limits(model: Model, shifts: Mapping[str, float | None], limits: Sequence[str]) -> Model:
    """A later entry for the same column, and the same side of it, replaces an earlier one."""
    return tuned(model, _shifts(model, shifts), _limits(model, limits))


def _shifts(model: Model, given: Mapping[str, float | None]) -> dict[str, float]:
    behaviour = model.detector.behaviour
    shifts = {}
    for name, shift in given.items():
        column = _column(model, name, "--shift")
        if shift is not None and not behaviour.watched[column]:
            raise InputError(
                f"--shift names {name!r}, which has the role {behaviour.roles[column]} and is not watched: "
                "name a watched sensor, or give this one a --limit"
            )
        shifts[model.column_names[column]] = shift
    return {name: shift for name, shift in shifts.items() if shift is not None}


def _limits(model: Model, given: Sequence[str]) -> list[FixedLimit]:
    values = {}
    for text in given:
        name, below, value = limit_parts(text)
        values[_column(model, name, "--limit"), below] = value
    limits = [
        FixedLimit(column, value, below) for (column, below), value in values.items() if value is not None
    ]
    for upper in limits:
        lower = values.get((upper.column, False))
        if upper.below and lower is not None and lower >= upper.value:
            raise InputError(
                f"no reading of {model.column_names[upper.column]!r} is both over {lower:g} and under "
                f"{upper.value:g}: write each --limit as what the healthy machine must keep"
            )
    return limits


def _column(model: Model, name: str, option: str) -> int:
    for column, known in enumerate(model.column_names):
        if key(known) == key(name):
            return column
    nearest = suggestion([name], model.column_names)
    raise InputError(f"{option} names {name!r}, which is not among the model's sensors; {nearest}")
