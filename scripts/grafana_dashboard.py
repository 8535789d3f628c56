"""Print the Grafana dashboard. `make configs` runs this."""

import json
from typing import Any

from scripts.grafana_queries import (
    AGENTS,
    ASSET,
    GATEWAY,
    STATUSES,
    blamed,
    case_start,
    cases_waiting,
    notices,
    or_else,
    status,
    urgency,
    watched,
)

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}


def named(*values: tuple[str, str]) -> list[Json]:
    options = {str(code): {"text": text, "color": color} for code, (text, color) in enumerate(values)}
    return [{"type": "value", "options": options}]


def named_with_fractions(*values: tuple[str, str]) -> list[Json]:
    return [
        {
            "type": "range",
            "options": {"from": code, "to": code + 0.995, "result": {"text": text, "color": color}},
        }
        for code, (text, color) in enumerate(values)
    ]


def when_nan(text: str) -> list[Json]:
    return [{"type": "special", "options": {"match": "null+nan", "result": {"text": text, "color": "text"}}}]


def from_one(color: str, below: str = "green") -> Json:
    steps = [{"color": below, "value": None}, {"color": color, "value": 1}]
    return {"color": {"mode": "thresholds"}, "thresholds": {"mode": "absolute", "steps": steps}}


WATCHED: Json = {
    "unit": "percentunit",
    "decimals": 0,
    "mappings": when_nan("Off"),
    "color": {"mode": "thresholds"},
    "thresholds": {
        "mode": "absolute",
        "steps": [{"color": "orange", "value": None}, {"color": "green", "value": 0.9}],
    },
}


def override(matcher: str, field: str, properties: Json) -> Json:
    listed = [{"id": key, "value": value} for key, value in properties.items()]
    return {"matcher": {"id": matcher, "options": field}, "properties": listed}


def panel(kind: str, title: str, size: tuple[int, int], queries: dict[str, str], **defaults: Any) -> Json:
    """`queries` maps each legend to its PromQL. Stats and tables show the present, never an old value."""
    instant = kind in ("stat", "table")
    targets = [
        {"refId": chr(ord("A") + i), "expr": expr, "legendFormat": legend, "instant": instant}
        | {"range": not instant, "format": "table" if kind == "table" else "time_series"}
        for i, (legend, expr) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "datasource": SOURCE,
        "gridPos": {"w": size[0], "h": size[1]},
        "targets": targets,
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }


def stat(title: str, expr: str, label: str = "", width: int = 4, **defaults: Any) -> Json:
    """One number, or the value of one label."""
    made = panel(
        "stat",
        title,
        (width, 3),
        {f"{{{{{label or 'asset'}}}}}": expr},
        **from_one("text", "text") | defaults,
    )
    reduce = {"calcs": ["last"], "values": False}
    return made | {"options": {"textMode": "name" if label else "value", "reduceOptions": reduce}}


def chart(title: str, description: str, queries: dict[str, str], **defaults: Any) -> Json:
    made = panel("timeseries", title, (8, 7), queries, **defaults)
    dashed = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}
    made["fieldConfig"]["overrides"] = [
        override("byName", "limit", dashed | {"color": {"mode": "fixed", "fixedColor": "red"}}),
        override("byRegexp", "/^(low|high|.* expected)$/", dashed),
    ]
    return made | {"description": description}


def timeline(title: str, height: int, queries: dict[str, str], states: list[tuple[str, str]]) -> Json:
    # Coloured by thresholds, this panel would show those in place of the states' names.
    made = panel(
        "state-timeline", title, (24, height), queries, mappings=named(*states), color={"mode": "fixed"}
    )
    return made | {"options": {"legend": {"showLegend": False}}}


def against_limit(title: str, name: str, description: str) -> Json:
    return chart(
        title, description, {title: f"kpcamon_{name}{ASSET}", "limit": f"kpcamon_{name}_limit{ASSET}"}
    )


def row(title: str, **more: str) -> Json:
    return {
        "type": "row",
        "title": title,
        "collapsed": False,
        "panels": [],
        "gridPos": {"w": 24, "h": 1},
        **more,
    }


