"""The outer search for terms on Hilbert norms: powers, bounds, kernel learning, Radial.

With g(r) for these terms, the solution is that of some ridges 1/d in their place. It
is optimal where u ∈ ∂g(r), for r = d∘u and u_m² = αᵀQ_mα. One ridge is found by the
secant method on its logarithm. Several are found by proximal Newton steps in r (Lee,
Sun and Saunders, 2014), damped as in the Levenberg–Marquardt method.

The lower bound is the exact dual, −f(α) − g*(u). The search ends when the certificate
meets tol; its violation includes the length of a proximal gradient step in r.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality import bounds
from fenchelsvm.duality.feasible_dual import feasible_dual
from fenchelsvm.duality.norm_penalty import NormPenalty
from fenchelsvm.duality.optimality import PrimalDualPoint
from fenchelsvm.duality.stacking import stacked_points
from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.norm_model import curvature, minimiser
from fenchelsvm.fit.training import Fit, Start, Trainer
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.symmetric import own_product
from fenchelsvm.model.binding import Sample
from fenchelsvm.model.formulas import Radial
from fenchelsvm.solvers.search.secant import Secant

INNER_SHARE = 0.05  # of tol, for each solve, so that its error does not mislead
MAX_SOLVES = 80
PATIENCE = 6  # solves without progress, near the solution
LOG_RANGE = 60.0
SMALL = 1e-3  # of the decisions' unit and of the objective; less is not told from zero
LEAST_DAMPING, MOST_DAMPING = 1e-3, 1e6
STRIDE = 10.0  # the most by which a Newton step raises the largest d


@dataclass(frozen=True, eq=False)
class _Attempt:
    """A fit at the ridges 1/d. `scores` are Q_mα.

    (`x`, `slopes`) is the point of ∂g that a proximal step from (r, u) reaches, and
    `residual` is that step's length in the unit of violations. The model behind
    `primal` has `missed` the constraints, and its norms are too large by `excess`.
    """

    fit: Fit
    d: Array
    u: Array
    r: Array
    scores: Array
    x: Array
    slopes: Array
    residual: float
    primal: float
    missed: float
    excess: float


def fit_norms(trainer: Trainer, sample: Sample, start: Start | None) -> Fit:
    search = _Search(trainer, sample, start)
    if search.penalty.coupled == 1:
        search.by_secant()
    else:
        search.by_newton()
    return search.result()


class _Search:
    def __init__(self, trainer: Trainer, sample: Sample, start: Start | None) -> None:
        self.trainer, self.sample, self.start = trainer, sample, start
        self.penalty, self.tol = (
            NormPenalty.of(trainer.dual, sample),
            trainer.monitor.tol,
        )
        self.dual, self.solves, self.status = -math.inf, 0, "stalled"
        self.anchors: list[tuple[float, Array]] = []
        self.best: _Attempt | None = None
        self.idle = 0

    @property
    def is_over(self) -> bool:
        if (
            self.status != "stalled"
            or self.solves >= MAX_SOLVES
            or self.idle > PATIENCE
        ):
            return True
        return self.best is not None and self._certificate(self.best).meets(self.tol)

    def by_secant(self) -> None:
        """The unknown is the logarithm of what the coupled terms add to the ridge."""
        ridges, A = self.penalty.ridges, self.penalty.A
        secant = Secant(0.0, INNER_SHARE * self.tol)
        while abs(secant.x) < LOG_RANGE:
            added = math.exp(secant.x)
            at = self.attempt(
                1 / (ridges + added * (np.arange(len(ridges)) == 0)), secant.tol
            )
            wanted, length = (A.T @ at.slopes)[0], at.x[0]
            ratio = added * length / wanted if wanted > 0 else math.inf
            mismatch = math.log(min(max(ratio, 0.02), 50.0))
            if self.is_over or not (secant.advance(mismatch) or secant.tighten()):
                break
            if not at.x.any():  # w = 0, which a ridge only approaches
                enough = math.log(added * max(at.residual / self.tol, 0.5) * 3)
                secant.x = min(secant.x, enough)
            if at.residual <= self.tol / 10 and secant.tol <= secant.final_tol:
                break

    def by_newton(self) -> None:
        """A step is kept if it improves the objective, the lower bound or the residual."""
        count, ridges = self.penalty.coupled, self.penalty.ridges
        final, damping = INNER_SHARE * self.tol, 0.1
        here = self.attempt(
            1 / (ridges + count * (np.arange(len(ridges)) < count)), max(final, 0.03)
        )
        while not self.is_over and damping <= MOST_DAMPING:
            u, r, d = here.u[:count], here.r[:count], here.d[:count]
            bend = curvature(here.fit.checked, here.scores[:, :count], d, u)
            stiffness = (np.linalg.norm(u) + 1e-300) / (np.linalg.norm(r) + 1e-300)
            bend += damping * stiffness * np.eye(count)
            x = minimiser(self.penalty, r, u, bend)[0]
            new = x / np.clip(u - bend @ (x - r), u / STRIDE + 1e-300, None)
            new = new if new.any() else d / STRIDE**2
            new *= min(1.0, STRIDE * d.max() / new.max())
            tol = max(final, min(0.03, 0.02 * here.residual, here.residual**2))
            dual, there = self.dual, self.attempt(np.append(new, here.d[count:]), tol)
            price = 2 * max(np.linalg.norm(v) for v in (u, there.u, u - bend @ (x - r)))
            is_lower = there.primal - here.primal < price * (here.excess - there.excess)
            if is_lower or there.residual < here.residual or self.dual > dual:
                is_slow = there.residual > 0.7 * here.residual and not is_lower
                here, damping = (
                    there,
                    max(damping * (3 if is_slow else 0.2), LEAST_DAMPING),
                )
            elif here.fit.certificate.violation > 10 * tol:
                here = self.attempt(here.d, tol)
            else:
                damping = max(10 * damping, 0.1)

    def result(self) -> Fit:
        """Short of a bound, α must be moved into the domain of g*: by smaller ridges."""
        assert self.best is not None
        for push in np.geomspace(10 * self.best.residual + 1e-12, 1.0, 5):
            if self.is_over or self.best.residual > self.tol:
                break
            self.attempt(
                self.best.d * (1 + push * (self.dual == -math.inf)), self.tol * 1e-3
            )
        fit = self.best.fit
        solution = replace(fit.solution, status=self.status)
        return replace(fit, solution=solution, certificate=self._certificate(self.best))

    def attempt(self, d: Array, tol: float) -> _Attempt:
        penalty, count = self.penalty, self.penalty.coupled
        with np.errstate(divide="ignore"):
            ridges = {
                f.key: float(v) for f, v in zip(penalty.functions, 1 / d, strict=True)
            }
        fit = self.trainer.fit_at(self.sample, ridges, self.start, tol)
        self.start, self.solves, point = fit.as_start(), self.solves + 1, fit.checked
        if fit.solution.status not in ("optimal", "stalled"):
            self.status = fit.solution.status
        scores = self._scores(fit, point.alpha)
        u = np.sqrt(np.maximum(point.alpha @ scores, 0.0))
        r = d * u
        length = self._unit_length(point, r)
        objective = (
            abs(fit.certificate.primal)
            + point.form.scale * point.form.typical_multiplier
        )
        size = np.linalg.norm(r[:count]) + SMALL * length
        bend = (np.linalg.norm(u[:count]) + SMALL * objective / (size + length)) / size
        x, slopes = minimiser(penalty, r, u, float(bend) + 1e-300)
        residual = (
            4
            * float(np.abs(x - r[:count]).max())
            / (min(size, length) if x.any() else length)
        )
        is_slack = ((penalty.A.T @ slopes == 0) & (u > 0) & (penalty.ridges == 0)).any()
        far = SMALL**2 * u[u > 0].min(initial=1.0) / size  # reaches a distant bound
        self._raise_bound(
            fit, u, minimiser(penalty, r, u, far)[1] if is_slack else slopes
        )
        model = self._primal(fit, r)
        found = _Attempt(fit, d, u, r, scores, x, slopes, residual, *model)
        before = self._shortfall(self.best)[0] if self.best else math.inf
        self.best = min(found, self.best or found, key=self._shortfall)
        is_near = before < SMALL and self._shortfall(found)[0] > 0.9 * before
        self.idle = self.idle + 1 if is_near else 0
        return found

    def _shortfall(self, at: _Attempt) -> tuple[float, float]:
        certificate = self._certificate(at)
        return max(certificate.violation, self.tol), at.primal

    def _scores(self, fit: Fit, alpha: Array) -> Array:
        """Q_mα for each function, on the rows that have a multiplier or may get one."""
        lowering, form = fit.lowering, fit.lowering.form
        own = [lowering.functions[f.key] for f in self.penalty.functions]
        if len(own) == 1 and alpha is fit.checked.alpha:
            return fit.checked.scores[:, None] * own[0].ridge
        columns = form.columns(alpha)
        rows = np.flatnonzero(alpha.reshape(len(columns), -1).any(axis=1))
        out = np.zeros((len(own), *columns.shape))
        for each, scores in zip(own, out, strict=True):
            points = stacked_points([replace(each, ridge=1.0)], lowering.layout, 1.0)
            scores[rows] = (
                own_product(points.take(rows), columns[rows]) if len(rows) else 0
            )
        return out.reshape(len(own), -1).T

    def _unit_length(self, point: PrimalDualPoint, r: Array) -> float:
        """The norm of a function that moves the decisions by their unit."""
        reach, form = float(np.abs(point.scores).max()), point.form
        if reach > 0 and r.any():
            return form.scale * float(r.sum()) / reach
        return form.scale / (math.sqrt(form.diagonal.max()) or 1.0)

    def _raise_bound(self, fit: Fit, u: Array, slopes: Array) -> None:
        """The lower bound gains what this α allows, whose −f(α) is `base`."""
        point, form = fit.checked, fit.checked.form
        alpha = feasible_dual(form, point.alpha, point.decisions)
        if alpha is None or not form.is_convex:
            return
        if alpha is not point.alpha:
            u = np.sqrt(np.maximum(alpha @ self._scores(fit, alpha), 0.0))
        values = form.terms.values(alpha)
        left = np.abs(point.offsets) @ np.abs(form.totals(alpha) - form.h)
        left += point.noise + bounds.ROUNDING * np.abs(values).sum()
        base = -float(values.sum() + left)
        if not self.anchors:
            self.anchors.append((bounds.bound_at_zero(point), 0 * u))
        self.dual = max(self.dual, self._lower_bound(base, u, slopes))
        self.anchors.append((base, u))

    def _lower_bound(self, base: float, u: Array, slopes: Array) -> float:
        """The slopes grow until they bear u, or α moves towards an earlier one.

        The dual is concave and each u_m is convex in α, so their mixtures are safe.
        """
        penalty = self.penalty
        borne, bare = penalty.A.T @ slopes, penalty.ridges == 0
        short = bare & (u > borne)
        found = [base - penalty.conjugate_bound(u, slopes)]
        if (borne[short] > 0).all():
            growth = (u[short] / borne[short]).max(initial=1.0)
            found.append(base - penalty.conjugate_bound(u, growth * slopes))
        for other, v in self.anchors:
            if short.any() and other > -math.inf and (v <= borne)[bare].all():
                share = ((borne - v)[short] / (u - v)[short]).min()
                mixed = share * u + (1 - share) * v
                mixed = np.where(bare, np.minimum(mixed, borne), mixed)
                value = share * base + (1 - share) * other
                found.append(value - penalty.conjugate_bound(mixed, slopes))
            found.append(other - penalty.conjugate_bound(v, slopes))
        return max(each for each in [*found, -math.inf] if each < math.inf)

    def _primal(self, fit: Fit, r: Array) -> tuple[float, float, float]:
        """A model near the fit's shrinks into the bounds, unless a constraint holds it."""
        penalty, point = self.penalty, fit.checked
        model, missed = bounds.feasible_model(point)
        r = r * (math.sqrt(model.ridge / point.ridge) if point.ridge > 0 else 1.0)
        share = penalty.feasible_share(r)
        if share < 1 and not model.form.terms.has_constraints:
            model, r, share = _times(model, share), share * r, 1.0
        others = model.primal(math.inf) - model.ridge + model.noise
        excess = (1 - share) * float(np.linalg.norm(r))
        return others + penalty.value(r), max(missed, excess), excess

    def _certificate(self, at: _Attempt) -> Certificate:
        inner, ridges = at.fit.certificate, self.penalty.ridges
        violation, dual = max(inner.violation, at.residual), self.dual
        if at.primal < dual and violation <= self.tol:
            dual = 2 * at.primal - dual  # still a bound, and the gap shows the error
        gap = math.inf if at.missed and violation > self.tol else at.primal - dual
        firmness = float(ridges.min())
        if all(isinstance(t.function, Radial) for t in self.trainer.dual.coupled):
            firmness = max(firmness, 0.5 * (at.residual < 0.1) / float(at.d.max()))
        distance = math.sqrt(2 * max(gap, 0.0) / firmness) if firmness else math.inf
        rounding = (
            bounds.zero_level(at.fit.checked, self.tol) if gap > abs(dual) else 0.0
        )
        return Certificate(
            at.primal, dual, gap, violation, distance, at.missed, rounding
        )


def _times(point: PrimalDualPoint, share: float) -> PrimalDualPoint:
    weights = None if point.weights is None else share * point.weights
    alpha, scores = share * point.alpha, share * point.scores
    return replace(point, alpha=alpha, scores=scores, weights=weights)
