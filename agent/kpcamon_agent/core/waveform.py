"""Features of one burst of vibration samples."""

import numpy as np

from kpcamon_agent.core.arrays import Floats, Part

MIN_SAMPLES = 64
MAX_SAMPLES = 262_144
HARMONICS = np.arange(1, 4)
# Rolling elements slip, so a defect's line sits within a percent or two of its nominal frequency.
SLIP = 0.02


class Waveform(Part, frozen=True):
    """How a burst becomes numbers. Frequencies are in Hz, or in cycles per sample at the default rate.

    Band and envelope energies are given as the RMS of that part of the spectrum, in the sensor's unit.
    The envelope is the magnitude of the analytic signal inside `envelope_band`, after Randall and Antoni,
    "Rolling element bearing diagnostics: a tutorial" (2011).
    """

    sample_rate: float = 1.0
    bands: tuple[tuple[float, float], ...] = ()
    fault_frequencies: dict[str, float] = {}  # noqa: RUF012 (msgspec copies an empty default)
    envelope_band: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        nyquist = self.sample_rate / 2
        if not all(0 <= low < high <= nyquist for low, high in (*self._bands, self._carrier)):
            raise ValueError(f"each band must rise and end by {nyquist:g} Hz, half of sample_rate")
        if not all(0 < frequency < nyquist for frequency in self.fault_frequencies.values()):
            raise ValueError(f"each fault frequency must be under {nyquist:g} Hz, half of sample_rate")

    @property
    def _bands(self) -> tuple[tuple[float, float], ...]:
        edges = [0.0, *(self.sample_rate / 2**octave for octave in range(5, 0, -1))]
        return self.bands or tuple((edges[i], edges[i + 1]) for i in range(5))

    @property
    def _carrier(self) -> tuple[float, float]:
        return self.envelope_band or (self.sample_rate / 8, self.sample_rate / 2)

    @property
    def names(self) -> tuple[str, ...]:
        bands = (f"band {low:g}-{high:g}" for low, high in self._bands)
        faults = (f"envelope {name}" for name in self.fault_frequencies)
        return ("rms", "peak", "crest", "kurtosis", *bands, *faults)

    def features(self, samples: Floats) -> list[float]:
        """One value for each of `names`."""
        size = len(samples)
        signal = samples - samples.mean()
        rms, peak = float(np.sqrt(signal @ signal / size)), float(np.abs(signal).max())
        squares = np.square(signal / (rms or 1.0))
        features = [rms, peak, peak / (rms or 1.0), float(squares @ squares / size)]

        spectrum = np.fft.rfft(signal)
        frequency = np.fft.rfftfreq(size, 1 / self.sample_rate)
        for low, high in self._bands:
            features.append(_rms(spectrum[(frequency > low) & (frequency <= high)], size))
        if self.fault_frequencies:
            low, high = self._carrier
            analytic = np.fft.ifft(2 * spectrum * ((frequency > low) & (frequency <= high)), size)
            envelope = np.fft.rfft(np.abs(analytic))[1:]
            for fault in self.fault_frequencies.values():
                lines = fault * HARMONICS[:, None]
                near = np.abs(frequency[1:] - lines) <= np.maximum(SLIP * lines, frequency[1])
                features.append(_rms(envelope[near.any(axis=0)], size))
        return features


def _rms(lines: np.ndarray, size: int) -> float:
    return float(np.sqrt(2 * np.vdot(lines, lines).real) / size)
