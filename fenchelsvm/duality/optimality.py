"""How far a proposed solution is from optimal, in float64 and over all terms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import EPS
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array

FEASIBLE = 1e-6  # a relative error in the equalities beyond which D bounds nothing


@dataclass(frozen=True, eq=False)
class PrimalDualPoint:
    """A primal point (scores, offsets and perhaps weights) paired with a dual one."""

    form: DualForm
    alpha: Array
    scores: Array
    offsets: Array
    weights: Array | None
    violation: float
    infeasibility: float

    @cached_property
    def decisions(self) -> Array:
        return self.scores + self.form.lift(self.offsets)

    @cached_property
    def ridge(self) -> float:
        """λ/2·‖w‖²."""
        if self.weights is not None:
            return 0.5 * self.form.lam * float(np.square(self.weights).sum())
        return 0.5 * float((self.alpha * self.scores).sum())

    def primal(self, slack: float) -> float:
        """The declared objective, with constraints counted as met within `slack`."""
        form = self.form
        assert form.losses is not None
        losses = form.losses(self.decisions, slack * form.scale).sum()
        return self.ridge + float(form.h @ self.offsets + losses)

    @cached_property
    def dual(self) -> float:
        """−D(α). What rounding leaves of the equalities is priced at its multiplier."""
        form, alpha = self.form, self.alpha
        if not self.infeasibility <= FEASIBLE:
            return -np.inf
        leftover = self.offsets @ (form.totals(alpha) - form.h)
        # λ/2·‖w‖² if w belongs to α, and w·Fᵀα if λ = 0.
        quadratic = (alpha * self.scores).sum() - self.ridge
        return -float(quadratic + form.terms.values(alpha).sum() + leftover)


def assess(form: DualForm, solution: Solution) -> PrimalDualPoint:
    """Check a solution against the form, using nothing else that its solver says."""
    alpha, weights, unbalanced = solution.alpha, None, 0.0
    if isinstance(form.points, Features):
        weights, unbalanced = _weights(form, form.points, solution)
        scores = form.recalled(form.points.forward, weights).ravel()
    else:
        scores = form.checking_scores(alpha)
    violation, offsets = violation_at(form, alpha, scores, solution.offsets)
    infeasibility = max(unbalanced, _infeasibility(form, alpha))
    violation = np.nan_to_num(
        np.max([violation, infeasibility]), nan=np.inf, posinf=np.inf
    )
    return PrimalDualPoint(
        form, alpha, scores, offsets, weights, float(violation), infeasibility
    )


def violation_at(
    form: DualForm, alpha: Array, scores: Array, offsets: Array | None
) -> tuple[float, Array]:
    """Twice the largest distance of a decision from −∂f(α), and the offsets used.

    Where the equalities fall into groups the best offsets are known, and for one
    group this is the classical max b⁻ − min b⁺.
    """
    if form.groups is not None and isinstance(form.terms, ScalarTerms):
        low, high = form.terms.decisions(alpha)
        violation, offsets = form.groups.settle(low - scores, high - scores)
    else:
        offsets = np.zeros(len(form.h)) if offsets is None else offsets
        t = scores + form.lift(offsets)
        violation = 2 * float(form.terms.distances(alpha, t).max())
    return max(violation, 0.0) / form.scale, offsets


def _weights(
    form: DualForm, features: Features, solution: Solution
) -> tuple[Array, float]:
    """The w that belongs to α, and the relative error of Fᵀα = 0 if λ = 0.

    Fᵀα/λ is a difference of large numbers when features are unscaled or λ is tiny.
    Within its rounding error, and only there, the solver's own w is preferred.
    """
    alpha = form.columns(solution.alpha)
    pull = form.recalled(features.adjoint, alpha)
    if solution.weights is None and form.lam > 0:
        return pull / form.lam, 0.0
    given = np.zeros_like(pull) if solution.weights is None else solution.weights
    given = given.reshape(pull.shape)
    size = np.multiply.outer(features.column_norms, np.sqrt(np.square(alpha).sum(0)))
    if form.lam == 0:
        size += _smallest_size(form) * features.column_norms.max()
        return given, float((np.abs(pull) / size).max())
    blur = 8 * EPS * size
    return np.clip(given, (pull - blur) / form.lam, (pull + blur) / form.lam), 0.0


def _smallest_size(form: DualForm) -> float:
    """Multipliers below this size are dust, against which errors are not measured."""
    if form.lam > 0 and isinstance(form.points, Features):
        return form.scale * form.lam / max(form.points.longest_square, 1e-300)
    if form.lam > 0:
        return form.scale * form.lam / max(float(np.abs(form.diagonal).max()), 1e-300)
    return FEASIBLE * float(form.terms.magnitudes(form.scale).mean()) + 1e-300


def _infeasibility(form: DualForm, alpha: Array) -> float:
    """The error in the equalities and the domain, relative to the size of α."""
    outside = np.abs(form.terms.project(alpha) - alpha).max()
    error = np.abs(form.totals(alpha) - form.h).max(initial=outside)
    size = np.abs(alpha).sum() * np.abs(form.E).max(initial=1.0)
    if error <= 16 * EPS * size:
        return 0.0
    return float(error / (size + min(_smallest_size(form), _largest_size(form))))


def _largest_size(form: DualForm) -> float:
    return float(form.terms.magnitudes(form.scale).max()) * FEASIBLE or np.inf


def rounding_level(form: DualForm, alpha: Array) -> float:
    """The violation that rounding alone can cause in Qα/λ."""
    lengths = np.sqrt(np.abs(form.diagonal))
    total = float(lengths @ np.abs(alpha).reshape(len(lengths), -1).max(axis=1))
    spread = total * float(lengths.max()) / form.lam if form.lam else 0.0
    return 16 * EPS * (1 + spread / form.scale)
