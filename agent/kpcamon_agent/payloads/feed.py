"""One entry of `assets`: which field is which sensor, and how its values become a model's columns."""

import math
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from kpcamon_agent.config.schema import AssetConfig, SensorSource
from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.sensors import BAD, CODE_TOLERANCE, LARGEST, Sensor, to_number, to_state
from kpcamon_agent.errors import InputError
from kpcamon_agent.payloads.frames import BARE
from kpcamon_agent.payloads.json_text import PLAIN

_AS_NAMED = SensorSource()


def _typed(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return BAD if text.lower() == "bad" else text


class Correction:
    """A sensor's map of words, then its scale and offset."""

    def __init__(self, source: SensorSource, sensor: Sensor | None) -> None:
        # The scale is for the number as it is sent, so a unit beside it converts nothing, and a code for no
        # reading must not be scaled into a reading.
        self._as_sent = Sensor("", missing=sensor.missing if sensor else ())
        self.words = {_word(word): _typed(value) for word, value in source.map.items()}
        self.scale, self.offset = source.scale, source.offset
        self.scales = (self.scale, self.offset) != (1, 0)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._scaled(to_number(sample)) for sample in value] if self.scales else value
        if self.words and type(value) in PLAIN and value != BAD:
            value = self.words.get(_word(value), value)
        return self._scaled(self._as_sent.number(value)) if self.scales else value

    def _scaled(self, number: float) -> float:
        return BAD if number == BAD else to_number(number * self.scale + self.offset)


def _word(value: object) -> str:
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return to_state(value)


