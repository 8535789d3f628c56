import json
from datetime import datetime

import polars as pl
import pytest

from kpcamon.commands.cli import main
from kpcamon.demo.life import DAY, OFF_WHEN, simulate_life
from kpcamon.evaluation.backtest import backtest
from kpcamon.training.settings import Settings
from tests.reporting.pages import Written


def run(history, log, **settings):
    return backtest([history], Settings(off_when=OFF_WHEN, **settings), log, 90 * DAY, lambda _: None)


def test_the_command_gives_leads_as_json_and_as_a_report(tmp_path, capsys):
    life = simulate_life(seed=1, shape="linear")
    history, log, page = (tmp_path / name for name in ("pump.csv", "log.csv", "report.html"))
    life.history.gather_every(6).write_csv(history)
    life.log.write_csv(log)
    assert main(["backtest", str(history), "--events", str(log), "--json", "-o", str(page)]) == 0
    said = json.loads(capsys.readouterr().out)
    for found, failure in zip(said["failures"], life.failures, strict=True):
        assert datetime.fromisoformat(found["time"]).timestamp() == failure.trip
        assert 10 * DAY < found["lead_seconds"] < failure.trip - failure.onset
        assert found["sensor"] == failure.sensor
    assert said["nuisance_alarms_per_month"] <= 0.5 and 0.95 < said["watched_share"] < 1
    report = Written(page)
    assert (
        report.headline.startswith("An alarm came before 2 of 2 failures")
        and len(report.spans("Failure")) == 2
    )


def test_with_no_log_wear_that_ended_in_a_stop_is_a_failure(tmp_path, capsys):
    simulate_life(400, seed=2).history.gather_every(6).write_csv(path := tmp_path / "pump.csv")
    assert main(["backtest", str(path), "--off-when", OFF_WHEN, "--train-on", "60d"]) == 0
    said = capsys.readouterr().out
    assert (
        "before 1 of 1 failure" in said
        and "vibration_mm_s" in said
        and "2024-03-01 00:00:00 UTC: Trained" in said
    )


def test_what_was_said_does_not_depend_on_what_came_later():
    life = simulate_life(seed=3)
    history, cut = life.history.gather_every(6), life.failures[1].trip - 10 * DAY
    early = run(history.filter(pl.col("time").dt.epoch("s") < cut), life.log[:2])
    before = [(each.kind, each.start) for each in run(history, life.log).episodes if each.start < cut]
    assert before == [(each.kind, each.start) for each in early.episodes] and early.outcomes[0].lead


def test_an_alarm_that_stood_for_months_is_a_nuisance_and_foresees_nothing():
    life = simulate_life(340, seed=4)
    recalibrated = pl.col("discharge_bar") + 0.6 * (pl.int_range(pl.len()) > 120 * 24)
    result = run(life.history.gather_every(6).with_columns(recalibrated), life.log)
    assert result.outcomes[0].lead is None and result.nuisances and result.nuisance_share > 0.5


def test_each_unit_is_tested_by_itself():
    lives = {name: simulate_life(340, seed=5, sister=i, failing=i == 2) for i, name in enumerate("ab", 1)}
    history = pl.concat(
        each.history.gather_every(6).with_columns(unit=pl.lit(name)) for name, each in lives.items()
    )
    result = run(history, lives["b"].log.with_columns(asset=pl.lit("b")), run="unit")
    (outcome,) = result.outcomes
    assert outcome.machine == 1 and outcome.lead > 10 * DAY


@pytest.mark.parametrize(
    ("options", "message"), [([], "too little history"), (["--train-on", "1d"], "nothing could be")]
)
def test_too_short_a_history_is_refused(tmp_path, capsys, options, message):
    simulate_life(1, seed=1).history.write_csv(path := tmp_path / "pump.csv")
    assert main(["backtest", str(path), *options]) != 0
    assert message in capsys.readouterr().err