def fleet_table() -> Json:
    """Most urgent first. Each query gives at most one series for an asset, so they merge into one row."""
    nothing = f"or on (instance, asset) max by (instance, asset) (kpcamon_alarm{GATEWAY}) * NaN"
    columns = {
        "Status": urgency(GATEWAY),
        "Severity": f"max by (instance, asset) (kpcamon_severity{GATEWAY}) {nothing}",
        "Share of blame": f"max by (instance, asset, sensor) ({blamed(GATEWAY)}) {nothing}",
        "Case opened": f"{case_start(GATEWAY)} {nothing}",
        "Limit in": f"max by (instance, asset) (kpcamon_drift_time_to_limit_seconds{GATEWAY} > 0) {nothing}",
        "Rank of notice": f"{notices(GATEWAY, first_only=True)} {nothing}",
        "Watched": f"{watched(GATEWAY)} and {status(GATEWAY)}",
        "Cases to close": f"{cases_waiting(GATEWAY)} {nothing}",
    }
    names = {f"Value #{chr(ord('A') + i)}": name for i, name in enumerate(columns)}
    names |= {"instance": "Gateway", "asset": "Asset", "sensor": "Most to blame", "notice": "Notice"}
    fields = {title: field for field, title in names.items()}
    shown = ["Asset", "Status", "Severity", "Most to blame", "Share of blame", "Case opened", "Limit in"]
    order = {
        fields[title]: i for i, title in enumerate([*shown, "Notice", "Cases to close", "Watched", "Gateway"])
    }
    link = "/d/kpcamon?var-asset=${__value.raw:percentencode}&${datasource:queryparam}&${__url_time_range}"
    made = panel("table", "What to look at first", (24, 9), columns, decimals=2, mappings=when_nan("-"))
    coloured = {"custom.cellOptions": {"type": "color-text"}}
    made["fieldConfig"]["overrides"] = [
        override("byName", "Asset", {"links": [{"title": "Show its charts", "url": link}]}),
        override("byName", "Status", coloured | {"mappings": named_with_fractions(*STATUSES)}),
        override("byName", "Severity", coloured | from_one("red")),
        override("byName", "Share of blame", {"unit": "percentunit", "decimals": 0}),
        override("byName", "Case opened", {"unit": "dateTimeFromNow"}),
        override("byName", "Limit in", {"unit": "s", "decimals": 0}),
        override("byName", "Cases to close", {"decimals": 0}),
        override("byName", "Notice", {"custom.width": 340}),
        override("byName", "Watched", coloured | WATCHED),
    ]
    hidden = {"Time": True, fields["Rank of notice"]: True}
    organize = {"excludeByName": hidden, "renameByName": names, "indexByName": order}
    return made | {
        "options": {"sortBy": [{"displayName": "Status", "desc": True}]},
        "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
    }


def fleet() -> list[Json]:
    def total(title: str, expr: str, color: str) -> Json:
        return stat(title, f"{expr} or vector(0)", width=2, **from_one(color, "text"))

    counts = [
        total(text, f"count({status(GATEWAY)} == {code})", color)
        for code, (text, color) in enumerate(STATUSES)
    ]
    totals = [
        total("Open cases", f"count({case_start(GATEWAY)})", "red"),
        total("Cases to close", f"sum({cases_waiting(GATEWAY)})", "yellow"),
        total("Muted sensors", f"count(kpcamon_mute_end_timestamp_seconds{GATEWAY})", "yellow"),
        stat("Time watched", f"avg({watched(GATEWAY)} >= 0)", width=2, **WATCHED),
    ]
    return [row("Fleet"), *reversed(counts), *totals, fleet_table()]


def asset() -> list[Json]:
    def in_alarm(expr: str) -> str:
        return f"({expr} and on (instance, asset) kpcamon_alarm == 1)"

    blame = f"kpcamon_contribution_ratio{ASSET}"
    muted = f"kpcamon_mute_end_timestamp_seconds{ASSET}"
    name_and_value = {
        "options": {"textMode": "value_and_name", "reduceOptions": {"calcs": ["last"], "values": False}}
    }
    prediction = or_else(f'label_replace(kpcamon_prediction{ASSET}, "is", "estimate", "", "")', "is", "none")
    for bound in ("low", "high"):
        prediction += f' or label_replace(kpcamon_prediction_{bound}{ASSET}, "is", "{bound}", "", "")'
    return [
        row("Asset $asset", repeat="asset"),
        stat("Status", status(ASSET), mappings=named(*STATUSES)),
        stat("Severity", f"kpcamon_severity{ASSET}", decimals=2, noValue="Not scoring", **from_one("red")),
        stat("Most to blame", or_else(blamed(ASSET), "sensor", "None"), "sensor"),
        stat("Fault mode", or_else(in_alarm(f"kpcamon_mode{ASSET}"), "mode", "None named"), "mode"),
        stat(
            "Time to drift limit",
            f"kpcamon_drift_time_to_limit_seconds{ASSET} or kpcamon_alarm{ASSET} * NaN",
            unit="s",
            mappings=when_nan("No estimate"),
        ),
        stat(
            "Lost sensors",
            or_else(f"(kpcamon_sensor_estimated{ASSET} unless {muted})", "sensor", "None"),
            "sensor",
        ),
        stat("Notices", or_else(notices(ASSET), "notice", "None"), "notice", width=8),
        stat(
            "Case open since",
            f"{case_start(ASSET)} or on (instance, asset) kpcamon_alarm{ASSET} * NaN",
            unit="dateTimeAsIso",
            mappings=when_nan("No open case"),
        ),
        stat("Watched", watched(ASSET), **WATCHED),
        stat(
            "Moved since training",
            or_else(f"kpcamon_baseline_moved{ASSET}", "sensor", "None"),
            "sensor",
            width=8,
            decimals=2,
            mappings=when_nan("-"),
        )
        | name_and_value,
        stat(
            "Broken fixed limits",
            or_else(f"kpcamon_fixed_limit_broken{ASSET}", "limit", "None"),
            "limit",
            width=8,
        ),
        stat("Cases to close", cases_waiting(ASSET), width=8, **from_one("yellow", "text")),
        stat(
            "Muted until",
            or_else(f"{muted} * 1000", "sensor", "None"),
            "sensor",
            width=8,
            unit="dateTimeAsIso",
            mappings=when_nan("-"),
        )
        | name_and_value,
        timeline("Status over time", 3, {"{{asset}}": status(ASSET)}, STATUSES),
        against_limit("T²", "t2", "How far the machine is from the middle of its healthy operating range."),
        against_limit("SPE", "spe", "How far the sensors are from the relations that they keep in health."),
        against_limit("Drift", "drift", "The worst control chart of any sensor, as a share of its limit."),
        chart(
            "Severity",
            "Distance from healthy. Unlike T² and SPE, it keeps rising with the size of a fault.",
            {"Severity": f"kpcamon_severity{ASSET}", "limit": f"kpcamon_t2_limit{ASSET} * 0 + 1"},
        ),
        chart("Blame", "The sensors with most of the deviation.", {"{{sensor}}": blame}, unit="percentunit"),
        chart(
            "Read and expected",
            "For the sensors most to blame: the reading, and what the other sensors say it should be.",
            {
                "{{sensor}}": f"kpcamon_sensor_value{ASSET}",
                "{{sensor}} expected": f"kpcamon_sensor_expected{ASSET}",
            },
        ),
        chart(
            "Prediction", "Remaining life or a soft sensor, if trained with --target.", {"{{is}}": prediction}
        ),
        chart("Trajectory", "The leading kernel components.", {"{{component}}": f"kpcamon_score{ASSET}"}),
        chart(
            "Windows over the limit",
            "Counted by the agent, so that nothing between two scrapes is missed.",
            {
                "{{statistic}}": f"rate(kpcamon_windows_over_limit_total{ASSET}[$__rate_interval])"
                " / ignoring (statistic) group_left rate(kpcamon_windows_total[$__rate_interval])"
            },
            unit="percentunit",
        ),
    ]


