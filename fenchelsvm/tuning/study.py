"""What every search begins and ends with: the rows and folds, and the final model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fenchelsvm.fit.class_weights import class_factors
from fenchelsvm.fit.dask_arrays import computed
from fenchelsvm.fit.data import Data, is_precomputed
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.fit.solve import solve_checked
from fenchelsvm.fit.training import Trainer
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.minimize import Minimization
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.registry import find
from fenchelsvm.tuning.held_out import HeldOut, Reading, pooled
from fenchelsvm.tuning.kinds import (
    check_supervised,
    decides_by_row,
    main_loss,
    own_losses,
)
from fenchelsvm.tuning.preparation import Preparation
from fenchelsvm.tuning.result import Predictions, Tuning
from fenchelsvm.tuning.scoring import rare_class_threshold
from fenchelsvm.tuning.splits import Split, splits_of

RARE = (
    0.15  # below this share of the weight, a class is often not worth a hinge's while
)
FLAT = 0.5  # between the classes' mean decisions, which is 2 if the rows are fitted


@dataclass(frozen=True, eq=False)
class Study:
    """The data of a search, under one way to prepare them.

    The weights of `data` are `sample_weights` times `class_weight`. `is_rare` says that
    the latter was chosen here, because one of two classes is rare.
    """

    preparation: Preparation
    data: Data
    folds: list[Split]
    sample_weights: Array
    class_weight: dict[Any, float] | None = None
    is_rare: bool = False

    @classmethod
    def checked(
        cls,
        problem: Problem,
        preparation: Preparation,
        rows: Mapping[str, Any],
        cv: Any,
        random_state: Any,
    ) -> Study:
        """`rows` holds y, sample_weight, group, groups and data."""
        if (
            preparation.scale
            and isinstance(problem, Problem)
            and is_precomputed(problem)
        ):
            raise ValueError(
                "a kernel matrix cannot be preprocessed; pass finite numbers, and "
                "leave preprocess out"
            )
        y, weights, group = rows["y"], rows["sample_weight"], rows["group"]
        data = Data.checked(
            problem, preparation.features, y, weights, group, data=rows["data"]
        )
        check_supervised(problem)
        groups = data.inputs.get("group") if rows["groups"] is None else rows["groups"]
        folds = splits_of(data, y, cv, groups, random_state)
        return cls(preparation, data, folds, data.weights)

    def weighted(self, problem: Problem, given: Any, may_choose: bool) -> Study:
        """With the `given` class weights; or, for a rare class, with balanced ones."""
        data, is_rare = self.data, False
        if data.classes is None:
            if given is not None:
                raise ValueError("class_weight applies only to classification")
            return self
        totals = np.bincount(data.y, data.weights)
        if given is None:
            is_rare = len(totals) == 2 and totals.min() < RARE * totals.sum()
            # A loss that estimates probabilities ranks the rows whatever their shares.
            is_hinge = main_loss(problem)._probabilities(np.zeros((1, 2))) is None
            # In a sum of terms, weights would shift the balance that the user wrote.
            may_choose &= not isinstance(problem, Minimization)
            if not (may_choose and is_rare and is_hinge and decides_by_row(problem)):
                return self
        factors = class_factors("balanced" if is_rare else given, data.classes, totals)
        if not factors.all():
            raise ValueError(
                "class_weight must be positive; to leave a class out, give its rows a "
                "sample_weight of 0"
            )
        return replace(
            self,
            data=replace(data, weights=data.weights * factors[data.y]),
            class_weight=dict(
                zip(data.classes.tolist(), factors.tolist(), strict=True)
            ),
            is_rare=bool(is_rare),
        )

    def prepared(self, scale: str) -> Study:
        """The same rows and folds under another scaling."""
        own = self.preparation
        raw = self.data.X if own.scale is None else own.raw
        preparation = replace(own, raw=raw, scale=scale)
        data = replace(self.data, X=preparation.features)
        return replace(self, preparation=preparation, data=data)

    @cached_property
    def splits(self) -> list[Split]:
        """The folds, each with the features that its own training rows give."""
        return [
            replace(fold, X=self.preparation.learnt_on(self.data.rows[fold.train]))
            for fold in self.folds
        ]

    def result(
        self,
        problem: Problem,
        data: Data,
        folds: list[HeldOut] | None,
        threshold: float | None,
        monitor: Monitor,
        **fields: Any,
    ) -> Tuning:
        """Train on all rows, and calibrate on `folds`, the best setting's decisions.

        Without a `threshold`, one is chosen if a class is rare.
        """
        trainer = Trainer(problem, find("auto"), monitor)
        model = solve_checked(trainer, data, None, None)
        predictions, notes = None, [*self.preparation.notes]
        reading, weights = Reading(problem, data), self.sample_weights
        is_direct = decides_by_row(problem) and not own_losses(problem)
        if folds and is_direct and reading.predicts_targets(folds[0]):
            held = pooled(folds)
            held, threshold = _aligned(held, threshold, model, data)
            if threshold is None and self.is_rare:
                threshold = rare_class_threshold(reading, held, weights)
            learnt = reading.calibration(held, weights)
            learnt = replace(learnt, threshold=threshold or 0.0)
            model = replace(model, _calibration=learnt)
            predictions = Predictions.of(reading, held, weights, learnt.threshold)
        if self.is_rare:
            notes.append(
                "One class is rare, so the classes were given equal weight; "
                "class_weight={} leaves them as they are."
            )
        if threshold:
            notes.append(f"The second class is predicted above {threshold:.4g}.")
        return Tuning(
            model=self.preparation.attached(model),
            folds=len(self.folds),
            preprocess=self.preparation.scale or False,
            class_weight=self.class_weight,
            _predictions=predictions,
            **{**fields, "notes": (*fields["notes"], *notes)},
        )


def _aligned(
    held: HeldOut, threshold: float | None, model: Model, data: Data
) -> tuple[HeldOut, float | None]:
    """The held-out decisions between two classes, on the scale of a nearly flat model.

    Such a model's decisions vary by less than smoothing or the folds' `tol` moves them.
    It cannot have fitted its rows, so their decisions show what new rows will get.
    """
    t, own = held.decisions, model._record.decisions
    if data.classes is None or t.ndim > 1 or not (np.ptp(t) and len(own)):
        return held, threshold
    own = own[data.rows]
    if own[data.y == 1].mean() - own[data.y == 0].mean() > FLAT:
        return held, threshold
    own, weights = own[held.rows], data.weights[held.rows]
    (mean, spread), (wanted, wanted_spread) = (
        (
            np.average(each, weights=weights),
            np.cov(each, aweights=weights, ddof=0) ** 0.5,
        )
        for each in (t, own)
    )
    factor = float(wanted_spread / spread)
    shift = float(wanted - factor * mean)
    moved = replace(held, decisions=factor * t + shift)
    return moved, threshold and factor * threshold + shift


def gathered(client: Any, **rows: Any) -> dict[str, Any]:
    return {name: computed(values, client) for name, values in rows.items()}
