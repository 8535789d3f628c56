"""The path from steps to the alarm, for any number of streams of one model."""

from collections.abc import Mapping

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.resample.holding import Held, Holding
from kpcamon_agent.core.scores import NO_NOTICE, NOTICES, OFF, SCORING, WARMING_UP, Scores
from kpcamon_agent.core.streaks import after, carry, streak

SHOWN_COMPONENTS = 3


class Monitor:
    """Each stream's memory is one row of numbers, so that many streams advance in one pass.

    A stream's scores depend neither on how its steps are cut into calls nor on the streams beside it.
    """

    def __init__(self, model: Model, holds: Mapping[str, float] | None = None) -> None:
        self.model = model
        self._holding = Holding(model.sensors, model.patience, model.off, holds)
        self._limits = np.array(model.limits)
        self._shown = min(SHOWN_COMPONENTS, model.projection.n_components)
        starts = {
            "holding": self._holding.start(),
            "filled": np.zeros(1),
            "recent": np.tile(model.reference.mean, model.window.length - 1),
            "latest": np.zeros(2 + self._shown),
            "drift": model.drift.start(),
            "trend": model.trend.start(),
            "alarm": model.alarm.start(),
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

    def last_time(self, slot: int) -> float:
        return float(self._memory[slot, self._parts["holding"]][1])

    def alarm(self, slot: int) -> bool:
        return bool(self._memory[slot, self._parts["alarm"]][0])

    def raise_alarm(self, slot: int) -> None:
        """Take over an alarm that another model raised. It stands until this one clears it."""
        self._memory[slot, self._parts["alarm"].start] = 1.0

    def save(self, slot: int) -> dict[str, Floats]:
        """A stream's memory, by part."""
        return {name: self._memory[slot, part].copy() for name, part in self._parts.items()}

    def restore(self, slot: int, saved: Mapping[str, Floats]) -> None:
        """State format 1 has one part, "format-1", which is all the others in a row."""
        if "format-1" in saved and saved["format-1"].shape == self._start.shape:
            saved = {name: saved["format-1"][part] for name, part in self._parts.items()}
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
        model, shape = self.model, values.shape
        memory = self._memory[slots]
        part = {name: memory[:, columns] for name, columns in self._parts.items()}

        held = self._holding.advance(part["holding"], times, values)
        usable, off = held.state == SCORING, held.state == OFF
        values = self._completed(held, usable)
        compared = model.reference.compare(values.reshape(-1, shape[2]))

        filled = streak(usable, held.gap | ~usable, part["filled"][:, 0]) - model.window.length
        live = filled >= 0
        window = live if model.window.hop == 1 else live & (filled % model.window.hop == 0)
        latest = self._project(part, values, window)

        signs = self._signs(part["drift"], held, values, compared.deviations.reshape(shape))
        drift = signs.max(axis=(2, 3))
        rate, steps_left = model.trend.advance(part["trend"], drift, live, model.limits[2])

        statistics = np.concatenate([latest[..., :2], drift[..., None]], axis=2)
        ratios = statistics / self._limits
        alarm = model.alarm.advance(part["alarm"], ratios, window, off, model.window.echoes)
        # T² and SPE level off, so they take severity only as far as 1. Drift has no ceiling.
        severity = np.maximum(ratios[..., 2], np.minimum(ratios.max(axis=2), 1.0))
        scores = Scores(
            time=times,
            state=np.where(usable ^ live, WARMING_UP, held.state),
            window=window,
            statistics=statistics,
            over=(ratios > 1) & window[..., None],
            alarm=alarm,
            warning=alarm,
            notices=np.full((*alarm.shape, len(NOTICES)), NO_NOTICE),
            severity=severity,
            drift_rate=rate / model.grid.period,
            time_to_limit=steps_left * model.grid.period,
            components=latest[..., 2:],
            estimated=held.lost[..., self._holding.first_columns],
            blame=model.drift.blame(signs, compared.emphasis.reshape(shape)),
            value=values,
            expected=compared.expected.reshape(shape),
            residuals=compared.deviations.reshape(shape) / (model.drift.allowances[0] * model.limits[2]),
            prediction=model.predictor.advance(part["predictor"], values, usable)
            if model.predictor
            else None,
            mode=model.modes.advance(part["modes"], values, usable, alarm) if model.modes else None,
            columns=model.columns,
        )
        self._memory[slots] = memory
        return scores

    def _completed(self, held: Held, usable: Bools) -> Floats:
        """Finite values, with lost columns estimated. A step that cannot be scored is not worth that."""
        reference = self.model.reference
        values = np.minimum(np.maximum(held.values, reference.bounds[0]), reference.bounds[1])
        if not held.lost.any():
            return values
        lost = (held.lost | ~usable[..., None]).reshape(-1, values.shape[2])
        return reference.complete(values.reshape(lost.shape), lost).reshape(values.shape)

    def _signs(self, state: Floats, held: Held, values: Floats, deviations: Floats) -> Floats:
        """While the machine is off its deviations are zero, so the next start forgets the run-down."""
        usable, off = (held.state == SCORING)[..., None], (held.state == OFF)[..., None]
        valid, gap = (usable & ~held.lost) | off, held.gap[..., None] | off
        signs = self.model.drift.advance(state, deviations * usable, values, valid, held.fresh & usable, gap)
        if held.gone.any():  # the last word of a sensor that is gone can keep an alarm up, but not raise one
            np.minimum(signs, self.model.limits[2], out=signs, where=held.gone[:, :, None])
        return signs

    def _project(self, part: dict[str, Floats], values: Floats, window: Bools) -> Floats:
        """T², SPE and the leading scores (T, B, 2 + shown) of the latest window."""
        model = self.model
        steps = after(part["recent"].reshape(len(part["recent"]), -1, values.shape[2]), values)
        latest = np.zeros((*window.shape, 2 + self._shown))
        step, stream = window.nonzero()
        if len(step):
            windows = steps[step[:, None] + model.window.newest_first, stream[:, None]]
            scores, t2, spe = model.projection.project(model.whitening(model.window.rows(windows)))
            latest[step, stream] = np.concatenate(
                [t2[:, None], spe[:, None], scores[:, : self._shown]], axis=1
            )
        return carry(latest, window[..., None], part["latest"])
