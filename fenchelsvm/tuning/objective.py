"""The cross-validation loss as a function of the parameters, with its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace
from fenchelsvm.fit.parameters import (
    CLASS_WEIGHT,
    Path,
    Slot,
    class_weight_slot,
    slots_of,
    with_changes,
)
from fenchelsvm.fit.training import Start
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.problem import Problem
from fenchelsvm.tuning.folds import (
    BinarySubproblem,
    Candidate,
    Place,
    contests_of,
    data_for,
)
from fenchelsvm.tuning.hypergradient import Slopes
from fenchelsvm.tuning.kernel_slopes import KernelSlopes
from fenchelsvm.tuning.losses import Mean, held_out_loss
from fenchelsvm.tuning.sharing import Geometries
from fenchelsvm.tuning.splits import Split
from fenchelsvm.tuning.spreading import Cluster

Setting = Mapping[Path, Any]
"""A value for some places in the problem, and perhaps for (CLASS_WEIGHT,)."""


def applied(setting: Setting, problem: Problem, data: Data) -> tuple[Problem, Data]:
    changes = dict(setting)
    class_weight = changes.pop((CLASS_WEIGHT,), None)
    problem = with_changes(problem, changes)
    return problem, data_for(problem, data, class_weight)


@dataclass(frozen=True)
class Evaluation:
    loss: Mean
    slopes: dict[Path, Any]


@dataclass(frozen=True, eq=False)
class _Outcome:
    """One contest's held-out losses, and the slopes of their weighted sum."""

    losses: Array
    weights: Array
    slopes: dict[Path, Any]
    solution: Start


@dataclass(eq=False)
class CrossValidation:
    """Each contest starts from its own last solution, kept by fold and pair."""

    problem: Problem
    data: Data
    splits: list[Split]
    validation: BaseLoss
    tol: float
    deadline: float = math.inf
    cluster: Cluster | None = None
    starts: dict[Place, Start] = field(default_factory=dict)
    _judges: dict[BinarySubproblem, Callable[..., Array]] = field(
        default_factory=dict, init=False
    )
    _latest: tuple[Any, FeatureSpace] | None = field(default=None, init=False)

    def __call__(self, setting: Setting, with_slopes: bool = True) -> Evaluation:
        run = self._run_on_cluster if self.cluster else self.run_here
        found = run(setting, with_slopes)
        self.starts = {place: each.solution for place, each in found.items()}
        outcomes = [found[place] for place in sorted(found)]
        weights = np.concatenate([each.weights for each in outcomes])
        slopes = {
            path: sum(each.slopes[path] for each in outcomes) / weights.sum()
            for path in outcomes[0].slopes
        }
        losses = np.concatenate([each.losses for each in outcomes])
        return Evaluation(Mean.of(losses, weights), slopes)

    def on(self, splits: list[Split]) -> CrossValidation:
        """The same on other splits, and in this process."""
        return replace(self, splits=splits, cluster=None, starts={})

    def run_here(self, setting: Setting, with_slopes: bool) -> dict[Place, _Outcome]:
        problem, data = applied(setting, self.problem, self.data)
        geometry = self._geometry(problem)
        candidate = Candidate(problem, data, geometry, self.tol, self.deadline)
        if not self._judges:
            for each in contests_of(problem, self.data, geometry, self.splits):
                if len(each.held):
                    self._judges[each] = held_out_loss(self.validation, each.design.y)
        slots = _slots(setting, problem) if with_slopes else []
        wanted = [slot.path for slot in slots if slot.role == "operator"]
        kernel = None
        if wanted:
            kernel = KernelSlopes(
                problem.operator.kernel, geometry.points, data.features, wanted
            )
        contests = list(self._judges)
        outcomes = side_by_side(
            lambda contest: self._run(candidate, contest, slots, kernel), contests
        )
        return {c.place: each for c, each in zip(contests, outcomes, strict=True)}

    def _run_on_cluster(
        self, setting: Setting, with_slopes: bool
    ) -> dict[Place, _Outcome]:
        assert self.cluster is not None
        shared = self.problem, self.validation, self.tol, setting, with_slopes
        tasks = []
        for fold in range(len(self.splits)):
            starts = {(0, k): s for (f, k), s in self.starts.items() if f == fold}
            tasks.append(partial(_run_fold, *shared, fold, starts))
        return {
            (fold, pair): outcome
            for fold, found in self.cluster.finished(tasks, self.deadline)
            for (_, pair), outcome in found.items()
        }

    @cached_property
    def _geometries(self) -> Geometries:
        return Geometries(self.data)

    def _geometry(self, problem: Problem) -> FeatureSpace:
        kernel = problem.operator.kernel
        if self._latest is None or self._latest[0] != kernel:
            self._latest = kernel, self._geometries.of(problem)
        return self._latest[1]

    def _run(
        self,
        candidate: Candidate,
        contest: BinarySubproblem,
        slots: list[Slot],
        kernel: KernelSlopes | None,
    ) -> _Outcome:
        trained = candidate.train(contest, self.starts.get(contest.place))
        held, weights = (
            candidate.geometry.points.take(contest.held),
            contest.design.weights,
        )
        scores, judge = trained.scores(held), self._judges[contest]
        t, found = trained.decisions(scores), {}
        if slots:
            pull = (judge(t, "t").T * weights).T
            slopes = Slopes(candidate, trained, held, scores, pull, kernel)
            found = {slot.path: slopes.by(slot) for slot in slots}
        return _Outcome(judge(t), weights, found, trained.fit.as_start())


def _run_fold(
    problem: Problem,
    validation: BaseLoss,
    tol: float,
    setting: Setting,
    with_slopes: bool,
    fold: int,
    starts: dict[Place, Start],
    data: Data,
    splits: list[Split],
    deadline: float,
) -> dict[Place, _Outcome]:
    """On a worker, where the fold is number 0 of a cross-validation of its own."""
    alone = CrossValidation(
        problem, data, [splits[fold]], validation, tol, deadline, starts=starts
    )
    return alone.run_here(setting, with_slopes)


def _slots(setting: Setting, problem: Problem) -> list[Slot]:
    slots = [slot for slot in slots_of(problem) if slot.path in setting]
    if (CLASS_WEIGHT,) in setting:
        slots.append(class_weight_slot(setting[CLASS_WEIGHT,]))
    return slots
