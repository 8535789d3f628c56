"""The simulated pump as MQTT messages, and what `replay` makes of the same rows."""

import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon.demo.machine import NOISE, simulate

START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()


def healthy(count, seed=2):
    return simulate(count, seed=seed)


def faulty(count):
    """In alarm from well before row 100, and from then on."""
    return healthy(count).with_columns(pl.col("vibration_mm_s") + 2.0 * (pl.int_range(count) >= 50))


def rows(frame):
    return frame.with_columns(pl.col("time").dt.epoch("ms") / 1000).to_dicts()


def objects(frame, topic="plant/pump"):
    return [(topic, json.dumps(row)) for row in rows(frame)]


def single_values(frame, prefix="plant/pump"):
    return [
        (f"{prefix}/{name}", json.dumps({"time": row["time"], "value": value}))
        for row in rows(frame)
        for name, value in row.items()
        if name != "time" and value is not None
    ]


def changes(frame, deadband=0.0, topic="plant/pump"):
    """Kepware's messages: a value is sent when it has moved by more than `deadband` times its noise."""
    sent, messages = {}, []
    for row in rows(frame):
        time = round(row.pop("time") * 1000)
        moved = {
            name: value
            for name, value in row.items()
            if name not in sent or abs(value - sent[name]) > deadband * NOISE[name]
        }
        sent |= moved
        items = [{"id": name, "v": value, "q": True, "t": time} for name, value in moved.items()]
        messages.append((topic, json.dumps({"timestamp": time, "values": items})))
    return messages


def stopped(frame, where):
    """While `where` holds, speed reads exactly 0 and the other sensors read only their noise."""
    noise = np.random.default_rng(0).normal(size=(len(NOISE), len(frame)))
    return frame.with_columns(
        pl.when(where).then(pl.Series(each * size * (name != "speed_rpm"))).otherwise(name).alias(name)
        for (name, size), each in zip(NOISE.items(), noise, strict=True)
    )


def state(page, asset="pump"):
    (name,) = page.by("state", "state", asset=asset)
    return name


def drops(page):
    return page.by("messages_dropped_total", "reason")


def reach(agent, frame, asset="pump"):
    """The first page that shows the frame's last row."""
    last = rows(frame[-1:])[0]["time"]
    return agent.until(lambda page: page.value("last_window_timestamp_seconds", asset=asset) == last)


def assert_equals_replay(page, model, frame, asset="pump", earlier_windows=0):
    scores = kpcamon.replay(model, frame)
    last = scores.row(-1, named=True)
    for name in ("t2", "spe", "drift", "t2_limit", "spe_limit", "drift_limit", "alarm"):
        assert page.value(name, asset=asset) == pytest.approx(last[name], rel=1e-9, abs=1e-12), name
    assert page.value("windows_total", asset=asset) + earlier_windows == (scores["state"] == "scoring").sum()


def shifted(frame, first=0, last=None, **amounts):
    """With these amounts added to sensors, from row `first` up to row `last`."""
    during = pl.int_range(pl.len()).is_between(first, last or len(frame), closed="left")
    return frame.with_columns(pl.col(name) + during * amount for name, amount in amounts.items())
