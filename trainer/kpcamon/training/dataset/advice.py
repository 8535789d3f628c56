"""When a history cannot be learned from, and what the engineer should know when it can."""

import numpy as np

from kpcamon.text.wording import duration, listed
from kpcamon.training.dataset.gather import Counts, Steps
from kpcamon.training.dataset.survey import Survey
from kpcamon.training.settings import Settings
from kpcamon_agent.core.kpca.behaviour import Role
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.errors import InputError

FEWEST_STEPS, ENOUGH_STEPS, STEPS_PER_COLUMN = 50, 300, 8
MOST_COLUMNS = 2000
_MOST_BLINDED = 1 / 3  # of the time, by an off condition that is suggested


def require_sensors(name: str, found: Survey) -> None:
    require_steps(name, found.steps, Counts(), found.grid.period)
    if not set(_names(found)) - set(found.counters):
        reasons = listed([f"{each.name} ({each.reason})" for each in found.dropped])
        raise InputError(f"{name} has no sensor to learn from: {reasons or 'it needs a column of readings'}")
    if len(found.columns) > MOST_COLUMNS:
        raise InputError(
            f"{name} has {len(found.columns):,} columns, over the limit of {MOST_COLUMNS:,}: "
            "train one model for each machine, or leave columns out with --ignore"
        )


def _names(found: Survey) -> list[str]:
    return [sensor.name for sensor in found.sensors]


def require_steps(name: str, steps: int, counts: Counts, period: float) -> None:
    if steps >= FEWEST_STEPS:
        return
    unused = {"switched off": counts.off, "excluded": counts.excluded, "short of sensors": counts.stale}
    why = listed([f"{count:,} {reason}" for reason, count in unused.items() if count])
    raise InputError(
        f"{name} has too little history: {steps} healthy steps of {duration(period)}"
        f"{f' (besides {why})' if why else ''}. Training needs at least {FEWEST_STEPS} rows "
        f"({duration(FEWEST_STEPS * period)}), and {ENOUGH_STEPS} or more to be reliable: "
        "export a longer stretch"
    )


def require_watched(name: str, roles: tuple[Role, ...]) -> None:
    if "sensor" not in roles:
        raise InputError(
            f"{name}: every sensor is constant, a state or an input, so there is none to watch; "
            "export a stretch in which the machine was running"
        )


def notes(steps: Steps, found: Survey, stops: OffCondition | None, settings: Settings) -> list[str]:
    said = []
    enough = max(ENOUGH_STEPS, STEPS_PER_COLUMN * len(found.columns))
    if len(steps) < enough:
        said.append(
            f"The history is short, so the limits are wide and rough. Retrain on {enough:,} steps "
            f"({duration(enough * found.grid.period)}) or more."
        )
    share = stops.holds(steps.values, ~steps.lost).mean() if stops else 0.0
    if stops and share > _MOST_BLINDED:
        idle = listed([found.column_names[column] for column in sorted(stops.columns)])
        said.append(
            f"These are idle for {share:.0%} of the time, which is watched like the rest: {idle}. "
            "If the machine works in batches or cycles, name the column of their stages with --phase."
        )
    elif stops:
        said.append(
            f"The machine stands for {share:.1%} of the time, "
            f"which was learned as a way of running. To leave it unscored, retrain with "
            f"--off-when '{stops.written(found.column_names)}'."
        )
    if not settings.target and (wear := _wear(steps, found)):
        said.append(wear)
    if retired := settings.retired:
        said.append(f"These settings no longer have any effect, and can be removed: {listed(retired)}.")
    return said


def _wear(steps: Steps, found: Survey) -> str | None:
    """A history that runs into a long fault cannot be told from one that runs into a new mode or season."""
    early, late = steps.values[: len(steps) // 2], np.median(steps.values[-len(steps) // 10 :], axis=0)
    low, usual, high = np.quantile(early, [0.01, 0.5, 0.99], axis=0)
    moved = np.abs(late - usual) / (high - low + 1e-3 * np.abs(usual) + 1e-30)
    column = int(moved.argmax())
    if moved[column] < 2:
        return None
    name = found.column_names[column]
    return (
        f"{name} ends the history near {late[column]:.3g}, far from the {usual[column]:.3g} of its first "
        "half. That was learned as healthy. If it was wear or a fault, retrain with --exclude for that time."
    )
