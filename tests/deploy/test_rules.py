import math
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.needs import ROOT, program


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["prometheus.yml", "many-gateways.yml"])
def test_scrape_configs_are_valid(name):
    promtool("check", "config", ROOT / "configs" / "prometheus" / name)


def test_rules_pass_their_unit_tests():
    promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))


LABELS = {"job": "kpcamon", "instance": "gw", "asset": "a"}
RAISED = 'last_alarm_timestamp_seconds{sensor="oil"}'


def check(folder, series, firing, *, scrape=60, minutes=60, texts=()):
    """Scrape `series`, functions of the minute, and assert the minutes at which each alert is firing.

    `firing` maps an alert to (first, last) within a minute either way, or to None. It must have no gap.
    """
    rules = yaml.safe_load((ROOT / "configs/prometheus/kpcamon-rules.yml").read_text())
    (group,) = rules["groups"]
    group |= {"interval": "30s", "rules": [rule for rule in group["rules"] if rule["alert"] in firing]}
    (folder / "rules.yml").write_text(yaml.safe_dump(rules))
    inputs = []
    for name, value_at in series.items():
        name, _, own = name.partition("{")
        labels = ",".join(f'{key}="{value}"' for key, value in LABELS.items()) + (f",{own}" if own else "}")
        values = (value_at(second / 60) for second in range(0, minutes * 60 + 1, scrape))
        values = " ".join("stale" if value is None else str(int(value)) for value in values)
        inputs.append(
            {"series": f"{name if name == 'up' else 'kpcamon_' + name}{{{labels}", "values": values}
        )
    checks = []
    for alert, span in firing.items():
        first, last = span or (math.inf, math.inf)
        for minute in range(minutes + 1):
            if min(abs(minute - first), abs(minute - last)) > 1 or minute == last == minutes:
                samples = [{"labels": "{}", "value": 1}] if first < minute <= last else []
                expr = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
                checks.append({"expr": expr, "eval_time": f"{minute}m", "exp_samples": samples})
    test = {"interval": f"{scrape}s", "input_series": inputs, "promql_expr_test": checks}
    test["alert_rule_test"] = [
        {
            "alertname": next(iter(firing)),
            "eval_time": f"{minute}m",
            "exp_alerts": [
                {
                    "exp_labels": LABELS | labels,
                    "exp_annotations": {"summary": summary, "description": description},
                }
            ],
        }
        for minute, labels, summary, description in texts
    ]
    whole = {"rule_files": ["rules.yml"], "evaluation_interval": "30s", "tests": [test]}
    (folder / "test.yml").write_text(yaml.safe_dump(whole))
    promtool("test", "rules", folder / "test.yml")


def abnormal(minute, text):
    start = "a has left its healthy behaviour."
    return minute, {"severity": "critical"}, "a is behaving abnormally", f"{start} {text}"


@pytest.mark.parametrize("scrape", [15, 60, 300])
@pytest.mark.parametrize(
    ("raised", "span"),
    [
        (lambda minute: 7, (0, 6)),
        (lambda minute: 7 if minute >= 20 else None, (20, 26)),
        (lambda minute: 7 if minute >= 5 else 3, (0, 11)),
    ],
    ids=["before the first scrape", "between scrapes", "twice"],
)
def test_an_alarm_that_no_scrape_saw_alerts_once_with_its_sensor(tmp_path, scrape, raised, span):
    """The agent is down from minute 35 to 55, which must not bring the alert back."""
    series = {"alarm": lambda _: 0, RAISED: lambda minute: None if 35 <= minute < 55 else raised(minute)}
    text = abnormal(span[0] + 1, "An alarm was raised by oil. The alarm has cleared again.")
    check(tmp_path, series, {"KpcamonAbnormal": span}, scrape=scrape, texts=[text])


@pytest.mark.parametrize("scrape", [15, 300])
def test_an_alarm_stays_one_alert_through_a_stop_and_says_so(tmp_path, scrape):
    series = {
        "alarm": lambda minute: 10 <= minute < 40,
        RAISED: lambda minute: 7 if minute >= 10 else None,
        'state{state="off"}': lambda minute: 20 <= minute < 30,
    }
    text = (
        "An alarm was raised by oil. "
        "The machine has stopped; the alarm stands until it runs and is scored as healthy."
    )
    check(tmp_path, series, {"KpcamonAbnormal": (10, 40)}, scrape=scrape, texts=[abnormal(25, text)])


