"""Estimators that tune their problem's parameters as part of each fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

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

    def _declared(self) -> Problem:
        return self._default if self.problem is None else super()._declared()

    def _tuned(
        self, problem: Problem, X: Matrix, y: Array, weights: Array, groups: Any
    ) -> Model:
        from fenchelsvm.tuning.grid import grid
        from fenchelsvm.tuning.tune import tune

        listed = self.params if isinstance(self.params, list | tuple) else [self.params]
        on_grid = any(isinstance(each, Mapping) for each in listed)
        own = {"scoring"} if on_grid else {"validation", "refit", "bounds"}
        for name in sorted({"scoring", "validation", "refit", "bounds"} - own):
            if getattr(self, name) is not None:
                wanted = "a list of names" if on_grid else "a dict with lists of values"
                raise ValueError(f"{name} applies only when params is {wanted}")
        shared = "cv", "time_limit", "tol", "n_jobs"
        options = {name: getattr(self, name) for name in (*shared, *own)}
        search: Any = grid if on_grid else tune
        result = search(
            problem, X, y, self.params, sample_weight=weights, groups=groups, **options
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
        super().__init__(
            problem,
            params,
            cv=cv,
            validation=validation,
            scoring=scoring,
            refit=refit,
            bounds=bounds,
            tol=tol,
            time_limit=time_limit,
            n_jobs=n_jobs,
        )
        self.class_weight = class_weight

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Tune and train. Rows with one label in `groups` share a side of each fold."""
        X = self._training_features(X)
        labels = inputs.Labels(self, y, sample_weight, X.shape[0], self.class_weight)
        y = labels.classes[labels.ranks]
        model = self._tuned(self._declared(), X, y, labels.weights, groups)
        self.classes_ = labels.classes
        return self._keep(model)


class TunedRegressor(_Tuned, Regressor):
    """A regressor whose `fit` chooses parameters by cross-validation.

    The options and attributes are those of `TunedClassifier`. The default problem is
    support vector regression with `RBF()` and a tube whose half-width is a tenth of
    the targets' standard deviation.
    """

    _default = svr()

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Tune and train. Rows with one label in `groups` share a side of each fold."""
        X, y, weights = self._checked(X, y, sample_weight)
        problem = self._declared()
        if self.problem is None:  # a fixed tube would swallow targets in small units
            deviations = y - np.average(y, weights=weights)
            spread = np.sqrt(np.average(deviations**2, weights=weights))
            problem = svr(eps=float(spread) / 10)
        return self._keep(self._tuned(problem, X, y, weights, groups))
