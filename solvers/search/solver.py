"""One composition of scalar losses, solved by a secant search for one number.

    min F + h(Σℓ)                = max over μ ≥ 0 of  min F + μ·Σℓ − h*(μ)
    min F + Σ of the k largest ℓ = min over τ of      min F + k·τ + Σ max(0, ℓ − τ)

F is the rest of the objective, and h is mostly a bound. At a fixed μ or τ the form has
scalar terms alone, which the fast solvers take, each time from the last answer. The
search is for the root of the derivative, in log μ or log τ. It ends when the whole
form's violation is within tol. If it cannot get there, Newton's method goes on from its
best point. Several compositions are searched one within the other.

R. T. Rockafellar and S. Uryasev, Journal of Risk 2 (2000), for the second identity.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.composition import ComposedTerms
from fenchelsvm.duality.existence import check_equalities
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.scores import ScoreCache
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.table import CONSTANT, LINEAR
from fenchelsvm.duality.terms import SeparableSum
from fenchelsvm.errors import NoSolutionError
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.registry import Solver, find
from fenchelsvm.solvers.search.secant import Secant
from fenchelsvm.solvers.search.tables import above, multiplied
from fenchelsvm.solvers.stages import hand_over

INNER_SHARE = 0.25  # of tol
MAX_SOLVES, MAX_DEPTH = 40, 3  # of one search, and of nested ones
LOG_RANGE = 9.0  # beyond it a weight counts as zero, or is left to Newton's method


@dataclass(frozen=True)
class Search:
    """`inner` solves the scalar forms."""

    inner: Solver

    name = "search"

    def declines(self, dual: DualForm) -> str | None:
        if _reduction(dual) is None:
            return "it takes only a few bounds on losses, or sums of the largest"
        return find("newton").declines(dual)

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        reduction = _reduction(dual)
        assert reduction is not None
        found = reduction.run(self.inner, stop, start)
        if found.status != "stalled":
            return found
        name = f"{found.solver}+newton".removeprefix("+")
        return replace(hand_over(dual, stop, found, find("newton").solve), solver=name)


def _reduction(form: DualForm) -> _Reduction | None:
    """That of the last composition, if all terms but a few such are scalar."""
    found: list[_Reduction] = []
    for place, terms in enumerate(form.terms.summands):
        if isinstance(terms, ComposedTerms) and isinstance(
            terms.inner.terms, ScalarTerms
        ):
            found.append(
                (_Bound if len(terms.sizes) == 1 else _Largest)(form, terms, place)
            )
        elif not isinstance(terms, ScalarTerms):
            return None
    depth = 1 if isinstance(form.points, Features) else MAX_DEPTH
    is_apt = form.outputs == 1 and 0 < len(found) <= depth
    return found[-1] if is_apt and all(each.applies() for each in found) else None


class _Reduction(ABC):
    """The form without the rows `last` of the outer function; `own` are the inner's."""

    def __init__(self, form: DualForm, terms: ComposedTerms, place: int) -> None:
        self.form, self.terms, self.place = form, terms, place
        first = sum(map(len, form.terms.summands[:place]))
        self.own = slice(first, first + terms.cut)
        self.last = slice(self.own.stop, first + len(terms))
        self.kept = np.delete(np.arange(len(form)), self.last)
        self.table: ScalarTerms = terms.inner.terms

    highest = math.inf
    """A bound on the logarithm of the number."""
    share = 1.0
    """The whole form's α over that of the scalar one."""

    def applies(self) -> bool:
        return not self.form.diagonal[self.last].any()

    @abstractmethod
    def first_guess(self, start: Solution | None) -> float:
        """The logarithm of the number that is sought."""

    @abstractmethod
    def at(self, value: float) -> tuple[ScalarTerms, Array, Array]:
        """Fix the number. Returns the inner rows' terms, E and h."""

    @abstractmethod
    def whole(self, found: Solution) -> Solution:
        """A solution of the scalar form as one of the whole."""

    @abstractmethod
    def mismatch(self, found: Solution, t: Array) -> float:
        """A relative error that rises with the number."""

    def run(self, solver: Solver, stop: Stop, start: Solution | None) -> Solution:
        form, self.slack = self.form, stop.tol * self.form.scale * INNER_SHARE
        best, least = start or Solution(np.zeros(len(form))), math.inf
        secant = Secant(self.first_guess(start), stop.tol * INNER_SHARE, bool(start))
        steps, status, secant.high = 0, "stalled", max(self.highest, secant.x + 0.1)
        self.found = start and Solution(start.alpha[self.kept], None, start.weights)
        self.scalar = replace(form, points=form.points.take(self.kept), _screens=False)
        for _ in range(MAX_SOLVES):
            value = math.exp(secant.x) * (secant.x > -LOG_RANGE)
            stage = replace(stop.after(steps, self.whole), tol=secant.tol)
            try:
                found = self._solved(solver, value, stage)
            except NoSolutionError:  # at this number, which proves nothing
                break
            checked, steps = assess(form, found), steps + found.steps
            if checked.violation < least:
                best, least = found, checked.violation
            if least <= stop.tol or found.status not in ("optimal", "stalled"):
                status = "optimal" if least <= stop.tol else found.status
                break
            mismatch = self.mismatch(found, checked.decisions)
            is_at_zero = not value and mismatch >= 0
            if not (secant.tighten() if is_at_zero else secant.advance(mismatch)):
                break
            if secant.x > LOG_RANGE + 5:
                break
        return replace(best, status=status, steps=steps)  # type: ignore[arg-type]

    def _solved(self, solver: Solver, value: float, stop: Stop) -> Solution:
        own, E, h = self.at(value)
        parts = [*self.form.terms.summands]
        parts[self.place], known = own, self.scalar.remembered()
        scalars = [part for part in parts if isinstance(part, ScalarTerms)]
        is_scalar = len(scalars) == len(parts)
        terms = ScalarTerms.joined(scalars) if is_scalar else SeparableSum(parts)
        self.scalar = replace(self.scalar, terms=terms, E=E, h=h, losses=None)
        self.scalar.remember(known)
        check_equalities(self.scalar)
        found = solver.solve(self.scalar, stop, self.found)
        self.found = found = replace(found, offsets=assess(self.scalar, found).offsets)
        whole = self.whole(found)
        for each in self.scalar.remembered():  # the rows left out have no score
            products, errors = map(
                self._padded, (self.share * each.products, each.errors)
            )
            self.form.remember(
                [
                    ScoreCache(
                        whole.alpha.copy(), products, errors, each.traffic, each.lam
                    )
                ]
            )
        return whole

    def _padded(self, values: Array) -> Array:
        out = np.zeros(len(self.form))
        out[self.kept] = values
        return out


