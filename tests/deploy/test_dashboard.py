"""The fleet's table, by Prometheus's own engine, on a plant with one asset of each kind."""

import subprocess

import yaml

from kpcamon_agent.core.scores import NOTICES
from scripts import grafana_dashboard, grafana_queries
from tests.support.needs import program

ON, OFF = "1x59", "0x59"
# Each asset's series over an hour, beyond those of a healthy one.
PLANT = {
    "sound": {"cases_waiting": "2x59"},
    "bad": {"alarm": ON, "severity": "3x59", 'case_start_timestamp_seconds,case="2"': "600x59"},
    "worse": {"alarm": ON, "severity": "9x59", 'case_start_timestamp_seconds,case="3"': "900x59"},
    "moved": {"warning": ON, 'notice,kind="setting_changed",sensor="valve"': ON},
    "stopped": {
        "alarm": ON,
        'state,state="scoring"': "1x29 0x29",
        'state,state="off"': "0x29 1x29",
        'last_alarm_timestamp_seconds,sensor="seal"': "5x59",
        "severity": "",
        'contribution_ratio,sensor="oil"': "",
    },
    "resting": {
        'notice,kind="appears_off"': "_x29 1x30",
        'state,state="scoring"': "1x29 0x29",
        'state,state="off"': "0x29 1x29",
    },
    "frozen": {'notice,kind="frozen"': "_x45 1x14", 'notice,kind="feed_differs"': ON},
}
HEALTHY = {
    "alarm": OFF,
    "warning": OFF,
    "severity": "0.5x59",
    'state,state="scoring"': ON,
    'state,state="off"': OFF,
    'contribution_ratio,sensor="oil"': "0.75x59",
}


def test_every_notice_has_words():
    assert grafana_queries.NOTICES.keys() == {*NOTICES, "needs_baseline"}


def test_the_table_says_what_to_look_at_first(tmp_path):
    series = [{"series": 'up{job="kpcamon",instance="g"}', "values": ON}]
    for asset, own in PLANT.items():
        for key, values in (HEALTHY | own).items():
            name, _, labels = key.partition(",")
            selector = f'kpcamon_{name}{{job="kpcamon",instance="g",asset="{asset}",{labels}}}'
            series += [{"series": selector, "values": values}] if values else []
    status, _, blame, case, _, notice, watched, waiting = (
        target["expr"].replace("${gateway:regex}", ".+").replace("$__range", "1h")
        for target in grafana_dashboard.fleet_table()["targets"]
    )

    def check(expr, *rows):
        samples = [{"labels": f'{{instance="g",asset={labels}}}', "value": value} for labels, value in rows]
        return {"expr": expr, "eval_time": "59m", "exp_samples": samples}

    ranks = {
        "worse": 7.9,
        "bad": 7.7,
        "stopped": 7,
        "frozen": 5.3,
        "moved": 3.3,
        "resting": 1.3,
        "sound": 0.3,
    }
    checks = [
        check(f"round(({status}) * 10) / 10", *((f'"{name}"', rank) for name, rank in ranks.items())),
        check(
            f"count by (instance, asset, sensor) ({blame}) "
            'unless on (asset) kpcamon_alarm{asset=~"sound|frozen|resting"}',
            *((f'"{name}",sensor="oil"', 1) for name in ("bad", "worse", "moved")),
            ('"stopped",sensor="seal"', 1),
        ),
        check(f"({case}) > 0", ('"bad"', 600_000), ('"worse"', 900_000)),
        check(
            f"({notice}) * 0 + 1 == 1",
            ('"moved",notice="A setting has changed: valve"', 1),
            ('"resting",notice="It appears to have stopped"', 1),
            ('"frozen",notice="Not watched: its readings have frozen"', 1),
        ),
        check(f"({waiting}) > 0", ('"sound"', 2)),
        check(watched, *((f'"{name}"', 0.75 if name == "frozen" else 1) for name in PLANT)),
    ]
    tests = {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(tests))
    done = subprocess.run(
        [program("promtool"), "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
