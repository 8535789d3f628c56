"""The one loop that owns the agent's state: read, score, obey signals, feed the watchdog."""

import ctypes
import gc
import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kpcamon_agent import __version__
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt.backlog import Backlog
from kpcamon_agent.service import metrics
from kpcamon_agent.service.asset import Report
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.endpoint import Endpoint
from kpcamon_agent.service.fleet import Fleet
from kpcamon_agent.service.publisher import Publisher
from kpcamon_agent.service.requests import RequestQueue
from kpcamon_agent.service.rhythm import Rhythm
from kpcamon_agent.service.setup import Setup, load
from kpcamon_agent.service.signals import Signals
from kpcamon_agent.service.systemd import Systemd
from kpcamon_agent.throttle import log

LONGEST_READ = 0.25  # seconds of reading, after which the loop scores even if more is coming
BURST = 20  # messages
ROUND_TRIP = 0.002  # seconds, to the broker and back
LONGEST_WAIT = 0.25  # signals are seen within it
FAREWELL_SECONDS = 3.0  # at a stop, for publishing that each asset is no longer watched
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # of mallopt(3)
_QUEUE_WAS_FULL = (
    "gap: the broker dropped {:,} messages that it could not queue; raise its limit, which in mosquitto is "
    "max_queued_messages"
)


class _Break(NamedTuple):
    """A point in the stream before which messages may have been missed."""

    time: float
    resumed: bool  # a persistent session's queued messages follow