class Feed:
    def __init__(self, entry: int, asset: AssetConfig, sensors: Sequence[Sensor] | None) -> None:
        self.entry, self.asset = entry, asset
        self.title = asset.name or asset.topics[0]
        self.sensors = None if sensors is None else {sensor.name: sensor for sensor in sensors}
        self.corrections = {
            name: Correction(source, (self.sensors or {}).get(name))
            for name, source in asset.sensors.items()
            if source.map or (source.scale, source.offset) != (1, 0)
        }
        self.first_column: dict[str, int] = {}
        self.width = 0
        for sensor in sensors or ():
            self.first_column[sensor.name] = self.width
            self.width += len(sensor.columns)
        self.all_numbers = self.width == len(self.first_column)
        self._in_order, self._names = tuple(range(self.width)), list(self.first_column)
        self._plain = {
            sensor.name: plain_range(sensor) for sensor in sensors or () if sensor.missing or sensor.wrap
        }
        if self.sensors is not None:
            self._check_against(self.sensors)

    def _fault(self, problem: str) -> InputError:
        return InputError(f"asset {self.title!r}: {problem}")

    def _check_against(self, sensors: dict[str, Sensor]) -> None:
        for name in self.asset.sensors:
            if name not in sensors:
                close = near_miss(name, sensors)
                remedy = f"did you mean {close!r}?" if close else "`kpcamon inspect` lists those it has"
                raise self._fault(f"the model has no sensor {name!r}; {remedy}")
        for name, correction in self.corrections.items():
            if sensors[name].states and correction.scales:
                raise self._fault(f"{name!r} is a text state, so it takes a map but no scale or offset")
            for value in correction.words.values():
                if isinstance(value, str) and not sensors[name].states and sensors[name].number(value) == BAD:
                    raise self._fault(f"{name!r} is a number: map to a number or `bad`, not to {value!r}")

    def source(self, name: str) -> SensorSource:
        return self.asset.sensors.get(name, _AS_NAMED)

    def tag(self, name: str) -> str:
        """What the publisher calls a sensor."""
        return self.asset.tag_prefix + (self.source(name).tag or name)

    def field(self, name: str) -> str:
        """A sensor's name among a frame's fields. Under {sensor}, that part of the topic comes first."""
        source = self.source(name)
        path = (source.path or "").removeprefix("$.")
        if path and "{sensor}" in (source.topic or self.asset.topic or ""):
            return f"{self.tag(name)}.{path}"
        return path or self.tag(name)

    def tables(self) -> dict[str, dict[str, str]]:
        """For each topic pattern, the sensor that each field is."""
        tables: dict[str, dict[str, str]] = {self.asset.topic: {}} if self.asset.topic else {}
        for name in self.asset.sensors if self.sensors is None else self.sensors:
            topic = self.source(name).topic or self.asset.topic
            if topic is None:
                raise self._fault(f"sensor {name!r} has no topic; give it one, or give the asset one")
            field = self.field(name)
            other = tables.setdefault(topic, {}).setdefault(field, name)
            if other != name:
                raise self._fault(f"{other!r} and {name!r} both read {field!r}; give each its own tag")
        for topic, table in tables.items():
            if len(table) == 1 and "{sensor}" not in topic and (self.sensors or topic != self.asset.topic):
                (name,) = table.values()
                if not self.source(name).path:  # a topic with one sensor on it need not name that sensor
                    table[BARE] = name
        return tables

    def holds(self) -> dict[str, float]:
        holds = {name: self.asset.hold_of(name) for name in self.sensors or ()}
        return {name: hold for name, hold in holds.items() if hold is not None}

    def has_measurement(self, values: dict[str, Any]) -> bool:
        """Whether any of these readings is more than a statement that there is no value."""
        if self.sensors is None:
            return any(value != BAD and says_something({name: value}) for name, value in values.items())
        return any(map(math.isfinite, self.encode(values)[1]))

    def encode(self, values: dict[str, Any]) -> tuple[tuple[int, ...] | None, list[float]]:
        """Readings by sensor → columns (None for all, in order) and their numbers."""
        assert self.sensors is not None
        if self.all_numbers:
            names = list(values)
            return self.columns(names), self.numbers(names, values.values())
        numbers: list[float] = []
        spans: list[int] = []
        for name, value in values.items():
            part = self.sensors[name].encode(value)
            numbers += part
            spans += range(self.first_column[name], self.first_column[name] + len(part))
        return None if tuple(spans) == self._in_order else tuple(spans), numbers

    def columns(self, names: list[str]) -> tuple[int, ...] | None:
        """Where these sensors are, in a model of numbers alone."""
        return None if names == self._names else tuple(map(self.first_column.__getitem__, names))

    def numbers(self, names: list[str], values: Collection[Any]) -> list[float]:
        """`Sensor.number` of each, in one sweep where all are ordinary numbers."""
        assert self.sensors is not None
        try:
            numbers = list(map(float, values))
        except (TypeError, ValueError, OverflowError):
            numbers = [math.nan]
        if not math.hypot(*numbers) <= LARGEST:
            return [self.sensors[name].number(value) for name, value in zip(names, values, strict=True)]
        for at, name in enumerate(names if self._plain else ()):
            if (plain := self._plain.get(name)) and not plain[0] <= numbers[at] <= plain[1]:
                numbers[at] = self.sensors[name].number(numbers[at])
        return numbers


def plain_range(sensor: Sensor) -> tuple[float, float]:
    """The numbers around a sensor's training range that stand for themselves: no code, and not wrapped."""
    middle, low, high = (sensor.low + sensor.high) / 2, -LARGEST, LARGEST
    for code in sensor.numeric_codes:
        margin = 2 * CODE_TOLERANCE * abs(code) + sys.float_info.min
        low, high = (max(low, code + margin), high) if code <= middle else (low, min(high, code - margin))
    if sensor.wrap and sensor.wrap.shift < 0:
        high = min(high, sensor.wrap.edge)
    elif sensor.wrap:
        low = max(low, sensor.wrap.edge)
    return low, high


def says_something(values: dict[str, Any]) -> bool:
    """Null, NaN and empty text say nothing."""
    for value in values.values():
        number = value if type(value) is float else to_number(value)
        if number == number:
            return True
    return False
