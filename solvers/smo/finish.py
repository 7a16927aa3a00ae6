"""The terms that an exact finish moves, and the quadratic model of their dual."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import LOWER, QUADRATIC, UPPER
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.solvers.smo.face import face_step

TO_CURVED_END = 0.95  # of the way; the model does not know how steep it gets there


@dataclass(frozen=True, eq=False)
class Unsettled:
    """The free terms, and those at a bound that want to leave it.

    `scores` include each group's bias, and `way` is +1 or −1 at a bound, else 0.
    """

    terms: ScalarTerms
    alpha: Array
    scores: Array
    labels: Index
    way: Array

    def finished(self, points: Gram, lam: float) -> Array:
        """Their multipliers after a Newton step that respects the bounds."""
        alpha, terms = self.alpha, self.terms
        pieces = self._pieces()
        lower = np.where(self.way > 0, alpha, pieces[:, LOWER])
        upper = np.where(self.way < 0, alpha, pieces[:, UPPER])
        is_rising = np.where(self.way, self.way > 0, upper - alpha > alpha - lower)
        matching, curvature = _matching(terms, alpha, is_rising), pieces[:, QUADRATIC]
        if terms.is_curved:
            room = np.where(is_rising, upper - alpha, lower - alpha)
            limit = np.minimum(np.abs(room), np.abs(alpha) + 1e-9 * np.abs(alpha).max())
            nudge = 1e-5 * np.sign(room) * limit
            with np.errstate(all="ignore"):
                rate = (matching - _matching(terms, alpha + nudge, is_rising)) / nudge
            curvature = np.nan_to_num(rate, nan=0.0, posinf=1e20, neginf=0.0).clip(
                0, 1e20
            )
            lower = np.where(terms.steep_at(lower), _towards(alpha, lower), lower)
            upper = np.where(terms.steep_at(upper), _towards(alpha, upper), upper)
        H = points.block(points)
        diagonal = H.diagonal().copy()
        np.fill_diagonal(H, diagonal + np.minimum(lam * curvature, 1e30))
        pull = lam * (matching - self.scores)
        if not (np.isfinite(pull).all() and H.diagonal().max() > 0):
            return alpha
        d = face_step(H, pull, self.labels, lower - alpha, upper - alpha)
        if d is None:
            return alpha
        moved = np.where(d <= lower - alpha, lower, alpha + d)
        return np.where(d >= upper - alpha, upper, moved)

    def share_to_keep(self, new: Array, update: Array) -> float:
        """1, or less if the step to `new` overshot; `update` is what scores gained."""
        d = new - self.alpha
        moved = np.flatnonzero(d)
        before = (self.scores - _matching(self.terms, self.alpha, d > 0))[moved]
        after = (self.scores + update - _matching(self.terms, new, d < 0))[moved]
        first, last = float(before @ d[moved]), float(after @ d[moved])
        if not first < 0 or last != last:
            return 0.0
        return 1.0 if last <= -0.9 * first else first / (first - last)

    def _pieces(self) -> Array:
        table, a = self.terms.table, self.alpha[:, None]
        lower, upper = table[:, :, LOWER], table[:, :, UPPER]
        is_falling = self.way[:, None] < 0
        holds = np.where(is_falling, a <= upper, a < upper) & (lower < upper)
        return table[np.arange(len(a)), holds.argmax(axis=1)]


def _matching(terms: ScalarTerms, alpha: Array, is_rising: Array) -> Array:
    """−f', on the side that each term moves to."""
    return np.where(is_rising, *terms.decisions(alpha))


def _towards(alpha: Array, end: Array) -> Array:
    return alpha + TO_CURVED_END * (end - alpha)
