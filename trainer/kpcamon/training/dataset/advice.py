"""When a history cannot be learned from, and what the engineer should know when it can."""

import shlex
from datetime import UTC, datetime

import numpy as np

from kpcamon.text.wording import duration, listed
from kpcamon.training.dataset.drivers import offer_of_inputs
from kpcamon.training.dataset.gather import Counts, Steps
from kpcamon.training.dataset.several import several_machines
from kpcamon.training.dataset.survey import Survey
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.resample.off import OffCondition, Threshold
from kpcamon_agent.core.residuals.behaviour import Role
from kpcamon_agent.core.residuals.stops import Stops
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.errors import InputError

FEWEST_STEPS, ENOUGH_STEPS, STEPS_PER_COLUMN = 50, 300, 8
MOST_COLUMNS = 2000
_MOST_PHASES = 20


def require_sensors(name: str, found: Survey) -> None:
    require_steps(name, found.steps, Counts(), found.grid.period)
    if not set(_names(found)) - set(found.counters):
        reasons = listed([f"{each.name} ({each.reason})" for each in found.dropped])
        raise InputError(f"{name} has no sensor to learn from: {reasons or 'it needs a column of readings'}")
    if len(found.columns) > MOST_COLUMNS:
        raise InputError(
            f"{name} has {len(found.columns):,} columns, over the limit of {MOST_COLUMNS:,}: "
            "train one model for each machine with `kpcamon fleet --tags`, or leave columns out with --ignore"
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


def notes(
    steps: Steps, found: Survey, roles: tuple[Role, ...], stops: Stops, settings: Settings, timed: bool
) -> list[str]:
    sensors = [sensor.name for sensor in found.sensors for _ in sensor.columns]
    if caution := several_machines(steps.values, sensors):
        return [caution]  # advice about one machine would mislead
    said = []
    enough = max(ENOUGH_STEPS, STEPS_PER_COLUMN * len(found.columns))
    if len(steps) < enough:
        said.append(
            f"The history is short, so the limits are wide and rough. Retrain on {enough:,} steps "
            f"({duration(enough * found.grid.period)}) or more."
        )
    if found.part_time:
        said.append(
            f"{listed(found.part_time)} are often silent together. If the machine is off then, "
            "retrain with an --off-when on another sensor, or the agent may call those times stale."
        )
    if not (settings.off_when or settings.phase) and (about_stops := _about_stops(steps, found, stops)):
        said.append(about_stops)
    if not settings.target and (wear := _wear(steps, found, timed)):
        said.append(wear)
    if offer := offer_of_inputs(steps.values, sensors, roles):
        said.append(offer)
    return said


def _about_stops(steps: Steps, found: Survey, stops: Stops) -> str | None:
    stopped = stops.find(steps.values, ~steps.lost)
    whole = stopped.machine[:, 0]
    idle = whole if whole.any() else stopped.idle[:, stopped.idle.sum(axis=0).argmax()]
    if idle.all() or not idle.any():
        return None
    if phase := _phase_column(steps, found, idle):
        return (
            f"The machine works in batches or cycles, and {phase} names their stages. "
            f"To have each stage timed, retrain with --phase {shlex.quote(phase)}."
        )
    if not whole.any():
        return None
    is_zero = np.abs(steps.values) < stops.zero_below
    disagreement = (is_zero != whole[:, None]).mean(axis=0) + (stops.zero_below == 0)
    plainest = np.argsort(disagreement, kind="stable")[:2]
    thresholds = (
        Threshold(each, float(f"{stops.zero_below[each]:.2g}")) for each in sorted(plainest.tolist())
    )
    condition = OffCondition((tuple(thresholds),)).written(found.column_names)
    return (
        f"The machine stands for {whole.mean():.1%} of the time, with many sensors at zero. Such steps count "
        f"as off. To say yourself when it is off, retrain with --off-when {shlex.quote(condition)}."
    )


def _phase_column(steps: Steps, found: Survey, idle: Bools) -> str | None:
    """A sensor whose few values follow one another in a fixed order, with the machine idle in several."""
    for sensor, first in zip(found.sensors, first_columns(found.sensors), strict=True):
        columns = steps.values[:, first : first + len(sensor.columns)]
        readings = columns.argmax(axis=1) if sensor.states else columns[:, 0]
        names, phase = np.unique(readings, return_inverse=True)
        if not 3 <= len(names) <= _MOST_PHASES:
            continue
        visits = phase[np.diff(phase, prepend=-1) != 0]
        successions = np.zeros((len(names), len(names)))
        np.add.at(successions, (visits[:-1], visits[1:]), 1)
        in_order = successions.max(axis=1).sum() >= 0.9 * successions.sum() > len(names)
        idle_shares = np.bincount(phase, idle) / np.bincount(phase)
        if in_order and (idle_shares > 0.9).sum() >= 2:
            return sensor.name
    return None


def _wear(steps: Steps, found: Survey, timed: bool) -> str | None:
    """A history that runs into a long fault cannot be told from one that runs into a new mode or season."""
    early = steps.values[: len(steps) // 2]
    late = np.median(steps.values[-len(steps) // 10 :], axis=0)
    low, usual, high = np.quantile(early, [0.01, 0.5, 0.99], axis=0)
    moved = np.abs(late - usual) / (high - low + 1e-3 * np.abs(usual) + 1e-30)
    column = int(moved.argmax())
    if moved[column] < 2:
        return None
    readings = steps.values[:, column]
    last_usual = steps.times[(readings >= low[column]) & (readings <= high[column])][-1]
    since = datetime.fromtimestamp(int(last_usual), UTC).isoformat()
    remedy = f"retrain with --exclude {since}.. to leave it out" if timed else "take out those rows"
    return (
        f"{found.column_names[column]} ends the history near {late[column]:.3g}, far from the "
        f"{usual[column]:.3g} of its first half. That was learned as healthy. If it was a fault, {remedy}."
    )
