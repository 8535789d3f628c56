"""A spiral hidden in 100 dimensions: how well ten components give the position along it.

Run it with `python examples/spiral.py`.
"""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from kpcamon import KernelPCA

rng = np.random.default_rng(0)
angle = rng.uniform(np.pi, 5 * np.pi, 2000)  # two turns
flat = np.column_stack([angle * np.cos(angle), angle * np.sin(angle)])
plane, _ = np.linalg.qr(rng.normal(size=(100, 2)))
x = flat @ plane.T + rng.normal(scale=0.05, size=(2000, 100))

# PCA finds the plane, but no straight line in it follows the spiral. The kernel's components bend with it.
for name, reducer in (("PCA", PCA(10)), ("KPCA", KernelPCA(10))):
    model = make_pipeline(reducer, LinearRegression()).fit(x[:1500], angle[:1500])
    print(f"R² of the position on held-out rows, {name}: {model.score(x[1500:], angle[1500:]):.2f}")
