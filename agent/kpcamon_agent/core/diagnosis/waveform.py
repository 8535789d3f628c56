"""Features of one burst of vibration samples."""

import math
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kpcamon_agent.core.arrays import Floats, Part

MIN_SAMPLES = 64
MAX_SAMPLES = 262_144
HARMONICS = np.arange(1, 4)
# Rolling elements slip, so a defect's line sits within a percent or two of its nominal frequency.
SLIP = 0.02
# The share of a burst that is faded in and out, so that a strong low tone does not leak into the high bands.
TAPER = 0.2
# An envelope's first lines are slow changes of load. A defect strikes at least this often in a burst.
FEWEST_STRIKES = 4

Band = tuple[float, float]
Lines = NDArray[np.complex128]


class Waveform(Part, frozen=True):
    """How a burst becomes numbers. Frequencies are in Hz, or in cycles per sample at the default rate.

    Band and envelope energies are given as the RMS of that part of the spectrum, in the sensor's unit.
    The envelope is the magnitude of the analytic signal inside `envelope_band`, after Randall and Antoni,
    "Rolling element bearing diagnostics: a tutorial" (2011).

    A defect's strikes ring some resonance at some rate. Neither need be known: `modulation` is the depth
    of the strongest line in the envelope of each upper octave, and it rises long before the RMS does.
    """

    sample_rate: float = 1.0
    bands: tuple[Band, ...] = ()
    fault_frequencies: dict[str, float] = {}  # noqa: RUF012 (msgspec copies an empty default)
    envelope_band: Band | None = None

    def __post_init__(self) -> None:
        nyquist = self.sample_rate / 2
        if not all(0 <= low < high <= nyquist for low, high in (*self._bands, self._carrier)):
            raise ValueError(f"each band must rise and end by {nyquist:g} Hz, half of sample_rate")
        if not all(0 < frequency < nyquist for frequency in self.fault_frequencies.values()):
            raise ValueError(f"each fault frequency must be under {nyquist:g} Hz, half of sample_rate")

    @cached_property
    def _octaves(self) -> tuple[Band, ...]:
        return tuple(pairwise([0.0, *(self.sample_rate / 2**octave for octave in range(5, 0, -1))]))

    @property
    def _bands(self) -> tuple[Band, ...]:
        return self.bands or self._octaves

    @property
    def _carrier(self) -> Band:
        return self.envelope_band or (self.sample_rate / 8, self.sample_rate / 2)

    @property
    def _searched(self) -> tuple[Band, ...]:
        return (self.envelope_band,) if self.envelope_band else self._octaves[1:]

    @cached_property
    def names(self) -> tuple[str, ...]:
        bands = (f"band {low:g}-{high:g}" for low, high in self._bands)
        searched = (f"modulation {low:g}-{high:g}" for low, high in self._searched)
        faults = (f"envelope {name}" for name in self.fault_frequencies)
        return ("rms", "peak", "crest", "kurtosis", *bands, *searched, *faults)

    def features(self, samples: Floats) -> list[float]:
        """One value for each of `names`."""
        size = len(samples)
        signal = samples - samples.mean()
        squares = np.square(signal)
        power, peak = float(squares.sum()) / size, math.sqrt(squares.max())
        rms = math.sqrt(power)
        squares /= power or 1.0
        features = [rms, peak, peak / (rms or 1.0), float(squares @ squares) / size]

        taper, loss = _taper(size)
        spectrum = np.fft.rfft(signal * taper, norm="forward")
        if size % 2 == 0:
            spectrum[-1] *= math.sqrt(0.5)  # the one line that has no twin at a negative frequency
        step = self.sample_rate / size

        def within(band: Band) -> Lines:
            return spectrum[int(band[0] / step + 1e-9) + 1 : int(band[1] / step + 1e-9) + 1]

        features += [_rms(within(band)) / loss for band in self._bands]
        features += [_modulation(_envelope(within(band))) for band in self._searched]
        if self.fault_frequencies:
            envelope = _envelope(within(self._carrier))
            for fault in self.fault_frequencies.values():
                lines = fault / step * HARMONICS[:, None]
                near = np.abs(np.arange(1, len(envelope)) - lines) <= np.maximum(SLIP * lines, 1)
                features.append(_rms(envelope[1:][near.any(axis=0)]))
        return features


@lru_cache(maxsize=12)
def _taper(size: int) -> tuple[Floats, float]:
    """A periodic Tukey window, and its RMS."""
    edge = np.minimum(np.arange(size), np.arange(size, 0, -1)) / (TAPER / 2 * size)
    taper = np.square(np.sin(np.pi / 2 * np.minimum(edge, 1)))
    return taper, math.sqrt(taper @ taper / size)


def _envelope(band: Lines) -> Lines:
    """The spectrum of a band's envelope, on the burst's own lines. Line 0 is the envelope's mean.

    Moving a band down to zero leaves its envelope as it is, so a transform of twice its width is enough.
    """
    size = 1 << max(5, (2 * len(band) - 1).bit_length())
    envelope = 2 * np.abs(np.fft.ifft(band, size, norm="forward")) if len(band) else np.zeros(size)
    taper, loss = _taper(size)
    mean = envelope.sum() / taper.sum()
    envelope -= mean * taper  # the fade is no modulation
    lines = np.fft.rfft(envelope, norm="forward") / loss
    lines[0] = mean
    return lines


def _modulation(envelope: Lines) -> float:
    """The strongest line's amplitude over the mean. A line may fall between two, so pairs are summed."""
    power = np.square(np.abs(envelope[FEWEST_STRIKES:]))
    return 2 * math.sqrt((power[1:] + power[:-1]).max()) / (float(envelope[0].real) or 1.0)


def _rms(lines: Lines) -> float:
    return math.sqrt(2 * np.vdot(lines, lines).real)
