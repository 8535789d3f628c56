"""Which tags of an export are which machine's, and which are no machine's."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from kpcamon.fleet.manifest import FleetAsset, Site, as_file_name
from kpcamon.history import names
from kpcamon.training.dataset.roles import is_named_as_input
from kpcamon.training.settings import Settings
from kpcamon_agent.errors import InputError


@dataclass
class Machine:
    asset: FleetAsset
    sensors: dict[str, str]  # by the tag of each
    shared: list[str] = field(default_factory=list)  # the site's tags that are its inputs

    @property
    def kind(self) -> frozenset[str]:
        """What sisters have in common."""
        return frozenset(map(names.key, self.sensors.values()))

    @property
    def renaming(self) -> dict[str, str]:
        """The sensor that each tag is. A shared tag keeps its whole name, so it clashes with no sensor."""
        return self.sensors | {tag: tag for tag in self.shared}


class Sorting(NamedTuple):
    machines: list[Machine]
    unmatched: list[str]  # tags
    unlisted: list[str]  # machines that the export has and the manifest has not


def sort_tags(tags: list[str], site: Site, where: str) -> Sorting:
    """`where` stands for the export in messages."""
    parts = {tag: pair for tag in tags if (pair := site.tags.split(tag))}
    if not parts:
        raise InputError(f"{where}: no tag fits {site.tags.text!r}; its tags are {names.listing(tags, 5)}")
    sensors = {tag: parts[tag][1] if tag in parts else tag for tag in tags}
    for settings in site.settings, *(asset.settings for asset in site.assets):
        _check_patterns(settings, sensors, where)

    shared = _matched(site.settings.shared, {tag: tag for tag in tags})
    by_machine: dict[str, list[str]] = {}
    for tag in parts:
        if tag not in shared:
            by_machine.setdefault(names.key(parts[tag][0]), []).append(tag)
    # `North.Weather.temp` fits the pattern, and is no machine's.
    found = {
        key: parts[own[0]][0]
        for key, own in by_machine.items()
        if not all(map(is_named_as_input, own)) and _chosen(own, sensors, site.settings)
    }
    assets = site.assets or _new_assets(list(found.values()), site)
    if not assets:
        raise InputError(f"{where}: no machine has a sensor to watch; check --tags, --only and --shared")

    machines = []
    for asset in assets:
        if names.key(asset.tagged) not in by_machine:
            close = names.suggestion([asset.tagged], found.values())
            raise InputError(f"{where}: no tag names the asset {asset.tagged!r}; {close}")
        inputs = _matched(asset.settings.shared, {tag: tag for tag in tags})
        own = _chosen(by_machine[names.key(asset.tagged)], sensors, asset.settings)
        _refuse_twins(own, sensors, where)
        inputs -= {*own, *_matched(asset.settings.ignore, sensors)}
        machines.append(Machine(asset, {tag: sensors[tag] for tag in own}, [t for t in tags if t in inputs]))

    listed = {names.key(asset.tagged) for asset in assets}
    placed = {tag for key in listed | found.keys() for tag in by_machine[key]}
    placed.update(shared, *(machine.shared for machine in machines))
    unmatched = _chosen([tag for tag in tags if tag not in placed], sensors, site.settings)
    return Sorting(machines, unmatched, [name for key, name in found.items() if key not in listed])


def _matched(patterns: Collection[str], sensors: dict[str, str]) -> set[str]:
    """The tags that match a pattern, by their own name or by their sensor's."""
    if not patterns:
        return set()
    keys = {names.key(name) for pair in sensors.items() for name in pair}
    found = {key for pattern in patterns for key in names.matching(pattern, keys)}
    return {tag for tag, sensor in sensors.items() if names.key(tag) in found or names.key(sensor) in found}


def _chosen(tags: list[str], sensors: dict[str, str], settings: Settings) -> list[str]:
    """Those that `only` and `ignore` leave."""
    among = {tag: sensors[tag] for tag in tags}
    wanted = _matched(settings.only, among) if settings.only else set(tags)
    wanted -= _matched(settings.ignore, among)
    return [tag for tag in tags if tag in wanted]


def _check_patterns(settings: Settings, sensors: dict[str, str], where: str) -> None:
    for option, patterns in ("--only", settings.only), ("--ignore", settings.ignore):
        for pattern in patterns:
            if not _matched([pattern], sensors):
                raise names.no_such_column(where, option, pattern, [*sensors, *sensors.values()])
    for pattern in settings.shared:
        if not names.matching(pattern, set(map(names.key, sensors))):
            raise names.no_such_column(where, "--shared", pattern, sensors)


def _refuse_twins(tags: list[str], sensors: dict[str, str], where: str) -> None:
    first: dict[str, str] = {}
    for tag in tags:
        twin = first.setdefault(names.key(sensors[tag]), tag)
        if twin != tag:
            raise InputError(
                f"{where}: {twin!r} and {tag!r} would be one sensor of one machine; write out in --tags "
                "what tells them apart, or leave one out with --ignore"
            )


def _new_assets(machines: list[str], site: Site) -> list[FleetAsset]:
    """A machine whose name suits a file has the first claim to that name."""
    taken = {machine.casefold() for machine in machines if as_file_name(machine) == machine}
    assets = []
    for machine in machines:
        name = stem = as_file_name(machine)
        number = 1
        while name != machine and name.casefold() in taken:
            number += 1
            name = f"{stem}-{number}"
        taken.add(name.casefold())
        settings = replace(site.settings, asset=machine if site.settings.events else None)
        assets.append(FleetAsset(name, site.folder, site.patterns, settings, machine))
    return assets
