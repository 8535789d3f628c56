"""Kernel PCA as a scikit-learn transformer."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from kpcamon.training.kpca.fit import approximation_error, fit_projection
from kpcamon.training.kpca.width import diagnose, median_distance, rbf
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kpca.kernels import Kernel
from kpcamon_agent.core.kpca.projection import Method

# The kernel matrix of this many rows takes up to 800 MB.
MOST_EXACT_ROWS = 10_000
# Input with more features is very wide, and is first reduced if few directions hold nearly all of it.
WIDE = 1000
WIDE_COMPONENTS = 256
WIDE_SHARE = 0.99
# Components are kept down to rounding, as scikit-learn keeps them.
FLOOR = 1e-14


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) >= 1


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_amount(value: Any) -> bool:
    return value is None or _is_count(value) or (_is_finite(value) and 0 < value <= 1)


def _is_word(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


_AMOUNT = "a count from 1, a share above 0 and up to 1.0, or None"
_KERNELS = ("rbf", "linear", "poly", "polynomial", "sigmoid")
_METHODS = ("auto", *get_args(Method))
_ALLOWED: dict[str, tuple[Callable[[Any], bool], str]] = {
    "n_components": (_is_amount, _AMOUNT),
    "kernel": (lambda value: _is_word(value, *_KERNELS), f"one of {_KERNELS}"),
    "gamma": (lambda value: value is None or (_is_finite(value) and value > 0), "above 0, or None"),
    "method": (lambda value: _is_word(value, *_METHODS), f"one of {_METHODS}"),
    "n_anchors": (_is_count, "a count from 1"),
    "degree": (_is_count, "a count from 1"),
    "coef0": (_is_finite, "a finite number"),
    "linear_components": (lambda value: _is_word(value, "auto") or _is_amount(value), f"'auto', {_AMOUNT}"),
}


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Kernel principal component analysis (Schölkopf, Smola and Müller, 1998). Scores are float64.

    Parameters
    ----------
    n_components : int, float or None
        A count, a share of the variance in feature space, or None for all that have any variance.
    kernel : "rbf", "linear", "poly" (or "polynomial") or "sigmoid"
        The measure of how alike two rows are.
    gamma : float or None
        None is 1/2σ² with σ the median distance between rows for "rbf", and else 1/n_features.
    method : "auto", "exact", "nystroem" or "random_features"
        "auto" is exact up to 10,000 rows, and Nyström beyond. Random features need the RBF kernel.
    n_anchors : int
        The most Nyström anchors, or the number of random features.
    degree, coef0 : int, float
        Of the polynomial kernel (γ x·y + coef0)^degree and the sigmoid kernel tanh(γ x·y + coef0).
    linear_components : "auto", int, float or None
        Linear PCA before the kernel, by count or by share of the variance. "auto" uses it only with an
        approximate method and the RBF kernel, on over 1,000 features of which 256 directions hold 99%.
    random_state : int, RandomState or None
        Seeds the choice of anchors or random features, and the linear step.

    Attributes
    ----------
    eigenvalues_, explained_variance_, explained_variance_ratio_ : (n_components_,)
        The eigenvalues λ of the centred kernel matrix, λ/n, and that as a share of the total.
    n_components_, gamma_, method_ : what was chosen
    linear_mean_, linear_axes_ : (n_features,) and (n_features, R), or None without the linear step
    projection_ : the fitted Projection
    """

    method_: Method
    linear_mean_: Any
    linear_axes_: Floats | None

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        kernel: str = "rbf",
        gamma: float | None = None,
        method: Method | Literal["auto"] = "auto",
        n_anchors: int = 512,
        degree: int = 3,
        coef0: float = 1.0,
        linear_components: int | float | str | None = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.method = method
        self.n_anchors = n_anchors
        self.degree = degree
        self.coef0 = coef0
        self.linear_components = linear_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the components.

        Parameters
        ----------
        X : array-like (n_samples, n_features)
            The training rows.
        y : ignored
            scikit-learn's pipelines pass it.
        """
        for name, (allows, wanted) in _ALLOWED.items():
            if not allows(value := getattr(self, name)):
                raise ValueError(
                    f"The {name!r} parameter of KernelPCA must be {wanted}. Got {value!r} instead."
                )
        if self.method == "random_features" and self.kernel != "rbf":
            raise ValueError(f"method='random_features' needs kernel='rbf', not {self.kernel!r}")
        x = validate_data(self, X, dtype=np.float64)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        by_size: Method = "exact" if len(x) <= MOST_EXACT_ROWS else "nystroem"
        self.method_ = by_size if self.method == "auto" else self.method
        self.linear_mean_, self.linear_axes_ = self._fit_linear(x, seed)
        x = self._reduced(x)
        asked = self.n_components or len(x)
        fitted = self.projection_ = fit_projection(
            x,
            self._kernel(x),
            components=int(asked) if isinstance(asked, Integral) else float(asked),
            method=self.method_,
            n_anchors=self.n_anchors,
            seed=seed,
            floor=FLOOR,
        )
        # A count fixes the width of the output, as in scikit-learn: components with no variance are 0.
        counted = isinstance(self.n_components, Integral)
        self.n_components_ = min(int(asked), len(x)) if counted else fitted.n_components
        self.gamma_ = fitted.kernel.gamma
        self.explained_variance_ = self._padded(fitted.variances)
        self.explained_variance_ratio_ = self._padded(fitted.explained)
        self.eigenvalues_ = self.explained_variance_ * len(x)
        return self

    def transform(self, X: Any) -> Floats:
        """Scores (n_samples, n_components_).

        Parameters
        ----------
        X : array-like (n_samples, n_features)
            Rows with the features that `fit` was given.
        """
        x = self._reduced(self._checked(X))
        return self._padded(self.projection_.transform(x))

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """Fit, and give the scores of the training rows.

        Parameters
        ----------
        X : array-like (n_samples, n_features)
            The training rows.
        y : ignored
            scikit-learn's pipelines pass it.
        """
        fitted = self.fit(X).projection_
        if fitted.method != "exact":
            return self.transform(X)
        return self._padded(fitted.coefficients) * self.eigenvalues_  # K A = A λ, so K is not needed again

    def t2(self, X: Any) -> Floats:
        """Hotelling's T² (n_samples,): the squared scores over their training variances, summed.

        Parameters
        ----------
        X : array-like (n_samples, n_features)
            Rows with the features that `fit` was given.
        """
        x = self._reduced(self._checked(X))
        return self.projection_.project(x)[1]

    def spe(self, X: Any) -> Floats:
        """The squared distance (n_samples,) in feature space between each row and its projection.

        Parameters
        ----------
        X : array-like (n_samples, n_features)
            Rows with the features that `fit` was given.
        """
        x = self._checked(X)
        reduced = self._reduced(x)
        kernel = self.projection_.kernel
        spe = self.projection_.project(reduced)[2]
        if self.linear_axes_ is None:
            return spe
        # What the linear step drops counts too, or a fault in a dropped direction would go unseen.
        moved = x - self.linear_mean_
        if kernel.kind == "rbf":
            dropped = -2 * np.expm1(-kernel.gamma * (np.vecdot(moved, moved) - np.vecdot(reduced, reduced)))
        else:
            dropped = kernel.diagonal(moved) - kernel.diagonal(reduced)
        return np.asarray(spe + np.maximum(dropped, 0.0))

    def approximation_error(self, X: Any) -> float:
        """The relative error of the method's centred kernel matrix on up to 1,000 rows of X.

        Parameters
        ----------
        X : array-like (n_samples, n_features)
            Rows with the features that `fit` was given.
        """
        x = self._reduced(self._checked(X))
        return approximation_error(self.projection_, x)

    def diagnose(self, X: Any) -> str | None:
        """A plain sentence if gamma makes the kernel nearly constant or nearly the identity on X.

        Parameters
        ----------
        X : array-like (n_samples, n_features)
            Rows with the features that `fit` was given.
        """
        x = self._reduced(self._checked(X))
        return diagnose(self.projection_.kernel, x)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _kernel(self, x: Floats) -> Kernel:
        if self.kernel == "rbf" and self.gamma is None:
            return rbf(median_distance(x))
        kind: Any = "polynomial" if self.kernel == "poly" else self.kernel
        return Kernel(kind, float(self.gamma or 1 / x.shape[1]), int(self.degree), float(self.coef0))

    def _fit_linear(self, x: Floats, seed: int) -> tuple[Floats, Floats] | tuple[None, None]:
        asked = self.linear_components
        if asked == "auto":
            # Whoever asks for the exact method, or makes every row an anchor, gets the exact answer.
            approximate = self.method_ != "exact" and len(x) > max(self.n_anchors, WIDE_COMPONENTS)
            if not (approximate and self.kernel == "rbf" and x.shape[1] > WIDE):
                return None, None
            pca = PCA(WIDE_COMPONENTS, random_state=seed).fit(x[:: math.ceil(len(x) / MOST_EXACT_ROWS)])
            count = int(np.searchsorted(np.cumsum(pca.explained_variance_ratio_), WIDE_SHARE)) + 1
            return (pca.mean_, pca.components_[:count].T.copy()) if count <= WIDE_COMPONENTS else (None, None)
        if asked is None:
            return None, None
        everything = isinstance(asked, float) and asked == 1
        pca = PCA(None if everything else asked, random_state=seed).fit(x)
        return pca.mean_, pca.components_.T

    def _checked(self, X: Any) -> Floats:
        """X as finite float64 rows. scikit-learn's checks take many times longer than scoring one row,
        so an array that plainly passes them is let through."""
        if (
            type(X) is np.ndarray
            and X.dtype == np.float64
            and X.ndim == 2
            and "projection_" in self.__dict__
            and "feature_names_in_" not in self.__dict__
            and X.shape[1] == self.n_features_in_
            and len(X)
            and math.isfinite(np.vdot(X, X))
        ):
            return X
        check_is_fitted(self, "projection_")
        checked: Floats = validate_data(self, X, dtype=np.float64, reset=False)
        return checked

    def _reduced(self, x: Floats) -> Floats:
        return x if self.linear_axes_ is None else (x - self.linear_mean_) @ self.linear_axes_

    def _padded(self, values: Floats) -> Floats:
        missing = self.n_components_ - values.shape[-1]
        if not missing:
            return np.ascontiguousarray(values)
        return np.concatenate([values, np.zeros((*values.shape[:-1], missing))], axis=-1)
