import argparse
import json
import subprocess
import threading
import time
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from kpcamon.demo.machine import simulate
from kpcamon.publish import command as publish
from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt.link import Link
from tests.support.broker import Broker, free_port, wait_for
from tests.support.needs import program


def run(file, url, topic="plant/pump", *options):
    parser = argparse.ArgumentParser()
    publish.add_arguments(parser)
    return publish.run(
        parser.parse_args([str(file), "--url", url, "--topic", topic, "--speed", "0", *options])
    )


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture
def heard(broker):
    """A function that waits for that many messages and returns them as (topic, decoded payload)."""
    with Link(Mqtt(url=broker.url), ["#"]) as link:
        link.wait_until_connected(20)

        def take(count):
            got = []
            wait_for(lambda: got.extend(link.poll(0.05)) or len(got) >= count)
            return [(topic, json.loads(payload)) for topic, payload, _ in got]

        yield take


@pytest.fixture
def csv(tmp_path):
    simulate(40, seed=1, period=0.025).write_csv(tmp_path / "pump.csv")
    return tmp_path / "pump.csv"


def test_rows_arrive_in_order_to_the_last_bit(csv, broker, heard):
    assert run(csv, broker.url) == 0
    rows = [row | {"time": datetime.fromisoformat(row["time"])} for _, row in heard(40)]
    assert rows == simulate(40, seed=1, period=0.025).to_dicts()


def test_states_gaps_and_status_words_go_one_value_to_a_topic(tmp_path, broker, heard):
    rows = ["1.5,auto", ",manual", "I/O Timeout,auto", *["2.5,manual"] * 7]
    lines = [f"2026-01-01 00:00:0{second},{row}" for second, row in enumerate(rows)]
    (tmp_path / "h.csv").write_text("\n".join(["time,oil,mode", *lines]))
    run(tmp_path / "h.csv", broker.url, "p/{sensor}")
    got = heard(19)
    assert got[0] == ("p/oil", {"time": "2026-01-01T00:00:00Z", "value": 1.5})
    assert [(topic, body["value"]) for topic, body in got[1:5]] == [
        ("p/mode", "auto"),
        ("p/mode", "manual"),
        ("p/oil", "Bad"),
        ("p/mode", "auto"),
    ]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_waveforms_go_as_arrays(tmp_path, broker, heard, suffix):
    bursts = np.random.default_rng(0).normal(size=(600, 64)).tolist()
    bursts[3] = None
    frame = simulate(600, seed=1).select("time", "speed_rpm")
    cells = bursts if suffix == "parquet" else [burst and json.dumps(burst) for burst in bursts]
    newest_first = frame.with_columns(pl.Series("shaft", cells)).reverse()
    getattr(newest_first, f"write_{suffix}")(tmp_path / f"h.{suffix}")
    run(tmp_path / f"h.{suffix}", broker.url)
    assert [row.get("shaft") for _, row in heard(600)] == bursts


def test_rows_without_times_end_now(tmp_path, broker, heard):
    simulate(20, seed=1).drop("time").write_csv(tmp_path / "h.csv")
    before = time.time()
    run(tmp_path / "h.csv", broker.url, "p", "--period", "10s")
    times = [datetime.fromisoformat(row["time"]).timestamp() for _, row in heard(20)]
    assert set(np.diff(times)) == {10}
    assert before - 10 <= times[-1] <= datetime.now(UTC).timestamp()


def test_no_row_is_sent_before_its_time(csv, broker):
    began = time.monotonic()
    run(csv, broker.url, "p", "--speed", "2")
    assert time.monotonic() - began >= 39 * 0.025 / 2


def test_a_password_is_read_from_a_file_and_a_wrong_one_is_named(tmp_path, csv):
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", tmp_path / "users", "ann", "s3cret"], check=True)
    (tmp_path / "password").write_text("s3cret\n")
    with Broker(tmp_path, f"password_file {tmp_path / 'users'}") as broker:
        assert (
            run(csv, broker.url, "p", "--username", "ann", "--password-file", str(tmp_path / "password")) == 0
        )
        with pytest.raises(InputError, match="refused the connection") as refusal:
            run(csv, broker.url.replace("//", "//ann:guess@"))
    assert "guess" not in str(refusal.value)


def test_an_absent_broker_is_named(csv):
    url = f"mqtt://127.0.0.1:{free_port()}"
    with pytest.raises(InputError, match=f"{url}: cannot connect"):
        run(csv, url)


def test_a_broker_that_goes_away_is_no_success(csv, broker, heard):
    stopper = threading.Thread(target=lambda: heard(1) and broker.process.kill())
    stopper.start()
    with pytest.raises(InputError, match="not everything was sent"):
        run(csv, broker.url, "p", "--speed", "0.02")
    stopper.join()


@pytest.mark.parametrize(
    ("text", "arguments", "says"),
    [
        ("a,b\n1,2\n2,3\n", ["plant/#"], "one machine's topic"),
        ("a,b\n1,2\n2,3\n", ["plant/{asset}"], "one machine's topic"),
        ("a,b\n1,2\n2,3\n", ["p", "--speed", "-1"], "--speed must be"),
        ("a,b\n1,2\n2,3\n", ["p", "--ca-file", "ca.pem"], "not encrypted"),
        ("a,pump #2\n1,2\n2,3\n", ["p/{sensor}"], "cannot be part of a topic"),
        ("unit,a\n1,2\n1,3\n2,4\n2,5\n", ["p", "--run", "unit"], "run 2 begins before run 1 ends"),
    ],
)
def test_mistakes_are_refused_before_connecting(tmp_path, text, arguments, says):
    (tmp_path / "h.csv").write_text(text)
    with pytest.raises(InputError, match=says):
        run(tmp_path / "h.csv", f"mqtt://127.0.0.1:{free_port()}", *arguments)
