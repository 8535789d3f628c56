"""The steps that each model takes by itself, on its own part of the arrays that all share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, State, by_stream, some
from kpcamon_agent.core.detector import Examined
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.resample.holding import Held, with_off
from kpcamon_agent.core.residuals.behaviour import Comparison, Residuals

Array = TypeVar("Array", Floats, Bools)


class Group(NamedTuple):
    """The streams of one model, which lie next to each other along B."""

    model: Model
    streams: slice
    width: int  # its columns
    state: State  # of the parts that only some models have

    @property
    def size(self) -> int:
        return int(self.streams.stop - self.streams.start)

    def of(self, array: Array) -> Array:
        """Its part of an array (T, B, C)."""
        return array[:, self.streams, : self.width]

    def rows(self, array: Array) -> Array:
        """The same as (T·B, C)."""
        return self.of(array).reshape(-1, self.width)

    def held(self, held: Held) -> Held:
        by_column = held.values, held.fresh, held.lost, held.gone, held.ended
        own: list[Any] = [each[:, self.streams, : self.width] for each in by_column]
        return Held._make([*own, held.state[:, self.streams], held.gap[:, self.streams]])


def off_states(groups: Sequence[Group], held: Held) -> Ints:
    """`held.state`, with each model's off condition applied."""
    status = held.state.copy()
    for group in groups:
        if group.model.off:
            status[:, group.streams] = with_off(group.held(held), group.model.off, group.model.sensors)
    return status


def examine(
    groups: Sequence[Group], readings: Floats, lost: Bools, live: Bools, settling: Floats | None
) -> Examined:
    """`Detector.examine` for each group, as arrays (T, B, ·)."""
    # A step that cannot be scored is not worth an estimate.
    unknown = lost | (~live & lost.any(axis=2, keepdims=True)) if some(lost) else None
    aside = None if settling is None else settling > 0
    found = []
    for group in groups:
        rows = group.rows(readings)
        own_unknown = _with_unseen_states(group.model, rows, _if_any(group, unknown))
        examined = group.model.detector.examine(rows, own_unknown, _if_any(group, aside))
        found.append((examined.scaled, examined.uncut, *examined.compared, examined.kernel))
    scaled, uncut, *compared, kernel = (
        _joined(groups, parts, len(readings)) for parts in zip(*found, strict=True)
    )
    return Examined(scaled, uncut, Comparison(*compared), kernel)


def passed_on(groups: Sequence[Group], variances: Floats) -> Residuals:
    """`NormalBehaviour.passed_on` for each group, as arrays (T, B, C)."""
    added = Residuals(np.zeros(variances.shape), np.zeros(variances.shape))
    uncertain = by_stream(variances > 0)
    for group in groups:
        if any(uncertain[group.streams]):
            for total, own in zip(
                added, group.model.detector.behaviour.passed_on(group.rows(variances)), strict=True
            ):
                group.of(total)[...] = own.reshape(len(total), -1, group.width)
    return added


def _if_any(group: Group, flags: Bools | None) -> Bools | None:
    if flags is None:
        return None
    own = group.rows(flags)
    return own if some(own) else None


def _with_unseen_states(model: Model, rows: Floats, unknown: Bools | None) -> Bools | None:
    """A text state that the history never had is as good as unknown."""
    for states, other in model.state_columns:
        if some(unseen := rows[:, other] > 0):
            unknown = np.zeros(rows.shape, dtype=bool) if unknown is None else unknown.copy()
            unknown[unseen, states] = True
    return unknown


def _joined(groups: Sequence[Group], parts: Sequence[Floats], steps: int) -> Floats:
    """Each group's rows (T·B, ·) in one array (T, B, ·), with zeros beyond a narrower one."""
    if len(parts) == 1:
        return parts[0].reshape(steps, groups[0].size, -1)
    widths = [part.shape[1] for part in parts]
    if steps == 1 and min(widths) == max(widths):
        return np.concatenate(parts)[None]
    joined = np.zeros((steps, groups[-1].streams.stop, max(widths)))
    for group, part, width in zip(groups, parts, widths, strict=True):
        joined[:, group.streams, :width] = part.reshape(steps, -1, width)
    return joined
