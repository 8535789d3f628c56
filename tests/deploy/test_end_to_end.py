"""History → model → mosquitto → agent → Prometheus → alert and dashboard, with the real programs."""

import json
import re

import polars as pl
import pytest
import yaml

from benchmarks import datasets
from kpcamon.commands.cli import main
from kpcamon.demo.machine import FAULT_SENSOR, simulate
from tests.support import needs
from tests.support.agent import Agent
from tests.support.broker import Broker, wait_for
from tests.support.prometheus import Prometheus

GRAFANA = needs.ROOT / "configs" / "grafana"
FAULT_FROM = 160
FAULTY = """6" pump\\a.(b)'s"""  # a name from traffic, with all that a query would trip over


def kpcamon(*arguments):
    assert main([str(each) for each in arguments]) == 0


def saved(frame, path):
    frame.write_csv(path)
    return path


def follow(frame, asset, model, folder, broker, agent):
    """Publish in pieces, and compare the agent with `replay` after each. Returns replay's scores."""
    kpcamon("replay", model, saved(frame, folder / "all.csv"), "-o", folder / "scores.csv")
    scores = pl.read_csv(folder / "scores.csv", try_parse_dates=True, infer_schema_length=None)
    assert len(scores) == len(frame)
    for start in range(0, len(frame), 48):
        piece = saved(frame.slice(start, 48), folder / "piece.csv")
        kpcamon("publish", piece, "--url", broker.url, "--topic", f"plant/{asset}", "--speed", 0)
        so_far = scores.head(start + 48).filter(state="scoring")
        last = so_far.row(-1, named=True)
        when = last["time"].timestamp()
        page = agent.until(
            lambda page, when=when: page.value("last_window_timestamp_seconds", asset=asset) == when
        )
        for name in ("t2", "spe", "drift"):
            assert page.value(name, asset=asset) == pytest.approx(last[name], rel=1e-9)
            over = (so_far[name] > so_far[f"{name}_limit"]).sum()
            assert page.value("windows_over_limit_total", asset=asset, statistic=name) == over
        assert page.value("windows_total", asset=asset) == len(so_far)
        assert page.value("alarm", asset=asset) == last["alarm"]
    assert page.value("messages_dropped_total") == 0
    return scores


def as_grafana_sends(expr, asset):
    """Fill in the dashboard's variables, escaping as Grafana's `regex` format does."""
    escaped = re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", asset)
    filled = expr.replace("${asset:regex}", escaped).replace("${gateway:regex}", ".+")
    return filled.replace("$__rate_interval", "1m").replace("$__range", "6h")


def check_grafana(prometheus):
    """Returns what each panel shows for the faulty asset."""
    dashboard = json.loads((GRAFANA / "dashboards" / "kpcamon.json").read_text())
    shown = {}
    for panel in dashboard["panels"]:
        for target in panel.get("targets", ()):
            expr = as_grafana_sends(target["expr"], FAULTY)
            series = wait_for(lambda expr=expr: prometheus.query(expr), explain=lambda expr=expr: expr)
            for label in re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]):
                assert all(label in labels for labels, _ in series) or expr.startswith(
                    ("count(", "avg(", "sum(")
                ), expr
            shown.setdefault(panel["title"], series)
    for variable in dashboard["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert prometheus.api(f"label/{label}/values", **{"match[]": as_grafana_sends(selector, "")})

    groups = yaml.safe_load((GRAFANA / "provisioning" / "alerting" / "kpcamon.yml").read_text())["groups"]
    rules = {rule["title"]: rule["data"][:-1] for group in groups for rule in group["rules"]}
    answers = {
        name: [prometheus.query(each["model"]["expr"]) for each in data] for name, data in rules.items()
    }
    assert all(all(look_ups) for _, *look_ups in answers.values())  # else Grafana would say "no data"
    condition, read, *_ = answers["KpcamonAbnormal"]
    assert [value for labels, value in condition if labels["asset"] == FAULTY] == [1]
    assert [labels["sensor"] for labels, _ in read] == [shown["Most to blame"][0][0]["sensor"]]
    return shown


def monitor(model, healthy, faulty, folder):
    """Returns replay's scores for both, the text of the alert, and what the dashboard shows."""
    assets = [{"model": model, "topic": "plant/{asset}", "stale_after": "1h"}]
    with (
        Broker(folder) as broker,
        Agent(folder, broker.url, assets) as agent,
        Prometheus(folder, agent.port) as prometheus,
    ):
        scores = [
            follow(*each, model, folder, broker, agent) for each in ((healthy, "sound"), (faulty, FAULTY))
        ]
        prometheus.wait_until_scraping()
        last, page = scores[1].row(-1, named=True), agent.scrape()
        read, expected = (
            page.value(name, asset=FAULTY, sensor=last["top_sensor"])
            for name in ("sensor_value", "sensor_expected")
        )
        blame = (
            f"Most to blame: {last['top_sensor']}, which reads {read:.6g} where {expected:.6g} is expected."
        )

        def text():
            wanted = {"alertname": "KpcamonAbnormal", "asset": FAULTY}.items()
            found = [each["annotations"] for each in prometheus.firing() if wanted <= each["labels"].items()]
            return "".join(each["description"] for each in found)

        wait_for(lambda: blame in text(), explain=lambda: f"{blame}\n{prometheus.firing()}")
        rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert not [rule for rule in rules if rule["health"] == "err"]
        shown = check_grafana(prometheus)
        assert [value for _, value in shown["Alarm"] + shown["Healthy"]] == [1, 1]
        assert shown["Most to blame"][0][0]["sensor"] == last["top_sensor"]
        return *scores, text(), shown


def test_tennessee_eastman(tmp_path):
    needs.public_data("tep")
    model = tmp_path / "tep.onnx"
    kpcamon("train", saved(datasets.tep("d00"), tmp_path / "d00.csv"), "-o", model)
    healthy, faulty, _, _ = monitor(model, datasets.tep("d00_te"), datasets.tep("d01_te"), tmp_path)
    assert healthy["alarm"].mean() <= 0.03
    assert faulty["alarm"][FAULT_FROM:].mean() >= 0.98


def test_simulated_pump_with_a_fault_mode_and_remaining_life(tmp_path):
    row = pl.int_range(pl.len())
    runs = [
        simulate(900, seed=seed, period=60, fault_from=600).with_columns(
            run=seed, life=(899 - row).clip(0, 300), fault=pl.when(row >= 600).then(pl.lit("bearing"))
        )
        for seed in range(4)
    ]
    model, options = tmp_path / "pump.onnx", ["--run", "run", "--target", "life", "--label", "fault"]
    kpcamon("train", saved(pl.concat(runs), tmp_path / "runs.csv"), "-o", model, *options)
    healthy, faulty, text, shown = monitor(
        model,
        simulate(240, seed=8, period=60),
        simulate(400, seed=9, period=60, fault_from=FAULT_FROM),
        tmp_path,
    )
    assert healthy["alarm"].mean() <= 0.03
    assert faulty["alarm"][FAULT_FROM + 100 :].min() == 1
    assert f"Most to blame: {FAULT_SENSOR}," in text
    assert "Likeliest fault mode: bearing." in text
    assert shown["Fault mode"][0][0]["mode"] == "bearing"
    prediction = {labels["is"]: value for labels, value in shown["Prediction"]}
    assert prediction["low"] <= prediction["estimate"] <= prediction["high"]
    assert prediction["estimate"] == pytest.approx(faulty["prediction"][-1], rel=1e-9)
