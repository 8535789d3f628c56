"""What `probe` says of one value, and of a sensor that has none."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.payloads.frames import excerpt

# A value this many training ranges beyond the range is seldom the machine's own doing.
FAR_RANGES = 2.0
_UNITS = [
    *((10.0**power, 0.0, "") for power in (-3, 3, -2, 2, -1, 1, -5, 5)),
    (5 / 9, -160 / 9, " (°F to °C)"),
    (1.8, 32.0, " (°C to °F)"),
    (1.0, -273.15, " (K to °C)"),
    (1.0, 273.15, " (°C to K)"),
]


def shown(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value):,} samples"
    if isinstance(value, float):
        return "-" if value == BAD else f"{value:.6g}"
    return excerpt(value)


def why_unusable(sensor: Sensor, value: Any) -> str | None:
    if math.isfinite(sensor.encode(value)[0]):
        return None
    if value == BAD:
        return "the publisher marks it as bad, or is offline"
    if sensor.waveform:
        return "not a waveform: expected an array of 64 numbers or more"
    if isinstance(value, dict | list):
        return "not one value: set `path` to the part that is"
    return "not a number: give it one with `map`" if isinstance(value, str) else "not a measurement"


def oddity(sensor: Sensor, values: Mapping[str, Any], sensors: Mapping[str, Sensor]) -> str | None:
    """What is suspect about a usable value: usually a wrong unit or a swapped tag."""
    columns = sensor.encode(values[sensor.name])
    if sensor.states:
        return f"a state unseen in training, which had {', '.join(sensor.states)}" if columns[-1] else None
    number = columns[0]
    margin = max(FAR_RANGES * (sensor.high - sensor.low), 0.01 * abs(sensor.high))
    if sensor.low - margin <= number <= sensor.high + margin:
        return None
    far = f"{'its RMS is ' if sensor.waveform else ''}far outside the training range"
    far += f" {sensor.low:.6g} to {sensor.high:.6g}"
    for name, other in sensors.items():
        if name in values and _fits(other, number) and _fits(sensor, other.encode(values[name])[0]):
            return f"{far}: swapped with {name!r}?"
    for scale, offset, unit in _UNITS:
        if _fits(sensor, number * scale + offset):
            return f"{far}: a wrong unit? It would fit with scale {scale:.4g}, offset {offset:.5g}{unit}"
    return f"{far}: a wrong unit or tag?"


def _fits(sensor: Sensor, number: float) -> bool:
    return not sensor.states and sensor.low <= number <= sensor.high


def likely_name(wanted: str, offered: Iterable[str]) -> str | None:
    """Publishers put a folder or a device before a name far more often than they misspell it."""
    names = sorted(offered, key=len)
    endings = tuple(f"{separator}{wanted.casefold()}" for separator in "./:_")
    return next((name for name in names if name.casefold().endswith(endings)), None) or near_miss(
        wanted, names
    )
