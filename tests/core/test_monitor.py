"""What must hold for every model: batch equals stream, state round-trips, and the graph agrees."""

from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.core.sensors import BAD
from tests.support.frames import quick, readings

STEPS = 400
SETTINGS = {
    "plain": {},
    "linear": {"kernel": "linear"},
    "polynomial": {"kernel": "polynomial", "degree": 2, "method": "exact", "anchors": 60},
    "sigmoid": {"kernel": "sigmoid", "coef0": 0.1},
    "features": {"method": "random_features", "anchors": 64},
    "tuned": {"shifts": {"vibration": 20}, "limits": ["power < 150"]},
    "inputs": {"inputs": ["speed", "ambient"], "angles": ["temperature"]},
    "off": {"off_when": "speed < 1020", "settle": "20s"},
}


@pytest.fixture(scope="module", params=SETTINGS)
def trained(request):
    return quick(readings(800, seed=0), **SETTINGS[request.param])


def rough_stream(seed):
    """A fault, holes, a dead sensor, an outage of most, a wild reading, a gap, a freeze and noise."""
    rng = np.random.default_rng(seed)
    values = readings(STEPS, seed + 1).drop("time").to_numpy().copy()
    values[60:120, 3] += 15
    values[310:335], values[340:] = values[310], values[340:] + 9 * rng.normal(size=(60, 6))
    values[rng.random(values.shape) < 0.03] = np.nan
    values[150:170, 1], values[200:220, :4], values[250, 2] = BAD, np.nan, 1e30
    return np.arange(STEPS) + 100.0 * (np.arange(STEPS) > 300), values


def numbers(scores):
    columns = scores.statistics, scores.blame, scores.expected, scores.components
    columns += scores.severity[..., None], scores.drift_rate[..., None]
    kept = np.where((scores.state == SCORING)[..., None], np.concatenate(columns, axis=2), 0.0)
    return np.concatenate(
        [kept, scores.notices, np.stack([scores.state, scores.alarm, scores.warning], axis=2)], axis=2
    )


def alone(core, times, values):
    monitor = Monitor(core)
    return numbers(monitor.advance(np.array([monitor.open()]), times[:, None], values[:, None]))[:, 0]


def test_scores_depend_neither_on_batches_nor_on_other_streams_nor_on_a_restart(trained):
    streams = [rough_stream(seed) for seed in range(3)]
    times, values = (np.stack(arrays, axis=1) for arrays in zip(*streams, strict=True))
    rng, saved, pieces, start = np.random.default_rng(0), None, [], 0
    while start < STEPS:
        monitor, stop = Monitor(trained.core), start + rng.choice([1, 1, 1, 2, 17])
        slots = np.array([monitor.open() for _ in streams])
        for slot, state in zip(slots, saved or [], strict=False):
            monitor.restore(slot, state)
        pieces.append(numbers(monitor.advance(slots, times[start:stop], values[start:stop])))
        saved, start = [monitor.save(slot) for slot in slots], stop
    for stream, found in zip(streams, np.concatenate(pieces).swapaxes(0, 1), strict=True):
        assert np.isfinite(found).all()
        assert_allclose(found, alone(trained.core, *stream), rtol=1e-9, atol=1e-9)


def test_different_models_side_by_side_score_as_each_does_alone():
    """They differ in width, in their parts and in their constants, and one of them has two streams."""
    history, streams = readings(800, seed=0), [rough_stream(seed) for seed in range(5)]
    models = [quick(history.drop("ambient", "temperature"), smoothing=0.1, alarm={"raise_after": 2}).core]
    models += [quick(history, **SETTINGS[name]).core for name in ("tuned", "off", "inputs")]
    monitors = [Monitor(model) for model in models]
    slots = [np.array([monitor.open() for _ in range(1 + (monitor is monitors[1]))]) for monitor in monitors]
    times, values = (np.stack(arrays, axis=1) for arrays in zip(*streams, strict=True))
    values[:, 0, 4:] = 1.0
    together = list(zip(monitors, slots, strict=True))
    edges = [*range(0, 100), *range(100, STEPS + 1, 20)]
    pieces = [Monitor.advance_together(together, times[a:b], values[a:b]) for a, b in pairwise(edges)]

    for stream, model in enumerate([models[0], models[1], *models[1:]]):
        width, monitor = len(model.columns), Monitor(model)
        own = monitor.advance(np.array([monitor.open()]), times[:, [stream]], values[:, [stream], :width])
        scored = own.window[:, 0]
        for name in "state", "alarm", "warning", "notices", "broken_limit", "estimated":
            found = np.concatenate([getattr(each, name)[:, stream] for each in pieces])
            np.testing.assert_equal(
                found[:, :width] if name == "estimated" else found, getattr(own, name)[:, 0]
            )
        for name in "statistics", "blame", "expected", "residuals", "components":
            found = np.concatenate([getattr(each, name)[:, stream, :width] for each in pieces])
            assert_allclose(found[scored], getattr(own, name)[scored, 0], rtol=1e-9, atol=1e-9)


def test_a_step_does_not_depend_on_later_ones(trained):
    times, values = rough_stream(0)
    assert_allclose(
        alone(trained.core, times[:210], values[:210]), alone(trained.core, times, values)[:210], atol=1e-9
    )


def test_onnxruntime_gives_the_monitors_numbers(trained):
    no_starts = replace(trained.core.detector.starts, reach=np.zeros(6))
    core = replace(trained.core, off=None, detector=replace(trained.core.detector, starts=no_starts))
    values = readings(100, seed=5).drop("time").to_numpy() + np.eye(100, 6, -40) * 300
    monitor = Monitor(core)
    slots = np.array([monitor.open() for _ in values])
    ours = monitor.advance(slots, np.zeros((1, 100)), values[None])
    scores, t2, spe, expected = onnxruntime.InferenceSession(trained.content).run(None, {"features": values})
    assert_allclose(np.column_stack([t2, spe]), ours.statistics[0, :, :2], rtol=1e-7, atol=1e-10)
    assert_allclose(scores[:, :3], ours.components[0, :, : scores.shape[1]], atol=1e-9)
    assert_allclose(expected, ours.expected[0], rtol=1e-9)


def test_a_closed_slot_is_reused_afresh_and_a_foreign_state_is_refused(model):
    monitor, (times, values) = Monitor(model.core), rough_stream(0)
    slot = monitor.open()
    fresh = monitor.save(slot)
    monitor.advance(np.array([slot]), times[:100, None], values[:100, None])
    assert (monitor.alarm(slot), monitor.last_time(slot)) == (True, 99)
    monitor.close(slot)
    assert monitor.open() == slot
    np.testing.assert_equal(monitor.save(slot), fresh)
    with pytest.raises(ValueError, match="does not fit"):
        monitor.restore(slot, fresh | {"holding": fresh["holding"][1:]})
