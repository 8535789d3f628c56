import math
from datetime import UTC

import pytest

from kpcamon_agent.times import read_time, zone
from tests.payloads.wiretap import NOW, T, Wiretap


@pytest.mark.parametrize(
    "raw",
    [
        *(T + 0.25, T * 1000 + 250, T * 1e3 + 250, T * 10**6 + 250_000, T * 10**9 + 250_000_000),
        *("1767225600.25", "1767225600250", "2026-01-01T00:00:00.25Z", "2026-01-01 00:00:00,250"),
        *("2026-01-01T01:00:00.2500000+01:00", "2025-12-31T19:00:00.250-0500", "20260101T000000.25Z"),
    ],
)
def test_every_spelling_is_the_same_moment(raw):
    assert read_time(raw, UTC, NOW) == T + 0.25


def test_digits_are_never_a_date():
    assert read_time("1701011200250", UTC, NOW) == 1701011200.25


@pytest.mark.parametrize("raw", ["01/02/2026 10:00", "12:00:01", -5, 1e30, True, [T], "0001-01-01T00:00:00Z"])
def test_unreadable(raw):
    assert math.isnan(read_time(raw, UTC, NOW))


@pytest.mark.parametrize("name", ["Asia/Kolkata", "+05:30", "+0530", "UTC+5:30"])
def test_zones(name):
    assert read_time("2026-01-01T05:30:00", zone(name), NOW) == T


def test_the_repeated_autumn_hour_is_the_one_nearer_to_now():
    first = read_time("2026-10-25T00:30:00Z", UTC, NOW)
    for moment in (first, first + 3600):
        assert read_time("2026-10-25T02:30:00", zone("Europe/Berlin"), moment + 2) == moment


def test_an_unreadable_time_is_the_arrival_time_but_not_amid_a_backlog():
    tap = Wiretap(["a", "b"])
    broken = {"time": "noon", "a": 1, "b": 2}
    assert tap.send(broken) == [(None, {"a": 1, "b": 2})]
    tap.send(broken | {"time": T})
    assert tap.send(broken) == [(None, {"a": 1, "b": 2})]
    assert tap.send(broken, now=T + 86400) == "bad_time"


def test_a_retained_message_needs_a_time_or_leave():
    tap = Wiretap(["a", "b"])
    assert tap.send({"a": 1, "b": 2}) == [(None, {"a": 1, "b": 2})]
    assert tap.send({"a": 1, "b": 2}, retained=True) == "retained"
    assert tap.send({"a": 1, "time": "noon"}, retained=True) == "retained"
    assert tap.send({"a": 1, "time": T}, retained=True) == [(T, {"a": 1})]
    assert Wiretap(["a"], accept_retained=True).send("1", retained=True) == [(None, {"a": 1})]
