"""The problems along a path of penalties, and the check of a point on it.

    P(w, b) = Σ_i loss_i(F_i·w + E_i·b) + r(w)  ≥  −Σ_i f_i(s·α_i) − r*(s·Fᵀα)

holds for all α with Eᵀα = 0. The check takes the slopes of the losses for α, restores
that equality, and shrinks α by the least share s that makes r* finite (Kim, Koh,
Lustig, Boyd and Gorinevsky, 2007). Many points share each product with F.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from fenchelsvm.duality.bounds import ROUNDING
from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.optimality import DUST
from fenchelsvm.duality.smooth_terms import SmoothTerms
from fenchelsvm.duality.units import typical
from fenchelsvm.kernels.batched import fill_images
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.rows import LANES
from fenchelsvm.solvers.linear.penalty import Penalty, Regularized
from fenchelsvm.solvers.linear.primal_sweeps import dual_share, maximisers, rise
from fenchelsvm.solvers.linear.smooth import SmoothLosses
from fenchelsvm.solvers.linear.working_set import WorkingSet, stored_features

NARROW = 1000  # under a ridge alone, wider data are better served by the dual methods
MOST_ENTRIES = 2**24  # of a block's decisions, or of its weights
LEAST_LENGTH = 0.01  # of the typical one, as which a column with a wild cell counts


class Station(NamedTuple):
    """The penalty at one value of lam, its ridge, and its value at the origin."""

    penalty: Penalty
    ridge: float
    constant: float


class Point(NamedTuple):
    """w in the order of the penalty, the offset, and what the losses say there.

    α is balanced, as if the offset had moved by `shift`, and `pull` is Fᵀα. Excesses
    are measured against `size`, to within `blur`. `sums` are the path's own: here the
    decisions, α and the curvatures.
    """

    w: Array
    pull: Array
    offset: float
    shift: float
    size: float
    blur: float
    sums: Any


@dataclass(eq=False)
class PenaltyPath:
    """Smooth scalar losses, at most one offset, and a penalty that is affine in lam."""

    problem: Regularized
    losses: SmoothLosses
    terms: SmoothTerms
    features: MatrixFeatures
    origin: Array
    lam: float
    first: Station
    second: Station
    cuts_blocks = True
    """Whether a block that fails may succeed if it is shorter."""

    @classmethod
    def of(cls, lam: float, form: DualForm, doubled: DualForm) -> PenaltyPath | None:
        """From the forms at lam and at twice that; None if they are of another kind."""
        if form.outputs > 1 or len(form.h) > 1 or form.h.any():
            return None
        one, two = Regularized.of(form), Regularized.of(doubled)
        if not (
            one and two and (losses := SmoothLosses.of(one.data)) and losses.scalar
        ):
            return None
        is_narrow = one.data.points.width <= min(NARROW, len(form))  # type: ignore[attr-defined]
        if not (one.layers or is_narrow) or one.penalty.is_flat:
            return None
        if not np.array_equal(one.penalty.knots, two.penalty.knots):
            return None
        if (features := stored_features(one.data)) is None:
            return None
        origin = one.penalty.project(np.zeros(len(one.order)))
        ends = (Station(p.penalty, p.data.lam, p.value(origin)) for p in (one, two))
        return cls(one, losses, losses.scalar, features, origin, lam, *ends)

    @classmethod
    def like(cls, path: PenaltyPath) -> Self:
        return cls(*(getattr(path, field.name) for field in fields(path)))

    def __post_init__(self) -> None:
        """`most` is the number of points that can be made at once."""
        most = 4 * LANES if self.losses.is_quadratic else LANES
        longest = max(len(self.problem.data), len(self.origin))
        self.most = int(np.clip(MOST_ENTRIES // longest, 1, most))

    @cached_property
    def _room(self) -> Array:
        return np.empty((3, self.most, len(self.problem.data)))

    @cached_property
    def _rates(self) -> list[Array | None]:
        pairs = zip(self.first.penalty, self.second.penalty, strict=True)
        with np.errstate(invalid="ignore"):
            rates = [np.where(a == b, 0, b - a) for a, b in pairs]
        return [rate if rate.any() else None for rate in rates]

    def at(self, lam: float) -> Station:
        (penalty, *first), (_, *second) = self.first, self.second
        step, pairs = lam / self.lam - 1, zip(penalty, self._rates, strict=True)
        tables = (a if rate is None else a + step * rate for a, rate in pairs)
        numbers = (a + step * (b - a) for a, b in zip(first, second, strict=True))
        return Station(Penalty(*tables), *numbers)

    @cached_property
    def _ones(self) -> Array | None:
        E = self.problem.data.E
        return np.ascontiguousarray(E[:, 0]) if E.shape[1] else None

    def points(
        self, W: Array, offsets: Array, chosen: WorkingSet | None
    ) -> list[Point]:
        """One for each row of W, which is zero outside `chosen`.

        The next call overwrites them, unless they are `kept`.
        """
        T, A, H = self._room[:, : len(W)]
        features, order, ones = self.features, self.problem.order, self._ones
        whole = np.empty_like(W)
        whole[:, order] = W
        if chosen is None or features.is_sparse or chosen.block is features:
            fill_images(features.matrix, whole, T)
        else:
            fill_images(chosen.block.matrix, whole[:, chosen.used], T)
        T[:, len(features) :], shifts = 0.0, np.zeros(len(W))
        for k, (t, alpha, curvature) in enumerate(zip(T, A, H, strict=True)):
            if ones is not None:
                t += offsets[k] * ones
            self.terms.respond(t, alpha, curvature)
            if ones is not None:
                give = curvature * ones
                shifts[k] = alpha @ ones / (give @ ones)
                alpha -= shifts[k] * give
        pulls = features.adjoint(A[:, : len(features)].T).T.take(order, axis=1)
        # Where the data can be fitted exactly, α itself ends as rounding.
        dust = DUST * self.problem.data.typical_multiplier + 1e-300
        sizes, sums = np.sqrt(np.vecdot(A, A)) + dust, zip(T, A, H, strict=True)
        return [*map(Point, W, pulls, offsets, shifts, sizes, 0 * sizes, sums)]

    def curvature(self, point: Point) -> Array:
        return point.sums[2]

    def kept(self, point: Point) -> Point:
        return point._replace(sums=[each.copy() for each in point.sums])

    def rows(self, points: Sequence[Point]) -> list[Callable[[], Sequence[Array]]]:
        """For each point, what gives its decisions and α."""
        return [partial(tuple, point.sums[:2]) for point in points]

    def temper(self, lengths: Array, point: Point, chosen: WorkingSet) -> None:
        """A wild cell counts only as much as the α of its row."""
        alpha = point.sums[1][: len(chosen.block)]
        squares = chosen.block.column_squares(np.square(alpha))[chosen.columns]
        own = np.sqrt(np.count_nonzero(alpha != 0) * squares) / point.size
        own += LEAST_LENGTH * typical(lengths)
        lengths[chosen.entries] = np.minimum(lengths[chosen.entries], own)

    def bounds(self, point: Point, station: Station) -> tuple[float, float]:
        """The objective at the point and a lower bound, which allow for rounding."""
        tables, pull = tuple(station.penalty), self._pull(point)
        share = dual_share(tables, pull)
        best = maximisers(tables, pull := share * pull)
        primal, values, noise = self._totals(point, share, best)
        primal += station.constant + rise(tables, self.origin, point.w)
        dual = station.constant + rise(tables, self.origin, best) - values - pull @ best
        noise += ROUNDING * abs(primal)
        return float(primal + noise), float(dual - noise)

    def _pull(self, point: Point) -> Array:
        return point.pull

    def _totals(self, point: Point, share: float, best: Array) -> tuple[float, ...]:
        """The losses, their conjugates at this share of α, and the rounding of both."""
        (t, alpha, _), scratch = point.sums, np.empty(len(self.problem.data))
        losses, size = _total(self.terms.losses(t, scratch))
        values, more = _total(self.terms.conjugates(share * alpha, scratch))
        lengths = self.features.column_norms[self.problem.order]
        summands = point.size * ((t @ t) ** 0.5 + np.abs(point.w) @ lengths)
        noise = ROUNDING * (summands + size + more)
        if self._ones is not None:  # what rounding leaves of the equality
            noise += abs(point.offset * (alpha @ self._ones))
        return losses, values, noise


def _total(values: Array) -> tuple[float, float]:
    """The sum, and a bound on the sum of the sizes."""
    return float(values.sum()), float(len(values) * (values @ values)) ** 0.5
