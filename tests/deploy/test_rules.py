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

    `firing` maps an alert to (first, last) within a minute either way, to a list of such spans, or to None.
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
        spans = [span] if isinstance(span, tuple) else span or []
        edges = [edge for each in spans for edge in each if edge != minutes]
        for minute in range(minutes + 1):
            if all(abs(minute - edge) > 1 for edge in edges):
                fires = any(first < minute <= last for first, last in spans)
                samples = [{"labels": "{}", "value": 1}] if fires else []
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
            "KpcamonWorsening",
            "alarm_news",
            {"number": "1", "reason": "fixed_limit", "sensor": "oil", "severity": "critical"},
            "a has got worse under its alarm",
            "oil has broken a fixed limit.",
        ),
        (
            "KpcamonNeedsBaseline",
            "notice",
            {"kind": "needs_baseline", "severity": "warning"},
            "a needs a baseline of its own",
            "It is judged by a model that it shares with its sisters, which can raise false alarms or miss a "
            "small fault. If the machine is sound, run `kpcamon-agent accept` for it at gw, "
            "or `accept --new` for all such machines.",
        ),
        (
            "KpcamonNotice",
            "notice",
            {"kind": "appears_off", "severity": "info"},
            "a has the notice appears_off",
            "It seems to have stopped, so it is not scored. If it is running, check its sensors. "
            "If it has stopped, train it with an off condition.",
        ),
        (
            "KpcamonStateUnreadable",
            "unreadable_file",
            {"file": "a.state", "severity": "warning"},
            "The agent at gw cannot read a file that it saved",
            "The file is a.state. An alarm, a verdict or an accepted baseline may have been lost with it, "
            "so look at that machine. `journalctl -u kpcamon-agent` says how to end this alert.",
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
    firing = {alert: (10, 41 - scrape / 60)}
    firing |= {other: None for other in ("KpcamonBlind", "KpcamonNotice") if other != alert}
    series = {f"{name}{{{own}}}": lambda minute: 1 if 10 <= minute < 30 else None}
    check(tmp_path, series, firing, scrape=scrape, texts=[(20, labels, summary, description)])


def test_retrain_due_is_one_alert_that_names_the_sensor_of_the_moment(tmp_path):
    series = {
        'notice{kind="retrain_due",sensor="load"}': lambda minute: 1 if 10 <= minute < 30 else None,
        'notice{kind="retrain_due",sensor="ambient"}': lambda minute: 1 if minute >= 30 else None,
    }
    description = (
        "It has spent much of its recent time in conditions that its model does not know, where only a gross "
        "fault alarms. The sensor that is outside what the model knows is ambient. "
        "Run `kpcamon-agent export` at gw, and `kpcamon retrain` on the result."
    )
    text = 35, {"kind": "retrain_due", "severity": "warning"}, "a needs a new model", description
    check(tmp_path, series, {"KpcamonRetrainDue": (10, 60), "KpcamonNotice": None}, texts=[text])


def test_an_alarm_names_its_broken_limit_and_its_lack_of_a_baseline(tmp_path):
    series = {
        "alarm": lambda _: 1,
        'fixed_limit_broken{sensor="vib",limit="vib < 4.5"}': lambda _: 1,
        'notice{kind="needs_baseline"}': lambda _: 1,
    }
    text = (
        "It has broken the fixed limit vib < 4.5. "
        "It has no baseline of its own yet, so this may be only how it differs from its sisters."
    )
    check(tmp_path, series, {"KpcamonAbnormal": (0, 10)}, minutes=10, texts=[abnormal(5, text)])


def test_a_muted_sensor_is_not_lost(tmp_path):
    def muted(minute):
        return 1 if minute < 40 else None

    series = {
        "alarm": lambda _: 0,
        'sensor_estimated{sensor="oil"}': muted,
        'mute_end_timestamp_seconds{sensor="oil"}': muted,
    }
    check(tmp_path, series, {"KpcamonSensorLost": None})


@pytest.mark.parametrize(
    ("scrape", "second", "abnormal_spans", "another"),
    [
        (300, 15, (10, 21), (15, 21)),
        (300, 20, [(10, 16), (20, 26)], None),
        (15, 13, (10, 19), (13, 19)),
        (15, 18, [(10, 16), (18, 24)], None),
    ],
)
def test_two_alarms_on_different_sensors_give_two_alerts(tmp_path, scrape, second, abnormal_spans, another):
    series = {
        "alarm": lambda _: 0,
        RAISED: lambda minute: 7 if minute >= 10 else None,
        RAISED.replace("oil", "seal"): lambda minute: 9 if minute >= second else None,
    }
    firing = {"KpcamonAnotherAlarm": another, "KpcamonAbnormal": abnormal_spans}
    words = "a has raised another alarm", "Its earlier alarm cleared, and seal has raised a new one."
    texts = [(second + 2, {"severity": "critical", "sensor": "seal"}, *words)] if another else []
    check(tmp_path, series, firing, scrape=scrape, minutes=40, texts=texts)


def test_an_alarm_that_comes_and_goes_on_one_sensor_is_not_another(tmp_path):
    series = {"alarm": lambda minute: minute % 2 < 1, RAISED: lambda minute: 1 + minute // 2}
    check(tmp_path, series, {"KpcamonAbnormal": (0, 20), "KpcamonAnotherAlarm": None}, scrape=15, minutes=20)


@pytest.mark.parametrize(("scrape", "outage"), [(300, 1), (300, 13), (300, 60), (60, 60)])
def test_an_outage_neither_ends_an_alert_nor_brings_one_back(tmp_path, scrape, outage):
    def answers(minute):
        return not 30 <= minute < 30 + outage

    standing = [
        "alarm",
        "warning",
        'alarm_news{number="1",sensor="oil",reason="severity"}',
        'notice{kind="frozen"}',
        'notice{kind="needs_baseline"}',
        'notice{kind="retrain_due"}',
        'state{state="stale"}',
        'sensor_estimated{sensor="oil"}',
    ]
    series = dict.fromkeys(standing, lambda minute: 1 if answers(minute) else None)
    series["up"] = answers
    series['notice{kind="feed_differs"}'] = lambda minute: 1 if minute <= 10 else None
    alerts = "Abnormal", "Drifting", "Worsening", "Blind", "NeedsBaseline", "RetrainDue"
    firing = {f"Kpcamon{name}": (0, 110) for name in alerts}
    firing |= {"KpcamonNotScoring": (5, 110), "KpcamonSensorLost": (5, 110), "KpcamonNotice": (0, 21)}
    check(tmp_path, series, firing, scrape=scrape, minutes=110)


@pytest.mark.parametrize("scrape", [15, 300])
def test_a_new_target_label_does_not_bring_back_an_old_alarm_or_loss(tmp_path, scrape):
    shed = 'messages_dropped_total{reason="backlog"}'
    series = {}
    for name in (RAISED, shed):
        series[name] = lambda minute: 7 if 5 <= minute < 50 else None
        series[name.replace("}", ',site="north"}')] = lambda minute: 7 if minute >= 50 else None
    firing = {"KpcamonAbnormal": (5, 11), "KpcamonAnotherAlarm": None, "KpcamonDropping": (5, 16)}
    check(tmp_path, series, firing, scrape=scrape, minutes=70)


@pytest.mark.parametrize("scrape", [15, 300])
@pytest.mark.parametrize(
    ("alert", "counter", "rise"),
    [
        ("KpcamonDropping", 'messages_dropped_total{reason="backlog"}', 15_607),
        ("KpcamonDropping", 'messages_dropped_total{reason="malformed"}', 5000),
        ("KpcamonBacklogFull", "backlog_full_total", 1),
        ("KpcamonStateNotSaved", 'state_errors_total{operation="write"}', 1),
    ],
)
def test_a_loss_in_one_burst_alerts(tmp_path, scrape, alert, counter, rise):
    series = {"messages_total": lambda minute: 60_000 * minute, counter: lambda minute: rise * (minute >= 20)}
    last = 31 if 'backlog"' in counter else 31 - scrape / 60
    check(tmp_path, series, {alert: (20, last)}, scrape=scrape)


def test_what_the_broker_dropped_during_a_long_stop_alerts(tmp_path):
    dropped = {
        'messages_dropped_total{reason="broker_queue"}': lambda minute: (
            None if 5 < minute < 40 else 1800 * (minute >= 40)
        )
    }
    check(tmp_path, dropped, {"KpcamonDropping": (40, 51)})


def test_a_trickle_of_losses_alerts_after_a_quarter_of_an_hour(tmp_path):
    series = {
        "messages_total": lambda minute: 60 * minute,
        'messages_dropped_total{reason="late"}': lambda minute: max(minute - 9, 0),
    }
    check(tmp_path, series, {"KpcamonDropping": (25, 60)})


def test_publishing_alerts_only_while_the_broker_is_there(tmp_path):
    series = {
        "mqtt_publishing": lambda minute: minute < 10,
        "mqtt_connected": lambda minute: not 10 <= minute < 30,
    }
    check(tmp_path, series, {"KpcamonNotPublishing": (36, 60)})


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
    firing |= dict.fromkeys(["KpcamonDropping", "KpcamonStateNotSaved"], (10, 60))
    check(tmp_path, series, firing | {"KpcamonBacklogFull": (15, 60)}, scrape=scrape)


def test_harmless_rare_and_small_drops_alert_nobody(tmp_path):
    series = {
        "messages_total": lambda minute: 10_000 * minute,
        'messages_dropped_total{reason="protocol"}': lambda minute: 5000 * minute,
        'messages_dropped_total{reason="late"}': lambda minute: minute,
        'messages_dropped_total{reason="malformed"}': lambda minute: 50 * (minute > 1),
    }
    check(tmp_path, series, {"KpcamonDropping": None})
