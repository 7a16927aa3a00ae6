"""Estimators that tune their problem's parameters as part of each fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.model.problem import Problem
from fenchelsvm.problems import svc, svr
from fenchelsvm.svm import inputs
from fenchelsvm.svm.general import Classifier, ProblemEstimator, Regressor

if TYPE_CHECKING:
    from fenchelsvm.fit.model import Model


class _Tuned(ProblemEstimator):
    _default: ClassVar[Problem]

    problem: Any
    params: Any
    cv: Any
    validation: Any
    scoring: Any
    refit: Any
    bounds: Any

    def _declared(self) -> Problem:
        return self._default if self.problem is None else super()._declared()

    def _tuned(self, X: Matrix, y: Array, weights: Array, groups: Any) -> Model:
        from fenchelsvm.fit.tuning.grid import grid
        from fenchelsvm.fit.tuning.tune import tune

        first = (
            self.params[0] if isinstance(self.params, list) and self.params else None
        )
        on_grid = isinstance(self.params, Mapping) or isinstance(first, Mapping)
        own = {"scoring"} if on_grid else {"validation", "refit", "bounds"}
        for name in sorted({"scoring", "validation", "refit", "bounds"} - own):
            if getattr(self, name) is not None:
                wanted = "a list of names" if on_grid else "a dict with lists of values"
                raise ValueError(f"{name} applies only when params is {wanted}")
        shared = "cv", "time_limit", "tol", "n_jobs"
        options = {name: getattr(self, name) for name in (*shared, *own)}
        search: Any = grid if on_grid else tune
        result = search(
            self._declared(),
            X,
            y,
            self.params,
            sample_weight=weights,
            groups=groups,
            **options,
        )
        self.tuning_ = result
        self.best_params_, self.best_score_ = result.params, result.score
        return result.model


class TunedClassifier(_Tuned, Classifier):
    """A classifier whose `fit` chooses parameters by cross-validation.

    With a list of names as `params` (by default each lam and gamma) it calls
    `fenchelsvm.tune`, and with a dict of lists `fenchelsvm.grid`; the other options
    are theirs. The default problem is the support vector classifier with `RBF()`.

    A fit sets `best_params_`, `best_score_` and `tuning_`, and all that `Classifier`
    sets; `problem_` is the tuned problem.
    """

    _default = svc()

    def __init__(
        self,
        problem: Problem | None = None,
        params: Any = None,
        *,
        cv: Any = 5,
        validation: Any = None,
        scoring: Any = None,
        refit: str | None = None,
        bounds: Any = None,
        tol: float = 1e-6,
        time_limit: float | None = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.problem, self.params, self.cv = problem, params, cv
        self.validation, self.scoring = validation, scoring
        self.refit, self.bounds, self.class_weight = refit, bounds, class_weight
        self.tol, self.time_limit, self.n_jobs = tol, time_limit, n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Tune and train. Rows with one label in `groups` share a side of each fold."""
        X = self._training_features(X)
        labels = inputs.Labels(self, y, sample_weight, X.shape[0], self.class_weight)
        model = self._tuned(X, labels.classes[labels.ranks], labels.weights, groups)
        self.classes_ = labels.classes
        return self._keep(model)


class TunedRegressor(_Tuned, Regressor):
    """A regressor whose `fit` chooses parameters by cross-validation.

    The options and attributes are those of `TunedClassifier`. The default problem is
    support vector regression with `RBF()` and a tube of half-width 0.1.
    """

    _default = svr()

    def __init__(
        self,
        problem: Problem | None = None,
        params: Any = None,
        *,
        cv: Any = 5,
        validation: Any = None,
        scoring: Any = None,
        refit: str | None = None,
        bounds: Any = None,
        tol: float = 1e-6,
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.problem, self.params, self.cv = problem, params, cv
        self.validation, self.scoring = validation, scoring
        self.refit, self.bounds = refit, bounds
        self.tol, self.time_limit, self.n_jobs = tol, time_limit, n_jobs

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Tune and train. Rows with one label in `groups` share a side of each fold."""
        X = self._training_features(X)
        y = inputs.targets(self, y, X.shape[0])
        weights = inputs.sample_weights(sample_weight, X.shape[0])
        return self._keep(self._tuned(X, y, weights, groups))
