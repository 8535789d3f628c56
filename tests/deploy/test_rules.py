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


def drift_test(period, spells, fires_at, silent_until, *, rising=False, off_at=None):
    """One asset with a window every `period` minutes, which drifts in the `spells` (from, to) of minutes."""
    minutes = range(0, (fires_at or silent_until) + 31, max(1, min(int(period), 5)))
    drifting = [any(start <= minute < end for start, end in spells) for minute in minutes]
    series = {
        "windows_total": [minute // period for minute in minutes],
        "drift_limit": [4] * len(minutes),
        "drift": [(3 if rising else 6) if now else 1 for now in drifting],
        "drift_time_to_limit_seconds": [7200 if now and rising else "stale" for now in drifting],
        "state": [int(off_at is not None and minute >= off_at) for minute in minutes],
    }
    labels = {"job": "kpcamon", "instance": "gw", "asset": "a"}
    selector = ",".join(f'{name}="{value}"' for name, value in labels.items())
    extra = {"state": ',state="off"'}
    level = "75% of its limit. At this rate it gets there in 2h 0m 0s" if rising else "150% of its limit"
    text = {
        "summary": "a is drifting from its healthy behaviour",
        "description": f"a shows a lasting drift. It is at {level}.",
    }
    firing = [{"exp_labels": labels | {"severity": "warning"}, "exp_annotations": text}]
    expected = (
        {silent_until: []} | ({fires_at: firing} if fires_at else {}) | ({off_at: []} if off_at else {})
    )
    ever = f'count_over_time(ALERTS{{alertstate="firing"}}[{silent_until}m])'
    return {
        "interval": f"{minutes.step}m",
        "input_series": [
            {
                "series": f"kpcamon_{name}{{{selector}{extra.get(name, '')}}}",
                "values": " ".join(map(str, values)),
            }
            for name, values in series.items()
        ],
        "alert_rule_test": [
            {"alertname": "KpcamonDrifting", "eval_time": f"{minute}m", "exp_alerts": alerts}
            for minute, alerts in expected.items()
        ],
        "promql_expr_test": [{"expr": ever, "eval_time": f"{silent_until}m", "exp_samples": []}],
    }


DAY = 24 * 60
DRIFTS = {
    "short spells by the second": drift_test(1 / 60, [(0, 5), (100, 130), (200, 203)], None, 240),
    "a spell of 100 windows by the minute": drift_test(1, [(800, 900)], None, 1000),
    "a spell of 100 windows by ten minutes": drift_test(10, [(2 * DAY, 2 * DAY + 1000)], None, 3 * DAY),
    "over the limit, then off": drift_test(1 / 60, [(100, 999)], 170, 160, off_at=180),
    "rising towards the limit": drift_test(1 / 60, [(100, 999)], 170, 160, rising=True),
    "over the limit by the minute": drift_test(1, [(720, 9999)], 720 + 620, 720 + 560),
    "over the limit by ten minutes": drift_test(10, [(DAY, 9 * DAY)], 3 * DAY, 2 * DAY),
}


@pytest.mark.parametrize("case", DRIFTS)
def test_drifting_needs_a_lasting_drift_at_any_data_rate(tmp_path, case):
    rules = yaml.safe_load((ROOT / "configs" / "prometheus" / "kpcamon-rules.yml").read_text())
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": rules["groups"][-1:]}))
    test = {"rule_files": ["rules.yml"], "evaluation_interval": "5m", "tests": [DRIFTS[case]]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(test))
    promtool("test", "rules", tmp_path / "test.yml")
