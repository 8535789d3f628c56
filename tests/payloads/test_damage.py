"""Seeded damage to every format: nothing crashes, nothing goes uncounted, and no neighbour suffers."""

import itertools
import random

import pytest

from benchmarks import decoders
from benchmarks.fuzz import VALUES, FuzzedPlant
from benchmarks.publishers import PUBLISHERS, damaged
from tests.payloads.wiretap import NOW, T, Wiretap

EACH = 100_000 // len(PUBLISHERS) + 1


@pytest.mark.parametrize("name", PUBLISHERS)
def test_damaged_payloads(name):
    chance, plant = random.Random(name), FuzzedPlant()
    originals = [message for count in range(2) for message in PUBLISHERS[name].send(count, T + count, VALUES)]
    streams = [(topic, damaged(payload, chance)) for topic, payload in originals]
    for message in originals * 100:
        plant.check(*message, retained=False)
    plant.used = 0
    for count in range(EACH):
        topic, payloads = chance.choice(streams)
        plant.check(topic, next(payloads), retained=count % 50 == 0)
        if count % 100 == 0:
            plant.check(*chance.choice(originals), retained=False)
            assert plant.check("healthy", b'{"s0": 1}', False) == [
                (len(PUBLISHERS), "healthy", None, (0,), [1])
            ]
    assert len(plant.reasons) >= 2 and plant.used > EACH // 20  # so the damage went past the parser


@pytest.mark.parametrize("name", ["json", "bare", "umh"])
def test_shortcuts_give_what_the_general_path_gives(name):
    publisher, chance = PUBLISHERS[name], random.Random(1)
    quick, general = (Wiretap(list(VALUES), **publisher.settings) for _ in range(2))
    general.router._learn_shortcut = lambda *_: None
    topic, original = publisher.send(0, T, VALUES)[0]
    for payload in [original, *itertools.islice(damaged(original, chance), 3000)]:
        assert quick.send(payload, topic) == general.send(payload, topic), payload
    assert quick.router._shortcuts[topic].take(original, NOW)


@pytest.mark.parametrize("seed", range(3))
def test_a_shortcut_follows_a_publisher_that_changes_its_keys(seed):
    chance = random.Random(seed)
    extras = {
        "quality": ["Good", 192, 0, "Bad"],
        "a_valid": [True, False, 0],
        "seq": [1, "x"],
        "ts": [T, None],
    }
    quick, general = Wiretap(["a", "b"]), Wiretap(["a", "b"])
    general.router._learn_shortcut = lambda *_: None
    for count in range(600):
        payload = {"b": count, "a": 1.5}
        payload |= {key: chance.choice(values) for key, values in extras.items() if chance.random() < 0.5}
        now = NOW + 60 * count
        assert quick.send(payload, now=now) == general.send(payload, now=now), payload
    for now in (NOW + 1e5, NOW + 2e5):
        quick.send({"a": 1, "b": 2, "new": 3}, now=now)
    assert quick.router._shortcuts["t"].take(b'{"a": 1, "b": 2, "new": 3}', NOW)


@pytest.mark.parametrize("name", PUBLISHERS)
def test_every_format_carries_the_same_values(name):
    tap = Wiretap(list(VALUES), **PUBLISHERS[name].settings)
    for count in range(3):
        moment, values = T + count + 0.125, {tag: value * (count - 1.3) for tag, value in VALUES.items()}
        got = [
            sample
            for topic, payload in PUBLISHERS[name].send(count, moment, values)
            for sample in tap.samples(payload, topic)
        ]
        assert {tag: value for _, _, part in got for tag, value in part.items()} == values
        assert {time for _, time, _ in got} == {None if name == "bare" else moment}


def test_the_benchmark_runs():
    assert len(list(decoders.rows(quick=True))) == 2 * len(PUBLISHERS) + 1
