"""One entry of `assets`: which field is which sensor, and how its values become a model's columns."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from kpcamon_agent.config.schema import AssetConfig, SensorSource
from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.sensors import BAD, LARGEST, Sensor, to_number, to_state
from kpcamon_agent.errors import InputError
from kpcamon_agent.payloads.frames import BARE, Refused, excerpt
from kpcamon_agent.payloads.json_text import PLAIN

HEXADECIMAL = re.compile(r"(?:0[xX])?[0-9A-Fa-f]{1,16}")
_AS_NAMED = SensorSource()


def _typed(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return Refused("the `map` in the config makes it bad") if text.lower() == "bad" else text


class Correction:
    """What the config does to a sensor's value, in this order: map, hex, signed, scale and offset."""

    def __init__(self, source: SensorSource, sensor: Sensor | None) -> None:
        self._source = source
        self.changes_numbers = source.changes_numbers
        self.words = {_word(word): _typed(value) for word, value in source.map.items()}
        # The scale is for the number as it is sent, so a unit beside it converts nothing, and a code for no
        # reading must not be scaled into a reading.
        self._as_sent = Sensor("", missing=sensor.missing if sensor else ())

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._number(sample) for sample in value] if self.changes_numbers else value
        if self.words and type(value) in PLAIN and value != BAD:
            value = self.words.get(_word(value), value)
        return self._number(value) if self.changes_numbers and value != BAD else value

    def _number(self, value: Any) -> float:
        source = self._source
        if source.hex and type(value) is str and value.strip():
            if not HEXADECIMAL.fullmatch(value.strip()):
                return Refused(f"{excerpt(value)} is not hexadecimal")
            value = int(value, 16)
        number = self._as_sent.number(value)
        if number == BAD:
            return Refused(f"{excerpt(value)} is not a measurement")
        if source.signed and 2 ** (source.signed - 1) <= number < 2**source.signed:
            number -= 2**source.signed
        return to_number(number * source.scale + source.offset)


def _word(value: object) -> str:
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return to_state(value)


class Feed:
    def __init__(self, entry: int, asset: AssetConfig, sensors: Sequence[Sensor] | None) -> None:
        self.entry = entry
        self.asset = asset
        self.title = asset.name or asset.topics[0]
        self.sensors = None if sensors is None else {sensor.name: sensor for sensor in sensors}
        self.corrections = {
            name: Correction(source, (self.sensors or {}).get(name))
            for name, source in asset.sensors.items()
            if source.map or source.changes_numbers
        }
        self.has_hex = any(source.hex for source in asset.sensors.values())
        self._columns: dict[str, range] = {}
        width = 0
        for sensor in sensors or ():
            self._columns[sensor.name] = range(width, width + len(sensor.columns))
            width += len(sensor.columns)
        self._names = list(self._columns)
        self.all_numbers = width == len(self._names)
        self._checked = {each.name: each.plain_range for each in sensors or () if each.missing or each.wrap}
        if self.sensors is not None:
            self._check_against(self.sensors)

    def sensor(self, name: str) -> Sensor:
        assert self.sensors is not None
        return self.sensors[name]

    def _fault(self, problem: str) -> InputError:
        return InputError(f"asset {self.title!r}: {problem}")

    def _check_against(self, sensors: dict[str, Sensor]) -> None:
        for name in self.asset.sensors:
            if name not in sensors:
                close = near_miss(name, sensors)
                remedy = f"did you mean {close!r}?" if close else "`kpcamon inspect` lists those it has"
                raise self._fault(f"the model has no sensor {name!r}; {remedy}")
        for name, correction in self.corrections.items():
            if sensors[name].states and correction.changes_numbers:
                raise self._fault(
                    f"{name!r} is a text state, so it takes a map, but nothing that changes a number"
                )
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
        names, columns = self.in_order(values)
        if self.all_numbers:
            return columns, self.numbers(names, list(map(values.__getitem__, names)))
        return columns, [number for name in names for number in self.sensor(name).encode(values[name])]

    def in_order(self, sensors: Collection[str]) -> tuple[list[str], tuple[int, ...] | None]:
        """These sensors and their columns. All of them are put in the model's order, which is quicker."""
        if len(sensors) == len(self._names):
            return self._names, None
        return list(sensors), tuple([column for name in sensors for column in self._columns[name]])

    def numbers(self, names: list[str], values: list[Any]) -> list[float]:
        """`Sensor.number` of each, in one sweep where all are ordinary numbers."""
        try:
            numbers = list(map(float, values))
        except (TypeError, ValueError, OverflowError):
            numbers = [math.nan]
        if not math.hypot(*numbers) <= LARGEST:
            return [self.sensor(name).number(value) for name, value in zip(names, values, strict=True)]
        if self._checked:
            for at, name in enumerate(names):
                if (plain := self._checked.get(name)) and not plain[0] <= numbers[at] <= plain[1]:
                    numbers[at] = self.sensor(name).number(numbers[at])
        return numbers


def says_something(values: dict[str, Any]) -> bool:
    """Null, NaN and empty text say nothing."""
    return not all(math.isnan(to_number(value)) for value in values.values())
