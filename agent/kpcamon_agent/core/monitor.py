"""The path from steps to the alarm, for any number of streams of one model."""

from collections.abc import Collection, Mapping

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, some
from kpcamon_agent.core.drift.starts import compare_settling
from kpcamon_agent.core.kpca.behaviour import FURTHEST, Comparison
from kpcamon_agent.core.lineage import total_moved
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.notices import Notices
from kpcamon_agent.core.resample.holding import Held, Holding
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.scores import NO_LIMIT, OFF, SCORING, Scores
from kpcamon_agent.core.sensors import LARGEST


class Monitor:
    """Each stream's memory is one row of numbers, in named parts, so that many streams advance in one pass.

    A stream's scores depend neither on how its steps are cut into calls nor on the streams beside it.
    """

    def __init__(self, model: Model, holds: Mapping[str, float] | None = None) -> None:
        self.model = model
        self._holding = Holding(model.sensors, model.patience, model.off, holds)
        self._notices, self._limits = Notices(model), np.array(model.limits)
        self._at_rest = _widening_at_rest(model)
        places = np.arange(len(model.columns))
        self._states = [
            ((places >= first) & (places < first + len(sensor.states)), first + len(sensor.states))
            for sensor, first in zip(model.sensors, self._holding.first_columns.tolist(), strict=True)
            if sensor.states
        ]
        starts = {
            "holding": self._holding.start(),
            **model.detector.start(),
            **self._notices.start(),
            **model.alarm.start(levels=2),
            **(model.phases.clock.start() if model.phases else {}),
            "grace": np.zeros(1),
            "trend": model.trend.start(),
            "predictor": model.predictor.start() if model.predictor else np.zeros(0),
            "modes": model.modes.start() if model.modes else np.zeros(0),
        }
        ends = np.cumsum([len(start) for start in starts.values()]).tolist()
        self._parts = {
            name: slice(end - len(starts[name]), end) for name, end in zip(starts, ends, strict=True)
        }
        self._start = np.concatenate(list(starts.values()))
        self._memory = np.empty((0, len(self._start)))
        self._free: list[int] = []
        self._muted: dict[int, Bools] = {}

    def open(self) -> int:
        """The slot of a new stream."""
        if not self._free:
            used = len(self._memory)
            self._memory = np.concatenate([self._memory, np.empty((1 + used // 4, len(self._start)))])
            self._free = list(range(len(self._memory) - 1, used - 1, -1))
        slot = self._free.pop()
        self._memory[slot] = self._start
        return slot

    def close(self, slot: int) -> None:
        self._free.append(slot)
        self._muted.pop(slot, None)

    def mute(self, slot: int, sensors: Collection[str]) -> None:
        """From now on these sensors, and no others, are estimated and raise nothing. It is not saved."""
        muted = np.array([each.name in sensors for each in self.model.sensors for _ in each.columns])
        self._muted[slot] = muted
        for name in "fast", "slow", "baseline", "recent":
            self._memory[slot, self._parts[name]].reshape(-1, len(muted))[:, muted] = 0.0

    def last_time(self, slot: int) -> float:
        return float(self._memory[slot, self._parts["holding"]][1])

    def alarm(self, slot: int) -> bool:
        return bool(self._memory[slot, self._parts["raised"].start])

    def raise_alarm(self, slot: int) -> None:
        """Take over an alarm that another model raised. It cannot clear until the slow charts have filled."""
        if not self.alarm(slot):
            self._memory[slot, self._parts["raised"].start] = 1.0
            self._memory[slot, self._parts["grace"]] = round(1 / self.model.detector.constants.slow_weight)

    def save(self, slot: int) -> dict[str, Floats]:
        """A stream's memory, by part."""
        return {name: self._memory[slot, part].copy() for name, part in self._parts.items()}

    def restore(self, slot: int, saved: Mapping[str, Floats]) -> None:
        for name, part in self._parts.items():
            if (
                name not in saved
                or saved[name].shape != self._start[part].shape
                or np.isnan(saved[name]).any()
            ):
                raise ValueError("the saved state does not fit this model")
        self._memory[slot] = np.concatenate([saved[name] for name in self._parts])

    def advance(self, slots: Ints, times: Floats, values: Floats) -> Scores:
        """Score T steps of B streams: slots (B,), times (T, B) and values (T, B, C) as from `Grid.steps`."""
        model, behaviour, shape = self.model, self.model.detector.behaviour, values.shape
        memory = self._memory[slots]
        state = {name: memory[:, columns] for name, columns in self._parts.items()}

        held = self._holding.advance(state["holding"], times, values)
        if self._muted:
            none = np.zeros(shape[2], dtype=bool)
            muted = np.array([self._muted.get(slot, none) for slot in slots.tolist()])
            held = held._replace(lost=held.lost | muted, fresh=held.fresh & ~muted)
        live = held.state == SCORING
        values, uncut, scaled = self._completed(held, live)
        compared = self._compared(state, times, held, scaled)
        if model.unit_widening is not None and not model.changes:
            compared.residuals[...] /= model.unit_widening
        if self._at_rest:
            stopped, widening = self._at_rest
            compared.residuals[stopped.holds(held.values, ~held.lost).ravel()] /= widening
        detected = model.detector.advance(state, held, scaled, compared)
        if model.phases:
            model.phases.advance(state, times, held, detected)

        broken = np.full(times.shape, NO_LIMIT)
        for number, limit in enumerate(model.fixed_limits):
            past = (values[..., limit.column] - limit.value) * (1 if limit.below else -1)
            over = (past > 0) & live & ~held.lost[..., limit.column]
            broken[over] = number
            ratio = 1 + past[over] / behaviour.scale[limit.column]
            detected.ratios[over, 0] = np.maximum(detected.ratios[over, 0], ratio)
            detected.blame[over] = np.arange(shape[2]) == limit.column

        severity = detected.ratios[..., 0].copy()
        if some(state["grace"]):
            graced = live.cumsum(axis=0) <= state["grace"][:, 0]
            detected.ratios[graced, 0] = np.maximum(severity[graced], model.alarm.clear_below)
            state["grace"][:, 0] = np.maximum(state["grace"][:, 0] - live.sum(axis=0), 0)
        levels = model.alarm.advance(state, detected.ratios, live)
        rate, steps_left = model.trend.advance(state["trend"], detected.wear, live)
        scores = Scores(
            time=times,
            state=held.state,
            window=live,
            statistics=detected.statistics,
            over=(detected.statistics > self._limits) & live[..., None],
            alarm=levels[..., 0],
            warning=levels[..., 1],
            notices=self._notices.advance(state, held, uncut.reshape(shape), detected),
            broken_limit=broken,
            widening=detected.widening,
            severity=severity,
            drift_rate=rate / model.grid.period,
            time_to_limit=steps_left * model.grid.period,
            components=detected.components,
            estimated=held.lost[..., self._holding.first_columns],
            blame=detected.blame,
            value=values,
            expected=values - (compared.errors * behaviour.scale).reshape(shape),
            residuals=detected.residuals,
            prediction=model.predictor.advance(state["predictor"], values, live) if model.predictor else None,
            mode=model.modes.advance(state["modes"], values, live, levels[..., 0]) if model.modes else None,
            columns=model.columns,
        )
        self._memory[slots] = memory
        return scores

    def _compared(self, state: dict[str, Floats], times: Floats, held: Held, scaled: Floats) -> Comparison:
        behaviour, starts, live = (
            self.model.detector.behaviour,
            self.model.detector.starts,
            held.state == SCORING,
        )
        if starts:
            ages = starts.ages(state, times, held.values, live, held.state == OFF)
            if (live & (ages < starts.settle)).any():
                allowed = starts.allowed(ages) * live[..., None]
                lost = (held.lost & (allowed > 0).any(axis=2, keepdims=True)).reshape(scaled.shape)
                return compare_settling(behaviour, scaled, lost, allowed.reshape(scaled.shape))
        return behaviour.compare(scaled)

    def _completed(self, held: Held, live: Bools) -> tuple[Floats, Floats, Floats]:
        """Finite values (T, B, C), with lost ones estimated; and (T·B, C) scaled, before and after bounds."""
        behaviour, shape = self.model.detector.behaviour, held.values.shape
        values = np.minimum(held.values, LARGEST).reshape(-1, shape[2])
        # What is lost must not decide which added way of running a row belongs to.
        uncut = behaviour.scaled(
            np.where(values < LARGEST, values, behaviour.mean) if behaviour.ways else values
        )
        scaled = np.minimum(np.maximum(uncut, behaviour.bounds[0]), behaviour.bounds[1])
        replaced = np.abs(uncut) > FURTHEST
        lost = held.lost.reshape(scaled.shape)
        for seen, unseen in self._states:  # a state that is new is as good as unknown
            lost = lost | (seen & (values[:, unseen, None] > 0))
        if some(lost):  # a step that cannot be scored is not worth an estimate
            lost = lost | ~live.reshape(-1, 1)
            scaled = behaviour.complete(scaled, lost)
            replaced |= held.lost.reshape(scaled.shape)
        if some(replaced):
            values = np.where(replaced, behaviour.mean + behaviour.scale * scaled, values)
        return values.reshape(shape), uncut, scaled


def _widening_at_rest(model: Model) -> tuple[OffCondition, Floats] | None:
    """Where stops are scored, the factor (2C,) on each residual's spread in them.

    An accepted offset may be a transmitter's, or the running machine's and gone while it stands. And if stops
    were rare, a sensor at rest is judged by its level alone, and loosely.
    """
    behaviour, starts, moved = model.detector.behaviour, model.detector.starts, total_moved(model.changes)
    if not (starts and starts.stopped and (moved or starts.rarely_stopped)):
        return None
    sizes = np.abs([moved.get(name, 0.0) for name in model.column_names]) / behaviour.scale
    reach = np.append(sizes @ np.abs(behaviour.slopes), sizes)
    if starts.rarely_stopped:
        reach[: len(sizes)] = np.inf
        reach[len(sizes) :] += model.detector.constants.margin * behaviour.spread[len(sizes) :]
    reach *= np.tile(behaviour.scale, 2) / behaviour.units
    return starts.stopped, np.hypot(1.0, model.detector.constants.margin * reach)
