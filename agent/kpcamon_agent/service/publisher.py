"""Each asset's state, level and blame as retained MQTT messages, for SCADA and Node-RED.

They go out on a connection of their own. A broker answers many a refused message by closing the
connection, and that must not be the one on which the readings come.
"""

import math
import re
import time
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from kpcamon_agent.config.topics import CONTROL
from kpcamon_agent.core.scores import SCORING, STATES
from kpcamon_agent.mqtt.link import OFFLINE, Link
from kpcamon_agent.service.advisories import BLIND
from kpcamon_agent.service.asset import Report
from kpcamon_agent.throttle import log

ROUND_SECONDS = 0.2
VERDICTS_PER_ROUND = 15  # AWS IoT discards what is past 100 messages a second
REPEAT_SECONDS = 60.0
EXPIRY_SECONDS = 600  # an MQTT 5 broker deletes a verdict that has not been repeated for this long
RETAINED_WAIT_SECONDS = 0.5  # nothing marks the last retained message, so a pause this long stands for it
EVICTION_SECONDS = 2.0
EVICTIONS_TO_SHARE = 2  # one could be chance
_UNFIT_FOR_A_LEVEL = re.compile(f"[%/+#]|{CONTROL.pattern}")


class _Sent(NamedTuple):
    time: float
    alarm: bool
    gist: object  # all but the numbers, which change at every step


_NEVER_SENT = _Sent(-math.inf, alarm=False, gist=None)