class _Bound(_Reduction):
    mu = 1.0

    def first_guess(self, start: Solution | None) -> float:
        self.mu = -float(start.alpha[self.last][0]) if start else 0.0
        self.mu = self.mu if self.mu > 0 else 1.0
        return math.log(self.mu)

    def at(self, value: float) -> tuple[ScalarTerms, Array, Array]:
        form, outer = self.form, self.terms.outer.terms
        value = -float(outer.project(np.array([-value]))[0])
        if self.found is not None and self.mu:
            self.found.alpha[self.own] *= value / self.mu
        self.mu, terms = value, multiplied(self.table, np.full(self.terms.cut, value))
        return terms, form.E[self.kept], form.h + value * form.E[self.last][0]

    def applies(self) -> bool:
        """A variable in the bound would leave μ no freedom."""
        return super().applies() and not self.form.E[self.last].any()

    def whole(self, found: Solution) -> Solution:
        alpha = self._padded(found.alpha)
        alpha[self.last] = -self.mu
        return replace(found, alpha=alpha)

    def mismatch(self, found: Solution, t: Array) -> float:
        """By a proximal step towards ∂h, which is continuous even at a bound."""
        total = self.terms.arguments(t[self.own.start : self.last.stop])
        size = np.abs(self.terms.inner.losses(t[self.own], 0.0)).sum() + np.abs(total)
        mu = np.array([max(self.mu, math.exp(-LOG_RANGE))])
        wanted = -self.terms.outer.terms.respond(total, -mu, size / mu + 1e-300)[0]
        return float(1 - wanted[0] / mu[0])


