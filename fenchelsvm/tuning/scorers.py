"""scikit-learn's scorers, applied to decisions that are already known."""

from __future__ import annotations

from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from fenchelsvm.fit.voting import standings
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.part import nearest
from fenchelsvm.tuning.held_out import HeldOut, Reading, pooled


def scorer_of(given: Any) -> Any:
    names = metrics.get_scorer_names()
    if callable(given):
        return metrics.get_scorer(given)
    if isinstance(given, str) and given in names:
        return partial(_named_score, metrics.get_scorer(given))
    hint = nearest(given, names)
    raise ValueError(
        "scoring must be a loss, a scikit-learn scorer or the name of one, such as "
        f"'balanced_accuracy' or 'neg_mean_absolute_error'; got {given!r}"
        + f", {hint}"
        * hint.startswith("did")
    )


def _named_score(scorer: Any, stand_in: Any, t: Array, y: Array, **options: Any) -> Any:
    """Scorers such as f1 look for the label 1. Without it, the second class counts."""
    labels = getattr(stand_in, "classes_", np.zeros(0))
    if len(labels) == 2 and 1 not in labels.tolist():
        stand_in, y = copy(stand_in), np.searchsorted(labels, y)
        stand_in.classes_ = np.arange(2)
    return scorer(stand_in, t, y, **options)


class _StandIn(BaseEstimator):
    """An estimator whose input is its own decisions."""

    def __init__(
        self, reading: Reading, held: HeldOut, weights: Array, threshold: float
    ) -> None:
        self.reading, self.held = reading, held
        self.weights, self.threshold = weights, threshold


class _Regressor(RegressorMixin, _StandIn):
    def predict(self, t: Array) -> Array:
        return self.reading.predictions(t)


class _Classifier(ClassifierMixin, _StandIn):
    @cached_property
    def classes_(self) -> Any:
        return self.reading.data.classes

    def decision_function(self, t: Array) -> Array:
        if self.reading.by_pairs:
            return standings(t, self.reading.classes)
        return t[:, 1] - t[:, 0] if t.shape[1:] == (2,) else t

    def predict(self, t: Array) -> Array:
        return self.classes_[self.reading.predictions(t, self.threshold)]

    def predict_proba(self, t: Array) -> Array:
        own = self.reading.own_probabilities(t)
        if own is not None:
            return own
        return self._calibration.probabilities(t, self.reading.by_pairs)

    @cached_property
    def _calibration(self) -> Any:
        return self.reading.calibration(self.held, self.weights)


def fold_scores(
    scorer: Any,
    reading: Reading,
    folds: list[HeldOut],
    weights: Array,
    threshold: float,
) -> Array:
    """A score for each fold, as in scikit-learn; or one for all if any lacks a class.

    Scores such as the log loss are not defined on rows that lack a class.
    """
    data, held = reading.data, pooled(folds)
    kind = _Classifier if reading.classes else _Regressor
    stand_in, scores = kind(reading, held, weights, threshold), []
    if any(len(np.unique(data.y[fold.rows])) < reading.classes for fold in folds):
        folds = [held]
    for fold in folds:
        t, y, own = fold.decisions, data.y[fold.rows], weights[fold.rows]
        if data.classes is not None:  # one that is never held out gets a weightless row
            absent = np.setdiff1d(np.arange(reading.classes), y)
            t, own = np.concatenate([t, t[0 * absent]]), np.r_[own, 0 * absent]
            y = data.classes[np.r_[y, absent]]
        is_weighted = np.ptp(weights) or not own.all()
        options = {"sample_weight": own} if is_weighted else {}
        scores.append(scorer(stand_in, t, y, **options))
    return np.array(scores, float)


def usual_scores(
    y: Array, predicted: Array, ranking: Array | None, weights: Array
) -> dict[str, float]:
    """Of targets, or of ranks. `ranking` holds the decisions between two classes."""
    if y.dtype.kind == "f":
        measures = {
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
            "r2": metrics.r2_score,
        }
        return {k: f(y, predicted, sample_weight=weights) for k, f in measures.items()}
    totals, right = np.bincount(y, weights), np.bincount(y, weights * (y == predicted))
    found = {
        "accuracy": right.sum() / totals.sum(),
        "balanced_accuracy": np.mean(right[totals > 0] / totals[totals > 0]),
    }
    if ranking is not None and np.count_nonzero(totals) == 2:
        found["roc_auc"] = metrics.roc_auc_score(y, ranking, sample_weight=weights)
        found["average_precision"] = metrics.average_precision_score(
            y, ranking, sample_weight=weights
        )
    return {name: float(value) for name, value in found.items()}
