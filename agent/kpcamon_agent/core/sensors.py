"""What a sensor is, and how one reading becomes numbers, alike in a file and on the wire."""

import math
import sys
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kpcamon_agent.core import numerals, units
from kpcamon_agent.core.arrays import Ints, Part
from kpcamon_agent.core.diagnosis.waveform import MAX_SAMPLES, MIN_SAMPLES, Waveform

# A column is NaN where nothing was said, and the last value may hold. It is BAD where the source said
# that it has no value (a status word, bad quality, a death message), which ends the hold.
BAD = math.inf
# Beyond this a number is a device's "no value" marker (the largest float32 is 3.4e38), not a measurement.
LARGEST = 1e30
SWITCH_WORDS = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}
CODE_TOLERANCE = 1e-7  # relative: a code such as -999.9 is still itself after a trip through a float32


def to_number(value: object) -> float:
    """A reading as a number: NaN for null, NaN or empty text, and BAD for anything else that is none."""
    if value is None:
        return math.nan
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        word = str(value).strip().lower() if isinstance(value, str) else "?"
        if not word or word in SWITCH_WORDS:
            return SWITCH_WORDS.get(word, math.nan)
        spelled = numerals.read(word)
        number = spelled[0] if spelled and not spelled[1] else BAD
    return BAD if abs(number) > LARGEST else number


def to_state(value: object) -> str:
    """The one spelling of a state: letter case, outer blanks, a full stop and `2.0` for `2` do not count."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unicodedata.normalize("NFKC", str(value)).strip().casefold().removesuffix(".")


class Wrap(Part, frozen=True):
    """Mends a reading that has wrapped round its register, as when -0.1 comes as 6553.5."""

    edge: float
    shift: float  # the register's range: negative for the readings above the edge, positive for those below

    def applies_to(self, readings: Any) -> Any:
        """For one number or an array."""
        return readings > self.edge if self.shift < 0 else readings < self.edge

    def mended(self, readings: Any) -> Any:
        return readings + self.applies_to(readings) * self.shift

    def written(self) -> str:
        if self.shift < 0:
            return f"{-self.shift:.12g} is subtracted from readings above {self.edge:.4g}"
        return f"{self.shift:.12g} is added to readings below {self.edge:.4g}"


class Sensor(Part, frozen=True):
    """A number (one column), a text state (one-hot, plus a column for unseen states) or a waveform."""

    name: str
    hold: float = 0.0  # seconds for which a value stands when no newer one comes
    low: float = 0.0  # training range of the first column
    high: float = 0.0
    unit: str = ""  # where the history's cells carried one, so that other readings can be converted to it
    states: tuple[str, ...] = ()
    waveform: Waveform | None = None
    missing: tuple[float | str, ...] = ()  # codes for no reading, such as -9999; words as `to_state` has them
    wrap: Wrap | None = None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if self.waveform:
            return tuple(f"{self.name} {feature}" for feature in self.waveform.names)
        if self.states:
            return tuple(f"{self.name} is {state}" for state in (*self.states, "an unseen state"))
        return (self.name,)

    def encode(self, value: object) -> Sequence[float]:
        """One number for each of `columns`."""
        width = len(self.columns)
        if self.waveform and isinstance(value, list | np.ndarray):
            return self._encode_burst(self.waveform, value)
        if width == 1:
            return [self.number(value)]
        number = to_number(value)
        if math.isnan(number) or value == BAD:
            return [number] * width
        if self._is_code(number) or (self.missing and to_state(value) in self.missing):
            return [BAD] * width
        if self.waveform or isinstance(value, list | dict):
            return [BAD] * width
        state = to_state(value)
        hot = self.states.index(state) if state in self.states else width - 1
        return [float(column == hot) for column in range(width)]

    def number(self, value: object) -> float:
        """`to_number`, with this sensor's unit, codes and wrap. A unit that cannot be converted is BAD."""
        number = to_number(value)
        factor = 1.0
        if number == BAD and isinstance(value, str) and (spelled := numerals.read(value)):
            number, unit = spelled
            known = units.factor(unit, self.unit) if self.unit else float(units.is_unit(unit))
            if not known or abs(number * known) > LARGEST:
                return BAD
            factor = known
        if self.missing and self._is_code(number):
            return BAD
        return float(self.wrap.mended(number * factor)) if self.wrap else number * factor

    def _is_code(self, number: float) -> bool:
        return any(abs(number - code) <= CODE_TOLERANCE * abs(code) for code in self.numeric_codes)

    @cached_property
    def numeric_codes(self) -> tuple[float, ...]:
        return tuple(code for code in self.missing if not isinstance(code, str))

    @property
    def plain_range(self) -> tuple[float, float]:
        """The numbers around the training range that stand for themselves: no code, and not wrapped."""
        low, high = -LARGEST, LARGEST
        for code in self.numeric_codes:
            margin = 2 * CODE_TOLERANCE * abs(code) + sys.float_info.min
            if code <= (self.low + self.high) / 2:
                low = max(low, code + margin)
            else:
                high = min(high, code - margin)
        if self.wrap and self.wrap.shift < 0:
            high = min(high, self.wrap.edge)
        elif self.wrap:
            low = max(low, self.wrap.edge)
        return low, high

    def _encode_burst(self, waveform: Waveform, burst: object) -> Sequence[float]:
        try:
            samples = np.asarray(burst, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            return [BAD] * len(self.columns)
        fits = samples.ndim == 1 and MIN_SAMPLES <= len(samples) <= MAX_SAMPLES
        if not fits or not np.abs(samples).max() <= LARGEST:
            return [BAD] * len(self.columns)
        return waveform.features(samples)


def first_columns(sensors: Sequence[Sensor]) -> Ints:
    """Where each sensor's columns start, among those of all."""
    return np.cumsum([0, *(len(sensor.columns) for sensor in sensors)])[:-1]
