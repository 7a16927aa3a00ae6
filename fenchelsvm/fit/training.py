"""One convex problem, from its encoded sample to a certified solution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fenchelsvm.duality.existence import UnboundedError, check_equalities
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.lower import Lowering, Sample, lower
from fenchelsvm.duality.stop import Stop
from fenchelsvm.errors import DeclinedError, NoSolutionError
from fenchelsvm.fit.certificate import rescaled
from fenchelsvm.fit.certified import Certified, solve_certified
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.fit.multipliers import multipliers_at
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.registry import Solver

# From this tol on, float32 is enough for the recorded decisions of inactive rows.
SCREENS_FROM = 1e-4

FormKey = tuple[int, int, int]
"""Tells apart the forms of one fit: by their pair of classes, and by their number of
equalities, since a ν budget has a tight form and a slack one."""


@dataclass(frozen=True, eq=False)
class Start:
    """A warm start: α for each term of the design, and w if it is explicit.

    Where α was not kept, the `decisions` that were within `violation` stand in for it.
    """

    alpha: Array
    weights: Array | None = None
    decisions: Array | None = None
    violation: float = 0.0


@dataclass(frozen=True, eq=False)
class Fit(Certified):
    lowering: Lowering

    @property
    def alpha(self) -> Array:
        return self.lowering.design_alpha(self.checked.alpha)

    @property
    def offsets(self) -> Array:
        """The operator's unpenalised variables, without ρ."""
        return self.checked.offsets[: -1 if self.lowering.tight else None]

    @property
    def rho(self) -> float:
        return float(self.checked.offsets[-1]) if self.lowering.tight else 0.0

    @property
    def decisions(self) -> Array:
        """The decision of each term of the design, without ρ."""
        form, design = self.lowering.form, self.lowering.design
        scores = form.columns(self.checked.scores)[: len(design.y)]
        return scores + design.E @ form.columns(self.offsets)

    def as_start(self) -> Start:
        return Start(self.alpha, self.checked.weights)


@dataclass(frozen=True, eq=False)
class Trainer:
    """Reduces radial regularizers and ν budgets to solves of the one dual form."""

    problem: Problem
    solver: Solver
    monitor: Monitor

    def fit(self, sample: Sample, start: Start | None = None) -> Fit:
        if self.problem._penalties.radial:
            from fenchelsvm.fit.radial import fit_radial

            return fit_radial(self, sample, start)
        return self.fit_at(
            sample, self.problem._penalties.ridge, start, self.monitor.tol
        )

    def fit_at(
        self, sample: Sample, lam: float, start: Start | None, tol: float
    ) -> Fit:
        """A budget is spent in full unless that needs ρ < 0, and is then slack."""
        budget = self.problem._penalties.budget
        if budget is not None:
            try:
                tight = self._solve(sample, lam, True, start, tol)
            except UnboundedError:
                if budget.equality:
                    raise _infeasible_budget(budget.nu, sample) from None
            else:
                finished = tight.certificate.violation <= tol
                if budget.equality or tight.rho >= 0:
                    return tight
                start = tight.as_start() if finished else start
        return self._solve(sample, lam, False, start, tol)

    def run_solver(
        self, key: FormKey, form: DualForm, stop: Stop, start: Solution | None
    ) -> Solution:
        """Every solve passes here, so a subclass can carry state between them."""
        return self.solver.solve(form, stop, start)

    def _solve(
        self, sample: Sample, lam: float, tight: bool, start: Start | None, tol: float
    ) -> Fit:
        lowering = lower(self.problem, sample, lam, tight)
        if tol >= SCREENS_FROM:
            lowering = replace(lowering, form=replace(lowering.form, _screens=True))
        form, solver = lowering.form, self.solver
        check_equalities(form)
        if (reason := solver.declines(form)) is not None:
            remedy = "" if solver.name == "auto" else "; try solver='auto'"
            raise DeclinedError(f"solver '{solver.name}' declines: {reason}{remedy}")
        hint = None
        if start is not None:
            alpha, t = lowering.form_alpha(start.alpha), start.decisions
            if t is not None and t.size == len(form) and form.lam and not tight:
                alpha = multipliers_at(form, t, start.violation)
            hint = Solution(alpha, None, start.weights)
        # A ball's objective is declared in other units than the form's.
        factor = 2 / form.lam if isinstance(self.problem.loss, Ball) else 1.0
        stop = self.monitor.stop(form, tol, factor)
        run = partial(self.run_solver, (*sample.pair, len(form.h)))
        found = solve_certified(form, run, stop, hint)
        self.monitor.count(found.solution.steps)
        named = replace(found.solution, solver=found.solution.solver or solver.name)
        certificate = rescaled(found.certificate, factor)
        return Fit(named, found.checked, certificate, self.monitor.tol, lowering)


def _infeasible_budget(nu: float, sample: Sample) -> NoSolutionError:
    limit = ""
    if set(np.unique(sample.y)) == {-1.0, 1.0}:
        share = sample.weights[sample.y > 0].sum() / sample.weights.sum()
        most = 2 * min(share, 1 - share)
        limit = f", to at most {most:.4g} (twice the rarer class's share)"
    return NoSolutionError(
        f"the specified nu is infeasible: the multipliers cannot sum to nu = {nu:g} "
        f"times the total weight. Lower nu{limit}"
    )
