"""What is worth knowing about the monitoring itself."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, some
from kpcamon_agent.core.detector import Detected
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.resample.holding import Held
from kpcamon_agent.core.scores import (
    FEED_DIFFERS,
    FROZEN,
    NO_NOTICE,
    NOTICES,
    OFF,
    OUTSIDE_EXPERIENCE,
    RUNNING_WHILE_OFF,
    SCORING,
    SETTING_CHANGED,
    WHOLE_ASSET,
)
from kpcamon_agent.core.streaks import carry

ROUNDING = 1e-3  # of a setting's value: what an export or a float32 may do to it
OVERHANG = 0.1  # of an input's range, by which it may pass the history's extremes unremarked


class Notices:
    """A notice that needs readings stands while there are none."""

    def __init__(self, model: Model) -> None:
        behaviour = model.detector.behaviour
        self._witnesses, self._columns = model.witnesses, behaviour.explaining
        self._off_column = model.off.any_of[0][0].column if model.off else WHOLE_ASSET
        low, high = (edge[self._columns] for edge in behaviour.range)
        size = (np.maximum(np.abs(behaviour.low), np.abs(behaviour.high)) / behaviour.scale)[self._columns]
        settings = behaviour.having("setting")[self._columns]
        self._low, self._high = low, high
        self._slack = np.where(settings, ROUNDING * size + 1e-9, OVERHANG * (high - low))
        self._kinds = {SETTING_CHANGED: settings, OUTSIDE_EXPERIENCE: ~settings}
        self._settings = settings

    def start(self) -> dict[str, Floats]:
        witnesses = self._witnesses.start() if self._witnesses else {}
        return witnesses | {"outside": np.zeros(len(self._columns))}

    def advance(self, state: dict[str, Floats], held: Held, scaled: Floats, detected: Detected) -> Ints:
        """(T, B, kinds), as `Scores.notices` has them. `scaled` are the readings before any is cut off."""
        live, off = held.state == SCORING, held.state == OFF
        notices = np.full((*live.shape, len(NOTICES)), NO_NOTICE)
        notices[detected.frozen, FROZEN] = notices[detected.noisy, FEED_DIFFERS] = WHOLE_ASSET
        if self._witnesses:
            running = self._witnesses.advance(state, held.values, ~held.gone, off, live)
            notices[running, RUNNING_WHILE_OFF] = self._off_column
        if len(self._columns):
            outside = self._outside(state, scaled[..., self._columns], ~held.lost[..., self._columns], live)
            for kind, own in self._kinds.items() if some(outside) else ():
                found = outside & own
                notices[..., kind] = np.where(
                    found.any(axis=2), self._columns[found.argmax(axis=2)], NO_NOTICE
                )
        return notices

    def _outside(self, state: dict[str, Floats], scaled: Floats, known: Bools, live: Bools) -> Bools:
        """An input that has left its range counts until it is back inside."""
        beyond = np.maximum(scaled - self._high, self._low - scaled)
        left = beyond > self._slack
        decided = known & live[..., None] & (left | (beyond <= 0) | self._settings)
        return carry(left.astype(float), decided, state["outside"]) > 0
