"""Two moons: what kernel PCA scores when done right, with wrong centring, and with leakage.

Run it with `python examples/moons.py`.
"""

import numpy as np
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from kpcamon import KernelPCA

GAMMA = 15.0
train, train_labels = make_moons(200, noise=0.05, random_state=0)
test, test_labels = make_moons(200, noise=0.05, random_state=1)
# New data seldom comes in the training mix. Here, as when a machine stays in one mode, it is one moon.
test, test_labels = test[test_labels == 0], test_labels[test_labels == 0]

kpca = KernelPCA(2, gamma=GAMMA).fit(train)
classifier = LogisticRegression(C=100).fit(kpca.transform(train), train_labels)

# Right: new rows are centred with the training statistics.
print(f"accuracy, right: {classifier.score(kpca.transform(test), test_labels):.2f}")

# Wrong: centring new rows on their own mean removes the very thing that says which moon they are on.
kernel = rbf_kernel(test, train, gamma=GAMMA)
recentred = (kernel - kernel.mean(axis=0)) @ kpca.projection_.coefficients
print(f"accuracy, wrong centring: {classifier.score(recentred, test_labels):.2f}")


# Leakage: a model that saw the test rows reconstructs them too well, so an alarm limit set on them is too
# tight for the rows that really are new.
def false_alarms(seen: np.ndarray) -> float:
    monitor = KernelPCA(0.99, gamma=GAMMA).fit(seen)
    limit = np.quantile(monitor.spe(held_out), 0.99)
    return float(np.mean(monitor.spe(future) > limit))


held_out, _ = make_moons(200, noise=0.05, random_state=2)
future, _ = make_moons(5000, noise=0.05, random_state=3)
print(f"false alarms at a 1% limit, right: {false_alarms(train):.3f}")
print(f"false alarms at a 1% limit, leakage: {false_alarms(np.vstack([train, held_out])):.3f}")
