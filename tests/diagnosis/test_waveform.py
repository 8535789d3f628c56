import numpy as np
import pytest
from scipy import signal, stats

from kpcamon_agent.core.diagnosis.waveform import TAPER, Waveform
from tests.diagnosis.bearings import OUTER_RACE, RATE, burst


def features(waveform, samples):
    return dict(zip(waveform.names, waveform.features(samples), strict=True))


@pytest.mark.parametrize("size", [64, 1001, 2048])
def test_levels_and_bands_are_scipys(size):
    samples = 3 + np.random.default_rng(size).standard_t(5, size)
    found = features(Waveform(1600.0), samples)
    peak = np.abs(samples - samples.mean()).max()
    expected = [samples.std(), peak, peak / samples.std(), stats.kurtosis(samples, fisher=False)]
    assert [found[name] for name in ("rms", "peak", "crest", "kurtosis")] == pytest.approx(expected)
    frequency, density = signal.periodogram(samples, 1600, ("tukey", TAPER))
    for low, high in (0, 50), (50, 100), (100, 200), (200, 400), (400, 800):
        power = density[(frequency > low) & (frequency <= high)].sum() * frequency[1]
        assert found[f"band {low}-{high}"] == pytest.approx(np.sqrt(power), rel=1e-6)


@pytest.mark.parametrize("rate", [100.0, 103.0])  # on a line of the spectrum, and between two
def test_a_modulated_tone_gives_its_depth(rate):
    time = np.arange(2000) / RATE
    samples = 2 * (1 + 0.4 * np.cos(2 * np.pi * rate * time)) * np.cos(2 * np.pi * 4321 * time)
    found = features(Waveform(RATE, fault_frequencies={"here": rate, "elsewhere": 171.0}), samples)
    assert found["modulation 3000-6000"] == pytest.approx(0.4, rel=0.1)
    assert found["envelope here"] == pytest.approx(2 * 0.4 / np.sqrt(2), rel=0.08)
    assert found["envelope elsewhere"] < 0.02


def test_the_envelope_of_a_defect_is_hilberts():
    samples, strikes = burst(np.random.default_rng(0), 1.0, defect=0.4), 29.5 * OUTER_RACE
    band = signal.sosfiltfilt(signal.butter(12, (2500, 4500), "bandpass", fs=RATE, output="sos"), samples)
    frequency, density = signal.periodogram(np.abs(signal.hilbert(band)), RATE, ("tukey", TAPER))
    lines = strikes * np.arange(1, 4)[:, None]
    near = (np.abs(frequency - lines) <= np.maximum(0.02 * lines, frequency[1])).any(axis=0)
    waveform = Waveform(RATE, fault_frequencies={"outer": strikes}, envelope_band=(2500, 4500))
    expected = np.sqrt(density[near].sum() * frequency[1])
    assert features(waveform, samples)["envelope outer"] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("resonance", "band"), [(1000, "750-1500"), (2200, "1500-3000"), (4500, "3000-6000")]
)
def test_a_defect_shows_at_any_resonance_and_load_with_no_frequency_given(resonance, band):
    rng = np.random.default_rng(1)

    def depths(defect):
        bursts = (burst(rng, load, defect * load, resonance) for load in rng.uniform(0.5, 2, 40))
        return [features(Waveform(RATE), one)[f"modulation {band}"] for one in bursts]

    assert min(depths(0.16)) > max(depths(0))


def test_a_strong_low_tone_does_not_leak_into_the_high_bands():
    found = features(Waveform(RATE), np.cos(2 * np.pi * 32.3 * np.arange(2048) / RATE))
    assert found["band 3000-6000"] < 1e-5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "samples", [np.zeros(64), np.full(65, 1e30), 1e30 * np.eye(64)[0], np.eye(99)[5] / 1e200]
)
def test_features_are_always_finite(samples):
    narrow = Waveform(1.0, ((0.1, 0.1001),), {"slow": 1e-6, "fast": 0.49}, (0.3, 0.3001))
    assert np.isfinite([*Waveform().features(samples), *narrow.features(samples)]).all()
