"""LinearSVC and LinearSVR. As in LIBLINEAR, the intercept is penalised too."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array

import fenchelsvm as fs
from fenchelsvm.fit.certificate import combined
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

# LIBLINEAR needs this limit in order to end. Our solvers end by themselves and count
# other steps, so only a lower limit, which must be meant, is applied.
DEFAULT_MAX_ITER = 1000
WORTH_THREADS = 50_000  # stored values; smaller fits mostly hold the interpreter lock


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

    def _ridge_problem(self, loss: Any, lam: float) -> Any:
        regularizer = fs.L2(lam)
        if self.fit_intercept:
            regularizer += fs.BiasPenalty(lam / self.intercept_scaling**2)
        operator = fs.Affine(fs.Linear(), bias=bool(self.fit_intercept))
        return fs.Problem(regularizer, operator, loss)

    def _keep(self, models: Sequence[Model], coef: Array, intercept: Array) -> None:
        self.coef_ = np.asfortranarray(coef)  # or a sparse X @ coef_.T would copy it
        self.intercept_ = intercept if self.fit_intercept else 0.0
        self.problem_ = models[0].problem
        self._keep_outline(max(models, key=lambda m: m.certificate.violation))
        self.certificate_ = combined([model.certificate for model in models])
        self.n_iter_ = max(1, *(sum(model._record.steps) for model in models))
        self._settings().report(max(models, key=lambda m: m.certificate.violation))

    def _fields(self) -> dict[str, Any]:
        w = np.atleast_2d(dense(self.coef_)).T
        bias, outline = np.zeros(w.shape[1]) + self.intercept_, self._outline
        problem, record, count = outline.problem, outline._record, 1
        if isinstance(problem.loss, fs.CrammerSinger):
            if len(bias) == 1:
                w, bias = w * [-0.5, 0.5], bias * [-0.5, 0.5]
        elif (count := len(bias)) > 1:
            problem = problem.replace(
                operator=problem.operator.replace(multiclass="ovr")
            )
        unknown = np.full(count, np.nan)
        return {
            "problem": problem,
            "n_features": len(w),
            "bias": bias if len(bias) > 1 else float(bias[0]),
            "_predictor": Hyperplane(w if len(bias) > 1 else w[:, 0]),
            "_record": replace(
                record, lam=record.lam.repeat(count), squared_norm=unknown
            ),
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

    def _fit_jointly(
        self, X: Matrix, labels: inputs.Labels
    ) -> tuple[list[Model], Array, Array]:
        problem = self._ridge_problem(fs.CrammerSinger(), self._lam(False))
        model = self._settings().solve(problem, X, labels.ranks, labels.weights)
        coef, intercept = model.w.T, model.bias
        if len(labels.classes) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        return [model], coef, intercept

    def _fit_each(
        self, X: Matrix, labels: inputs.Labels
    ) -> tuple[list[Model], Array, Array]:
        is_squared = self.loss == "squared_hinge"
        loss = fs.SquaredHinge() if is_squared else fs.Hinge()
        lam = self._lam(is_squared)
        if self.penalty == "l2":
            problem = self._ridge_problem(loss, lam)
        else:
            problem = fs.Problem(fs.L1(lam), fs.Affine(fs.Linear(), bias=False), loss)
        extended = self.penalty == "l1" and self.fit_intercept
        X = _with_constant(X, self.intercept_scaling) if extended else X
        models = _against_the_rest(self._settings(), problem, X, labels)
        coef = np.array([model.w for model in models])
        if extended:
            return models, coef[:, :-1], coef[:, -1] * self.intercept_scaling
        return models, coef, np.array([model.bias for model in models])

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


def _against_the_rest(
    settings: Settings, problem: Any, X: Matrix, labels: inputs.Labels
) -> list[Model]:
    """As in LIBLINEAR, a class's weight counts only in that class's own subproblem."""
    if len(labels.classes) == 2:
        return [settings.solve(problem, X, labels.ranks, labels.weights)]
    from fenchelsvm.kernels.threads import side_by_side, using_threads

    rest = labels.sample_weights * (labels.weights > 0)
    within_share = replace(settings, n_jobs=None)

    def subproblem(rank: int) -> Model:
        own = labels.ranks == rank
        return within_share.solve(problem, X, own, np.where(own, labels.weights, rest))

    ranks = range(len(labels.classes))
    with using_threads(settings.n_jobs):
        if settings.verbose or X.size < WORTH_THREADS:
            return [subproblem(rank) for rank in ranks]
        return side_by_side(subproblem, ranks)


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
        self._keep([model], model.w, np.array([model.bias]))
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
