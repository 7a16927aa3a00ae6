"""LinearSVC and LinearSVR. As in LIBLINEAR, the intercept is penalised too."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array

import fenchelsvm as fs
from fenchelsvm.fit.checks import checked_labels
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.kernels.matrices import Array, Matrix, dense
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.svm import inputs
from fenchelsvm.svm.fitting import Settings
from fenchelsvm.svm.kernel_base import as_sparse
from fenchelsvm.svm.parameters import LINEAR, check, check_parameters, declare, one_of
from fenchelsvm.svm.saving import SavesModel

if TYPE_CHECKING:
    from fenchelsvm.fit.model import Model

    Fitted = tuple[Model, Array, Array]

# LIBLINEAR needs this limit in order to end. Our solvers end by themselves and count
# other steps, so only a lower limit, which must be meant, is applied.
DEFAULT_MAX_ITER = 1000


class _LinearEstimator(SavesModel, BaseEstimator):
    C: float
    tol: float
    loss: str
    dual: Any
    fit_intercept: bool
    intercept_scaling: float
    max_iter: int
    verbose: Any
    n_jobs: int | None
    coef_: Any
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _settings(self) -> Settings:
        limit = self.max_iter if self.max_iter < DEFAULT_MAX_ITER else None
        return Settings(
            self.tol, self.n_jobs, max_iter=limit, verbose=bool(self.verbose)
        )

    def _check_combination(self, penalty: str) -> None:
        """What scikit-learn refuses is refused, so that code can move both ways."""
        is_smooth = self.loss.startswith("squared")
        if penalty == "l1" and not is_smooth:
            remedy = "use loss='squared_hinge', or declare the problem yourself"
        elif self.dual != "auto" and (penalty == "l1" if self.dual else not is_smooth):
            remedy = "use dual='auto'"
        else:
            return
        raise ValueError(
            f"Unsupported set of arguments: penalty='{penalty}' with "
            f"loss='{self.loss}' and dual={self.dual}; {remedy}"
        )

    def _lam(self, is_squared: bool) -> float:
        """The library's squared losses have a factor ½ that scikit-learn's lack."""
        return (0.5 if is_squared else 1.0) / self.C

    def _ridge_problem(self, loss: Any, lam: float, **strategy: Any) -> Any:
        regularizer = fs.L2(lam)
        if self.fit_intercept:
            regularizer += fs.BiasPenalty(lam / self.intercept_scaling**2)
        operator = fs.Affine(fs.Linear(), bias=bool(self.fit_intercept), **strategy)
        return fs.Problem(regularizer, operator, loss)

    def _keep(self, model: Model, coef: Array, intercept: Array) -> None:
        self.coef_ = np.asfortranarray(coef)  # or a sparse X @ coef_.T would copy it
        self.intercept_ = intercept if self.fit_intercept else 0.0
        self.problem_, self.certificate_ = model.problem, model.certificate
        self.n_iter_ = max(1, *model._record.steps)
        self._keep_outline(model)
        self._settings().report(model)

    def _fields(self) -> dict[str, Any]:
        w = np.atleast_2d(dense(self.coef_)).T
        bias = np.zeros(w.shape[1]) + self.intercept_
        if isinstance(self.problem_.loss, fs.CrammerSinger) and len(bias) == 1:
            w, bias = w * [-0.5, 0.5], bias * [-0.5, 0.5]
        record = self._outline._record
        return {
            "n_features": len(w),
            "bias": bias if len(bias) > 1 else float(bias[0]),
            "_predictor": Hyperplane(w if len(bias) > 1 else w[:, 0]),
            "_record": replace(record, squared_norm=record.lam * np.nan),
        }

    def _decisions(self, X: Any) -> Array:
        inputs.require_fitted(self, "coef_")
        X, w = inputs.query_features(self, X), self.coef_.T
        if not isinstance(w, np.ndarray):  # after sparsify()
            return dense(X @ w) + self.intercept_
        with nullcontext() if self.n_jobs is None else using_threads(self.n_jobs):
            return Hyperplane(w).scores(X) + self.intercept_


@declare(LINEAR, loss=one_of("hinge", "squared_hinge"))
class LinearSVC(ClassifierMixin, _LinearEstimator):
    """A linear classifier for many rows, one against the rest or by Crammer–Singer.

    The parameters and attributes are those of `sklearn.svm.LinearSVC`, with `n_jobs`,
    `problem_` and `certificate_`. Under `penalty="l1"`, `problem_` is for X with one
    more column, whose constant value is `intercept_scaling`.
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: Any = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: Any = 0,
        random_state: Any = None,
        max_iter: int = DEFAULT_MAX_ITER,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.loss, self.dual = penalty, loss, dual
        self.tol, self.C = tol, C
        self.multi_class, self.class_weight = multi_class, class_weight
        self.fit_intercept, self.intercept_scaling = fit_intercept, intercept_scaling
        self.verbose, self.random_state = verbose, random_state
        self.max_iter, self.n_jobs = max_iter, n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A weight counts as that many copies of its row."""
        check_parameters(self)
        X = inputs.training_features(self, X)
        labels = inputs.Labels(self, y, sample_weight, X.shape[0], self.class_weight)
        self.classes_ = labels.classes
        if self.multi_class == "crammer_singer":
            self._keep(*self._fit_jointly(X, labels))
        else:
            self._check_combination(self.penalty)
            self._keep(*self._fit_each(X, labels))
        return self

    def _fit_jointly(self, X: Matrix, labels: inputs.Labels) -> Fitted:
        problem = self._ridge_problem(fs.CrammerSinger(), self._lam(False))
        model = self._settings().solve(problem, X, labels.ranks, labels.weights)
        coef, intercept = model.w.T, model.bias
        if len(labels.classes) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        return model, coef, intercept

    def _fit_each(self, X: Matrix, labels: inputs.Labels) -> Fitted:
        """As in LIBLINEAR, a class's weight counts only in its own problem."""
        is_squared = self.loss == "squared_hinge"
        loss = fs.SquaredHinge() if is_squared else fs.Hinge()
        lam, is_binary = self._lam(is_squared), len(labels.classes) == 2
        strategy: dict[str, Any] = {} if is_binary else {"multiclass": "ovr"}
        if self.penalty == "l2":
            problem = self._ridge_problem(loss, lam, **strategy)
        else:
            operator = fs.Affine(fs.Linear(), bias=False, **strategy)
            problem = fs.Problem(fs.L1(lam), operator, loss)
        extended = self.penalty == "l1" and self.fit_intercept
        X = _with_constant(X, self.intercept_scaling) if extended else X
        rest = None if is_binary or self.class_weight is None else labels.sample_weights
        given = problem, X, labels.ranks, labels.weights
        model = self._settings().solve(*given, rest_weights=rest)
        coef = np.atleast_2d(model.w.T)
        if extended:
            return model, coef[:, :-1], coef[:, -1] * self.intercept_scaling
        return model, coef, np.atleast_1d(model.bias)

    def decision_function(self, X: Any) -> Array:
        """Positive for `classes_[1]`; with more classes, a score for each."""
        decisions = self._decisions(X)
        return decisions.ravel() if decisions.shape[1:] == (1,) else decisions

    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        scores = self.decision_function(X)
        ranks = scores.argmax(axis=1) if scores.ndim > 1 else scores > 0
        return self.classes_[ranks.astype(np.intp)]

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        inputs.require_fitted(self, "coef_")
        self.coef_ = as_sparse(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        inputs.require_fitted(self, "coef_")
        self.coef_ = dense(self.coef_)
        return self


def _with_constant(X: Matrix, value: float) -> Matrix:
    column = np.full((X.shape[0], 1), float(value))
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(column)], format="csr")
    return np.hstack([X, column])


