"""What every search begins with: the problem, its rows and folds, and a deadline."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic
from typing import Any

import numpy as np

from fenchelsvm.fit.checks import check_positive
from fenchelsvm.fit.class_weights import class_factors
from fenchelsvm.fit.dask_arrays import computed
from fenchelsvm.fit.data import Data, is_precomputed
from fenchelsvm.fit.ranking import is_ranking
from fenchelsvm.kernels.cluster import checked_client
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.problem import Problem
from fenchelsvm.tuning.kinds import check_supervised
from fenchelsvm.tuning.preparation import Preparation
from fenchelsvm.tuning.splits import Split, splits_of, with_pairs

FEW_ROWS, EXACT = 64, 1e-10
RARE = 0.15  # of the weight


@dataclass(frozen=True, eq=False)
class Study:
    """The data of a search, under one way to prepare, weight and validate them.

    The weights of `data` are `sample_weights` times `class_weight`. Without a
    `validation` loss, the problem's default judges the held-out rows.
    """

    problem: Problem
    preparation: Preparation
    data: Data
    folds: list[Split]
    sample_weights: Array
    deadline: float
    client: Any
    class_weight: dict[Any, float] | None = None
    validation: BaseLoss | None = None

    @classmethod
    def of(
        cls,
        problem: Problem,
        rows: tuple[Any, ...],
        inputs: Any,
        cv: Any,
        random_state: Any,
        preprocess: Any,
        time_limit: float | None,
        client: Any,
    ) -> Study:
        """`rows` are X, y, sample_weight, group and groups."""
        if time_limit is not None:
            check_positive(time_limit, "time_limit")
        deadline = monotonic() + (time_limit or math.inf)
        client = client if client is None else checked_client(client)
        X, y, weights, group, groups = (computed(each, client) for each in rows)
        preparation = Preparation.of(X, weights, preprocess)
        is_matrix = isinstance(problem, Problem) and is_precomputed(problem)
        if preparation.scale and is_matrix:
            raise ValueError(
                "a kernel matrix cannot be preprocessed; pass finite numbers, and "
                "leave preprocess out"
            )
        X = preparation.features
        data = Data.checked(problem, X, y, weights, group, data=inputs)
        check_supervised(problem)
        groups = data.inputs.get("group") if groups is None else groups
        folds = splits_of(data, y, cv, groups, random_state)
        folds = with_pairs(data, folds) if is_ranking(problem) else folds
        return cls(problem, preparation, data, folds, data.weights, deadline, client)

    def weighted(self, class_weight: Any) -> Study:
        data = self.data
        if class_weight is None:
            return self
        if data.classes is None:
            raise ValueError("class_weight applies only to classification")
        totals = np.bincount(data.y, data.weights)
        factors = class_factors(class_weight, data.classes, totals)
        if not factors.all():
            raise ValueError(
                "class_weight must be positive; to leave a class out, give its rows a "
                "sample_weight of 0"
            )
        by_label = dict(zip(data.classes.tolist(), factors.tolist(), strict=True))
        data = replace(data, weights=data.weights * factors[data.y])
        return replace(self, data=data, class_weight=by_label)

    @property
    def is_balanced(self) -> bool:
        """Whether `class_weight` has given all classes the same total."""
        if not self.class_weight or len(set(self.class_weight.values())) == 1:
            return False
        totals = np.bincount(self.data.y, self.data.weights)
        return np.allclose(totals, totals[0])

    @property
    def has_rare_class(self) -> bool:
        """Whether there are two classes, and one is rare without `class_weight`."""
        data, weights = self.data, self.sample_weights
        if data.classes is None or len(data.classes) != 2:
            return False
        return bool(np.bincount(data.y, weights).min() < RARE * weights.sum())

    def rescaled(self) -> list[Study]:
        """The same rows and folds under the other scaling, if one is worth trying."""
        own = self.preparation
        raw = self.data.X if own.scale is None else own.raw
        others = (replace(own, raw=raw, scale=s) for s in own.other_scales(self.data.X))
        return [
            replace(self, preparation=each, data=replace(self.data, X=each.features))
            for each in others
        ]

    @cached_property
    def splits(self) -> dict[int, Split]:
        """The folds, each with the features that its own training rows give."""
        return {
            k: replace(fold, X=self.preparation.learnt_on(self.data.rows[fold.train]))
            for k, fold in enumerate(self.folds)
        }

    def aim(self, tol: float) -> float:
        """On a handful of rows the last digits cost nothing, and would show."""
        return min(tol, EXACT) if len(self.data.y) <= FEW_ROWS else tol
