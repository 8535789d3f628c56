"""What `probe` says of a value that looks wrong, and which field a sensor that has none may be."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.payloads.feed import HEXADECIMAL, Feed
from kpcamon_agent.payloads.frames import Refused, excerpt

# In widths of the training range, beyond its ends. A far value is seldom the machine's own doing.
NEAR, FAR = 0.1, 0.5
NAMES_SHOWN = 6
_UNITS = [
    *((10.0**power, 0.0, "") for power in (-3, 3, -2, 2, -1, 1, -5, 5)),
    (5 / 9, -160 / 9, " (°F to °C)"),
    (1.8, 32.0, " (°C to °F)"),
    (1.0, -273.15, " (K to °C)"),
    (1.0, 273.15, " (°C to K)"),
]

Offered = Mapping[str, Sequence[Any]]  # the latest values of each field on a topic, as they were sent


def why_unusable(sensor: Sensor, value: Any) -> str | None:
    if math.isfinite(sensor.encode(value)[0]):
        return None
    if isinstance(value, Refused):
        return value.why
    if value == BAD:
        return "the publisher has no value for it, or is offline"
    if sensor.waveform:
        return "not a waveform: expected an array of 64 numbers or more"
    if isinstance(value, dict | list):
        return "not one value: set `path` to the part that is"
    return "not a number: give it one with `map`" if isinstance(value, str) else "not a measurement"


def hexadecimal_hint(feed: Feed, name: str, sent: Sequence[Any]) -> str | None:
    """Text such as 017D is hexadecimal. So may 0224 be, if as a decimal number it does not fit."""
    sensor, source = feed.sensor(name), feed.source(name)
    texts = [value for value in sent if isinstance(value, str) and _word_is_unmapped(value, source.map)]
    if source.hex or len(sensor.columns) > 1 or not texts or not all(map(HEXADECIMAL.fullmatch, texts)):
        return None
    for text in reversed(texts):
        has_both = not text.isdigit() and not text.isalpha()
        number = int(text, 16) * source.scale + source.offset
        if not _fits_field(feed, name, text) and (has_both or is_within(sensor, number, NEAR)):
            return f"{excerpt(text)} looks hexadecimal, which would be {number:.6g}: set `hex: true` for it"
    return None


def _word_is_unmapped(text: str, words: Mapping[str, str]) -> bool:
    return text.casefold() not in map(str.casefold, words)


def oddity(feed: Feed, name: str, values: Mapping[str, Any]) -> str | None:
    """What is suspect about a usable value: usually a wrong unit or a swapped tag."""
    sensor = feed.sensor(name)
    columns = sensor.encode(values[name])
    if sensor.states:
        return f"a state unseen in training, which had {', '.join(sensor.states)}" if columns[-1] else None
    number = columns[0]
    if is_within(sensor, number, NEAR):
        return None
    subject = "its RMS is " if sensor.waveform else ""
    if is_within(sensor, number, FAR):
        return f"{subject}outside the training range"
    cause = _likely_cause(feed, name, number, values)
    return f"{subject}far outside the training range {trained_range(sensor)}: {cause}"


def _likely_cause(feed: Feed, name: str, number: float, values: Mapping[str, Any]) -> str:
    sensor = feed.sensor(name)
    for other_name, value in values.items():
        other = feed.sensor(other_name)
        if is_within(other, number) and is_within(sensor, other.encode(value)[0]):
            return f"swapped with {other_name!r}?"
    for bits in (16, 32):
        span = 2**bits * feed.source(name).scale
        if is_within(sensor, number - span, FAR):
            return f"a negative number that has wrapped? With `signed: {bits}` it is {number - span:.6g}"
    for scale, offset, unit in _UNITS:
        if number and is_within(sensor, number * scale + offset):
            return f"a wrong unit? It would fit with scale {scale:.4g}, offset {offset:.5g}{unit}"
    return "a wrong unit or tag, or a machine that is off?"


def is_within(sensor: Sensor, number: float, widths: float = 0.0) -> bool:
    """Whether a number is in the training range, or within so many of its widths from it."""
    width = max(sensor.high - sensor.low, 0.02 * abs(sensor.high))
    return not sensor.states and sensor.low - widths * width <= number <= sensor.high + widths * width


def trained_range(sensor: Sensor) -> str:
    if sensor.states:
        return f"{len(sensor.states)} states"
    return f"{sensor.low:.6g} to {sensor.high:.6g}"


def _fits_field(feed: Feed, name: str, sent: Any) -> bool:
    """Whether a field's value, if it were this sensor's, would be one that training saw."""
    sensor, correct = feed.sensor(name), feed.corrections.get(name)
    columns = sensor.encode(correct(sent) if correct else sent)
    if sensor.states:
        return columns[-1] == 0
    return is_within(sensor, columns[0], NEAR)


def likely_field(feed: Feed, name: str, unused: Offered) -> str | None:
    """The unused field that is likeliest to be this sensor, by its value and its name, with the remedy."""
    wanted = feed.field(name)
    fitting = [field for field, sent in unused.items() if feed.sensors and _fits_field(feed, name, sent[-1])]
    parts = [field for field in fitting if field.startswith((f"{wanted}.", f"{wanted}["))]
    if parts:
        # A flag or a counter may fit as well, but a measurement is likelier to vary and to have a fraction.
        best = max(parts, key=lambda field: _measurement_likeness(unused[field]))
        key = best[len(wanted) + 1 :]
        for_all = f", or for all sensors `format: {{value: {key}}}`" if key.isidentifier() else ""
        return f"is it {_with_value(best, unused)}? Then set that as its `tag`{for_all}"
    others = [field for field in unused if not field.startswith((f"{wanted}.", f"{wanted}["))]
    best_named = _similar_name(wanted, fitting) or _similar_name(wanted, others)
    if best_named:
        return f"is it {_with_value(best_named, unused)}? Then set that as its `tag`"
    if fitting:
        listed = ", ".join(_with_value(field, unused) for field in fitting[:NAMES_SHOWN])
        return f"these would fit its range: {listed}. Set the right one as its `tag`"
    return None


def _measurement_likeness(sent: Sequence[Any]) -> tuple[bool, bool, int]:
    return type(sent[-1]) is not bool, any(type(value) is float for value in sent), len(set(map(repr, sent)))


def _with_value(field: str, offered: Offered) -> str:
    return f"{excerpt(field)} (now {shown(offered[field][-1])})"


def _similar_name(wanted: str, offered: list[str]) -> str | None:
    """Publishers put a folder or a device before a name far more often than they misspell it."""
    names = sorted(offered, key=len)
    endings = tuple(f"{separator}{wanted.casefold()}" for separator in "./:_")
    prefixed = [name for name in names if name.casefold().endswith(endings)]
    return prefixed[0] if prefixed else near_miss(wanted, names)


def shown(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value):,} samples"
    if isinstance(value, float):
        return "-" if value == BAD else f"{value:.6g}"
    return excerpt(value)
