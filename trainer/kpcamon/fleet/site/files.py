"""The fleet.yaml and the agent.yaml that a site's run writes beside its models."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import asdict

from kpcamon.fleet.jobs import PATH_SETTINGS
from kpcamon.fleet.manifest import AgentOptions, Site
from kpcamon.fleet.site.machines import Machine
from kpcamon.fleet.store import ModelFolder
from kpcamon.training.tags import ASSET, SENSOR, filled
from kpcamon_agent.config.presets import PRESETS
from kpcamon_agent.config.schema import AssetConfig, Limits
from kpcamon_agent.config.topics import SPARKPLUG
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.model import load_model

_MANIFEST_HEADING = """\
# To repeat the run, in this folder: kpcamon fleet fleet.yaml -o .
# Any key of train.yaml can go under `settings` for all machines, or under a name for that machine:
#   - name: pump-7
#     off_when: speed < 100
# A machine that is taken off the list is neither trained nor put in agent.yaml.
"""
_AGENT_HEADING = """\
# Written by `kpcamon fleet`, which never overwrites it once you have edited it.
# `kpcamon-agent probe --config agent.yaml` shows whether each sensor's tag arrives.
"""


def manifest_text(site: Site, machines: list[Machine], folder: Path) -> str:
    """For a fleet.yaml in `folder`."""

    def from_folder(path: str) -> str:
        return os.path.relpath((site.folder / path).parent.resolve() / Path(path).name, folder.resolve())

    settings = site.settings.changed()
    for key in settings.keys() & PATH_SETTINGS:
        settings[key] = from_folder(settings[key])
    assets = []
    for asset in (machine.asset for machine in machines):
        assets.append({"name": asset.name})
        if asset.tagged != asset.name:
            assets[-1]["tagged"] = asset.tagged
    manifest = {
        "files": [from_folder(path) for path in site.patterns],
        "tags": site.tags.text,
        "agent": _plain(asdict(site.agent)),
        "settings": settings or None,
        "assets": assets,
    }
    return _MANIFEST_HEADING + _yaml(manifest)


def agent_text(site: Site, machines: list[Machine], store: ModelFolder) -> str | None:
    """For the machines that have a model, or None if none has."""
    entries = []
    for machine in machines:
        try:
            model = load_model(store.model(machine.asset.name))
        except (InputError, OSError):  # the table says why
            continue
        entries.append(agent_entry(site, machine, [sensor.name for sensor in model.sensors]))
    if not entries:
        return None
    config: dict[str, Any] = {"mqtt": _plain(site.agent.broker)}
    if len(entries) > Limits().max_assets:
        config["limits"] = {"max_assets": len(entries)}
    return _AGENT_HEADING + _yaml(config | {"assets": entries})


def agent_entry(site: Site, machine: Machine, sensors: list[str]) -> dict[str, Any]:
    """One of agent.yaml's assets, with where each of these sensors is to be heard."""
    agent, asset = site.agent, machine.asset
    entry: dict[str, Any] = {
        "name": asset.name,
        "model": f"{asset.name}.onnx",
        "topic": _topic(agent.topic, asset.tagged),
    }
    if agent.format:
        entry["format"] = agent.format
    is_json = (agent.format or "json") in PRESETS and not agent.topic.startswith(SPARKPLUG)
    if is_json and site.settings.timezone != "UTC":  # the other formats' times are always in UTC
        entry["timezone"] = site.settings.timezone
    tags = {sensor: tag for tag, sensor in machine.renaming.items()}
    sources = {}
    for sensor in sensors:
        # A model that was kept from an earlier run may have a sensor that this export lacks.
        tag = tags.get(sensor) or filled(site.tags.text, asset.tagged, sensor)
        if tag in machine.shared:
            source = shared_source(site, tag)
        else:
            source = {"tag": _live_tag(agent, tag, asset.tagged, sensor)}
        if source["tag"] == sensor:
            del source["tag"]
        if source.get("topic") == entry["topic"]:
            del source["topic"]
        if source:
            sources[sensor] = source
    if sources:
        entry["sensors"] = sources
    try:
        msgspec.convert(entry | {"model": None}, AssetConfig)
    except msgspec.ValidationError as error:
        raise InputError(f"--topic {agent.topic!r} does not serve {asset.name!r}: {error}") from None
    return entry


def shared_source(site: Site, tag: str) -> dict[str, str]:
    """One that fits the pattern, like `North.Weather.temp`, is published as a machine's tag would be."""
    agent = site.agent
    if parts := site.tags.split(tag):
        return {
            "topic": agent.shared_topic or _topic(agent.topic, parts[0]),
            "tag": _live_tag(agent, tag, *parts),
        }
    levels = [SENSOR if ASSET in level and SENSOR in level else level for level in agent.topic.split("/")]
    without_asset = "/".join(level for level in levels if ASSET not in level)
    return {"topic": agent.shared_topic or without_asset or SENSOR, "tag": tag}


def _live_tag(agent: AgentOptions, tag: str, asset: str, sensor: str) -> str:
    if agent.live_tags:
        return filled(agent.live_tags, asset, sensor)
    return sensor if ASSET in agent.topic else tag


def _topic(pattern: str, asset: str) -> str:
    if ASSET in pattern and re.search(r"[+#]|\{\w*\}", asset):
        raise InputError(
            f"{asset!r} cannot be part of a topic: give a --topic with no {ASSET}, or leave the machine out "
            "with --ignore"
        )
    return pattern.replace(ASSET, asset)


def _plain(fields: dict[str, Any]) -> dict[str, str]:
    """Those that are set, as text."""
    return {
        key: str(value.resolve()) if isinstance(value, Path) else value
        for key, value in fields.items()
        if value is not None
    }


def _yaml(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


class _Dumper(yaml.SafeDumper):
    def represent_nothing(self, _: None) -> yaml.ScalarNode:
        """`settings:` alone can be added to, where `settings: null` could not."""
        return self.represent_scalar("tag:yaml.org,2002:null", "")

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Our reader takes `null` for no value in any letter case, and PyYAML quotes only some of those."""
        style = "'" if text.lower() == "null" else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(type(None), _Dumper.represent_nothing)
_Dumper.add_representer(str, _Dumper.represent_text)
