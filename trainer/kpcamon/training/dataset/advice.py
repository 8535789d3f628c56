"""When a history cannot be learned from, and what the engineer should know when it can."""

import numpy as np

from kpcamon.text.wording import duration, listed
from kpcamon.training.dataset.gather import Counts, Steps
from kpcamon.training.dataset.survey import Survey
from kpcamon.training.folds import FOLDS, time_folds
from kpcamon.training.kpca.regions import is_constant
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.kpca.windows import Window
from kpcamon_agent.errors import InputError

FEWEST_STEPS, ENOUGH_STEPS, STEPS_PER_COLUMN = 50, 300, 8
MOST_COLUMNS = 2000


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


def require_movement(name: str, steps: Steps, watched: Bools) -> None:
    if is_constant(steps.values)[watched].all():
        raise InputError(
            f"{name}: every sensor is constant; export a stretch in which the machine was running"
        )


def require_windows(name: str, steps: Steps, window: Window) -> None:
    whole = steps.depth >= window.length - 1
    folds = time_folds(len(steps), window=window.length)
    if min(min((whole & train).sum() // 10, (whole & test).sum()) for train, test in folds) < 1:
        raise InputError(
            f"{name} has too little history for windows of {window.length} steps, which need about "
            f"{8 * FOLDS * window.length} unbroken steps: export a longer stretch or shorten the window"
        )


def notes(
    unclean: Steps, steps: Steps, found: Survey, settings: Settings, diagnosis: str | None
) -> list[str]:
    said = [diagnosis] if diagnosis else []
    enough = max(ENOUGH_STEPS, STEPS_PER_COLUMN * len(found.columns))
    if len(steps) < enough:
        said.append(
            f"The history is short, so the limits are wide and rough. Retrain on {enough:,} steps "
            f"({duration(enough * found.grid.period)}) or more."
        )
    if not settings.off_when and (stops := _stops(unclean, found)):
        said.append(stops)
    if not settings.target and (wear := _wear(steps, found)):
        said.append(wear)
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


def _stops(steps: Steps, found: Survey) -> str | None:
    """A hint, never a setting: a sensor that fails to zero must not pass for a machine that is off."""
    running = np.quantile(steps.values, 0.9, axis=0)
    idle = np.abs(steps.values) < 0.05 * running
    between = (np.abs(steps.values) < 0.25 * running).mean(axis=0) - idle.mean(axis=0)
    clear = np.where(
        (idle.mean(axis=0) > 0.005) & (between < 0.2 * idle.mean(axis=0)), idle.mean(axis=0), 0.0
    )
    names = found.column_names
    clear *= np.isin(names, _names(found))  # not a state's or a waveform's column
    clear *= steps.values.min(axis=0) > -0.05 * running  # nor one that swings about zero
    if not clear.any():
        return None
    column = int(clear.argmax())
    return (
        f"{names[column]} is near zero for {clear[column]:.1%} of the time. If the machine is off then, "
        f"retrain with --off-when '{names[column]} < {0.1 * running[column]:.2g}'."
    )
