"""One convex problem, from its encoded sample to a certified solution."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from fenchelsvm.duality.existence import UnboundedError, check_equalities
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.lower import Lowering, lower
from fenchelsvm.duality.rule import Dual, derive
from fenchelsvm.duality.stop import Stop
from fenchelsvm.errors import DeclinedError, NoSolutionError
from fenchelsvm.fit.certificate import rescaled
from fenchelsvm.fit.certified import Certified, solve_certified
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.fit.multipliers import multipliers_at
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.late import late
from fenchelsvm.model.binding import Binding, Sample
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.registry import Solver

# From this tol on, float32 is enough for the recorded decisions of inactive rows.
SCREENS_FROM = 1e-4

Ridges = Mapping[int, float] | float | None
"""Ridges in place of the declared ones: by the key of each function, or one for all."""

Run = Callable[[Stop, Solution | None], Solution]

FormKey = tuple[int, int, int]
"""Tells apart the forms of one fit: by their pair of classes, and by their number of
equalities, since a ν budget has a tight form and a slack one."""


@dataclass(frozen=True, eq=False)
class Start:
    """A warm start: the multipliers of the first term, and of the `others` in order.

    `weights` is w if that is explicit. Where α was not kept, the `decisions` that were
    within `violation` stand in for it. `unknowns` has some values, by their keys.
    """

    alpha: Array
    weights: Array | None = None
    decisions: Array | None = None
    violation: float = 0.0
    others: tuple[Array, ...] = ()
    unknowns: Mapping[int, Array] = field(default_factory=dict)

    def offsets_in(self, lowering: Lowering) -> Array | None:
        """The form's offsets, if all are known."""
        values = [self.unknowns.get(key, np.zeros(0)).ravel() for key in lowering.free]
        sizes = [place.stop - place.start for place in lowering.free.values()]
        is_known = values and [*map(len, values)] == sizes
        return np.concatenate(values) if is_known else None


@dataclass(frozen=True, eq=False)
class Fit(Certified):
    lowering: Lowering

    @property
    def multipliers(self) -> list[Array]:
        """Those of each term that has some, in the shape of its argument."""
        lowering, alpha = self.lowering, self.checked.alpha
        return [lowering.multipliers(t, alpha) for t in lowering.dual.multipliers]

    @property
    def alpha(self) -> Array:
        """The multipliers of the first term."""
        lowering = self.lowering
        return lowering.multipliers(lowering.dual.multipliers[0], self.checked.alpha)

    @property
    def is_tight(self) -> bool:
        """Whether there is a ν budget that is spent in full, with ρ the last offset."""
        return any(
            key in self.lowering.free for key in self.lowering.dual.primal.margins
        )

    @property
    def offsets(self) -> Array:
        """The free variables, without ρ."""
        return self.checked.offsets[: -1 if self.is_tight else None]

    @property
    def rho(self) -> float:
        return float(self.checked.offsets[-1]) if self.is_tight else 0.0

    @property
    def decisions(self) -> Array:
        """The argument of the first term, without ρ."""
        lowering, checked = self.lowering, self.checked
        t = checked.decisions
        if self.is_tight:
            t = checked.scores + lowering.form.lift(np.append(self.offsets, 0.0))
        return lowering.blocks[0].arguments(t[lowering.places[0]])

    def as_start(self) -> Start:
        first, *others = self.multipliers or [np.zeros(0)]
        return Start(first, self.checked.weights, others=tuple(others))


