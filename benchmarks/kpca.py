"""kpcamon.KernelPCA beside scikit-learn: transform, exact fit, Nyström fit, and a classifier downstream."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn import decomposition
from sklearn.datasets import make_classification
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.table import Row, cpu_seconds, main
from kpcamon.training.kpca.transformer import KernelPCA
from kpcamon.training.kpca.width import median_distance, rbf
from kpcamon_agent.core.arrays import Floats, Ints

COMPONENTS = 20
# A solver is as accurate as ours if its scores are this close, as a share of the largest score.
SAME_SCORES = 1e-6


def plant(rows: int, sensors: int) -> tuple[Floats, Floats]:
    """Noisy sensors that saturate, driven by eight hidden causes, and those causes."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(rows, 8))
    x = np.tanh(causes @ rng.normal(scale=0.5, size=(8, sensors)))
    x += rng.normal(scale=0.1, size=x.shape)
    return x, causes


def race(ours: Callable[[], object], rival: Callable[[], object], rounds: int) -> tuple[float, float]:
    """Median CPU seconds of each, taking turns so that a busy spell slows both."""
    taken = [(cpu_seconds(ours, 1), cpu_seconds(rival, 1)) for _ in range(rounds)]
    first, second = np.median(taken, axis=0)
    return float(first), float(second)


def versus(work: str, ours: float, rival: float, name: str, unit: str = "s") -> Row:
    factor = {"s": 1, "ms": 1e3, "µs": 1e6}[unit]
    mine = f"{ours * factor:.3g} {unit}, {rival / ours:.1f}×"
    return Row(work, mine, f"{name} {rival * factor:.3g} {unit}")


def transforms(quick: bool) -> Iterator[Row]:
    x, _ = plant(10_500, 52)
    train, new = x[:500], x[500:]
    ours = KernelPCA(COMPONENTS).fit(train)
    rival = decomposition.KernelPCA(COMPONENTS, kernel="rbf", gamma=ours.gamma_).fit(train)
    rounds = 3 if quick else 15
    singles = [new[i : i + 1] for i in range(200)]
    times = race(
        lambda: list(map(ours.transform, singles)), lambda: list(map(rival.transform, singles)), rounds
    )
    yield versus("`transform`, one row", times[0] / 200, times[1] / 200, "scikit-learn", "µs")
    times = race(lambda: ours.transform(new), lambda: rival.transform(new), rounds)
    yield versus("`transform`, 10,000 rows", *times, "scikit-learn", "ms")


def exact_fit(rows: int, sensors: int, rounds: int) -> Row:
    x, _ = plant(rows, sensors)
    gamma = rbf(median_distance(x)).gamma
    ours = KernelPCA(COMPONENTS, gamma=gamma, method="exact")
    scores = ours.fit(x).transform(x[:200])
    accurate = []
    # The dense solver is left out: at these sizes it takes several times as long as ARPACK.
    for solver in ("arpack", "randomized"):
        rival = decomposition.KernelPCA(
            COMPONENTS, kernel="rbf", gamma=gamma, eigen_solver=solver, random_state=0
        )
        times = race(partial(ours.fit, x), partial(rival.fit, x), rounds)
        if np.abs(np.abs(rival.transform(x[:200])) - np.abs(scores)).max() <= SAME_SCORES * scores.max():
            accurate.append((times, solver))
    times, solver = min(accurate, key=lambda result: result[0][1])
    return versus(f"Exact fit, {rows:,} × {sensors}", *times, f"scikit-learn ({solver})")


def peak_mebibytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def nystroem_fit(rows: int) -> Iterator[Row]:
    x, _ = plant(rows, 52)
    gamma = rbf(median_distance(x)).gamma
    ours = partial(KernelPCA(COMPONENTS, gamma=gamma, method="nystroem", n_anchors=512).fit, x)
    steps = Nystroem(gamma=gamma, n_components=512, random_state=0), decomposition.PCA(COMPONENTS)
    rival = partial(make_pipeline(*steps).fit, x)
    work, name = f"Nyström fit, {rows:,} × 52, 512 anchors", "`Nystroem` + `PCA`"
    yield versus(work, *race(ours, rival, 1), name)
    mine, theirs = (x.nbytes / 2**20 + peak_mebibytes(fit) for fit in (ours, rival))
    memory = f"{mine:,.0f} MiB, {mine / theirs:.1%}"
    yield Row(f"{work}: peak memory with the input", memory, f"{name} {theirs:,.0f} MiB")


def wide_sets(rows: int, sensors: int) -> Iterator[tuple[str, Floats, Ints]]:
    """Four classes in wide data: with little noise to remove, and with half the columns pure noise."""
    x, causes = plant(rows, sensors)
    yield "clean sensors", x, (causes[:, 0] > 0) + 2 * (causes[:, 1] + causes[:, 2] > 0)
    x, labels = make_classification(
        rows, sensors, n_informative=15, n_redundant=sensors // 2, n_classes=4, random_state=0
    )
    yield "`make_classification`", scale(x), labels


def downstream(data: str, x: Floats, labels: Ints, cut: int) -> Iterator[Row]:
    """Time to train a classifier on the rows before `cut` and to predict the rest."""
    reducer = KernelPCA(COMPONENTS)
    reducing = cpu_seconds(lambda: reducer.fit(x[:cut]).transform(x[cut:]), 1)
    reduced = reducer.transform(x)

    def trial(classifier: SVC, table: Floats) -> tuple[float, float]:
        start = time.process_time()
        accuracy = classifier.fit(table[:cut], labels[:cut]).score(table[cut:], labels[cut:])
        return time.process_time() - start, accuracy

    for name, classifier in (("k-NN", KNeighborsClassifier()), ("SVM", SVC())):
        (ours, kept), (raw, had) = trial(classifier, reduced), trial(classifier, x)
        yield Row(
            f"{name}, {data}, {cut:,} × {x.shape[1]:,} reduced to {COMPONENTS} in {reducing:.2g} s",
            f"{ours:.3g} s, {raw / ours:.0f}×, accuracy {kept:.1%}",
            f"unreduced {raw:.3g} s, accuracy {had:.1%}",
        )


def rows(quick: bool) -> Iterator[Row]:
    shrink = 10 if quick else 1
    with threadpool_limits(1):  # idle BLAS threads spin, which would count as CPU time
        yield from transforms(quick)
        yield exact_fit(3000 // shrink, 800, rounds=5)
        yield exact_fit(9000 // shrink, 50, rounds=3)
        yield from nystroem_fit(1_000_000 // shrink**2)
        for data, x, labels in wide_sets(7000 // shrink, 2000):
            yield from downstream(data, x, labels, cut=5000 // shrink)


if __name__ == "__main__":
    main(rows)
