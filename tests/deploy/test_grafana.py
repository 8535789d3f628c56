import json
import re
import subprocess

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import alerting, common, dashboard, expr, prometheus, units

from scripts import grafana_alerts, grafana_dashboard
from tests.support.needs import ROOT, program

GRAFANA = ROOT / "configs" / "grafana"
ALERTS = GRAFANA / "provisioning" / "alerting" / "kpcamon.yml"
DASHBOARD = GRAFANA / "dashboards" / "kpcamon.json"


def rules_in(path):
    return [rule for group in yaml.safe_load(path.read_text())["groups"] for rule in group["rules"]]


def lost_in(model, ours):
    """The keys of `ours` that a pass through one of Grafana's generated models drops or changes."""

    def differences(mine, theirs, path):
        if isinstance(mine, dict) and isinstance(theirs, dict):
            return [lost for key in mine for lost in differences(mine[key], theirs.get(key), f"{path}.{key}")]
        if isinstance(mine, list) and isinstance(theirs, list):
            return [
                lost for pair in zip(mine, theirs, strict=True) for lost in differences(*pair, f"{path}[]")
            ]
        return [] if mine == theirs else [path]

    register_default_plugins()
    return differences(ours, json.loads(JSONEncoder().encode(model.from_json(ours))), "")


@pytest.mark.parametrize(("path", "script"), [(ALERTS, grafana_alerts), (DASHBOARD, grafana_dashboard)])
def test_generated_files_are_current(path, script):
    assert path.read_text() == script.render(), "run `make configs`"


def test_both_rule_files_agree():
    for source, made in zip(rules_in(grafana_alerts.SOURCE), rules_in(ALERTS)[:-1], strict=True):
        assert (made["title"], made["for"]) == (source["alert"], source.get("for", "0s"))
        assert made["labels"] == source["labels"]
        assert source["expr"] in made["data"][0]["model"]["expr"]
        for key, text in source["annotations"].items():
            words = [re.sub(r"\{\{.*?\}\}", "", each).split() for each in (text, made["annotations"][key])]
            assert words[0] == words[1]


def test_an_unreachable_prometheus_resolves_nothing_and_fires_one_rule():
    *others, last = rules_in(ALERTS)
    assert {rule["execErrState"] for rule in others} == {"KeepLast"}
    assert (last["title"], last["execErrState"]) == ("KpcamonPrometheusUnreachable", "Alerting")


def test_the_dashboard_is_not_named_like_its_folder():
    (provider,) = yaml.safe_load((GRAFANA / "provisioning/dashboards/kpcamon.yml").read_text())["providers"]
    assert json.loads(DASHBOARD.read_text())["title"].casefold() != provider["folder"].casefold()


def test_grafana_texts_parse_and_use_only_the_queries_of_their_rule(tmp_path):
    """Grafana expands its templates with Prometheus's engine, given `$values` and without `query`."""
    rules = []
    for rule in rules_in(ALERTS):
        text = "".join(rule["annotations"].values())
        assert "query" not in text
        assert set(re.findall(r"\$values\.(\w+)", text)) == {each["refId"] for each in rule["data"][1:-1]}
        annotations = {"text": "{{ $values := . }}" + text}
        rules += [
            {"alert": rule["uid"] + each["refId"], "expr": each["model"]["expr"], "annotations": annotations}
            for each in rule["data"][:-1]
        ]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    subprocess.run([program("promtool"), "check", "rules", tmp_path / "rules.yml"], check=True)


def test_alert_rules_fit_grafanas_schema():
    source = yaml.safe_load((GRAFANA / "provisioning" / "datasources" / "kpcamon.yml").read_text())
    for rule in rules_in(ALERTS):
        *queries, condition = rule["data"]
        assert not lost_in(alerting.Rule, rule)
        assert not lost_in(expr.TypeThreshold, condition["model"])
        assert not any(lost_in(prometheus.Dataquery, each["model"]) for each in queries)
        assert {each["datasourceUid"] for each in queries} == {source["datasources"][0]["uid"]}


def test_dashboard_fits_grafanas_schema():
    ours = json.loads(DASHBOARD.read_text())
    assert lost_in(dashboard.Dashboard, ours) == []
    assert lost_in(dashboard.Dashboard, {"panels": [{"type": "stat", "options": {"txtMode": "name"}}]})

    # The models check names and structure. Words from a fixed list are checked here.
    for panel in ours["panels"]:
        defaults = panel.get("fieldConfig", {}).get("defaults", {})
        assert defaults.get("unit", "s") in vars(units).values()
        assert panel.get("options", {}).get("textMode", "auto") in list(common.BigValueTextMode)
        assert defaults.get("color", {"mode": "fixed"})["mode"] in list(dashboard.FieldColorModeId)


def test_no_two_panels_overlap():
    cells = [
        (at["x"] + x, at["y"] + y)
        for at in (panel["gridPos"] for panel in json.loads(DASHBOARD.read_text())["panels"])
        for x in range(at["w"])
        for y in range(at["h"])
    ]
    assert len(set(cells)) == len(cells) == 24 * (max(y for _, y in cells) + 1)
