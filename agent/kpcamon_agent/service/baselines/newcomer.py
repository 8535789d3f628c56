"""An asset that traffic has named, until it is known whether the model that it shares fits it.

| from     | on                                                   | to       |
| trial    | TRIAL_WINDOWS with no alarm and no warning           | done     |
| trial    | an alarm or a warning, which is held back            | baseline |
| trial    | its first step, under a pooled model                 | baseline |
| baseline | a review that finds it far from its sisters          | flagged  |
| baseline | the last review                                      | taken    |
| taken    | NOTICE_WINDOWS                                       | done     |
| flagged  | NOTICE_WINDOWS, and then no alarm and no warning     | done     |

A pooled model has wide limits for a unit with no baseline of its own, so there a flag lasts until an accept.
"""

import logging

from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.lineage import Change
from kpcamon_agent.core.model import Model
from kpcamon_agent.formats.state import Newcomer
from kpcamon_agent.service.journal import Journal

TRIAL_WINDOWS = 40  # the slow charts' memory
# The early ones let a gross fault alarm soon. The last spans more than a day of 10-minute steps.
REVIEWS = (20, 50, 100, 150, 200)
STRIDE = 10  # steps scored at once, so that no review is overrun by more
NOTICE_WINDOWS = 200
# How far a sister may be: in spreads of the units that the model was trained on, or else, as nothing is
# known of sisters, in standard deviations of the readings, which is about half of their range.
SPREADS, DEVIATIONS = 4.0, 2.0
NOTICE_OF = {"baseline": "taking_baseline", "taken": "own_baseline", "flagged": "unlike_sisters"}


def is_pooled(model: Model) -> bool:
    return model.unit_widening is not None and not model.changes


def followed(
    newcomer: Newcomer, model: Model, window: Bools, stirred: Bools, journal: Journal
) -> Newcomer | None:
    """After some steps (T,): which were scored, and which had an alarm or a warning."""
    stirred = stirred | is_pooled(model)
    counts = newcomer.windows + window.cumsum()
    newcomer.windows = int(counts[-1])
    if newcomer.phase == "trial":
        if not (stirred & (counts <= TRIAL_WINDOWS)).any():
            return newcomer if newcomer.windows < TRIAL_WINDOWS else None
        newcomer.phase = "baseline"
        line = (
            f"notice taking_baseline: it is new to its model, so its first {REVIEWS[-1]} "
            "windows become its own baseline; until then only a gross fault alarms"
        )
        journal.say("newcomer", "baseline", line, logging.INFO)
    over = newcomer.windows >= NOTICE_WINDOWS and (newcomer.phase == "taken" or not stirred[-1])
    return None if over and newcomer.phase != "baseline" else newcomer


def review_is_due(newcomer: Newcomer | None) -> bool:
    if newcomer is None or newcomer.phase != "baseline":
        return False
    return any(newcomer.reviewed < at <= newcomer.windows for at in REVIEWS)


def objection(model: Model, change: Change) -> tuple[str, str] | None:
    """The sensor, if any, and the reason why this is no sister's offset."""
    spreads = dict(zip(model.column_names, model.summary.get("sisters") or (), strict=False))
    detector, sensors = model.detector, {column: sensor for sensor, column in model.columns}
    excess = {}
    for column, amount in change.moved.items():
        at = model.column_names.index(column)
        least, spread = detector.smallest_shifts[at], spreads.get(column)
        limit = least + SPREADS * spread if spread else max(least, DEVIATIONS * detector.behaviour.scale[at])
        excess[column] = abs(amount) / limit, limit
    if excess and excess[column := max(excess, key=excess.__getitem__)][0] > 1:
        reason = f"{column} is off by {change.moved[column]:+.3g}, where {excess[column][1]:.3g} is the most"
        return sensors[column], reason
    # A sister differs by a constant. What is left after that is a fault that came, grew or is noisy.
    if unsteady := [*sorted(change.widened, key=change.widened.__getitem__, reverse=True), *change.resting]:
        column = min(unsteady, key=lambda name: name not in sensors)
        return sensors.get(column, ""), f"{column} differs by more than a steady offset"
    return None
