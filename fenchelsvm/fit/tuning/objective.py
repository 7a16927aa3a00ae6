"""The cross-validation loss as a function of the parameters, with its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.geometry import Geometry
from fenchelsvm.fit.training import Start
from fenchelsvm.fit.tuning.folds import (
    Candidate,
    Contest,
    contests_of,
    data_for,
)
from fenchelsvm.fit.tuning.kernel_slopes import KernelSlopes
from fenchelsvm.fit.tuning.losses import Mean, held_out_loss
from fenchelsvm.fit.tuning.parameters import (
    CLASS_WEIGHT,
    Path,
    Slot,
    class_weight_slot,
    slots_of,
    with_changes,
)
from fenchelsvm.fit.tuning.sharing import Geometries
from fenchelsvm.fit.tuning.slopes import Slopes
from fenchelsvm.fit.tuning.splits import Split
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.problem import Problem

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


@dataclass(eq=False)
class CrossValidation:
    """Each contest starts from its own last solution."""

    problem: Problem
    data: Data
    splits: list[Split]
    validation: BaseLoss
    tol: float
    deadline: float = math.inf
    _judges: dict[Contest, Callable[..., Array]] = field(
        default_factory=dict, init=False
    )
    _starts: dict[Contest, Start] = field(default_factory=dict, init=False)
    _latest: tuple[Any, Geometry] | None = field(default=None, init=False)

    def __call__(self, setting: Setting, with_slopes: bool = True) -> Evaluation:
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
        losses, slopes = zip(
            *side_by_side(
                lambda contest: self._run(candidate, contest, slots, kernel),
                list(self._judges),
            ),
            strict=True,
        )
        weights = np.concatenate([each.design.weights for each in self._judges])
        totals = zip(slots, zip(*slopes, strict=True), strict=True)
        return Evaluation(
            Mean.of(np.concatenate(losses), weights),
            {slot.path: sum(each) / weights.sum() for slot, each in totals},
        )

    @cached_property
    def _geometries(self) -> Geometries:
        return Geometries(self.data)

    def _geometry(self, problem: Problem) -> Geometry:
        kernel = problem.operator.kernel
        if self._latest is None or self._latest[0] != kernel:
            self._latest = kernel, self._geometries.of(problem)
        return self._latest[1]

    def _run(
        self,
        candidate: Candidate,
        contest: Contest,
        slots: list[Slot],
        kernel: KernelSlopes | None,
    ) -> tuple[Array, list[Any]]:
        trained = candidate.train(contest, self._starts.get(contest))
        self._starts[contest] = trained.fit.as_start()
        held, design = candidate.geometry.points.take(contest.held), contest.design
        scores = trained.scores(held)
        t = trained.decisions(scores)
        losses = self._judges[contest](t)
        if not slots:
            return losses, []
        pull = (self._judges[contest](t, "t").T * design.weights).T
        slopes = Slopes(candidate, trained, held, scores, pull, kernel)
        return losses, [slopes.by(slot) for slot in slots]


def _slots(setting: Setting, problem: Problem) -> list[Slot]:
    slots = [slot for slot in slots_of(problem) if slot.path in setting]
    if (CLASS_WEIGHT,) in setting:
        slots.append(class_weight_slot(setting[CLASS_WEIGHT,]))
    return slots