class Publisher:
    """Changes go out first. Every verdict is repeated now and then, which brings its numbers up to date."""

    def __init__(self, readings: Link) -> None:
        """`readings` is the link on which the agent listens. Its settings have a `publish_to`."""
        settings = readings.settings
        self._readings = readings
        self._status_topic = f"{settings.publish_to}/status"
        self._assets_topic = f"{settings.publish_to}/assets"
        self._link = Link(
            msgspec.structs.replace(settings, qos=0, persistent_session=False),
            session_id=settings.client_id and f"{settings.client_id}-out",
            protocols=("5", "3.1.1"),  # only under 5 does a broker say why it refuses something
            purpose="publishing",
        )
        self._link.leave_will(self._status_topic)
        self._sent: dict[str, _Sent] = {}  # by asset, on this connection
        self._leftovers: set[str] = set()  # topics that hold the verdict of an asset that is gone
        self._connects = 0
        self._evicted_by: set[int] = set()  # the numbers of our connections that ended the other link's
        self._round_at = -math.inf
        self._connected_at = -math.inf
        self._online_at = math.inf

    @property
    def working(self) -> bool:
        return self._link.accepted and not self._link.publish_refused

    def renew(self, fresh: "Publisher") -> None:
        """Take the certificates of a publisher with the same settings, for the next connection."""
        if self._link is not self._readings:
            self._link.take_certificates(fresh._link)

    def send(self, reports: Iterable[Report], now: float, wall: float) -> None:
        """Call at every turn of the loop."""
        if now < self._round_at:
            return
        self._round_at = now + ROUND_SECONDS
        by_name = {report.name: report for report in reports}
        if self._link is not self._readings:
            self._listen(by_name, now)
            self._share_if_evicting(now)
        if self._link.connects != self._connects:
            self._start_afresh(now)
        if not self._link.accepted or self._link.unsent > VERDICTS_PER_ROUND:
            return

        for gone in self._sent.keys() - by_name.keys():
            del self._sent[gone]
            self._leftovers.add(self._topic(gone))
        due = self._due(by_name.values(), now)[:VERDICTS_PER_ROUND]
        for report in due:
            self._publish(report, wall)
            self._sent[report.name] = _Sent(now, report.alarm, _gist(report))
            self._leftovers.discard(self._topic(report.name))
        for _ in range(min(len(self._leftovers), VERDICTS_PER_ROUND - len(due))):
            self._link.publish(self._leftovers.pop(), b"", retain=True)

        # Last, so that no verdict from before this connection is taken for the present.
        if now >= self._online_at and not self._leftovers and len(self._sent) == len(by_name):
            self._say_online(now)

    def stop(self, reports: Iterable[Report], seconds: float) -> None:
        """Say that nothing is watched from here on, and repeat it for as many assets as `seconds` allow."""
        if self._link.publish(self._status_topic, OFFLINE, retain=True):  # a broker drops the will at a leave
            deadline = time.monotonic() + seconds
            for count, report in enumerate(reports, 1):
                self._publish(report._replace(state=STATES.index("stale"), scores=None), time.time())
                if count % VERDICTS_PER_ROUND == 0:
                    if time.monotonic() >= deadline:
                        break
                    time.sleep(ROUND_SECONDS)
        self._link.close()

    def _start_afresh(self, now: float) -> None:
        """A new connection may be to a broker that has lost every verdict, or that holds outdated ones."""
        self._connects = self._link.connects
        self._connected_at = now
        self._sent.clear()
        self._online_at = now + RETAINED_WAIT_SECONDS
        if self._link is not self._readings:
            self._link.listen_to([self._status_topic, f"{self._assets_topic}/+"])

    def _listen(self, names: Iterable[str], now: float) -> None:
        """Keep the connection going, and find what the broker holds that is no longer true."""
        if self._link.idle and not self._readings.connected:
            return  # the other link is already trying the broker, and logs why it fails
        retained_topics = set()
        for topic, payload, retained in self._link.poll(0):
            if topic == self._status_topic and payload == OFFLINE:
                # The will of an earlier connection, whose end the broker has only now noticed.
                self._online_at = min(self._online_at, now + RETAINED_WAIT_SECONDS)
            elif topic != self._status_topic and retained:
                retained_topics.add(topic)
        if retained_topics:
            self._leftovers |= retained_topics - {self._topic(name) for name in names}
            self._online_at = now + RETAINED_WAIT_SECONDS

    def _share_if_evicting(self, now: float) -> None:
        """Some brokers allow one connection for each login, and close the older one."""
        just_connected = self._link.connects != self._connects or now < self._connected_at + EVICTION_SECONDS
        if just_connected and self._link.accepted and not self._readings.accepted:
            self._evicted_by.add(self._link.connects)
        if len(self._evicted_by) >= EVICTIONS_TO_SHARE:
            log.warning("the broker allows this login one connection, so verdicts share it with the readings")
            self._link.close()
            self._readings.retains = self._link.retains
            self._readings.leave_will(self._status_topic)
            self._link = self._readings
            self._start_afresh(now)

    def _due(self, reports: Iterable[Report], now: float) -> list[Report]:
        """Alarms that began or ended, then other changes, then repeats. In each group, the oldest first."""
        due = []
        for report in reports:
            sent = self._sent.get(report.name, _NEVER_SENT)
            unchanged = sent.gist == _gist(report)
            if not unchanged or now >= sent.time + REPEAT_SECONDS:
                due.append(((sent.alarm == report.alarm, unchanged, sent.time), report))
        due.sort(key=lambda ranked: ranked[0])
        return [report for _, report in due]

    def _say_online(self, now: float) -> None:
        # At QoS 1 the broker answers, and so tells us if its access list forbids these topics.
        self._link.publish(self._status_topic, b"online", qos=self._link.sure_qos, retain=True)
        self._online_at = now + REPEAT_SECONDS
        if self._link is not self._readings:
            self._link.listen_to({self._status_topic} - self._link.refused)

    def _publish(self, report: Report, wall: float) -> None:
        payload = msgspec.json.encode(_message(report, wall))
        self._link.publish(self._topic(report.name), payload, retain=True, expiry=EXPIRY_SECONDS)

    def _topic(self, asset: str) -> str:
        level = _UNFIT_FOR_A_LEVEL.sub(lambda found: quote(found[0], safe=""), asset)
        return f"{self._assets_topic}/{level}"


def _gist(report: Report) -> object:
    return report.state, _level(report), report.alarms, report.news, report.notices, report.broken_limits


def _level(report: Report) -> str:
    if report.alarm or report.warning:
        return "alarm" if report.alarm else "warning"
    watched = report.state == SCORING and report.notices.keys().isdisjoint(BLIND)
    return "ok" if watched else "unknown"


def _message(report: Report, wall: float) -> dict[str, object]:
    scores = report.scores
    blamed = scores.blamed(0, report.stream) if scores and (report.alarm or report.warning) else []
    raiser = max(report.raised, key=report.raised.__getitem__, default=None) if report.alarm else None
    return {
        "asset": report.name,
        "time": round(wall, 3),
        "state": STATES[report.state],
        "level": _level(report),
        "severity": float(scores.severity[0, report.stream]) if scores else None,
        "sensor": blamed[0].sensor if blamed else raiser,
        "blame": [
            {"sensor": each.sensor, "share": each.ratio, "value": each.value, "expected": each.expected}
            for each in blamed
        ],
        "broken_limits": sorted(report.broken_limits),
        "notices": sorted(report.notices),
        "case": report.case and report.case[0],
    }