class Agent:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._drops = Drops()
        self._systemd = Systemd()
        self._setup = setup = load(path, self._drops)
        self._link = setup.link
        self._backlog = Backlog(setup.config.limits.max_backlog)
        self._messages = self._connects = self._gaps = 0
        self._breaks: deque[_Break] = deque()  # those that the fleet has yet to reach
        self._reload_worked = True
        self._rhythm = _rhythm_of(setup)
        # The port is taken first, so that a second agent on this config stops before it touches any state.
        self._endpoint = Endpoint(setup.config.metrics, setup.metrics_tls, self._page, patient=True)
        self._requests = RequestQueue()
        self._publisher = _publisher_of(setup)
        self._requests.open(setup.state_folder)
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
        self._hang_up(FAREWELL_SECONDS)
        while self._backlog.count:
            self._work()
        self._fleet.stop(time.monotonic(), time.time())
        windows = sum(asset.windows for asset in self._fleet.assets.values())
        log.info("stopped after %d messages and %d windows", self._messages, windows)

    @property
    def _status(self) -> str:
        return f"assets: {len(self._fleet.assets)}; metrics: {self._endpoint.url}"

    def _reports(self) -> Iterator[Report]:
        return (asset.report for asset in list(self._fleet.assets.values()))

    def _hang_up(self, seconds: float) -> None:
        if self._publisher:
            self._publisher.stop(self._reports(), seconds)
        self._link.close()

    def _read(self) -> None:
        """Gather messages until the tick ends. If none come, wait until the fleet has a timer due."""
        backlog = self._backlog
        if backlog.count:  # there is work to catch up on
            self._drain(0.0)
            return
        now = time.monotonic()
        until = max(self._rhythm.tick_ends, min(self._fleet.wake, now + LONGEST_WAIT))
        while True:
            count = self._drain(max(until - now, 0.0))
            now = time.monotonic()
            if count:
                until = self._rhythm.tick_ends
            if now >= until or backlog.fills_a_slice:
                return
            if count:
                time.sleep(self._rhythm.nap(count, now))
                now = time.monotonic()

    def _drain(self, timeout: float) -> int:
        """Wait for a message, move all that have come into the backlog, and return how many they were."""
        link = self._link
        count = 0
        give_up_at = math.inf
        while not self._backlog.full:
            connects, gaps, dropped = link.connects, link.gaps, link.dropped
            messages = link.poll(timeout)
            now = time.monotonic()
            if link.connects != connects or link.gaps != gaps:
                self._breaks.append(_Break(now, link.connects != connects and bool(link.session_resumed)))
                self._connects += link.connects - connects
                self._gaps += link.gaps - gaps
            if lost := link.dropped - dropped:
                self._drops.add("broker_queue", _QUEUE_WAS_FULL.format(lost), lost)
            if not messages:
                break
            self._backlog.put(messages, now, time.time())
            count += len(messages)
            give_up_at = min(give_up_at, now + LONGEST_READ)
            if now >= give_up_at:
                break
            # In a burst at QoS 1, an empty socket only means that the next few are a round trip away.
            timeout = ROUND_TRIP if link.settings.qos and count >= BURST else 0.0
        return count

    def _work(self) -> None:
        began = time.monotonic()
        flooded = self._backlog.flooded(began) and not self._link.settings.persistent_session
        count = 0
        for batch in self._backlog.take():
            self._pass_breaks(batch.now)
            self._fleet.take(batch)
            count += len(batch.messages)
        if flooded and (shed := self._backlog.shed()):
            self._drops.add("backlog", f"gap: {shed:,} messages came faster than they can be scored", shed)
            self._gaps += 1
            self._fleet.interrupt()
            count += shed
        # Time stands at the oldest unread message, so that the backlog makes nothing late or stale.
        unread = self._backlog.oldest
        self._pass_breaks(unread.now if unread else began)
        self._fleet.online = self._link.connected
        if unread:
            self._fleet.settle(unread.now, unread.wall)
        else:
            self._fleet.settle(began, time.time())
        self._messages += count
        if count and not unread:
            self._rhythm.start_tick(began, len(self._fleet.assets))
        outgoing = self._setup.router.outgoing
        for topic, payload in outgoing:
            self._link.publish(topic, payload)
        outgoing.clear()
        self._requests.serve(
            self._fleet.store.folder, lambda ask: self._fleet.obey(ask, began, time.time()), began
        )
        if self._publisher:
            self._publisher.send(self._reports(), began, time.time())
        self._systemd.feed_watchdog(began)

    def _pass_breaks(self, now: float) -> None:
        while self._breaks and self._breaks[0].time <= now:
            passed = self._breaks.popleft()
            self._fleet.interrupt()
            if passed.resumed:
                self._fleet.expect_backlog(passed.time)

    def _reload(self) -> None:
        self._systemd.reloading()
        try:
            setup = load(self._path, self._drops, self._setup.entries)
            publisher = _publisher_of(setup)
            self._move_endpoint(setup)
        except Exception as error:
            self._reload_worked = False
            log.error("reload failed, so the old config runs on: %s", error)
            self._systemd.ready(f"the reload failed: {error}")
            return
        setup.router.inherit(self._setup.router)
        if setup.config.mqtt == self._link.settings:
            self._link.renew(setup.link)
            if self._publisher and publisher:
                self._publisher.renew(publisher)
        else:
            self._hang_up(0)
            self._link = setup.link
            self._publisher = publisher
        self._backlog.most = setup.config.limits.max_backlog
        self._fleet.configure(setup, time.monotonic(), time.time())
        self._setup = setup
        self._rhythm = _rhythm_of(setup)
        self._reload_worked = True
        log.info("reloaded: %s", self._status)
        self._systemd.ready(self._status)

    def _move_endpoint(self, setup: Setup) -> None:
        old = self._endpoint
        settings = setup.config.metrics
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
            "mqtt_gaps_total": self._gaps,
            "mqtt_subscriptions_refused": len(self._link.refused),
            "mqtt_granted_qos": self._link.granted_qos,
            "mqtt_session_expiry_seconds": self._link.session_expiry,
            "mqtt_publishing": self._publisher.working if self._publisher else None,
            "mqtt_session_resumed": self._link.session_resumed,
            "state_errors_total": dict(self._fleet.store.errors),
            "unreadable_file": dict.fromkeys(self._fleet.store.unreadable_files(), 1),
            "config_last_reload_successful": self._reload_worked,
        }
        return metrics.page(list(self._reports()), health)


def _publisher_of(setup: Setup) -> Publisher | None:
    return Publisher(setup.link) if setup.config.mqtt.publish_to else None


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
        # Keep freed arrays for reuse. To fault them in again at each call takes a seventh of the CPU time.
        libc.mallopt(M_TRIM_THRESHOLD, 4 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 1 << 20)
