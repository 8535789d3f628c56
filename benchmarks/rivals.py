"""The detectors that an engineer would otherwise reach for. Each maps a history to a judge of new rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA, KernelPCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

Judge = Callable[[np.ndarray], np.ndarray]
MOST_ROWS = 1500  # a longer history is thinned, since an exact kernel fit takes n³
MOST_NEIGHBOURS = 4000
ROWS_TO_RAISE = 4


def _thinned(rows: np.ndarray, most: int = MOST_ROWS) -> np.ndarray:
    return rows[:: -(-len(rows) // most)]


def _lasting(over: np.ndarray) -> np.ndarray:
    return np.convolve(over, np.ones(ROWS_TO_RAISE))[: len(over)] == ROWS_TO_RAISE


def training_range(history: np.ndarray) -> Judge:
    """Any sensor further outside its range than a tenth of that range."""
    room = np.ptp(history, axis=0) / 10
    low, high = history.min(axis=0) - room, history.max(axis=0) + room
    return lambda rows: _lasting(((rows < low) | (rows > high)).any(axis=1))


def _held_out(fit: Callable[[np.ndarray], Judge], history: np.ndarray) -> Judge:
    """Fit on the first three quarters. Each statistic's limit is its 99.9% point on the last quarter."""
    early, late = np.split(history, [len(history) * 3 // 4])
    moving = np.ptp(early, axis=0) > 0
    scaler = StandardScaler().fit(early[:, moving])
    statistics = fit(scaler.transform(early[:, moving]))
    limits = np.quantile(statistics(scaler.transform(late[:, moving])), 0.999, axis=0)
    return lambda rows: _lasting((statistics(scaler.transform(rows[:, moving])) > limits).any(axis=1))


def _t2(x: np.ndarray) -> Judge:
    precision = np.linalg.pinv(np.atleast_2d(np.cov(x.T)), 1e-10, hermitian=True)
    return lambda rows: np.vecdot(rows @ precision, rows)[:, None]


def _t2_and_spe(x: np.ndarray) -> Judge:
    pca = PCA(0.9, svd_solver="full").fit(x)

    def statistics(rows: np.ndarray) -> np.ndarray:
        scores = pca.transform(rows)
        rest = rows - pca.inverse_transform(scores)
        return np.column_stack([scores**2 @ (1 / pca.explained_variance_), np.vecdot(rest, rest)])

    return statistics


def _fifth_neighbour(x: np.ndarray) -> Judge:
    search = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(_thinned(x, MOST_NEIGHBOURS))
    return lambda rows: search.kneighbors(rows)[0][:, -1:]


def _isolation(x: np.ndarray) -> Judge:
    forest = IsolationForest(random_state=0).fit(x)
    return lambda rows: -forest.score_samples(rows)[:, None]


HELD_OUT: dict[str, Callable[[np.ndarray], Judge]] = {
    "Each sensor's training range": training_range,
    "Hotelling T²": partial(_held_out, _t2),
    "PCA with T² and SPE": partial(_held_out, _t2_and_spe),
    "Fifth neighbour": partial(_held_out, _fifth_neighbour),
    "Isolation forest": partial(_held_out, _isolation),
}


def _in_sample(history: np.ndarray, fit: Callable[[np.ndarray], Judge], slack: float = 1.0) -> Judge:
    """An alarm wherever a statistic passes `slack` times its 99% point on the training rows."""
    scaler = StandardScaler().fit(history)
    scaled = scaler.transform(_thinned(history))
    statistics = fit(scaled)
    limits = slack * np.quantile(statistics(scaled), 0.99, axis=0)
    return lambda rows: (statistics(scaler.transform(rows)) > limits).any(axis=1)


def textbook_kpca(history: np.ndarray) -> Judge:
    """σ at the median distance, 95% of the variance, T² and SPE."""

    def fit(x: np.ndarray) -> Judge:
        gamma = 0.5 / np.median(pdist(x)) ** 2
        kpca, grand_mean = KernelPCA(kernel="rbf", gamma=gamma).fit(x), rbf_kernel(x, gamma=gamma).mean()
        kept = np.searchsorted(kpca.eigenvalues_.cumsum(), 0.95 * kpca.eigenvalues_.sum()) + 1

        def statistics(rows: np.ndarray) -> np.ndarray:
            squares = kpca.transform(rows)[:, :kept] ** 2
            whole = 1 - 2 * rbf_kernel(rows, x, gamma=gamma).mean(axis=1) + grand_mean
            return np.column_stack(
                [squares @ (len(x) / kpca.eigenvalues_[:kept]), whole - squares.sum(axis=1)]
            )

        return statistics

    return _in_sample(history, fit)


def hotelling(history: np.ndarray) -> Judge:
    """Full-covariance T², with its limit at 1.4 times the in-sample 99% point."""

    return _in_sample(history, _t2, slack=1.4)


def pyod_kpca(history: np.ndarray) -> Judge:
    """PyOD's defaults on standardised input, with a contamination of 1%."""
    from pyod.models.kpca import KPCA

    scaler = StandardScaler().fit(history)
    detector = KPCA(contamination=0.01).fit(scaler.transform(_thinned(history)))
    return lambda rows: detector.predict(scaler.transform(rows)) == 1
