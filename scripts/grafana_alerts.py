"""Print the Prometheus alert rules as a Grafana provisioning file. `make configs` runs this."""

import re
from pathlib import Path
from typing import Any

import yaml

SOURCE = Path(__file__).parents[1] / "configs" / "prometheus" / "kpcamon-rules.yml"
HEADER = """\
# Made from configs/prometheus/kpcamon-rules.yml by `make configs`.
# Install this only if Grafana is to send the notifications: with both sets, each alert comes twice.
"""
SELECTOR = re.compile(r"\{\{ \$this := .*? -\}\}\s*")
LOOKUP = re.compile(r'range query \(printf "(.*?)" \$this\)')
UNREACHABLE = {
    "alert": "KpcamonPrometheusUnreachable",
    "expr": "vector(1) < 0",
    "for": "1m",
    "labels": {"severity": "critical"},
    "annotations": {
        "summary": "Grafana cannot reach the Prometheus that watches kpcamon",
        "description": "No new alarm can reach you. The other alerts keep their last state meanwhile.",
    },
}


def query(name: str, expr: str) -> dict[str, Any]:
    return {
        "refId": name,
        "datasourceUid": "kpcamon-prometheus",
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": name, "expr": expr, "instant": True, "range": False},
    }


def translate(rule: dict[str, Any]) -> dict[str, Any]:
    """Grafana's templates cannot query. Each look-up becomes a query of the rule, for all assets at once,
    and Grafana hands each alert the series whose labels include its own."""
    # Prometheus fires on any series and Grafana on a value other than zero; `group` gives each a 1.
    queries = [query("A", f"group without () (\n{rule['expr']}\n)")]

    def look_up(match: re.Match[str]) -> str:
        name = chr(ord("A") + len(queries))
        # One query with no series would put the whole rule into "no data".
        queries.append(query(name, f"({match[1].replace('%[1]s', '')}) or on () vector(0)"))
        return f"with and $values.{name}.Labels.asset $values.{name}"

    texts = {key: LOOKUP.sub(look_up, SELECTOR.sub("", text)) for key, text in rule["annotations"].items()}
    above_zero = {"evaluator": {"type": "gt", "params": [0]}}
    condition = {
        "refId": "firing",
        "datasourceUid": "__expr__",
        "relativeTimeRange": {"from": 0, "to": 0},
        "model": {"refId": "firing", "type": "threshold", "expression": "A", "conditions": [above_zero]},
    }
    return {
        "uid": rule["alert"],
        "title": rule["alert"],
        "condition": "firing",
        "data": [*queries, condition],
        "for": rule.get("for", "0s"),
        "noDataState": "OK",  # no series is how a query says that all is well
        "execErrState": "KeepLast",  # an unreachable Prometheus is no recovery, and has a rule of its own
        "labels": rule["labels"],
        "annotations": texts,
    }


def render() -> str:
    groups = [
        {**group, "orgId": 1, "folder": "kpcamon", "rules": [translate(rule) for rule in group["rules"]]}
        for group in yaml.safe_load(SOURCE.read_text())["groups"]
    ]
    # The query always answers "nothing is wrong", so the rule fires only when it gets no answer.
    groups[0]["rules"].append(translate(UNREACHABLE) | {"execErrState": "Alerting"})
    return HEADER + yaml.safe_dump({"apiVersion": 1, "groups": groups}, sort_keys=False, width=1000)


if __name__ == "__main__":
    print(render(), end="")
