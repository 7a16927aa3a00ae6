"""A checked point, and the bounds on the optimal value that it gives after rounding.

By weak duality a feasible α bounds it from below, and a feasible model from above.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fenchelsvm.duality.feasible_dual import feasible_dual
from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.table import EPS
from fenchelsvm.duality.units import typical
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array

ROUNDING = 4 * EPS  # of a sum, relative to its summands
ZERO = 1000 * EPS  # decisions this close, relative to their size, are not told apart
DEAREST_REPAIR = 1000  # times what the multipliers say that the misses are worth
SHIFTED_OFFSETS = 4
ROUGH = 1e-3  # a violation at which α says little of the optimum


@dataclass(frozen=True, eq=False)
class PrimalDualPoint:
    """A primal point (scores, offsets and perhaps weights) paired with a dual one.

    With explicit features, `summands` bounds what each entry of Fᵀα adds up.
    """

    form: DualForm
    alpha: Array
    scores: Array
    offsets: Array
    weights: Array | None
    violation: float
    infeasibility: float
    summands: Array | float = 0.0

    @cached_property
    def decisions(self) -> Array:
        return self.scores + self.form.lift(self.offsets)

    @cached_property
    def ridge(self) -> float:
        """λ/2·‖w‖²."""
        if self.weights is not None:
            return 0.5 * self.form.lam * float(np.square(self.weights).sum())
        square = float((self.alpha * self.scores).sum())
        return 0.5 * (max(square, 0.0) if self.form.is_convex else square)

    @cached_property
    def noise(self) -> float:
        return objective_noise(self)

    def primal(self, slack: float) -> float:
        """The declared objective, with constraints counted as met within `slack`."""
        is_lenient = slack == np.inf or not self.form.terms.has_constraints
        return self._lenient_primal if is_lenient else self._primal(slack)

    @cached_property
    def _lenient_primal(self) -> float:
        return self._primal(np.inf)

    def _primal(self, slack: float) -> float:
        form = self.form
        assert form.losses is not None
        losses = form.losses(self.decisions, slack * form.scale).sum()
        return self.ridge + float(form.h @ self.offsets + losses)

    @cached_property
    def dual(self) -> float:
        """A lower bound on the optimal value."""
        return lower_bound(self)[0]


def lower_bound(point: PrimalDualPoint) -> tuple[float, bool]:
    """−D at a feasible α, or −∞; and whether that α is the point's own."""
    form = point.form
    with np.errstate(all="ignore"):
        alpha = point.alpha
        values = form.terms.values(alpha) if form.lam else None
        if values is None or point.infeasibility or not values.sum() < np.inf:
            is_rough = not point.violation < ROUGH
            if (found := feasible_dual(form, alpha, point.decisions, is_rough)) is None:
                return -np.inf, False
            alpha = found
        if not (is_own := alpha is point.alpha):
            point = _at(point, alpha)
        if values is None or not is_own:
            values = form.terms.values(alpha)
        # What rounding leaves of the equalities is priced at their multipliers.
        left = np.abs(point.offsets) @ np.abs(form.totals(alpha) - form.h)
        if point.weights is not None:
            pull = form.recalled(_features(point).adjoint, form.columns(alpha))
            left += np.abs(point.weights * (pull - form.lam * point.weights)).sum()
        left += point.noise + ROUNDING * np.abs(values).sum()
        bound = -float(point.ridge + values.sum() + left)
    return bound if bound < np.inf else -np.inf, is_own


def bound_at_zero(point: PrimalDualPoint) -> float:
    """The lower bound from α = 0, which no rounding of the kernel can spoil."""
    form = point.form
    if form.h.any():
        return -np.inf
    values = form.terms.values(np.zeros(len(form)))
    return 0.0 - float(values.sum() + ROUNDING * np.abs(values).sum())


def _features(point: PrimalDualPoint) -> Features:
    assert isinstance(point.form.points, Features)
    return point.form.points


def _at(point: PrimalDualPoint, alpha: Array) -> PrimalDualPoint:
    """The point with another α, and as much of its w as the dual value needs."""
    form = point.form
    if point.weights is None:
        return replace(point, alpha=alpha, scores=form.times(alpha))
    if form.lam == 0:
        return replace(point, alpha=alpha)
    pull = form.recalled(_features(point).adjoint, form.columns(alpha))
    return replace(point, alpha=alpha, weights=pull / form.lam)


