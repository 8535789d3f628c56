"""Each asset's state, level and blame as retained MQTT messages, for SCADA and Node-RED."""

import re
from collections.abc import Iterable
from urllib.parse import quote

import msgspec

from kpcamon_agent.core.scores import SCORING, STATES
from kpcamon_agent.mqtt.link import Link
from kpcamon_agent.service.advisories import BLIND
from kpcamon_agent.service.asset import Report

LOOK_SECONDS = 0.25
REPEAT_SECONDS = 60.0
MOST_UNSENT = 2000


class Publisher:
    """A change goes out at once. All is repeated now and then, which brings the numbers up to date."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._sent: dict[str, tuple[object, float]] = {}  # by asset: the gist, and when to repeat it
        self._connects, self._look_at = 0, 0.0

    def send(self, reports: Iterable[Report], now: float, wall: float) -> None:
        if now < self._look_at or not self.link.connected or self.link.unsent > MOST_UNSENT:
            return
        self._look_at, before, self._sent = now + LOOK_SECONDS, self._sent, {}
        fresh, self._connects = self._connects != self.link.connects, self.link.connects
        for report in reports:
            gist = report.state, _level(report), report.alarms, report.news, report.notices
            sent = before.pop(report.name, None)
            if fresh or sent is None or sent[0] != gist or now >= sent[1]:
                self._publish(report.name, _message(report, wall))
                sent = gist, now + REPEAT_SECONDS
            self._sent[report.name] = sent
        for retired in before:
            self._publish(retired, None)
        if fresh:  # last, so that no message from before an outage is taken for the present
            self.link.say_online()

    def stop(self, reports: Iterable[Report], wall: float) -> None:
        """Nothing is watched from here on."""
        for report in reports:
            message = _message(report._replace(state=STATES.index("stale"), scores=None), wall)
            self._publish(report.name, message)

    def _publish(self, asset: str, message: dict[str, object] | None) -> None:
        level = re.sub("[%/+#]", lambda found: quote(found[0], safe=""), asset)
        payload = b"" if message is None else msgspec.json.encode(message)
        self.link.publish(f"{self.link.settings.publish_to}/assets/{level}", payload, retain=True)


def _level(report: Report) -> str:
    if report.alarm or report.warning:
        return "alarm" if report.alarm else "warning"
    return "ok" if report.state == SCORING and report.notices.keys().isdisjoint(BLIND) else "unknown"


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
        "notices": sorted(report.notices),
        "case": report.case and report.case[0],
    }
