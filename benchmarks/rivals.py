"""The detectors that an engineer would otherwise reach for. Each maps (history, new rows) to alarms."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA, KernelPCA
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler

Judge = Callable[[np.ndarray], np.ndarray]
MOST_ROWS = 1500  # a longer history is thinned, since an exact kernel fit takes n³


def _in_sample(history: np.ndarray, fit: Callable[[np.ndarray], Judge], slack: float = 1.0) -> Judge:
    """An alarm wherever a statistic passes `slack` times its 99% point on the training rows."""
    scaler = StandardScaler().fit(history)
    scaled = scaler.transform(history[:: -(-len(history) // MOST_ROWS)])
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

    def fit(x: np.ndarray) -> Judge:
        pca = PCA(whiten=True).fit(x)
        return lambda rows: np.square(pca.transform(rows)).sum(axis=1, keepdims=True)

    return _in_sample(history, fit, slack=1.4)


def pyod_kpca(history: np.ndarray) -> Judge:
    """PyOD's defaults on standardised input, with a contamination of 1%."""
    from pyod.models.kpca import KPCA

    scaler = StandardScaler().fit(history)
    detector = KPCA(contamination=0.01).fit(scaler.transform(history[:: -(-len(history) // MOST_ROWS)]))
    return lambda rows: detector.predict(scaler.transform(rows)) == 1