def objective_noise(point: PrimalDualPoint) -> float:
    """How far the rounding of the decisions can move either objective.

    Each entry of Qα is off by the rounding of all its summands, and the errors of
    different entries add up as independent ones do.
    """
    form, sizes = point.form, np.abs(point.alpha)
    total = float(sizes @ np.abs(point.decisions))
    if point.weights is not None:
        total += float((np.abs(point.weights).T * point.summands).sum())
    else:
        parts = sizes.reshape(-1, form.outputs).T * np.sqrt(np.abs(form.diagonal))
        norms = np.sqrt(np.vecdot(parts, parts))
        total += 2 * float(parts.sum(axis=1) @ norms) / form.lam
    return ROUNDING * total


def feasible_model(point: PrimalDualPoint) -> tuple[PrimalDualPoint, float]:
    """A model near the point's, and by how much it misses the constraints.

    It is the point's own, unless that misses them and a multiple of it, or a shift of
    one offset, does not. A hard margin scales, and a ball grows.
    """
    missed = _missed(point)
    if not missed:
        return point, 0.0
    worth = missed * float(np.abs(point.alpha).sum())
    best, least = point, point.primal(np.inf) + DEAREST_REPAIR * worth
    for moved in _repairs(point):
        if not _missed(moved) and (value := moved.primal(np.inf)) < least:
            best, least = moved, value
    return best, missed if best is point else 0.0


def _missed(point: PrimalDualPoint) -> float:
    """The largest distance of a decision from its domain, beyond its own rounding."""
    form = point.form
    if not form.terms.has_constraints:
        return 0.0
    misses = form.terms.misses(point.decisions)
    blur = ROUNDING * (np.abs(point.decisions) + np.abs(point.scores) + form.scale)
    return float(misses[~(misses <= blur)].max(initial=0.0))


def _repairs(point: PrimalDualPoint) -> Iterator[PrimalDualPoint]:
    form, t, w = point.form, point.decisions, point.weights
    if (step := _shortest_step(point, t)) is not None:
        yield replace(
            point,
            alpha=(1 + step) * point.alpha,
            scores=(1 + step) * point.scores,
            offsets=(1 + step) * point.offsets,
            weights=None if w is None else (1 + step) * w,
        )
    for unit in np.eye(min(len(form.h), SHIFTED_OFFSETS), len(form.h)):
        if (step := _shortest_step(point, form.lift(unit))) is not None:
            yield replace(point, offsets=point.offsets + step * unit)


def _shortest_step(point: PrimalDualPoint, way: Array) -> float | None:
    """The least multiple of `way` that brings all that it moves into their domains."""
    moves = way != 0
    with np.errstate(all="ignore"):
        ends = (np.array(point.form.terms.decision_range) - point.decisions) / way
    low = ends.min(axis=0)[moves].max(initial=-np.inf)
    high = ends.max(axis=0)[moves].min(initial=np.inf)
    return float(np.clip(0.0, low, high)) if low <= high else None


def zero_level(point: PrimalDualPoint, tol: float) -> float:
    """The size below which an objective is not told from zero.

    It is what the rounding of the decisions changes in a typical loss, times their
    number, so that neither a wild row nor a noisy kernel can raise it.
    """
    form, t = point.form, point.decisions
    assert form.losses is not None
    pull = float(np.abs(point.alpha).sum())
    blur = ZERO * (form.scale + typical(np.abs(t)))
    blur += min(point.noise / pull if pull else 0.0, tol * form.scale)
    shift = blur * np.where(np.arange(len(t)) % form.outputs, -1, 1)
    on_w = slice(form.data_terms, None)  # a weight has a unit of its own
    shift[on_w] = np.minimum(blur, ZERO * np.abs(t[on_w]))
    with np.errstate(all="ignore"):
        here = form.losses(t, np.inf)
        up, down = (np.abs(form.losses(t + s, np.inf) - here) for s in (shift, -shift))
        changes = np.nan_to_num(np.fmax(up, down), posinf=0.0)
    losses = np.count_nonzero(changes) * typical(changes)
    return float(losses + blur * np.abs(form.h).sum())
