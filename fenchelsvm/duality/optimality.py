"""How far a proposed solution is from optimal, in float64 and over all terms."""

from __future__ import annotations

import math
from copy import copy
from typing import Any

import numpy as np

from fenchelsvm.duality.bounds import PrimalDualPoint
from fenchelsvm.duality.feasible_dual import feature_summands, offset_summands
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import EPS
from fenchelsvm.duality.units import typical
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array

DUST = 1e-6  # of a typical multiplier: errors are not measured against less
HEAVIEST = 1e3  # typical multipliers, as which a heavier one counts in a sum
NEGLIGIBLE = 1e-10  # of the objective
SPREADS = 10  # the unit is at most this multiple of the scores' spread
SAMPLED_SCORES = 256


def assess(form: DualForm, solution: Solution) -> PrimalDualPoint:
    """Check a solution against the form, using nothing else that its solver says."""
    if not isinstance(form.points, Features):
        return PrimalDualPoint(form, solution.alpha, *_findings(form, solution))
    # The certificate repeats a solver's last check.
    given: Any = solution.alpha, solution.offsets, solution.weights
    last = form._last.get(assess)
    if last is None or not all(map(np.array_equal, given, last[0])):
        last = form._last[assess] = [*map(np.copy, given)], _findings(form, solution)
    return PrimalDualPoint(form, solution.alpha, *map(copy, last[1]))


def _findings(form: DualForm, solution: Solution) -> tuple[Any, ...]:
    alpha, weights, unbalanced = solution.alpha, None, 0.0
    summands: Array | float = 0.0
    if isinstance(form.points, Features):
        weights, unbalanced, summands = _weights(form, form.points, solution)
        scores = form.recalled(form.points.forward, weights).ravel()
    else:
        scores = form.checking_scores(alpha)
    violation, offsets = violation_at(form, alpha, scores, solution.offsets)
    infeasibility = max(unbalanced, infeasibility_of(form, alpha))
    is_known = not math.isnan(violation + infeasibility)
    violation = float(max(violation, infeasibility)) if is_known else math.inf
    return scores, np.array(offsets), copy(weights), violation, infeasibility, summands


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


def violation_in_scores(point: PrimalDualPoint, tol: float) -> float:
    """The violation, in a unit that shrinks with the scores under a strong ridge.

    At a kink the scores alone decide α, and they could all lie within tol·scale. The
    unit stays above what one term adds to its own score, since w may be zero. It also
    stays above rounding; but where h ≠ 0 an offset cancels the rest of each decision,
    so that the scores must keep at least half of the digits that were asked for.
    """
    form = point.form
    if not form.lam or form.terms.is_smooth:
        return point.violation
    some = slice(None, None, len(point.scores) // SAMPLED_SCORES + 1)
    scores = np.sort(point.scores[some])
    unit = SPREADS * typical(np.abs(scores - scores[len(scores) // 2]))
    if unit < form.scale:
        size = form.typical_multiplier or typical(np.abs(point.alpha))
        unit = max(unit, size * typical(np.abs(form.approximate_diagonal)) / form.lam)
    if not 0 < unit < form.scale:
        return point.violation
    blur = EPS * (form.scale + typical(np.abs(point.decisions[some])))
    tol = max(tol, EPS)
    floor = min(1000 * blur / tol, unit / tol**0.5 if form.h.any() else np.inf)
    unit = max(unit, floor)
    if unit >= form.scale:
        return point.violation
    return max(point.violation * form.scale, blur) / unit


def _weights(
    form: DualForm, features: Features, solution: Solution
) -> tuple[Array, float, Array]:
    """The w that belongs to α, the relative error of Fᵀα = 0, and that sum's size.

    Fᵀα/λ is a difference of large numbers when features are unscaled or λ is tiny.
    Within its rounding error, and only there, the solver's own w is preferred.
    """
    alpha = form.columns(solution.alpha)
    pull = form.recalled(features.adjoint, alpha)
    w = np.zeros_like(pull) if solution.weights is None else solution.weights
    w, sizes = w.reshape(pull.shape), features.column_norms * np.linalg.norm(alpha)
    if form.lam == 0:
        sizes = np.minimum(sizes, feature_summands(features, alpha))
        dust = _smallest_size(form) * typical(features.column_norms) + 1e-300
        return w, float((np.abs(pull).T / (sizes + dust)).max()), sizes
    doubt = 8 * EPS * ((np.abs(pull).T + 8 * EPS * sizes) * sizes).sum() / form.lam
    if doubt > NEGLIGIBLE * form.scale * np.abs(alpha).sum():  # worth a closer look
        sizes = np.minimum(sizes, feature_summands(features, alpha))
    if solution.weights is None:
        return pull / form.lam, 0.0, sizes
    blur = 8 * EPS * (sizes if pull.ndim == 1 else sizes[:, None])
    return np.clip(w, (pull - blur) / form.lam, (pull + blur) / form.lam), 0.0, sizes


def _smallest_size(form: DualForm) -> float:
    """Multipliers below this size are dust, against which errors are not measured."""
    dust = DUST * form.typical_multiplier
    if form.lam == 0:
        return dust + 1e-300
    if isinstance(form.points, Features):
        longest = form.points.longest_square
    else:
        longest = float(np.abs(form.diagonal).max())
    return min(form.scale * form.lam / max(longest, 1e-300), dust or np.inf)


def infeasibility_of(form: DualForm, alpha: Array) -> float:
    """The error in the domain and in each equality, relative to its summands."""
    outside, sizes = np.abs(form.terms.project(alpha) - alpha).max(), np.abs(alpha)
    errors, m = np.abs(form.totals(alpha) - form.h), form.outputs
    mixed = sizes if m == 1 else sizes.reshape(-1, m).sum(axis=1).repeat(m)
    lost = errors > 16 * EPS * offset_summands(form, mixed)
    is_outside = outside > 0 and outside > 16 * EPS * sizes.sum()
    if not (is_outside or lost.any()):
        return 0.0
    errors, lost = np.append(errors, outside), np.append(lost, is_outside)
    sizes = np.minimum(sizes, HEAVIEST * form.typical_multiplier or np.inf)
    sizes += _smallest_size(form) / len(sizes)
    totals = np.append(offset_summands(form, sizes), sizes.sum())
    return float((errors / (totals + 1e-300))[lost].max())


def rounding_level(form: DualForm, alpha: Array) -> float:
    """The violation that rounding alone can cause in Qα/λ."""
    lengths = np.sqrt(np.abs(form.approximate_diagonal))
    total = float(lengths @ np.abs(alpha).reshape(len(lengths), -1).max(axis=1))
    spread = total * float(lengths.max()) / form.lam if form.lam else 0.0
    return 16 * EPS * (1 + spread / form.scale)