@pytest.mark.parametrize("scrape", [15, 300])
@pytest.mark.parametrize(
    ("alert", "name", "labels", "summary", "description"),
    [
        (
            "KpcamonWorsening",
            "alarm_news",
            {"number": "1", "reason": "another_sensor", "sensor": "oil", "severity": "critical"},
            "a has got worse under its alarm",
            "oil has gone wrong too.",
        ),
        (
            "KpcamonBlind",
            "notice",
            {"kind": "frozen", "severity": "warning"},
            "a is not being watched",
            "Its readings have stopped changing. Check the publisher.",
        ),
        (
            "KpcamonNotice",
            "notice",
            {"kind": "setting_changed", "sensor": "sp", "severity": "info"},
            "a has the notice setting_changed",
            "A setting that was constant in training has moved. This concerns sp. "
            "If it lasts, train again on recent data.",
        ),
    ],
)
def test_news_and_notices(tmp_path, scrape, alert, name, labels, summary, description):
    own = ",".join(f'{key}="{value}"' for key, value in labels.items() if key != "severity")
    firing = {alert: (10, 36 - scrape / 60)}
    firing |= {other: None for other in ("KpcamonBlind", "KpcamonNotice") if other != alert}
    series = {f"{name}{{{own}}}": lambda minute: 1 if 10 <= minute < 30 else None}
    check(tmp_path, series, firing, scrape=scrape, texts=[(20, labels, summary, description)])


def test_a_first_baseline_is_no_failure_to_score(tmp_path):
    warming = {'state{state="warming_up"}': lambda _: 1, 'notice{kind="taking_baseline"}': lambda _: 1}
    check(tmp_path, warming, {"KpcamonNotScoring": None}, scrape=300, minutes=240)


def test_drifting_follows_the_warning(tmp_path):
    series = {"warning": lambda minute: 10 <= minute < 40, "drift": lambda _: 3, "drift_limit": lambda _: 4}
    summary = "a is drifting from its healthy behaviour"
    text = (
        20,
        {"severity": "warning"},
        summary,
        "a has moved from its trained baseline. Drift is at 75% of its limit.",
    )
    check(tmp_path, series, {"KpcamonDrifting": (10, 40)}, texts=[text])


@pytest.mark.parametrize(
    ("stale", "span"),
    [
        (lambda minute: minute % 4 > 0, (17, 60)),
        (lambda minute: minute % 3 >= 2, (20, 60)),
        (lambda minute: minute % 20 < 2, None),
    ],
    ids=["nearly always", "a third", "a tenth"],
)
def test_not_scoring_judges_the_share_of_time(tmp_path, stale, span):
    check(tmp_path, {'state{state="stale"}': stale}, {"KpcamonNotScoring": span}, scrape=15)


@pytest.mark.parametrize("scrape", [60, 300])
def test_trouble_that_goes_on_alerts_without_a_gap(tmp_path, scrape):
    def rising(minute):
        return 100 * max(minute - 10 + scrape / 60, 0)

    series = {
        "up": lambda minute: minute < 10,
        "mqtt_connected": lambda minute: minute < 10,
        "messages_total": lambda minute: 1000 * minute,
        'messages_dropped_total{reason="late"}': rising,
        "backlog_messages": lambda _: 10_000,
        'state_errors_total{operation="write"}': rising,
    }
    firing = dict.fromkeys(["KpcamonAgentDown", "KpcamonBrokerLost"], (11.5, 60))
    firing |= dict.fromkeys(["KpcamonDropping", "KpcamonStateNotSaved"], (25, 60))
    check(tmp_path, series, firing | {"KpcamonBacklogFull": (15, 60)}, scrape=scrape)


def test_harmless_rare_and_passing_drops_alert_nobody(tmp_path):
    series = {
        "messages_total": lambda minute: 10_000 * minute,
        'messages_dropped_total{reason="protocol"}': lambda minute: 5000 * minute,
        'messages_dropped_total{reason="late"}': lambda minute: minute,
        'messages_dropped_total{reason="malformed"}': lambda minute: 5000 * (minute > 10),
        "backlog_full_total": lambda minute: minute > 10,
    }
    check(tmp_path, series, dict.fromkeys(["KpcamonDropping", "KpcamonBacklogFull"]))
