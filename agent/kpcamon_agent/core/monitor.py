"""The streams that one model watches, each with its memory."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from kpcamon_agent.core.arrays import Floats, Ints, State, one_stream
from kpcamon_agent.core.groups import Group
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import Scores
from kpcamon_agent.core.scoring import score_steps
from kpcamon_agent.core.side_by_side import Packed, Packing, joined
from kpcamon_agent.core.stages import Stages

# The layouts of the stages' "fields" and of their "state". All models share them, so the first makes them.
_packings: dict[str, Packing] = {}


class Monitor:
    """Each stream's memory is one row of numbers, so that many streams advance in one pass.

    The row holds the stages' numbers of the whole stream, then their numbers for each column, and then the
    memory of the parts that only some models have.

    A stream's scores depend neither on how its steps are cut into calls nor on the streams beside it.
    """

    def __init__(self, model: Model, holds: Mapping[str, float] | None = None) -> None:
        self.model = model
        self.width = len(model.columns)
        self._stages = Stages.of(model, holds)
        if not _packings:
            _packings.update(fields=Packing(self._stages.fields()), state=Packing(self._stages.start()))
        self._fields = _packings["fields"].pack(self._stages.fields(), self.width)

        start = _packings["state"].pack(self._stages.start(), self.width)
        pieces = [start.numbers.ravel(), start.columns.ravel()]
        self._column_part = slice(start.numbers.size, start.numbers.size + start.columns.size)
        self._own_parts: dict[str, slice] = {}
        for name, values in _own_start(model).items():
            first = sum(map(len, pieces))
            self._own_parts[name] = slice(first, first + values.size)
            pieces.append(values.ravel())
        self._memory = np.concatenate(pieces)[None]  # its first row stays as a new stream's
        self._free: list[int] = []

    def open(self) -> int:
        """The slot of a new stream."""
        if not self._free:
            used = len(self._memory)
            self._memory = np.concatenate([self._memory, np.empty((1 + used // 4, self._memory.shape[1]))])
            self._free = list(range(len(self._memory) - 1, used - 1, -1))
        slot = self._free.pop()
        self._memory[slot] = self._memory[0]
        return slot

    def close(self, slot: int) -> None:
        self._free.append(slot)

    def last_time(self, slot: int) -> float:
        return float(self._state(slot)["holding"]["last"][0, 0])

    def alarm(self, slot: int) -> bool:
        return bool(self._state(slot)["alarm"]["raised"][0, 0])

    def raise_alarm(self, slot: int) -> None:
        """Take over an alarm that another model raised. It cannot clear until the slow charts have filled."""
        state = self._state(slot)
        if not state["alarm"]["raised"][0, 0]:
            state["alarm"]["raised"][0, 0] = 1.0
            state["columns"]["grace"][...] = round(1 / self._stages.given_others.slow_weight)

    def mute(self, slot: int, sensors: Collection[str]) -> None:
        """From now on these sensors, and no others, are estimated and raise nothing. It is not saved."""
        muted = np.array([each.name in sensors for each in self.model.sensors for _ in each.columns])
        state = self._state(slot)
        state["columns"]["muted"][...] = muted
        for averages in (
            *state["given_others"].values(),
            *state["given_inputs"].values(),
            *state["noise"].values(),
        ):
            averages[..., muted] = 0.0

    def save(self, slot: int) -> dict[str, Floats]:
        """A stream's memory, by name."""
        return {name: np.concatenate(views, axis=None) for name, views in self._saved_parts(slot).items()}

    def restore(self, slot: int, saved: Mapping[str, Floats]) -> None:
        parts = self._saved_parts(slot)
        for name, views in parts.items():
            size = sum(view.size for view in views)
            if name not in saved or saved[name].shape != (size,) or np.isnan(saved[name]).any():
                raise ValueError("the saved state does not fit this model")
        for name, views in parts.items():
            first = 0
            for view in views:
                view[...] = saved[name][first : first + view.size].reshape(view.shape)
                first += view.size

    def _saved_parts(self, slot: int) -> dict[str, list[Floats]]:
        state = self._state(slot)
        parts = {"holding": list(state.pop("holding").values())}
        for stage, values in state.items():
            parts |= {f"{stage}.{name}": [view] for name, view in values.items()}
        del parts["columns.muted"]
        return parts | {name: [self._memory[slot, part]] for name, part in self._own_parts.items()}

    def _state(self, slot: int) -> dict[str, State]:
        return _packings["state"].unpack(self._packed(self._memory[slot : slot + 1]))

    def _packed(self, rows: Floats) -> Packed:
        columns = rows[:, self._column_part].reshape(len(rows), -1, self.width)
        return Packed(rows[:, : self._column_part.start], columns)

    def advance(self, slots: Ints, times: Floats, values: Floats) -> Scores:
        """Score T steps of B streams: slots (B,), times (T, B) and values (T, B, C) as from `Grid.steps`."""
        return Monitor.advance_together([(self, slots)], times, values)

    @staticmethod
    def advance_together(streams: Sequence[tuple["Monitor", Ints]], times: Floats, values: Floats) -> Scores:
        """As `advance`, for the streams of several monitors, one after another along B.

        `values` are as wide as the widest model, and 1 beyond a stream's own columns.
        """
        groups, memories, first = [], [], 0
        for monitor, slots in streams:
            memory = monitor._memory.take(slots, axis=0)
            own = {
                name: memory[:, part] for name, part in monitor._own_parts.items() if part.stop > part.start
            }
            groups.append(Group(monitor.model, slice(first, first + len(slots)), monitor.width, own))
            memories.append(memory)
            first += len(slots)
        states = [monitor._packed(memory) for (monitor, _), memory in zip(streams, memories, strict=True)]

        stages = streams[0][0]._stages
        if len(streams) == 1:
            scores = score_steps(stages, _packings["state"].unpack(states[0]), groups, times, values)
        else:
            places = [group.streams for group in groups]
            width = values.shape[2]
            fields = joined([monitor._fields for monitor, _ in streams], places, width, blank=1.0)
            state = joined(states, places, width, blank=0.0)
            stages = stages.with_fields(_packings["fields"].unpack(fields))
            scores = score_steps(stages, _packings["state"].unpack(state), groups, times, values)
            for own_state, group in zip(states, groups, strict=True):
                own_state.numbers[...] = state.numbers[group.streams]
                own_state.columns[...] = state.columns[group.streams, :, : group.width]
        for (monitor, slots), memory in zip(streams, memories, strict=True):
            monitor._memory[slots] = memory
        return scores


def _own_start(model: Model) -> State:
    start = {
        "predictor": model.predictor.start() if model.predictor else np.zeros(0),
        "modes": model.modes.start() if model.modes else np.zeros(0),
    }
    for part in model.run_indicators, model.phases and model.phases.clock:
        if part:
            start |= one_stream(part.start())
    return start
