"""Any declared problem as a scikit-learn estimator."""

from __future__ import annotations

from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fenchelsvm.fit.checks import check_positive
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.svm import inputs
from fenchelsvm.svm.fitting import Settings
from fenchelsvm.svm.nested import nested_values, with_values

if TYPE_CHECKING:
    from fenchelsvm.fit.model import Model

_PREFIX = "problem__"


class ProblemEstimator(BaseEstimator):
    """An estimator around `self.problem`."""

    _tasks: ClassVar[tuple[str, ...]]
    _remedy: ClassVar[str]

    problem: Problem
    solver: Any
    tol: float
    time_limit: float | None
    n_jobs: int | None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; if `deep`, also those inside the problem."""
        params = super().get_params(deep)
        if deep and isinstance(self.problem, Problem):
            params |= nested_values(self.problem, _PREFIX)
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. The problem is frozen, so a changed copy replaces it."""
        inside = {
            name.removeprefix(_PREFIX): params.pop(name)
            for name in list(params)
            if name.startswith(_PREFIX)
        }
        super().set_params(**params)
        if inside:
            self.problem = with_values(self._declared(), inside)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(self.problem, Problem) and isinstance(
            self.problem.operator.kernel, Precomputed
        )
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _declared(self) -> Problem:
        if not isinstance(self.problem, Problem):
            raise TypeError(
                f"problem must be a fenchelsvm.Problem, not {self.problem!r}; see "
                "fenchelsvm.problems for ready ones"
            )
        return self.problem

    def _training_features(self, X: Any) -> Matrix:
        problem = self._declared()
        task = problem.loss._purpose()
        if isinstance(problem.operator, Affine) and task not in self._tasks:
            raise ValueError(
                f"{type(self).__name__} cannot train the {task} loss {problem.loss!r}; "
                f"{self._remedy}"
            )
        return self._read(X)

    def _read(self, X: Any) -> Any:
        return inputs.training_features(self, X)

    def _train(self, X: Matrix, y: Array, weights: Array) -> Model:
        """The model of checked data. Under classification, y holds ranks."""
        check_positive(self.tol, "tol")
        if self.time_limit is not None:
            check_positive(self.time_limit, "time_limit")
        settings = Settings(
            self.tol, self.n_jobs, self.solver, self.time_limit, fills_unset=True
        )
        model = settings.solve(self.problem, X, y, weights)
        settings.report(model)
        return model

    def _keep(self, model: Model, **known: Any) -> Self:
        if hasattr(self, "feature_names_in_") and not _reads_tables(model):
            known["feature_names"] = tuple(self.feature_names_in_)
        self.model_ = replace(model, **known)
        self.problem_, self.certificate_ = model.problem, model.certificate
        self.support_ = model.support
        return self

    def _query(self, X: Any) -> Matrix:
        inputs.require_fitted(self, "model_")
        if _reads_tables(self.model_):
            return inputs.query_table(self, X)
        return inputs.query_features(self, X)

    @property
    def coef_(self) -> Array:
        """Under `Linear()`, the weights; a classifier has a row for each decision.

        They apply to X as it is given, or to a table's `model_.transform(X)`.
        """
        return self._hyperplane()[0]

    @property
    def intercept_(self) -> Any:
        """Under `Linear()`, the bias that goes with `coef_`."""
        return self._hyperplane()[1]

    def _hyperplane(self) -> tuple[Array, Any]:
        inputs.require_fitted(self, "model_")
        model = self.model_
        w = model.w.reshape(model.n_features, -1).T.copy()
        bias = np.zeros(len(w))
        if isinstance(model.problem.operator, Affine):
            bias += model.bias
        if model._encoder and not _reads_tables(model):
            scaling = model._encoder.scaling
            w[:, scaling.columns] /= scaling.spread
            bias -= w[:, scaling.columns] @ scaling.centre
        if not hasattr(self, "classes_"):
            return w[0], float(bias[0])
        if len(w) == len(self.classes_) == 2:
            w, bias = np.diff(w, axis=0), np.diff(bias)
        return w, bias - model.threshold

    def save(self, path: str | PathLike[str], training: bool = False) -> None:
        """Write `model_` to one file, which `fenchelsvm.load` reads."""
        inputs.require_fitted(self, "model_")
        self.model_.save(path, training)


