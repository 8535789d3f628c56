"""Simulated machines with known faults and lives, and ways to run a head over them."""

import numpy as np
from scipy.signal import lfilter

SENSORS = ["load", "power", "torque", "flow", "cooling", "sway"]
CAP = 80.0


def wander(rng, *shape):
    """Slow noise of unit variance."""
    return lfilter([0.19**0.5], [1, -0.9], rng.normal(size=shape), axis=0)


def machine(rng, steps, fault="", size=1.0):
    """Six sensors that follow a load along curves."""
    load = 0.65 + 0.3 * np.tanh(wander(rng, steps))
    values = np.column_stack([load, load**2, load**3, np.sqrt(load), np.exp(-2 * load), np.sin(3 * load)])
    values += 0.02 * rng.normal(size=values.shape)
    if fault == "friction":
        values[:, 1] += 0.2 * size
    elif fault == "blockage":
        values[:, 3:5] += np.multiply([-0.15, 0.1], size)
    elif fault == "rattle":
        values[:, 5] += 0.2 * size * rng.normal(size=steps)
    elif fault == "stuck":
        values[:, 2] = 0.33
    elif fault == "leak":
        values[:, 4] -= 0.2 * size
    return values


def life(rng):
    """A machine run to failure, and its remaining life."""
    left = np.arange(rng.integers(150, 260))[::-1].astype(float)
    values = machine(rng, len(left))
    wear = np.exp(-left / (40 * rng.uniform(0.85, 1.15)))
    values[:, 1:4] += wear[:, None] * [0.2, 0.15, -0.1]
    return values, np.minimum(left, CAP)


def predict(predictor, values):
    return predictor.advance(predictor.start()[None], values[:, None], np.ones((len(values), 1), bool))[:, 0]


def name(modes, values, alarm):
    live = np.ones((len(values), 1), bool)
    index = modes.advance(modes.start()[None], values[:, None], live, live & np.reshape(alarm, (-1, 1)))
    return np.array(modes.names)[index[:, 0]]


def streamed(head, values, *flags, rng):
    """One stream in calls of any length, beside another, with steps of rubbish between that are not live."""
    live = np.insert(np.ones(len(values), bool), rng.integers(len(values), size=40), False)
    steps = 1e6 * rng.normal(size=(len(live), 2, values.shape[1]))
    steps[live, 0] = values
    arrays = [steps, np.column_stack([live, rng.random(len(live)) < 0.5])]
    for flag in flags:
        arrays.append(np.zeros((len(live), 2), bool))
        arrays[-1][live, 0] = flag
    state = np.tile(head.start(), (2, 1))
    cuts = np.unique(rng.integers(1, len(live), len(live) // 2))
    calls = zip(*(np.split(array, cuts) for array in arrays), strict=True)
    return np.concatenate([head.advance(state, *call) for call in calls])[live, 0]
