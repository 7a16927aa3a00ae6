"""Newton's method on the terms that are near to moving, with the others held still.

A run without a start smooths the kinks less and less: first on a sample of the rows,
then on all, and then on those near a kink (after Portnoy and Koenker, 1997). Each later
round ends with a check of all terms, and the method ends when they are within tol.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fenchelsvm.duality.existence import UnboundedError, check_equalities
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.sampling import sampled
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.solvers.linear.descent import FEW_TERMS, can_shrink
from fenchelsvm.solvers.linear.small import solve_small
from fenchelsvm.solvers.newton.augmented_lagrangian import minimise, one_round
from fenchelsvm.solvers.newton.weight_space import WeightSpace

FIRST_STAGE = 1.0  # a violation at which most terms are known to rest
MARGIN = 0.3  # of the violation: a term with less room than this may have to move
STAGE = 1e-3  # a round aims to lower the violation by this factor
SPARE = 5  # terms in a round, for each one that must move
SAMPLE_SHARE, ROWS_PER_COLUMN = 1 / 8, 10  # a smaller sample says too little
# Of σ, round by round. A sample takes the first three, and the last has no limit.
GROWTHS: tuple[float | None, ...] = 0.5, 2, 6, 18, 54, 162, None
MAX_ROUNDS = 20


def newton(form: DualForm, stop: Stop, start: Solution | None) -> Solution:
    """Newton's method on all terms."""
    return minimise(form, _space(form, stop, start), stop, start)


def _on_part(form: DualForm, stop: Stop, start: Solution | None) -> Solution:
    return solve_small(form, stop, start, newton, False) or newton(form, stop, start)


def _space(form: DualForm, stop: Stop, start: Solution | None) -> WeightSpace:
    assert isinstance(form.points, Features)
    return WeightSpace(form, form.points, start, stop.deadline)


def room_to_move(form: DualForm, alpha: Array, t: Array) -> Array:
    """How far each decision can change before its α must; negative if it must now."""
    assert isinstance(form.terms, ScalarTerms)
    low, high = form.terms.decisions(alpha)
    return np.minimum(t - low, high - t)


def newton_with_shrinking(
    form: DualForm, stop: Stop, start: Solution | None
) -> Solution:
    """Rounds on the terms near a kink, each of which ends with a check of all."""
    if not can_shrink(form):
        return newton(form, stop, start)
    steps, found = 0, start
    for _ in range(MAX_ROUNDS):
        part, violation = None, np.inf
        if found is not None:
            found = replace(found, alpha=form.terms.project(found.alpha))
            checked = assess(form, found)
            if (violation := checked.violation) <= stop.tol:
                return replace(found, status="optimal", steps=steps)
            offsets = checked.offsets if found.offsets is None else found.offsets
            point = Solution(checked.alpha, offsets, checked.weights)
            margin = MARGIN * violation * form.scale
            part = _Part.around(form, point, checked.scores, margin)
        if part:
            tol = STAGE * violation
            tol = stop.tol / 2 if tol < 30 * stop.tol else tol
            stage = replace(stop.after(steps, part.whole), tol=tol)
            found = part.whole(_on_part(part.form, stage, part.start))
        elif found is None and not form.terms.has_constraints:
            found = _from_afar(form, stop)
        elif steps == 0:
            tol = max(stop.tol, min(FIRST_STAGE, violation / 10))
            found = newton(form, replace(stop, tol=tol), found)
        else:
            break
        steps += found.steps
        if found.status == "stalled" and part:
            break
        if found.status != "optimal":
            return replace(found, steps=steps)
    found = newton(form, stop.after(steps), found)
    return replace(found, steps=steps + found.steps)


def _from_afar(form: DualForm, stop: Stop) -> Solution:
    """Here w is led by the primal objective, since Fᵀα/λ is still far from it."""
    assert isinstance(form.points, Features)
    zero = Solution(
        form.terms.project(np.zeros(len(form))),
        np.zeros(len(form.h)),
        np.zeros(form.points.width),
    )
    found, growths = zero, GROWTHS
    is_tall = SAMPLE_SHARE * len(form) > ROWS_PER_COLUMN * form.points.width
    if is_tall and (drawn := sampled(form, SAMPLE_SHARE, ridge=SAMPLE_SHARE)):
        sample = replace(drawn[0], points=form.points.for_many_passes(drawn[1]))
        found = replace(zero, alpha=zero.alpha[drawn[1]])
        for growth in GROWTHS[:3]:
            found = _round(sample, replace(stop, watch=None), found, growth, False)
        found, growths = replace(found, alpha=zero.alpha), GROWTHS[1:]
    for growth in growths:
        found = _round(form, stop, found, growth, growth != growths[0])
        if found.status != "optimal":
            break
    return replace(found, status="optimal") if found.status == "stalled" else found


def _round(
    form: DualForm, stop: Stop, start: Solution, growth: float | None, shrinks: bool
) -> Solution:
    """Without a growth, it goes on to the optimum of its terms. Its steps add up."""
    assert isinstance(form.points, Features) and start.weights is not None
    part, steps = None, start.steps
    if shrinks:
        part = _Part.around(form, start, form.points.forward(start.weights), np.inf)
    if part:
        form, start = part.form, part.start
    stop = stop.after(steps, part.whole if part else None)
    if growth is None:
        found = _on_part(form, replace(stop, tol=stop.tol / 2), start)
    else:
        found = one_round(form, _space(form, stop, start), stop, start, growth)
    return replace(part.whole(found) if part else found, steps=steps + found.steps)


class _Part:
    """The form in α[index] alone. Its w lacks the held terms' share, a constant."""

    def __init__(
        self, form: DualForm, point: Solution, scores: Array, index: Index
    ) -> None:
        assert isinstance(form.terms, ScalarTerms) and isinstance(form.points, Features)
        assert point.weights is not None
        points, E = form.points.for_many_passes(index), form.E[index]
        others = point.alpha.copy()
        others[index] = 0.0
        self.held = form.points.adjoint(others) / form.lam
        w = point.weights - self.held
        terms = form.terms.take(index).tilted(scores[index] - points.forward(w))
        h = form.h - form.totals(others)
        self.form = replace(form, points=points, terms=terms, E=E, h=h, losses=None)
        self.start = Solution(point.alpha[index], point.offsets, w)
        self.index, self.alpha = index, point.alpha

    @classmethod
    def around(
        cls, form: DualForm, point: Solution, scores: Array, margin: float
    ) -> _Part | None:
        """None if too many terms are near to moving, or if they cannot be balanced."""
        assert isinstance(form.points, Features) and point.offsets is not None
        room = room_to_move(form, point.alpha, scores + form.lift(point.offsets))
        most = max(SPARE * int(np.count_nonzero(room < 0)), FEW_TERMS)
        if np.count_nonzero(room <= margin) > most:
            margin = np.partition(room, most)[most]
        index = np.flatnonzero(room <= margin)
        if not 0 < len(index) < len(form) / 2 or not form.points.can_take(len(index)):
            return None
        part = cls(form, point, scores, index)
        try:
            check_equalities(part.form)
        except UnboundedError:
            return None
        return part

    def whole(self, found: Solution) -> Solution:
        alpha = self.alpha.copy()
        alpha[self.index] = found.alpha
        w = None if found.weights is None else self.held + found.weights
        return replace(found, alpha=alpha, weights=w)
