"""Fault modes without labels: k-means on the directions that abnormal stretches take."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import kmeans, vq

from kpcamon.training.diagnosis.folds import thinned
from kpcamon.training.diagnosis.modes import learn
from kpcamon.training.diagnosis.summaries import ModeSummary
from kpcamon_agent.core.arrays import Bools, Floats, Ints, stretches
from kpcamon_agent.core.diagnosis.modes import NORMAL_MODE, Modes

STRETCH = 10  # steps that are described together
SHORTEST_FAULT = 30  # steps; healthy machines have shorter excursions, such as their warming up
FEWEST_STRETCHES = 2
MOST_STRETCHES = 1000
MOST_MODES = 12
# Centres whose directions agree to this cosine are one mode.
ALIKE = 0.7


def cluster_modes(
    runs: list[Floats], abnormal: list[Bools], *, columns: Sequence[str] = (), seed: int = 0
) -> tuple[Modes, ModeSummary] | None:
    """Numbered modes, the commonest first, or None where too little of the history is abnormal."""
    flagged = np.concatenate(abnormal)
    faulty = _stretches(abnormal, SHORTEST_FAULT, MOST_STRETCHES)
    healthy = _stretches([~run for run in abnormal], STRETCH, 300)
    if len(faulty) < FEWEST_STRETCHES or len(healthy) < 5:
        return None
    values = np.concatenate(runs)
    away, usual = _describe(values[faulty], values[healthy])
    size = np.linalg.norm(away, axis=1)
    # A stretch that is no further out than the healthy ones has no direction to speak of.
    clear = size > np.quantile(np.linalg.norm(usual, axis=1), 0.95)
    if clear.sum() < FEWEST_STRETCHES:
        return None
    cluster = _cluster(away[clear] / size[clear, None], seed)
    sizes = np.bincount(cluster)
    kept = [number for number in np.argsort(-sizes, kind="stable") if sizes[number] >= FEWEST_STRETCHES]
    if not kept:
        return None
    mode = np.where(flagged, -1, 0)
    for rank, number in enumerate(kept, 1):
        mode[faulty[clear][cluster == number]] = rank
    names = [NORMAL_MODE, *(f"mode {rank}" for rank in range(1, len(kept) + 1))]
    return learn(runs, mode, names, columns, labelled=False)


def _stretches(flags: list[Bools], shortest: int, most: int) -> Ints:
    """Row numbers (n, STRETCH) of stretches within spans that are flagged for `shortest` steps or more."""
    starts: list[int] = []
    offset = 0
    for run in flags:
        for span in stretches(run):
            if span.stop - span.start >= shortest:
                starts += range(offset + span.start, offset + span.stop - STRETCH + 1, STRETCH)
        offset += len(run)
    return thinned(np.array(starts, dtype=np.int64), most)[:, None] + np.arange(STRETCH)


def _describe(faulty: Floats, healthy: Floats) -> tuple[Floats, Floats]:
    """For each stretch (n, STRETCH, C), its whitened mean and how much more than usual each column moves."""
    rows = healthy.reshape(-1, healthy.shape[-1])
    both = np.concatenate([faulty, healthy]) - rows.mean(axis=0)
    both /= np.maximum(rows.std(axis=0), 0.01 * np.abs(both).mean(axis=(0, 1))) + 1e-100
    rows = both[len(faulty) :].reshape(rows.shape)
    variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    whitened_mean = both.mean(axis=1) @ axes / np.sqrt(variances.clip(0) + 0.01)
    steps = np.abs(np.diff(both, axis=1)).mean(axis=1)
    moving_range = np.log(steps / (steps[len(faulty) :].mean(axis=0) + 1e-3) + 0.1)
    described = np.hstack([whitened_mean, 2 * (moving_range - moving_range[len(faulty) :].mean(axis=0))])
    return described[: len(faulty)], described[len(faulty) :]


def _cluster(directions: Floats, seed: int) -> Ints:
    """k-means with more centres than there will be modes, after which those that point alike are merged."""
    count = min(MOST_MODES, len(directions) // FEWEST_STRETCHES)
    centres = kmeans(directions, count, iter=8, seed=seed)[0]
    if len(centres) == 1:
        return np.zeros(len(directions), dtype=np.int64)
    merged = fcluster(linkage(centres, "average", "cosine"), 1 - ALIKE, "distance")
    return np.array(merged[vq(directions, centres)[0]], dtype=np.int64)
