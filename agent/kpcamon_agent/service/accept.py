"""Give an asset a new baseline, or take one back. The fitting code is imported only when it is needed."""

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.lineage import Change, total_moved
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.case_table import iso
from kpcamon_agent.formats.cases import READINGS, SEVERITY, TIME
from kpcamon_agent.formats.logbook import Acceptance, Signature, Verdict
from kpcamon_agent.service.asset import Asset
from kpcamon_agent.service.models import MOST_KEPT, ModelStore
from kpcamon_agent.service.requests import NeedsConfirming, Request
from kpcamon_agent.service.sisters import gross_moves
from kpcamon_agent.service.store import Store
from kpcamon_agent.throttle import log

GROSS_WIDENING = 5.0  # of a limit
_CYCLES = 3  # so many short runs in a row show that a machine starts and stops as a matter of course


def accept(asset: Asset, request: Request, said: Signature, store: Store, models: ModelStore) -> str:
    """Take the way in which the asset now runs as normal, and record that as a verdict."""
    model = asset.entry.model
    fitted = _new_baseline(asset, request.sensors)
    change = fitted.changes[-1]
    stretch = f"the last {change.steps} steps, from {iso(change.start)} to {iso(change.end)},"
    if request.action == "accept new" and (objection := _unlike_a_sister(asset, change)):
        raise InputError(
            f"{asset.name} is left as it is, since {objection}: look at it, and accept it by name"
        )
    gross = _gross_parts(model, change)
    preview = f"{asset.name}: would take {stretch} as normal: {change}"
    if gross:
        preview += f"\nThis is a gross change, as a fault would be: {'; '.join(gross)}"
    if request.dry_run:
        return preview
    if gross and not request.confirmed:
        raise NeedsConfirming(preview)

    with store.changing_logbook(asset.name) as logbook:
        new = models.put(logbook, fitted, asset.configured.model)
        logbook.verdicts.append(_verdict(asset, new, said))
    asset.use_logbook(logbook, said.time)
    asset.recorder.end()
    if asset.alarms.standing:
        asset.alarms.end()
    asset.start_afresh(new)
    log.warning("%s: accepted as normal by %s: %s", asset.name, said.user, change)
    lines = [f"{asset.name}: accepted {stretch} as normal: {change}"]
    if len(new.changes) > 1 and (totals := total_moved(new.changes)):
        lines.append("Since training: " + ", ".join(f"{name} {by:+.3g}" for name, by in totals.items()))
    return "\n".join([*lines, f"Model: {models.path(asset.name, new.id)}"])


def undo(asset: Asset, said: Signature, store: Store, models: ModelStore, now: float) -> str:
    """Withdraw the latest accept under the configured model. An alarm that it ended stands again."""
    configured = asset.configured.model
    with store.changing_logbook(asset.name) as logbook:
        standing = logbook.acceptances(configured.id)
        if not standing:
            raise InputError(f"{asset.name} has the configured model, so there is nothing to undo")
        undone = standing[-1]
        if len(standing) > 1 and not models.path(asset.name, standing[-2].model_id).exists():
            raise InputError(
                f"the model that {asset.name} had before this accept is no longer kept, "
                f"since only the last {MOST_KEPT} are: accept again, or configure a new model"
            )
        next(each for each in logbook.verdicts if each.accepted is undone).withdrawn = said
    asset.use_logbook(logbook, said.time)
    if undone.alarm_start is not None and not asset.alarms.standing:
        asset.alarms.raise_again(undone.alarm_sensor, now, said.time)
    model = models.in_use(logbook, configured)
    asset.start_afresh(model)
    log.warning("%s: undone by %s: %s", asset.name, said.user, undone.change)
    lines = [f"{asset.name}: undone: {undone.change}"]
    if asset.alarms.standing:
        lines.append("Its alarm stands until it is scored as healthy.")
    where = "the configured one" if model is configured else models.path(asset.name, model.id)
    return "\n".join([*lines, f"Model: {where}"])