def agents() -> list[Json]:
    checks = {
        "{{instance}} up": f"up{AGENTS}",
        "{{instance}} broker": f"kpcamon_mqtt_connected{AGENTS}",
        "{{instance}} config": f"kpcamon_config_last_reload_successful{AGENTS}",
        "{{instance}} saved files": (
            f"max by (instance) (kpcamon_unreadable_file{AGENTS} * 0) "
            f"or max by (instance) (kpcamon_build_info{AGENTS})"
        ),
    }
    dropped = f"rate(kpcamon_messages_dropped_total{AGENTS}[$__rate_interval])"
    traffic = {
        "{{instance}} received": f"rate(kpcamon_messages_total{AGENTS}[$__rate_interval])",
        "dropped: {{reason}}": f"sum by (reason) ({dropped})",
    }
    cpu = f"rate(process_cpu_seconds_total{AGENTS}[$__rate_interval])"
    return [
        row("Agents"),
        timeline("Health", 6, checks, [("Failed", "red"), ("OK", "green")]),
        chart("Messages", "Received and dropped, per second.", traffic),
        chart(
            "Memory", "Resident.", {"{{instance}}": f"process_resident_memory_bytes{AGENTS}"}, unit="bytes"
        ),
        chart("CPU", "Share of one core.", {"{{instance}}": cpu}, unit="percentunit"),
    ]


def laid_out(panels: list[Json]) -> list[Json]:
    """Number the panels and place them left to right on Grafana's grid, which is 24 wide."""
    x = y = 0
    for number, each in enumerate(panels, 1):
        each["id"] = number
        each["gridPos"] |= {"x": x, "y": y}
        x = (x + each["gridPos"]["w"]) % 24
        y += 0 if x else each["gridPos"]["h"]
    return panels


def variable(name: str, query: str, **more: Any) -> Json:
    choices = {"query": query, "regex": "/^[^`]+$/", "refresh": 2, "sort": 1, "multi": True}
    return {"type": "query", "name": name, "label": name.title(), "datasource": SOURCE} | choices | more


def render() -> str:
    chosen = {"text": "kpcamon", "value": "kpcamon-prometheus"}
    variables = [
        {"type": "datasource", "name": "datasource", "query": "prometheus", "current": chosen},
        variable(
            "gateway",
            'label_values(up{job=~"kpcamon.*"}, instance)',
            includeAll=True,
            current={"text": "All", "value": "$__all"},
        ),
        variable("asset", f"label_values(kpcamon_alarm{GATEWAY}, asset)"),
    ]
    dashboard = {
        "uid": "kpcamon",
        "title": "kpcamon machines",  # Grafana before 11.3 refuses the name of its folder
        "tags": ["kpcamon"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": variables},
        "panels": laid_out(fleet() + asset() + agents()),
    }
    return json.dumps(dashboard, indent=2) + "\n"


if __name__ == "__main__":
    print(render(), end="")
