"""Give an asset a new baseline, or take one back. The fitting code is imported only when it is needed."""

from collections.abc import Collection

from kpcamon_agent.core.lineage import total_moved
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.cases import Accepted
from kpcamon_agent.service.asset import Asset
from kpcamon_agent.service.baselines.shelf import MOST_KEPT, Shelf
from kpcamon_agent.throttle import log


def accept(asset: Asset, sensors: Collection[str], shelf: Shelf, wall: float) -> str:
    """Take the settled end of the open case, or else of the latest steps, as normal."""
    from kpcamon_agent.fitting.rebaseline import MOST_STEPS, rebaseline
    from kpcamon_agent.fitting.settled import LEAST_STEPS, settled_from

    model, advisories, open_case = asset.entry.model, asset.advisories, asset.recorder.open_case
    moved = advisories.warning or "setting_changed" in advisories.notices
    pooled = model.unit_widening is not None and not model.changes
    if not (asset.alarms.standing or moved or pooled):
        raise InputError(
            f"{asset.name} has no alarm, warning or changed setting, so there is nothing to accept"
        )
    times, values = asset.recorder.scored_steps(*([open_case[1]] if open_case else []))
    if len(times) < LEAST_STEPS:
        raise InputError(
            f"{asset.name} has {len(times)} scored steps to go by, and a baseline needs {LEAST_STEPS}: "
            "let the machine run, and try again"
        )
    times, values = times[-MOST_STEPS:], values[-MOST_STEPS:]
    first = settled_from(model, values)
    fitted = rebaseline(model, times[first:], values[first:], sensors or None)
    new, written = shelf.put(asset.name, fitted, asset.configured.model, asset.accepted)
    path, change = shelf.path(asset.name, new.id), new.changes[-1]
    if not written:
        raise InputError(f"{path} cannot be written, so nothing was accepted: make room on the disk")
    asset.recorder.end(accepted=Accepted(wall, new.id, str(change)))
    asset.start_afresh(new, [*asset.accepted, new.id][-MOST_KEPT:])
    log.warning("%s: accepted as normal: %s", asset.name, change)
    lines = [f"{asset.name}: accepted the last {change.steps} steps as normal: {change}"]
    if len(new.changes) > 1 and (totals := total_moved(new.changes)):
        lines.append("Since training: " + ", ".join(f"{name} {by:+.3g}" for name, by in totals.items()))
    return "\n".join([*lines, f"Model: {path}"])


def undo(asset: Asset, shelf: Shelf) -> str:
    if not asset.accepted:
        raise InputError(f"{asset.name} has the configured model, so there is nothing to undo")
    undone, earlier = asset.entry.model, asset.accepted[:-1]
    model = shelf.load(asset.name, earlier[-1], asset.configured.model) if earlier else None
    asset.start_afresh(model or asset.configured.model, earlier if model else [], keep_alarm=True)
    asset.recorder.note_undone(undone.id)
    log.warning("%s: undone: %s", asset.name, undone.changes[-1])
    where = shelf.path(asset.name, model.id) if model else "the configured one"
    return f"{asset.name}: undone: {undone.changes[-1]}\nModel: {where}"
