"""The one loop that owns the agent's state: read, score, obey signals, feed the watchdog."""

import ctypes
import gc
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kpcamon_agent import __version__
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt.backlog import Backlog
from kpcamon_agent.service import metrics
from kpcamon_agent.service.asset import Report
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.endpoint import Endpoint
from kpcamon_agent.service.fleet import Fleet
from kpcamon_agent.service.publisher import Publisher
from kpcamon_agent.service.requests import Desk
from kpcamon_agent.service.rhythm import Rhythm
from kpcamon_agent.service.setup import Setup, load
from kpcamon_agent.service.signals import Signals
from kpcamon_agent.service.systemd import Systemd
from kpcamon_agent.throttle import log

LONGEST_READ = 0.25
BURST, ROUND_TRIP = 20, 0.002
LONGEST_WAIT = 0.25  # signals are seen within it
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of mallopt(3)


class Agent:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._drops, self._systemd = Drops(), Systemd()
        self._setup = setup = load(path, self._drops)
        self._link, self._backlog = setup.link, Backlog(setup.config.limits.max_backlog)
        self._messages = self._earlier_connects = 0
        self._connects_seen = 0
        self._breaks: deque[float] = deque()  # when each connection began that the fleet has yet to reach
        self._reload_worked = True
        self._rhythm = _rhythm_of(setup)
        # The port is taken first, so that a second agent on this config stops before it touches any state.
        self._endpoint = Endpoint(setup.config.metrics, setup.metrics_tls, self._page, patient=True)
        self._desk, self._publisher = Desk(), Publisher(self._link)
        self._desk.open(setup.state_folder)
        self._fleet = Fleet(setup, self._drops, time.monotonic(), time.time())
        self._endpoint.start()

    def run(self, signals: Signals) -> None:
        sys.setswitchinterval(0.001)  # the loop waits this long at every call that it makes during a scrape
        _settle_memory()
        log.info(
            "kpcamon-agent %s started; %s; state: %s", __version__, self._status, self._fleet.store.folder
        )
        self._systemd.ready(self._status)
        while not signals.stop:
            self._read()
            self._work()
            if signals.reload:
                signals.reload = False
                self._reload()
                _settle_memory()
        self._systemd.stopping()
        self._hang_up()
        while self._backlog.count:
            self._work()
        self._fleet.stop(time.monotonic(), time.time())
        windows = sum(asset.windows for asset in self._fleet.assets.values())
        log.info("stopped after %d messages and %d windows", self._messages, windows)

    @property
    def _status(self) -> str:
        return f"assets: {len(self._fleet.assets)}; metrics: {self._endpoint.url}"

    @property
    def _connects(self) -> int:
        return self._earlier_connects + self._link.connects

    def _reports(self) -> Iterator[Report]:
        return (asset.report for asset in list(self._fleet.assets.values()))

    def _hang_up(self) -> None:
        if self._link.settings.publish_to:
            self._publisher.stop(self._reports(), time.time())
        self._link.close()

    def _read(self) -> None:
        """Fill the backlog until the socket is dry and a tick has passed, or the fleet has a timer due."""
        now = time.monotonic()
        timeout = 0.0 if self._backlog.count else max(min(self._fleet.wake - now, LONGEST_WAIT), 0.0)
        qos, rhythm = self._link.settings.qos, self._rhythm
        give_up_at, count = now + timeout + LONGEST_READ, 0
        while not self._backlog.full:
            if nap := rhythm.nap(now):
                time.sleep(nap)
                timeout = 0.0
            messages = self._link.poll(timeout)
            now = time.monotonic()
            if self._connects != self._connects_seen:
                self._connects_seen = self._connects
                self._breaks.append(now)
            rhythm.heard(len(messages), now)
            if messages:
                self._backlog.put(messages, now, time.time())
                give_up_at, count = min(give_up_at, now + LONGEST_READ), count + len(messages)
            if now >= give_up_at if messages else not rhythm.left(now):
                return
            # In a burst at QoS 1, a dry socket only means that the next few are a round trip away.
            lull = ROUND_TRIP if qos and count >= BURST else 0.0
            timeout = max(rhythm.left(now), lull) if rhythm.awake(now) else 0.0

    def _work(self) -> None:
        began = time.monotonic()
        flooded = self._backlog.flooded(began) and not self._link.settings.persistent_session
        count = 0
        for batch in self._backlog.take():
            self._pass_breaks(batch.now)
            self._fleet.take(batch)
            count += len(batch.messages)
        if flooded and (shed := self._backlog.shed()):
            self._drops.add("backlog", "messages come faster than they can be scored", shed)
            self._fleet.interrupt()
            count += shed
        # Time stands at the oldest unread message, so that the backlog makes nothing late or stale.
        unread = self._backlog.oldest
        self._pass_breaks(unread.now if unread else began)
        self._fleet.online = self._link.connected
        self._fleet.settle(*((unread.now, unread.wall) if unread else (began, time.time())))
        self._messages += count
        if count and not unread:
            self._rhythm.scored(began)
        outgoing = self._setup.router.outgoing
        for topic, payload in outgoing:
            self._link.publish(topic, payload)
        outgoing.clear()
        self._desk.serve(
            self._fleet.store.folder, lambda ask: self._fleet.obey(ask, began, time.time()), began
        )
        if self._link.settings.publish_to:
            self._publisher.send(self._reports(), began, time.time())
        self._systemd.feed_watchdog(began)

    def _pass_breaks(self, now: float) -> None:
        while self._breaks and self._breaks[0] <= now:
            self._breaks.popleft()
            self._fleet.interrupt()

    def _reload(self) -> None:
        self._systemd.reloading()
        try:
            setup = load(self._path, self._drops, self._setup.entries)
            self._move_endpoint(setup)
        except Exception as error:
            self._reload_worked = False
            log.error("reload failed, so the old config runs on: %s", error)
            self._systemd.ready(f"the reload failed: {error}")
            return
        setup.router.inherit(self._setup.router)
        if setup.config.mqtt == self._link.settings:
            self._link.renew(setup.link)
        else:
            self._hang_up()
            self._earlier_connects += self._link.connects
            self._link, self._publisher = setup.link, Publisher(setup.link)
        self._backlog.most = setup.config.limits.max_backlog
        self._fleet.configure(setup, time.monotonic(), time.time())
        self._setup, self._reload_worked, self._rhythm = setup, True, _rhythm_of(setup)
        log.info("reloaded: %s", self._status)
        self._systemd.ready(self._status)

    def _move_endpoint(self, setup: Setup) -> None:
        old, settings = self._endpoint, setup.config.metrics
        if settings.address == old.settings.address:
            old.tls = setup.metrics_tls
            return
        old.close()  # first, since the new address may be the same port on more interfaces
        try:
            self._endpoint = Endpoint(settings, setup.metrics_tls, self._page)
        except InputError:
            self._endpoint = Endpoint(old.settings, old.tls, self._page, patient=True)
            raise
        finally:
            self._endpoint.start()

    def _page(self) -> bytes:
        """Runs on a scraper's thread. The count is read first, so that the reports are at least as new."""
        health: dict[str, metrics.Value] = {
            "messages_total": self._messages,
            "messages_dropped_total": dict(self._drops.counts),
            "backlog_messages": self._backlog.count,
            "backlog_full_total": self._backlog.times_full,
            "mqtt_connected": self._link.connected,
            "mqtt_connects_total": self._connects,
            "mqtt_subscriptions_refused": len(self._link.refused),
            "mqtt_granted_qos": self._link.granted_qos,
            "mqtt_session_expiry_seconds": self._link.session_expiry,
            "mqtt_session_resumed": self._link.session_resumed,
            "state_errors_total": dict(self._fleet.store.errors),
            "config_last_reload_successful": self._reload_worked,
        }
        return metrics.page(list(self._reports()), health)


def _rhythm_of(setup: Setup) -> Rhythm:
    return Rhythm(setup.shortest_period, setup.config.mqtt.qos or 0)


def _settle_memory() -> None:
    """Hand back the megabytes that loading needed, and spare the collector from scanning what it left."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    with suppress(AttributeError):  # glibc alone has it
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        # Or each call's arrays go back to the kernel and are faulted in again, at a seventh of the CPU time.
        libc.mallopt(M_TRIM_THRESHOLD, 4 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 20)