def _reads_tables(model: Model) -> bool:
    return bool(model._encoder and model._encoder.columns)


def _has_probabilities(estimator: Classifier) -> bool:
    return estimator._gives_probabilities()


class Classifier(ClassifierMixin, ProblemEstimator):
    """A problem with a classification loss, as a scikit-learn classifier.

    The values inside the problem are parameters too, such as
    `problem__regularizer__lam`; `get_params()` lists them. `class_weight` is None,
    "balanced" or a dict. The other options are those of `fenchelsvm.solve`.

    A fit sets `model_`, `problem_`, `certificate_`, `support_` and `classes_`.
    """

    _tasks = "classification", "multiclass"
    _remedy = "choose a loss such as Hinge(), or use fenchelsvm.Regressor"

    def __init__(
        self,
        problem: Problem,
        *,
        solver: Any = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.problem, self.solver, self.tol = problem, solver, tol
        self.time_limit, self.class_weight = time_limit, class_weight
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A weight counts as that many copies of its row."""
        X = self._training_features(X)
        labels = inputs.Labels(self, y, sample_weight, X.shape[0], self.class_weight)
        model = self._train(X, labels.ranks, labels.weights)
        self.classes_ = labels.classes
        known = {} if model.classes is None else {"classes": labels.classes}
        return self._keep(model, **known)

    def decision_function(self, X: Any) -> Array:
        """Positive for `classes_[1]`; with more classes, a score for each."""
        X = self._query(X)
        scores = self.model_.decision_function(X)
        if scores.ndim == 2 and len(self.classes_) == 2:
            scores = scores[:, 1] - scores[:, 0]
        return scores - self.model_.threshold

    def _gives_probabilities(self) -> bool:
        problem = self.problem
        if not (isinstance(problem, Problem) and isinstance(problem.operator, Affine)):
            return False
        return problem.loss._probabilities(np.zeros((1, 2))) is not None

    def predict(self, X: Any) -> Array:
        """The label of each row."""
        X = self._query(X)
        if self.model_.classes is None:  # as under Pairwise
            raise ValueError(
                "this problem gives scores but no labels; call decision_function"
            )
        return self.model_.predict(X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`, if tuned or implied by the loss."""
        X = self._query(X)
        return self.model_.predict_proba(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class Regressor(RegressorMixin, ProblemEstimator):
    """A problem with a regression loss, as a scikit-learn regressor.

    The values inside the problem are parameters too, such as `problem__loss__eps`;
    `get_params()` lists them. The other options are those of `fenchelsvm.solve`.

    A fit sets `model_`, `problem_`, `certificate_` and `support_`.
    """

    _tasks = ("regression",)
    _remedy = "choose a loss such as EpsilonInsensitive(), or use fenchelsvm.Classifier"

    def __init__(
        self,
        problem: Problem,
        *,
        solver: Any = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.problem, self.solver, self.tol = problem, solver, tol
        self.time_limit, self.n_jobs = time_limit, n_jobs

    def __sklearn_tags__(self) -> Any:
        from fenchelsvm.model.losses import Poisson

        tags = super().__sklearn_tags__()
        loss = getattr(self.problem, "loss", None)
        tags.target_tags.positive_only = isinstance(loss, Poisson)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of X. A weight counts as that many copies of its row."""
        return self._keep(self._train(*self._checked(X, y, sample_weight)))

    def _checked(self, X: Any, y: Any, weights: Any) -> tuple[Matrix, Array, Array]:
        X = self._training_features(X)
        rows = X.shape[0]
        return X, inputs.targets(self, y, rows), inputs.sample_weights(weights, rows)

    def predict(self, X: Any) -> Array:
        """The predicted target of each row."""
        X = self._query(X)
        return self.model_.predict(X)