class _Largest(_Reduction):
    """τ is counted from the least value of the losses, which they must share."""

    def applies(self) -> bool:
        table, outer, E = self.table, self.terms.outer.terms, self.form.E
        is_entrywise = np.array_equal(
            self.terms.blocks[: len(table)], range(len(outer))
        )
        [columns] = np.nonzero(E[self.last].any(axis=0))
        if not is_entrywise or len(columns) != 1:
            return False
        self.column, self.caps = columns[0], -outer.lower
        self.count, floors = self.form.h[self.column], -table.values(0 * self.caps)
        self.floor, own = float(floors[0]), E[:, self.column]
        is_hinge = outer.table.shape[1] == 1 and not outer.table[:, 0, CONSTANT:].any()
        is_hinge &= not outer.upper.any() and 0 < self.count < self.caps.sum() < np.inf
        is_threshold = (own[self.last] == -1).all() and not own[self.kept].any()
        is_level = (
            np.isfinite(floors).all() and np.ptp(floors) <= 1e-14 * self.form.scale
        )
        return bool(is_hinge and is_threshold and is_level and super().applies())

    def first_guess(self, start: Solution | None) -> float:
        """A share of what the k-th largest loss is at the best constant decision."""
        losses = self.terms.inner.losses
        levels = np.median(-self.table.table[:, 0, LINEAR]), 0.0
        at = min((losses(np.full(len(self.caps), t), 0.0) for t in levels), key=np.sum)
        self.unit = float(np.mean(at) - self.floor) or 1.0
        worst = losses(0 * self.caps, 0.0).max() - self.floor
        if len(self.form) == len(self.terms) and worst > 0:  # w = 0 needs no larger τ
            self.highest = math.log(worst / self.unit)
        if start is None or start.offsets is None:
            return math.log(0.5)
        tau = (start.offsets[self.column] - self.floor) / self.unit
        return math.log(max(tau, math.exp(-LOG_RANGE - 1)))

    def at(self, value: float) -> tuple[ScalarTerms, Array, Array]:
        self.tau = self.floor + max(value * self.unit, 1e-3 * self.slack)
        terms, self.low, self.high = above(self.table, self.tau)
        E, h = (np.delete(a, self.column, -1) for a in (self.form.E, self.form.h))
        return multiplied(terms, self.caps), E[self.kept], h

    def _shares(self, alpha: Array) -> Array:
        touch = np.where(alpha > 0, self.high, self.low)
        return np.minimum(alpha / np.where(touch, touch, np.inf), self.caps)

    def whole(self, found: Solution) -> Solution:
        """Only μ that sum to k give a lower bound: they are made up, or all shrinks."""
        alpha = self._padded(found.alpha)
        mu = self._shares(alpha[self.own])
        self.counted, self.share = float(mu.sum()), 1.0
        if (missing := self.count - self.counted) > 0:
            mu += (self.caps - mu) * (missing / (self.caps - mu).sum())
        elif len(self.form) == len(self.terms) and np.count_nonzero(self.form.h) == 1:
            self.share = self.count / self.counted
        alpha[self.last] = -mu
        alpha *= self.share
        if (offsets := found.offsets) is not None:
            offsets = np.insert(offsets, self.column, self.tau)
        w = None if found.weights is None else self.share * found.weights
        return replace(found, alpha=alpha, offsets=offsets, weights=w)

    def mismatch(self, found: Solution, t: Array) -> float:
        return math.log(self.count / max(self.counted, 0.05 * self.count))