@dataclass(frozen=True, eq=False)
class Trainer:
    """Reduces a problem to solves of the one dual form."""

    problem: Problem
    solver: Solver
    monitor: Monitor

    @cached_property
    def dual(self) -> Dual:
        return derive(self.problem.primal)

    @property
    def is_plain(self) -> bool:
        """Whether a problem of three parts has one form, with one loss for all terms,
        and may go to any method for explicit features."""
        problem, dual = self.problem, self.dual
        if dual.coupled or dual.costs or problem.primal.margins:
            return False
        by_row = any(map(np.ndim, problem.loss._parameters().values()))
        return not by_row and self.solver.name in ("auto", "linear")

    def fit(self, sample: Sample, start: Start | None = None) -> Fit:
        if self.dual.coupled:
            return late("fit.norm_search:fit_norms")(self, sample, start)
        return self.fit_at(sample, None, start, self.monitor.tol)

    def fit_at(
        self, sample: Sample, ridges: Ridges, start: Start | None, tol: float
    ) -> Fit:
        """A budget is spent in full unless that needs ρ < 0, and is then slack."""
        dual = self.dual
        if isinstance(ridges, float):
            ridges = {f.key: ridges for f in dual.primal.functions}
        is_bounded = any(map(dual.is_bound_on_margin, dual.multipliers))
        free = None
        try:
            free = self._solve(lower(dual, sample, ridges), start, tol)
        except UnboundedError:
            if not dual.primal.margins:
                raise
            if not is_bounded:
                raise _infeasible_budget(dual, sample) from None
        else:
            if not is_bounded or free.rho >= 0:
                return free
            start = free.as_start() if free.certificate.violation <= tol else start
        fixed = dict.fromkeys(dual.primal.margins, 0.0)
        slack = self._solve(lower(dual, sample, ridges, fixed), start, tol)
        return slack if free is None else _within_budget(slack, free)

    def margins(self, rho: Array) -> Array:
        """What the decisions will be divided by at each ρ; `tol` holds then too."""
        return np.ones(len(rho))

    def run_solver(
        self, key: FormKey, form: DualForm, stop: Stop, start: Solution | None
    ) -> Solution:
        """Every solve passes here, so a subclass can carry state between them."""
        return self.solver.solve(form, stop, start)

    def resumed(
        self, key: FormKey, size: int, run: Run, stop: Stop, start: Solution | None
    ) -> Solution:
        """`run`, whose solutions have `size` multipliers, from where it was left."""
        return run(stop, start)

    def has_begun(self, key: FormKey) -> bool:
        """Whether an earlier process has left a solution."""
        return False

    def _solve(self, lowering: Lowering, start: Start | None, tol: float) -> Fit:
        if tol >= SCREENS_FROM and not lowering.form._screens:
            lowering = replace(lowering, form=replace(lowering.form, _screens=True))
        form, solver = lowering.form, self.solver
        check_equalities(form)
        if (reason := solver.declines(form)) is not None:
            remedy = "" if solver.name == "auto" else "; try solver='auto'"
            raise DeclinedError(f"solver '{solver.name}' declines: {reason}{remedy}")
        hint = None
        if start is not None:
            alpha = lowering.form_alpha([start.alpha, *start.others])
            t, is_tight = (
                start.decisions,
                lowering.dual.primal.margins.keys() & lowering.free,
            )
            if t is not None and t.size == len(form) and form.lam and not is_tight:
                alpha = multipliers_at(form, t, start.violation)
            hint = Solution(alpha, start.offsets_in(lowering), start.weights)
        stop = self.monitor.stop(form, tol, lowering.factor)
        run = partial(self.run_solver, (*lowering.binding.sample.pair, len(form.h)))
        found = solve_certified(form, run, stop, hint)
        self.monitor.count(found.solution.steps)
        named = replace(found.solution, solver=found.solution.solver or solver.name)
        certificate = rescaled(found.certificate, lowering.factor)
        return Fit(named, found.checked, certificate, self.monitor.tol, lowering)


def _within_budget(slack: Fit, tight: Fit) -> Fit:
    """Multipliers that overspend the budget bound nothing, but the tight ones do."""
    form, found = tight.lowering.form, slack.certificate
    spent = form.totals(tight.lowering.form_alpha(slack.multipliers))[-1]
    if spent <= form.h[-1] * (1 + 1e-12):
        return slack
    dual = min(tight.certificate.dual, found.primal)
    gap = found.primal - dual
    distance = math.sqrt(2 * gap / form.lam) if form.lam else math.inf
    found = replace(found, dual=dual, gap=gap, distance=distance)
    if slack.solution.status == "optimal":
        slack = replace(
            slack, solution=replace(slack.solution, status=tight.solution.status)
        )
    return replace(slack, certificate=found)


def _infeasible_budget(dual: Dual, sample: Sample) -> NoSolutionError:
    [cost] = dual.conditions[next(iter(dual.primal.margins))].costs
    nu = Binding(dual.primal, sample).factor(cost) / sample.total_weight
    limit = ""
    if set(np.unique(sample.y)) == {-1.0, 1.0}:
        share = sample.weights[sample.y > 0].sum() / sample.weights.sum()
        most = 2 * min(share, 1 - share)
        limit = f", to at most {most:.4g} (twice the rarer class's share)"
    return NoSolutionError(
        f"the specified nu is infeasible: the multipliers cannot sum to nu = {nu:g} "
        f"times the total weight. Lower nu{limit}"
    )
