"""One convex problem, from its encoded sample to a certified solution."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.existence import UnboundedError, check_equalities
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.lower import Lowering, Sample, lower
from fenchelsvm.duality.optimality import FEASIBLE, PrimalDualPoint, assess
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.vertex import nearby_vertex
from fenchelsvm.errors import DeclinedError, NoSolutionError
from fenchelsvm.fit.certificate import Certificate, certify, rescaled
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.kernels.features import Features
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
    """A warm start: α for each term of the design, and w if it is explicit."""

    alpha: Array
    weights: Array | None = None


@dataclass(frozen=True, eq=False)
class Fit:
    lowering: Lowering
    solution: Solution
    checked: PrimalDualPoint
    certificate: Certificate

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
            hint = Solution(lowering.form_alpha(start.alpha), None, start.weights)
        # A ball's objective is declared in other units than the form's.
        factor = 2 / form.lam if isinstance(self.problem.loss, Ball) else 1.0
        stop = self.monitor.stop(form, tol, factor)
        key = *sample.pair, len(form.h)
        solution = _vetted(self.run_solver(key, form, stop, hint), form)
        solution, checked = self._with_lower_bound(form, stop, solution)
        self.monitor.count(solution.steps)
        solution, checked = _at_vertex(solution, checked, tol)
        certificate = certify(checked, tol)
        if certificate.violation > tol:
            checked, certificate = _with_better_weights(
                solution, checked, certificate, tol
            )
        named = replace(solution, solver=solution.solver or solver.name)
        return Fit(lowering, named, checked, rescaled(certificate, factor))

    def _with_lower_bound(
        self, form: DualForm, stop: Stop, found: Solution
    ) -> tuple[Solution, PrimalDualPoint]:
        """A loose tol can be met with the equalities too far off for a finite gap."""
        checked, tol = assess(form, found), stop.tol
        if checked.violation > tol:
            return found, checked
        while min(checked.infeasibility, tol) > FEASIBLE:
            tol = max(FEASIBLE, min(tol, checked.violation) / 10)
            tighter = replace(stop.after(found.steps), tol=tol)
            later = _vetted(self.solver.solve(form, tighter, found), form)
            steps, rival = found.steps + later.steps, assess(form, later)
            if rival.violation > checked.violation:
                return replace(found, steps=steps), checked
            found, checked = replace(later, steps=steps), rival
        return found, checked


def _vetted(solution: Solution, form: DualForm) -> Solution:
    if not isinstance(solution, Solution):
        raise TypeError("a solver must return a fenchelsvm.solvers.Solution")
    alpha = np.array(solution.alpha, np.float64).ravel()
    if len(alpha) != len(form) or not np.isfinite(alpha).all():
        raise ValueError(
            f"the solver must return {len(form)} finite multipliers, and did not; if "
            "they overflowed, scale the features and targets"
        )
    return replace(solution, alpha=alpha)


def _at_vertex(
    solution: Solution, checked: PrimalDualPoint, tol: float
) -> tuple[Solution, PrimalDualPoint]:
    """An optimal vertex is preferred, since it puts the bias amid its interval."""
    if checked.violation <= tol:
        vertex = nearby_vertex(checked.form, solution.alpha)
        if vertex is not None:
            moved = replace(solution, alpha=vertex)
            rival = assess(checked.form, moved)
            if rival.violation <= tol and rival.infeasibility <= FEASIBLE:
                return moved, rival
    return solution, checked


def _with_better_weights(
    solution: Solution, checked: PrimalDualPoint, certificate: Certificate, tol: float
) -> tuple[PrimalDualPoint, Certificate]:
    """Short of the optimum, a primal method's own w can be far better than α's."""
    form = checked.form
    if solution.weights is None or not isinstance(form.points, Features):
        return checked, certificate
    w = form.columns(solution.weights.ravel())
    offsets = checked.offsets if solution.offsets is None else solution.offsets
    scores = form.points.forward(w).ravel()
    own = replace(checked, weights=w, scores=scores, offsets=offsets)
    primal = own.primal(tol)
    if not primal < certificate.primal:
        return checked, certificate
    gap = primal - certificate.dual
    distance = (2 * abs(gap) / form.lam) ** 0.5 if form.lam else np.inf
    return own, replace(certificate, primal=primal, gap=gap, distance=distance)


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