@declare(LINEAR, loss=one_of("epsilon_insensitive", "squared_epsilon_insensitive"))
class LinearSVR(RegressorMixin, _LinearEstimator):
    """Linear support vector regression for many rows.

    The parameters and attributes are those of `sklearn.svm.LinearSVR`, with `n_jobs`,
    `problem_` and `certificate_`. `tol` is relative to the targets' spread.
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: Any = "auto",
        verbose: Any = 0,
        random_state: Any = None,
        max_iter: int = DEFAULT_MAX_ITER,
        n_jobs: int | None = None,
    ) -> None:
        self.epsilon, self.loss, self.dual = epsilon, loss, dual
        self.tol, self.C = tol, C
        self.fit_intercept, self.intercept_scaling = fit_intercept, intercept_scaling
        self.verbose, self.random_state = verbose, random_state
        self.max_iter, self.n_jobs = max_iter, n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A weight counts as that many copies of its row."""
        check_parameters(self)
        self._check_combination("l2")
        X = inputs.training_features(self, X)
        y = inputs.targets(self, y, X.shape[0])
        weights = inputs.sample_weights(sample_weight, X.shape[0])
        is_squared = self.loss == "squared_epsilon_insensitive"
        kind = fs.SquaredEpsilonInsensitive if is_squared else fs.EpsilonInsensitive
        problem = self._ridge_problem(kind(float(self.epsilon)), self._lam(is_squared))
        model = self._settings().solve(problem, X, y, weights)
        self._keep(model, model.w, np.array([model.bias]))
        return self

    def predict(self, X: Any) -> Array:
        """The predicted target of each row."""
        return self._decisions(X)


def l1_min_c(
    X: Any,
    y: Any,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C up to which an l1-penalised classifier has no weight but zero.

    Zero is optimal while C times the slope of the summed loss there is at most 1 in
    every coordinate. `loss="log"` gives the bound for logistic regression.
    """
    check(one_of("squared_hinge", "log"), loss, "loss", "l1_min_c")
    given = {"fit_intercept": fit_intercept, "intercept_scaling": intercept_scaling}
    for name, value in given.items():
        check(LINEAR[name], value, name, "l1_min_c")
    X = check_array(X, accept_sparse="csr", dtype=np.float64)
    y = checked_labels(y, "y", X.shape[0])
    sides = np.where(y[:, None] == np.unique(y), 1.0, -1.0)
    steepest = np.abs(X.T @ sides).max()
    if fit_intercept:
        steepest = max(steepest, intercept_scaling * np.abs(sides.sum(axis=0)).max())
    if steepest == 0:
        raise ValueError(
            "every C gives the weights zero on these data, since no feature's sum "
            "differs between a class and the rest"
        )
    return float(1 / (steepest * (2.0 if loss == "squared_hinge" else 0.5)))
