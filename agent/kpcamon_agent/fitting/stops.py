"""What a history shows of the machine standing still."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.resample.off import OffCondition, Threshold, Witnesses
from kpcamon_agent.core.streaks import streak

_SHORTEST_RUN_DOWN = 10  # steps


def find_stops(values: Floats, watched: Bools) -> OffCondition | None:
    """Two sensors that fall to zero together, with little between that and running.

    One alone would not do: a sensor that fails to zero must not pass for a machine that has stopped.
    """
    running = np.quantile(values, 0.98, axis=0)
    idle = np.abs(values) < 0.05 * running
    share = idle.mean(axis=0)
    between = (np.abs(values) < 0.25 * running).mean(axis=0) - share
    clear = watched & (share > 0) & (between < 0.2 * share) & (values.min(axis=0) > -0.05 * running)
    candidates = np.flatnonzero(clear)[:100]
    together = idle[:, candidates].T * 1.0 @ idle[:, candidates] / len(values)
    agreement = np.triu(together / (share[candidates, None] + share[candidates] - together), 1)
    if agreement.max(initial=0) < 0.8:
        return None
    pair = candidates[list(np.unravel_index(agreement.argmax(), agreement.shape))].tolist()
    return OffCondition((tuple(Threshold(each, float(f"{0.1 * running[each]:.2g}")) for each in pair),))


def find_witnesses(
    off: OffCondition, running: Floats, stopped: Floats, watched: Bools, margin: float
) -> Witnesses | None:
    """The sensors that tell running from standing. With no stop to go by, those that follow the load.

    `stopped` has the rows in which `off` held, in order, with NaN for what was lost.
    """
    first = off.any_of[0][0]
    low, high = np.quantile(running, [0.01, 0.99], axis=0)
    thresholds = []
    for column in np.flatnonzero(watched).tolist():
        still = stopped[np.isfinite(stopped[:, column]), column]
        if len(still) >= _SHORTEST_RUN_DOWN:
            under, rest, over = np.quantile(still, [0.25, 0.5, 0.75])
            below = rest > high[column]
            edge = high[column] if below else low[column]
            if under > high[column] or over < low[column]:
                thresholds.append(Threshold(column, float(edge + rest) / 2, bool(below)))
        elif low[column] > 0 and _follows(running[:, column], running[:, first.column], first.below):
            thresholds.append(
                Threshold(
                    column,
                    float(low[column] - min(high[column] - low[column], low[column]) / 10),
                    below=False,
                )
            )
    # The condition's own sensors are in doubt, unless it has several that can speak against each other.
    thresholds = [each for each in thresholds if len(off.columns) > 1 or each.column != first.column]
    if not thresholds:
        return None
    runs = Witnesses(tuple(thresholds), 0).say_running(stopped, np.isfinite(stopped))
    longest = streak(runs, ~runs, np.zeros(())).max() if len(runs) > 1 else 0
    # A history may itself hold a long failure of the sensor, which must not excuse the next.
    return Witnesses(tuple(thresholds), float(np.clip(margin * longest, _SHORTEST_RUN_DOWN, 100)))


def _follows(reading: Floats, load: Floats, rising: bool) -> bool:
    if not np.ptp(load):  # a flag says nothing of the load, and any reading that stays up will do
        return True
    return bool(np.corrcoef(reading, load)[0, 1] * (1 if rising else -1) > 0.5) if np.ptp(reading) else False
