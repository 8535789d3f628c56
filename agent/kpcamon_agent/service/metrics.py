"""The /metrics page, made from reports. Series come from the config and the models, never from payloads."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.metrics_core import Metric

from kpcamon_agent import __version__
from kpcamon_agent.core.lineage import total_moved
from kpcamon_agent.core.scores import STATES, STATISTICS, Scores
from kpcamon_agent.service.asset import Report

# Name: the labels beside `asset`, and the help. A name that ends in _total is a counter.
OF_ASSETS = {
    "state": ("state", "1 for the asset's present state: warming_up, scoring, stale or off."),
    "alarm": ("", "1 while in alarm. It stands until the machine is scored as healthy."),
    "alarms_total": ("", "Alarms raised."),
    "last_alarm_timestamp_seconds": ("sensor", "When a sensor last raised an alarm. Shown for a day."),
    "alarm_news": ("number sensor reason", "1 for each way in which the standing alarm has worsened."),
    "fixed_limit_broken": ("limit sensor", "1 for each fixed limit that the standing alarm has broken."),
    "warning": ("", "1 while the machine has moved from its trained baseline."),
    "notice": ("kind sensor", "1 for each standing notice, which is about the monitoring."),
    "case_start_timestamp_seconds": ("case", "Data time at which the open case began."),
    "cases_waiting": ("", "Cases that wait for a verdict."),
    "mute_end_timestamp_seconds": ("sensor", "When the mute of a sensor ends."),
    "baseline_moved": ("sensor", "How far new baselines have moved a sensor since training, in its unit."),
    "severity": ("", "Distance from healthy: 1 at the limit, and rising with the size of the fault."),
    "t2": ("", "Hotelling's T² of the latest window."),
    "t2_limit": ("", "Control limit of T²."),
    "spe": ("", "Squared prediction error of the latest window."),
    "spe_limit": ("", "Control limit of the squared prediction error."),
    "drift": ("", "The worst control chart of any sensor, as a share of its limit."),
    "drift_limit": ("", "Control limit of drift."),
    "drift_rate_per_second": ("", "Change of drift per second of data time."),
    "drift_time_to_limit_seconds": ("", "Time until drift meets its limit. Absent unless it rises steadily."),
    "score": ("component", "Leading kernel coordinates of the latest window."),
    "contribution_ratio": ("sensor", "Share of the deviation, for the sensors most to blame."),
    "sensor_value": ("sensor", "What a blamed sensor reads."),
    "sensor_expected": ("sensor", "What the other sensors say that a blamed sensor should read."),
    "sensor_estimated": ("sensor", "1 for a lost sensor that is being estimated from the others."),
    "prediction": ("", "The model's estimate of its target, such as remaining life."),
    "prediction_low": ("", "Lower end of the prediction's interval."),
    "prediction_high": ("", "Upper end of the prediction's interval."),
    "mode": ("mode", "1 for the likeliest mode."),
    "data_gaps_total": ("", "Gaps of more than three steps in the data, which were not scored."),
    "windows_total": ("", "Windows scored."),
    "windows_over_limit_total": ("statistic", "Windows that were over a statistic's limit."),
    "last_window_timestamp_seconds": ("", "Data time of the latest window."),
    "model_info": ("id", "The id of the asset's model."),
}
OF_AGENT = {
    "messages_total": ("", "MQTT messages received and dealt with."),
    "messages_dropped_total": ("reason", "Messages, or samples from them, that were discarded."),
    "backlog_messages": ("", "Messages received and waiting to be scored."),
    "backlog_full_total": ("", "Times that the backlog filled, at which the broker may drop messages."),
    "mqtt_connected": ("", "1 while connected to the broker and subscribed."),
    "mqtt_connects_total": ("", "Connections that the broker accepted."),
    "mqtt_gaps_total": ("", "Times that messages were lost in an outage, a full queue or a flood."),
    "mqtt_publishing": ("", "1 while the broker takes the verdicts. Absent without mqtt.publish_to."),
    "mqtt_subscriptions_refused": ("", "Topic filters that the broker refuses."),
    "mqtt_granted_qos": ("", "The lowest QoS that the broker granted to any subscription."),
    "mqtt_session_expiry_seconds": ("", "How long the broker keeps the persistent session."),
    "mqtt_session_resumed": ("", "1 if the broker had kept the persistent session, at the latest connect."),
    "state_errors_total": ("operation", "Failures to read or write saved state."),
    "unreadable_file": ("file", "1 for each file of state, verdicts or a baseline that could not be read."),
    "config_last_reload_successful": ("", "0 if the latest reload failed and the old config still runs."),
    "build_info": ("version", "The agent's version."),
}

# A dict maps the value of the metric's label, or a tuple of those of its labels, to a number.
Value = float | dict[Any, float] | None
_PROCESS = ProcessCollector(registry=None)


class _Families(NamedTuple):
    """All that `generate_latest` needs of a registry."""

    collect: Callable[[], Iterable[Metric]]


def page(reports: list[Report], health: dict[str, Value]) -> bytes:
    """`health` has a value for each of OF_AGENT but build_info."""
    assets = [({"asset": report.name}, _values(report)) for report in reports]
    agent: list[tuple[dict[str, str], dict[str, Value]]] = [({}, health | {"build_info": {__version__: 1}})]

    # One family at a time, since a large fleet's samples would take megabytes together.
    def collect() -> Iterator[Metric]:
        for table, sources in ((OF_ASSETS, assets), (OF_AGENT, agent)):
            for name, (label, text) in table.items():
                if (family := _family(name, label, text, sources)).samples:
                    yield family
        yield from _PROCESS.collect()

    return generate_latest(_Families(collect))


def _family(
    name: str, label: str, text: str, sources: list[tuple[dict[str, str], dict[str, Value]]]
) -> Metric:
    full_name = f"kpcamon_{name}"
    family = Metric(full_name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
    names = label.split()
    for labels, values in sources:
        value = values.get(name)
        if not isinstance(value, dict):
            series = [] if value is None else [(labels, value)]
        elif len(names) == 1:
            series = [(labels | {label: key}, number) for key, number in value.items()]
        else:
            series = [(labels | dict(zip(names, key, strict=True)), number) for key, number in value.items()]
        for all_labels, number in series:
            if math.isfinite(number):  # NaN would clear an alert, where absence can be alerted on
                family.add_sample(full_name, all_labels, number)
    return family


def _values(report: Report) -> dict[str, Value]:
    values: dict[str, Value] = {
        "state": {name: state == report.state for state, name in enumerate(STATES)},
        "alarm": report.alarm,
        "alarms_total": report.alarms,
        "last_alarm_timestamp_seconds": report.raised,
        "alarm_news": {(str(news.number), news.sensor, news.reason): 1 for news in report.news},
        "fixed_limit_broken": dict.fromkeys(report.broken_limits.items(), 1),
        "warning": report.warning,
        "notice": dict.fromkeys(report.notices.items(), 1),
        "cases_waiting": report.cases_waiting,
        "mute_end_timestamp_seconds": report.mutes,
        "baseline_moved": total_moved(report.model.changes) if report.model.changes else None,
        "last_window_timestamp_seconds": report.last_window,
        "data_gaps_total": report.gaps,
        "windows_total": report.windows,
        "windows_over_limit_total": dict(zip(STATISTICS, report.over, strict=True)),
        "model_info": {report.model.id: 1},
    }
    values.update(zip(("t2_limit", "spe_limit", "drift_limit"), report.model.limits, strict=True))
    if report.case:
        number, start = report.case
        values["case_start_timestamp_seconds"] = {str(number): start}
    if report.scores is not None:
        values.update(_scored(report, report.scores))
    return values


def _scored(report: Report, scores: Scores) -> Iterator[tuple[str, Value]]:
    at = 0, report.stream  # the only step, and this asset's stream
    yield from zip(STATISTICS, scores.statistics[at].tolist(), strict=True)
    yield "severity", float(scores.severity[at])
    yield "drift_rate_per_second", float(scores.drift_rate[at])
    yield "drift_time_to_limit_seconds", float(scores.time_to_limit[at])
    yield "score", {str(number): value for number, value in enumerate(scores.components[at].tolist(), 1)}
    blamed = scores.blamed(*at)
    yield "contribution_ratio", {blame.sensor: blame.ratio for blame in blamed}
    yield "sensor_value", {blame.sensor: blame.value for blame in blamed}
    yield "sensor_expected", {blame.sensor: blame.expected for blame in blamed}
    lost = compress(report.model.sensors, scores.estimated[at].tolist())
    yield "sensor_estimated", {sensor.name: 1 for sensor in lost}
    if scores.prediction is not None:
        names = "prediction", "prediction_low", "prediction_high"
        yield from zip(names, scores.prediction[at].tolist(), strict=True)
    if scores.mode is not None and scores.mode[at] >= 0:
        yield "mode", {report.model.mode_names[scores.mode[at]]: 1}
