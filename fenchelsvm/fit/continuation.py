"""Carrying what one fit of a path has learnt into the next.

Between two values of lam most multipliers stay at their bounds. So the product Qα is
kept and only corrected, which saves the larger part of a warm fit. The multipliers
that do move are piecewise linear in the ridge under the hinge and its kin, and nearly
so under other losses, so they are extrapolated.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fenchelsvm.dualize.lower import Sample
from fenchelsvm.fit.training import Fit, Start, Trainer
from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.stop import Stop
from fenchelsvm.solvers.registry import Solver

FURTHEST = 2.0  # an extrapolation goes at most this multiple of the last change


@dataclass
class Trail:
    """The last two ridges and solutions of one convex problem, and its last Qα."""

    solutions: list[tuple[float, Solution]] = field(default_factory=list)
    products: list[Any] = field(default_factory=list)

    def guess(self, form: DualForm) -> Solution:
        (earlier, old), (latest, new) = self.solutions[0], self.solutions[-1]
        alpha = np.ravel(new.alpha)
        if latest != earlier:
            stride = np.clip((form.lam - latest) / (latest - earlier), -1, FURTHEST)
            ahead = alpha + stride * (alpha - np.ravel(old.alpha))
            alpha = np.where(ahead * alpha > 0, ahead, 0.0)  # zero is often a kink
        return Solution(form.terms.project(alpha), new.offsets, new.weights)


@dataclass(frozen=True, eq=False)
class PathTrainer(Trainer):
    """All trainers that share `trails` must see the same points and the same loss."""

    trails: dict[Any, Trail]

    def fit(self, sample: Sample, start: Start | None = None) -> Fit:
        solver = _Continuing(self.solver, self.trails, sample.pair)
        return Trainer(self.problem, solver, self.monitor).fit(sample, start)


@dataclass(frozen=True, eq=False)
class _Continuing:
    """A solver that starts from the trail of its problem, and extends it."""

    solver: Solver
    trails: dict[Any, Trail]
    pair: tuple[int, int]

    @property
    def name(self) -> str:
        return self.solver.name

    def declines(self, dual: DualForm) -> str | None:
        return self.solver.declines(dual)

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        # A ν budget has a tight form and a slack one, which differ in E.
        trail = self.trails.setdefault((self.pair, dual.E.shape), Trail())
        if trail.solutions:
            dual.remember(trail.products)
            start = trail.guess(dual)
        found = self.solver.solve(dual, stop, start)
        trail.solutions = [*trail.solutions[-1:], (dual.lam, found)]
        trail.products = dual.remembered()
        return found
