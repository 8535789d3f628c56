"""Which tags of an export are which machine's, and which are no machine's."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from msgspec.structs import replace

from kpcamon.fleet.manifest import FleetAsset, Site, as_file_name
from kpcamon.history import names
from kpcamon.training.dataset.roles import is_named_as_input
from kpcamon.training.settings import Settings
from kpcamon.training.tags import TagPattern
from kpcamon_agent.errors import InputError


@dataclass
class Machine:
    asset: FleetAsset
    sensors: dict[str, str]  # by the tag of each
    shared: list[str] = field(default_factory=list)  # the site's tags that are its inputs

    @cached_property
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


class _Tags:
    """An export's tags, and those that the patterns in the settings pick. `where` names it in messages."""

    def __init__(self, tags: list[str], pattern: TagPattern, where: str) -> None:
        self.all = tags
        self.where = where
        self.split = {tag: pair for tag in tags if (pair := pattern.split(tag))}
        if not self.split:
            raise InputError(f"{where}: no tag fits {pattern.text!r}; its tags are {names.listing(tags, 5)}")
        self._by_name: dict[str, set[str]] = {}  # the tags that have it as their own name or their sensor's
        for tag in tags:
            self._by_name.setdefault(names.key(tag), set()).add(tag)
        for tag, (_, sensor) in self.split.items():
            self._by_name.setdefault(names.key(sensor), set()).add(tag)
        self._matched = cache(self._match)

    def _match(self, option: str, pattern: str) -> set[str]:
        keys = names.matching(pattern, self._by_name)
        if not keys:
            known = [*self.all, *(sensor for _, sensor in self.split.values())]
            raise names.no_such_column(self.where, option, pattern, known)
        return {tag for key in keys for tag in self._by_name[key]}

    def _picks(self, option: str, patterns: list[str], tag: str) -> bool:
        matches = [self._matched(option, pattern) for pattern in patterns]  # so that each is checked
        return any(tag in matched for matched in matches)

    def chosen(self, tags: list[str], settings: Settings) -> list[str]:
        """Those that `only` and `ignore` leave."""
        if settings.only:
            tags = [tag for tag in tags if self._picks("--only", settings.only, tag)]
        return [tag for tag in tags if not self._picks("--ignore", settings.ignore, tag)]

    def shared(self, settings: Settings) -> list[str]:
        return sorted({tag for pattern in settings.shared for tag in self._matched("--shared", pattern)})

    def sensors(self, tags: list[str]) -> dict[str, str]:
        """By each of one machine's tags."""
        first: dict[str, str] = {}
        for tag in tags:
            twin = first.setdefault(names.key(self.split[tag][1]), tag)
            if twin != tag:
                raise InputError(
                    f"{self.where}: {twin!r} and {tag!r} would be one sensor of one machine; write out in "
                    "--tags what tells them apart, or leave one out with --ignore"
                )
        return {tag: self.split[tag][1] for tag in tags}


def sort_tags(exported: list[str], site: Site, where: str) -> Sorting:
    tags = _Tags(exported, site.tags, where)
    shared = set(tags.shared(site.settings))
    by_machine: dict[str, list[str]] = {}
    for tag, (machine, _) in tags.split.items():
        if tag not in shared:
            by_machine.setdefault(names.key(machine), []).append(tag)
    # `North.Weather.temp` fits the pattern, and is no machine's.
    found = {
        key: tags.split[own[0]][0]
        for key, own in by_machine.items()
        if not all(map(is_named_as_input, own)) and tags.chosen(own, site.settings)
    }
    assets = site.assets or _new_assets(list(found.values()), site)
    if not assets:
        raise InputError(f"{where}: no machine has a sensor to watch; check --tags, --only and --shared")

    machines = []
    for asset in assets:
        if names.key(asset.tagged) not in by_machine:
            close = names.suggestion([asset.tagged], found.values())
            raise InputError(f"{where}: no tag names the asset {asset.tagged!r}; {close}")
        sensors = tags.sensors(tags.chosen(by_machine[names.key(asset.tagged)], asset.settings))
        inputs = tags.chosen(tags.shared(asset.settings), replace(asset.settings, only=[]))
        machines.append(Machine(asset, sensors, [tag for tag in inputs if tag not in sensors]))

    listed = {names.key(asset.tagged) for asset in assets}
    placed = {tag for key in listed | found.keys() for tag in by_machine[key]}
    placed.update(shared, *(machine.shared for machine in machines))
    unmatched = tags.chosen([tag for tag in exported if tag not in placed], site.settings)
    return Sorting(machines, unmatched, [name for key, name in found.items() if key not in listed])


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
        settings.events_optional = bool(settings.events)
        assets.append(FleetAsset(name, site.folder, site.patterns, settings, machine))
    return assets
