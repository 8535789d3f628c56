"""The one loader for `run`, `check` and a reload. It changes nothing, so a failure leaves all as it was."""

import functools
import hashlib
import socket
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kpcamon_agent.config.schema import Config, load_config
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.resample.holding import column_holds
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.model import load_model
from kpcamon_agent.mqtt.link import Link
from kpcamon_agent.mqtt.tls import server_context
from kpcamon_agent.payloads.router import Router
from kpcamon_agent.service.asset import Entry
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.store import config_key, folder_for

# Long enough for a broker's restart and for publishers that send in batches.
SHORTEST_STALE_AFTER = 15.0


class Setup(NamedTuple):
    config: Config
    entries: list[Entry]
    router: Router
    link: Link  # dials at its first poll
    metrics_tls: ssl.SSLContext | None
    state_folder: Path
    shortest_period: float


def load(path: Path, drops: Drops, running: Sequence[Entry] = ()) -> Setup:
    """What is the same as in `running` is taken from there, so that a reload does not double the memory."""
    config = load_config(path)
    models = _models(path, config, running)
    try:
        router = Router(config, [model.sensors for model in models], drops.add)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    link = Link(
        config.mqtt,
        router.filters,
        max_payload=config.limits.max_payload_bytes,
        session_id=config.mqtt.client_id or _lasting_id(path, config),
    )
    metrics = config.metrics
    tls = server_context(metrics.cert_file, metrics.key_file) if metrics.cert_file else None
    entries = _entries(config, models, router, running)
    folder = folder_for(path, config.state_dir)
    return Setup(config, entries, router, link, tls, folder, min(model.grid.period for model in models))


def _models(path: Path, config: Config, running: Sequence[Entry]) -> list[Model]:
    """One for each entry. Copies of a model are loaded as one."""
    by_id = {entry.model.id: entry.model for entry in running}

    @functools.cache
    def shared(file: Path) -> Model:
        model = load_model(file)
        return by_id.setdefault(model.id, model)

    models = []
    for at, asset in enumerate(config.assets):
        if asset.model is None:
            raise InputError(f"{path}: assets[{at}] has no model; make one with `kpcamon train`")
        models.append(shared(asset.model))
    return models


def _entries(config: Config, models: list[Model], router: Router, running: Sequence[Entry]) -> list[Entry]:
    monitors = {(entry.model.id, tuple(entry.holds)): entry.monitor for entry in running}
    entries = []
    for at, (asset, model) in enumerate(zip(config.assets, models, strict=True)):
        holds = router.holds(at)
        by_column = column_holds(model.sensors, holds)
        key = model.id, tuple(by_column)
        if key not in monitors:
            monitors[key] = _warmed(Monitor(model, holds))
        stale_after = asset.stale_after or max(model.longest_gap, SHORTEST_STALE_AFTER)
        changes_only = [column for column, hold in enumerate(by_column) if asset.ends_at_a_break(hold)]
        entries.append(
            Entry(model, monitors[key], asset.topics, stale_after, by_column, changes_only, not asset.name)
        )
    return entries


def _warmed(monitor: Monitor) -> Monitor:
    """The first call derives tables from the model, which would otherwise stall the first burst of data."""
    slot = monitor.open()
    monitor.advance(np.array([slot]), np.zeros((1, 1)), monitor.model.detector.behaviour.mean[None, None])
    monitor.close(slot)
    return monitor


def _lasting_id(path: Path, config: Config) -> str | None:
    """A persistent session needs the same id at every start. Otherwise a random one can clash with none."""
    if not config.mqtt.persistent_session:
        return None
    return "kpcamon" + hashlib.sha256(f"{socket.gethostname()} {config_key(path)}".encode()).hexdigest()[:16]
