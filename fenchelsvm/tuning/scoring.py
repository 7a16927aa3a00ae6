"""The measures by which a grid judges held-out rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.voting import standings
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.losses import Poisson
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.tuning import losses
from fenchelsvm.tuning.folds import BinarySubproblem
from fenchelsvm.tuning.losses import Mean

Decisions = list[tuple[BinarySubproblem, Array]]
"""The held-out decisions of all contests, in the order of their pairs."""


@dataclass(frozen=True)
class Scoring:
    name: str
    higher_is_better: bool
    of: Callable[[Problem, Decisions], Mean]


def scoring_of(given: Any, problem: Problem, data: Data) -> Scoring:
    labels = problem.loss._purpose() != "regression"
    if given is None and not labels:
        given = losses.default_validation(problem.loss, data)
    if isinstance(given, BaseLoss):
        loss = losses.checked_validation(given, problem.loss, data, "scoring")
        return Scoring(repr(loss), False, lambda _, found: _mean_loss(loss, found))
    if given is None or (given == "accuracy" and labels):
        return Scoring("accuracy", True, lambda p, found: _accuracy(p, data, found))
    if not isinstance(problem.operator, Affine):
        raise ValueError(
            f"under {type(problem.operator).__name__}, scoring must be a loss, or "
            "'accuracy', which is the share of terms with the right sign"
        )
    scorer = _scorer(given)
    name = given if isinstance(given, str) else repr(given)
    return Scoring(name, True, lambda p, found: _scored(scorer, p, data, found))


def _scorer(given: Any) -> Any:
    from sklearn.metrics import get_scorer, get_scorer_names

    if callable(given) or (isinstance(given, str) and given in get_scorer_names()):
        return get_scorer(given)
    raise ValueError(
        "scoring must be a loss, a scikit-learn scorer or the name of one, such as "
        f"'balanced_accuracy' or 'neg_mean_absolute_error'; got {given!r}"
    )


def _mean_loss(loss: BaseLoss, found: Decisions) -> Mean:
    y, weights, t = _terms(found)
    return Mean.of(losses.held_out_loss(loss, y)(t), weights)


def _terms(found: Decisions) -> tuple[Array, ...]:
    columns = [(c.design.y, c.design.weights, t) for c, t in found if len(c.held)]
    return tuple(map(np.concatenate, zip(*columns, strict=True)))


def _by_fold(data: Data, found: Decisions) -> list[tuple[Array, Array]]:
    """Each fold's held-out rows and their decisions; one against one, their votes."""
    folds: dict[int, Decisions] = {}
    for contest, t in found:
        folds.setdefault(contest.fold, []).append((contest, t))
    return [
        (own[0][0].everyone, own[0][1])
        if len(own) == 1
        else (
            own[0][0].everyone,
            standings(np.column_stack([t for _, t in own]), int(data.y.max()) + 1),
        )
        for own in folds.values()
    ]


def _ranks(decisions: Array) -> Array:
    return decisions.argmax(axis=1) if decisions.ndim > 1 else 1 * (decisions > 0)


def _accuracy(problem: Problem, data: Data, found: Decisions) -> Mean:
    if not isinstance(problem.operator, Affine):
        y, weights, t = _terms(found)
        return Mean.of((1 + np.sign(y * t)) / 2, weights)
    rows, t = map(np.concatenate, zip(*_by_fold(data, found), strict=True))
    return Mean.of(1.0 * (_ranks(t) == data.y[rows]), data.weights[rows])


def _scored(scorer: Any, problem: Problem, data: Data, found: Decisions) -> Mean:
    """As in scikit-learn, the mean of the folds' scores."""
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

    class Labelled(ClassifierMixin, BaseEstimator):
        classes_: Any = data.classes

        def decision_function(self, t: Array) -> Array:
            return t[:, 1] - t[:, 0] if t.shape[1:] == (2,) else t

        def predict(self, t: Array) -> Array:
            return self.classes_[_ranks(t)]

        def predict_proba(self, t: Array) -> Array:
            chances = problem.loss._probabilities(t)
            if chances is None or chances.ndim != 2:
                raise ValueError(
                    "this score needs probabilities: train two classes with Logistic() "
                    "or more with Softmax(), or choose another score"
                )
            return chances

    class Numeric(RegressorMixin, BaseEstimator):
        def predict(self, t: Array) -> Array:
            return np.exp(t) if isinstance(problem.loss, Poisson) else t

    stand_in = Numeric() if data.classes is None else Labelled()
    y = data.y if data.classes is None else data.classes[data.y]
    scores = []
    for rows, t in _by_fold(data, found):
        weights = {"sample_weight": data.weights[rows]} if np.ptp(data.weights) else {}
        scores.append(scorer(stand_in, t, y[rows], **weights))
    return Mean.of(np.array(scores, float), np.ones(len(scores)))