def _new_baseline(asset: Asset, sensors: list[str]) -> Model:
    from kpcamon_agent.fitting.rebaseline import MOST_STEPS, rebaseline
    from kpcamon_agent.fitting.settled import LEAST_STEPS, settled_from

    model = asset.entry.model
    notices = asset.advisories.notices
    moved = asset.alarms.standing or asset.advisories.warning or "setting_changed" in notices
    if not (moved or asset.needs_baseline):
        raise InputError(
            f"{asset.name} has no alarm, warning or changed setting, so there is nothing to accept; "
            "`kpcamon-agent close` says that a case which has cleared was normal"
        )
    rows = asset.recorder.rows()
    if not asset.running:
        raise InputError(
            f"{asset.name} is stopped or sends no data, and its last steps may be of a fault that has since "
            f"been mended: let it run for {LEAST_STEPS} steps, and try again"
        )
    # A sister's offsets are the same throughout, and the more loads they are measured at the better.
    as_sister = asset.needs_baseline and asset.sister is not None and asset.sister.steady
    times, values = _latest_run(asset, rows, LEAST_STEPS)
    if asset.recorder.open_case and not as_sister:
        in_case = times >= asset.recorder.open_case[1]
        times, values = times[in_case], values[in_case]
    if len(times) < LEAST_STEPS:
        raise InputError(
            f"{asset.name} has {len(times)} scored steps to go by since its last stop, mute or alarm, "
            f"and a baseline needs {LEAST_STEPS}: let the machine run, and try again"
        )
    times, values = times[-MOST_STEPS:], values[-MOST_STEPS:]
    _refuse_past_a_fixed_limit(asset, values[-LEAST_STEPS:])
    first = 0 if as_sister else settled_from(model, values)
    return rebaseline(model, times[first:], values[first:], sensors or None, offset=as_sister)


def _latest_run(asset: Asset, rows: Floats, least: int) -> tuple[Floats, Floats]:
    """The times and readings of the scored steps since the last stop or mute, which may mean a repair.

    A machine that works in cycles never runs for `least` steps, so its runs are taken together.
    """
    model = asset.entry.model
    scored = np.flatnonzero(~np.isnan(rows[:, SEVERITY]))
    gaps = np.diff(rows[scored, TIME])
    stops = np.flatnonzero((np.diff(scored) > 1) | (gaps > model.longest_gap))
    latest = stops[-_CYCLES - 1 :]
    if len(latest) > _CYCLES and np.diff(latest).max() < least:
        stops = stops[gaps[stops] > _CYCLES * np.median(gaps[stops])]
    run = rows[scored[stops.max(initial=-1) + 1 :]]
    over = [mute for mute in asset.logbook.mutes if mute.sensor not in asset.mutes]
    ends = [mute.end for mute in over if mute.end is not None]
    unmuted = max(ends, default=-np.inf)
    if unmuted <= rows[:, TIME].max(initial=-np.inf):  # else the clock has been set back since
        run = run[run[:, TIME] > unmuted]
    values = run[:, READINGS : READINGS + len(model.columns)]
    values[:, [sensor.name in asset.mutes for sensor in model.sensors for _ in sensor.columns]] = np.nan
    return run[:, TIME], values


def _refuse_past_a_fixed_limit(asset: Asset, values: Floats) -> None:
    model = asset.entry.model
    for limit in model.fixed_limits:
        readings = values[:, limit.column]
        past = readings > limit.value if limit.below else readings < limit.value
        if past.mean() > 0.5:
            raise InputError(
                f"{asset.name} is past its fixed limit {limit.written(model.column_names)}, which no accept "
                "moves: mend the machine, or change the limit with `kpcamon train --from MODEL --limit`"
            )


def _gross_parts(model: Model, change: Change) -> list[str]:
    """What in this change is more like a fault than like a repair or a recalibration."""
    parts = []
    limits = gross_moves(model)
    for name, amount in change.moved.items():
        column = model.column_names.index(name)
        if abs(amount) > limits[column]:
            usual = model.detector.behaviour.mean[column]
            parts.append(f"{name} goes from about {usual:.3g} to {usual + amount:.3g}")
    for name, factor in change.widened.items():
        if factor > GROSS_WIDENING:
            parts.append(f"the limit of {name} grows {factor:.0f}-fold")
    return parts + [f"{name} is stuck" for name in change.resting]


def _unlike_a_sister(asset: Asset, change: Change) -> str | None:
    """Why this change should not be accepted along with those of a whole fleet."""
    if not asset.needs_baseline or asset.sister is None or not asset.sister.steady:
        return "it has changed since its first steps"
    if asset.alarms.standing and asset.entry.model.detector.pooled:
        return "it is further off than its sisters are"
    faults = {each.case for each in asset.logbook.standing_verdicts() if each.kind == "fault"}
    if asset.recorder.open_case and asset.recorder.open_case[0] in faults:
        return "its case was closed as a fault"
    if gross := _gross_parts(asset.entry.model, change):
        return " and ".join(gross)
    if change.widened:
        return f"it differs by more than a steady offset ({change})"
    return None


def _verdict(asset: Asset, new: Model, said: Signature) -> Verdict:
    change = new.changes[-1]
    case = asset.recorder.open_case
    acceptance = Acceptance.of(new, asset.configured.model.id)
    if asset.alarms.standing:
        acceptance.alarm_start = case[1] if case else change.start
        acceptance.alarm_sensor = asset.alarms.sensor
    number = case[0] if case else None
    return Verdict(
        kind="normal", start=change.start, end=change.end, said=said, case=number, accepted=acceptance
    )
