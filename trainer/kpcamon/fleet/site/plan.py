"""A site's run: read the export once, give each machine its part, and write the files that go with it."""

import shlex
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from kpcamon.fleet.jobs import File, Lender, Share
from kpcamon.fleet.manifest import FleetAsset, Site
from kpcamon.fleet.site import files, sisters
from kpcamon.fleet.site.machines import Machine, Sorting, sort_tags
from kpcamon.fleet.site.settings import settings_by_machine
from kpcamon.fleet.store import ModelFolder
from kpcamon.history.events import read_events
from kpcamon.history.export import Export, read_export
from kpcamon.history.reader import open_history
from kpcamon.text.wording import count, listed, name_of
from kpcamon.training.dataset.roles import is_named_as_input
from kpcamon.training.tags import ASSET
from kpcamon_agent.errors import InputError

_TAGS_SHOWN = 200


class Plan(NamedTuple):
    sorting: Sorting
    assets: list[FleetAsset]  # each with its share of the export


def plan_site(site: Site, progress: Callable[[str], None]) -> Plan:
    """Whatever is wrong with the site as a whole is raised here, before any training."""
    paths = site.files()
    where = name_of(paths)
    progress(f"Reading {where}")
    origin = [File.at(path) for path in paths]
    # These settings name sensors, and there are none until the tags have been sorted.
    layout = replace(site.settings, only=[], ignore=[], target=None, label=None, phase=None, waveforms={})
    export = read_export(paths, layout)

    sorting = sort_tags(export.tags, site, where)
    machines = sorting.machines
    progress(f"Sorting {count(len(export.tags), 'tag')} into {count(len(machines), 'machine')}")
    for machine, settings in zip(machines, settings_by_machine(site.settings, machines, where), strict=True):
        files.agent_entry(site, machine, list(machine.renaming.values()))  # a bad topic is refused now
        machine.asset = machine.asset._replace(settings=settings)

    cutter = _Cutter(export, origin)
    lengths = {machine.asset.name: cutter.length(machine) for machine in machines}
    if site.settings.events and not site.assets:  # a manifest may since have dropped the machines in the log
        _check_log(machines, cutter)
    assets = []
    for machine in machines:
        lenders = sisters.lenders(machine, machines, lengths)
        assets.append(machine.asset._replace(share=partial(cutter.share, machine, lenders)))
    return Plan(sorting, assets)


class _Cutter:
    """Copies a machine's part out of the export when its turn comes, so that the site is in memory once."""

    def __init__(self, export: Export, origin: list[File]) -> None:
        self._export = export
        self._origin = origin
        self._lock = threading.Lock()  # an export may read its Parquet files as it goes

    def length(self, machine: Machine) -> float:
        """Of its history, in seconds."""
        first, last = self.part(machine).span or (0.0, 0.0)
        return last - first

    def share(self, machine: Machine, lending: list[Machine]) -> Share:
        lenders = []
        for sister in lending:
            log = sister.asset.setting_files().get("events")
            lenders.append(Lender(self.part(sister), sister.asset.settings, File.at(log) if log else None))
        return Share(self.part(machine), self._origin, lenders)

    def part(self, machine: Machine) -> Export:
        with self._lock:
            return self._export.part(
                machine.asset.name, machine.sensors, {tag: tag for tag in machine.shared}
            )


def _check_log(machines: list[Machine], cutter: _Cutter) -> None:
    """Not every machine has had work done, but a log that is about none of them names them otherwise."""
    for machine in machines:
        log = machine.asset.setting_files()["events"]
        settings = machine.asset.settings
        try:
            history = open_history([cutter.part(machine)], settings)
        except InputError:  # its row in the table will say so
            continue
        if read_events(log, history, settings, settings.asset):
            return
    tagged = listed([machine.asset.tagged for machine in machines])
    raise InputError(
        f"{log}: no row is about any of the machines ({tagged}) in the time of the export; "
        "check the log's assets and dates, or leave out --events"
    )


def findings(sorting: Sorting) -> list[str]:
    """What the sorting showed, a line for each thing."""
    lines = []
    for family in sisters.families(sorting.machines):
        members = ", ".join(machine.asset.name for machine in family)
        lines.append(f"Sisters, with the same {count(len(family[0].kind), 'sensor')}: {members}")
    if shared := _shared(sorting.machines):
        lines.append(f"Shared, as inputs: {listed(shared, _TAGS_SHOWN)}")
    if sorting.unlisted:
        lines.append(f"In the export, and not in the manifest: {listed(sorting.unlisted, _TAGS_SHOWN)}")
    if sorting.unmatched:
        lines.append(f"Tags that fit no machine, and are not used: {listed(sorting.unmatched, _TAGS_SHOWN)}")
        example = next(filter(is_named_as_input, sorting.unmatched), "TAG")
        lines.append(
            f"  To make one an input to every machine, add --shared {shlex.quote(example)}, "
            "or list it as `shared` in the manifest's settings."
        )
    return lines


def _shared(machines: list[Machine]) -> list[str]:
    return list(dict.fromkeys(tag for machine in machines for tag in machine.shared))


def write_agent(site: Site, machines: list[Machine], store: ModelFolder) -> list[str]:
    """Write agent.yaml, and say what it reads and what to do with it."""
    text = files.agent_text(site, machines, store)
    if text is None:
        return []
    path = store.write_unless_edited("agent.yaml", text)
    if path.name != "agent.yaml":
        return [f"Your edited agent.yaml was left as it is. {path} has what this run would have written."]
    lines = [f"{path} reads the topic {site.agent.topic} at {site.agent.url}."]
    if unwatched := [each.asset.name for each in machines if not store.model(each.asset.name).is_file()]:
        lines.append(f"  It does not watch these, which have no model: {listed(unwatched, _TAGS_SHOWN)}")
    for tag in _shared(machines) if ASSET in site.agent.topic else ():
        source = files.shared_source(site, tag)
        lines.append(f"  It expects {tag} as {source['tag']} on {source['topic']} (see --shared-topic).")
    lines.append(f"To see whether the tags arrive: kpcamon-agent probe --config {shlex.quote(str(path))}")
    return lines
