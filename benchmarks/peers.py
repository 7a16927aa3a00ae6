"""The entrants of a race, each at its best settings, and a referee for accuracy."""

from dataclasses import dataclass
from importlib.util import find_spec
from itertools import combinations

import numpy as np
from scipy import sparse
from sklearn import svm as sklearn_svm
from sklearn.metrics.pairwise import pairwise_kernels

from fenchelsvm import svm as our_svm

CACHE_MB = 4000
SPARSE_BELOW = 0.25  # the density under which scikit-learn is faster on CSR
DENSE_VALUES = 2e7
LIBSVM_TYPES = {"SVC": 0, "NuSVC": 1, "OneClassSVM": 2, "SVR": 3, "NuSVR": 4}
LIBSVM_FLAGS = {"C": "c", "gamma": "g", "epsilon": "p", "nu": "n", "degree": "d"}


@dataclass(frozen=True)
class Entrant:
    """`prepare` puts data into the layout that suits it, outside the timing."""

    make: object
    prepare: object = lambda X: X


class _Libsvm:
    """libsvm-official behind fit and predict. Its data conversion is compiled."""

    def __init__(self, case):
        given = case.parameters
        flags = [
            f"-{LIBSVM_FLAGS[k]} {v}" for k, v in given.items() if k in LIBSVM_FLAGS
        ]
        kernel = f"-t 1 -r {given['coef0']}" if "degree" in given else "-t 2"
        self.options = f"-s {LIBSVM_TYPES[case.estimator]} {kernel} -m {CACHE_MB} -q "
        self.options += " ".join(flags)

    def fit(self, X, y):
        from libsvm.svmutil import svm_train

        self.model = svm_train(y, X, self.options)
        return self

    def predict(self, X):
        from libsvm.svmutil import svm_predict

        return np.array(svm_predict([], X, self.model, "-q")[0])


def _csr(X):
    return sparse.csr_matrix(X)


def _dense(X):
    return X.toarray() if sparse.issparse(X) else X


def entrants(case, X, n_jobs=None):
    """Ours first. It gets the data as they are."""
    options, name = dict(case.parameters), case.estimator
    found = {"ours": Entrant(lambda: getattr(our_svm, name)(**options, n_jobs=n_jobs))}
    stored = X.nnz if sparse.issparse(X) else np.count_nonzero(X)
    layout = _csr if stored < SPARSE_BELOW * np.prod(X.shape) else _dense
    if name == "LinearSVC":  # by default it gives up long before it reaches its tol
        liblinear = {**options, "max_iter": 10**7, "dual": True, "random_state": 0}
        found["scikit-learn"] = Entrant(
            lambda: sklearn_svm.LinearSVC(**liblinear), _csr
        )
        return found
    theirs = {**options, "cache_size": CACHE_MB}
    found["scikit-learn"] = Entrant(
        lambda: getattr(sklearn_svm, name)(**theirs), layout
    )
    if find_spec("libsvm"):
        found["LIBSVM"] = Entrant(lambda: _Libsvm(case), _csr)
    if find_spec("sklearnex") and name != "OneClassSVM":
        from sklearnex import svm as intel

        layouts = {"": _csr if sparse.issparse(X) else _dense}
        if sparse.issparse(X) and np.prod(X.shape) < DENSE_VALUES:
            layouts[" dense"] = _dense
        for bits in 32, 64:
            for label, put in layouts.items():
                found[f"intelex f{bits}{label}"] = Entrant(
                    lambda: getattr(intel, name)(**theirs),
                    lambda X, put=put, bits=bits: put(X).astype(f"float{bits}"),
                )
    return found


def violation(case, model, X, y):
    """The violation of a fitted SVC or SVR in float64, by numpy and scikit-learn alone.

    With many classes it is that of the first pairs.
    """
    given, C = case.parameters, case.parameters["C"]
    dual = _dense(model.dual_coef_).astype(np.float64)
    if case.estimator == "SVR":
        a = np.zeros(len(y))
        a[model.support_] = dual[0]
        return _violation(given, X, y, a, -C, C, given["epsilon"])
    worst, ranks = 0.0, np.searchsorted(model.classes_, y)
    for first, second in list(combinations(range(len(model.classes_)), 2))[:10]:
        a, own = np.zeros(len(y)), ranks[model.support_]
        a[model.support_] = np.abs(
            np.where(own == first, dual[second - 1], dual[first])
        )
        rows = np.flatnonzero((ranks == first) | (ranks == second))
        sign = np.where(ranks[rows] == second, 1.0, -1.0)
        box = np.minimum(C * sign, 0), np.maximum(C * sign, 0)
        worst = max(worst, _violation(given, X[rows], sign, sign * a[rows], *box, 0.0))
    return worst


def _violation(given, X, y, a, lower, upper, eps):
    kernel = {k: v for k, v in given.items() if k in ("gamma", "degree", "coef0")}
    support, g = np.flatnonzero(a), y.astype(np.float64)
    if np.prod(X.shape) < DENSE_VALUES:
        X = _dense(X)
    vectors, step = X[support], 2**19 // len(support) + 64
    for top in range(0, len(y), step):
        K = pairwise_kernels(
            X[top : top + step], vectors, given.get("kernel", "rbf"), **kernel
        )
        g[top : top + step] -= K @ a[support]
    dust = 1e-6 * given["C"]  # float32 peers miss the bounds by rounding
    below = (g - np.where(a >= -dust, eps, -eps))[a < upper - dust]
    above = (g - np.where(a > dust, eps, -eps))[a > lower + dust]
    return float(below.max() - above.min())


def linear_objective(case, model, X, y):
    """LIBLINEAR's primal objective, summed over the classes."""
    signs = np.where(y[:, None] == model.classes_, 1.0, -1.0)[:, -len(model.coef_) :]
    hinge = np.maximum(0, 1 - signs * (X @ model.coef_.T + model.intercept_))
    losses = hinge if case.parameters["loss"] == "hinge" else hinge**2
    ridge = np.square(model.coef_).sum() + np.square(model.intercept_).sum()
    return float(ridge / 2 + case.parameters["C"] * losses.sum())
