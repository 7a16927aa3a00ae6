"""A path under a quadratic loss, on which the Gram matrix stands for all rows.

With D = [F E z] and v = (w, b, −1), the losses are Σ c_i·(D_i·v)²/2 and a constant. So
their sum, the sum of their conjugates and Fᵀα all follow from G = DᵀCD (Friedman,
Hastie and Tibshirani, 2010). An entry of G·v is a sum of n + width + 2 products, and
is off by at most that many roundings of √G_jj·Σ_k |v_k|·√G_kk (Higham, 2002). The
bounds on the objective allow for this much.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fenchelsvm.duality.table import CONSTANT, EPS, LINEAR, QUADRATIC
from fenchelsvm.duality.units import typical
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.solvers.linear.path_points import LEAST_LENGTH, PenaltyPath, Point
from fenchelsvm.solvers.linear.working_set import WorkingSet, has_cheap_gram

COLUMNS_PER_VALUE = 4  # beyond, a copy of the columns would outweigh the models' rows
MOST_VALUES = 1000


@dataclass(eq=False)
class GramPath(PenaltyPath):
    """A point's `sums` are twice its losses, the same after the shift, zᵀα, and the
    Σ_k |v_k|·√G_kk."""

    cuts_blocks = False

    @classmethod
    def suits(cls, path: PenaltyPath, values: int) -> bool:
        is_narrow = path.features.width <= COLUMNS_PER_VALUE * values
        return path.losses.is_quadratic and is_narrow and has_cheap_gram(path.features)

    def __post_init__(self) -> None:
        piece, features = self.terms.terms.table[:, 0].T, self.features
        self.c, self.z = 1 / piece[QUADRATIC], -piece[LINEAR]
        self.constant, rows = float(piece[CONSTANT].sum()), len(features)
        border = np.column_stack([self.problem.data.E, self.z])
        G = features.bordered(border[:rows], self.c[:rows])
        G[features.width :, features.width :] = border.T * self.c @ border
        order = np.append(self.problem.order, np.arange(features.width, len(G)))
        self.G, self.most = G[np.ix_(order, order)], MOST_VALUES
        self.roots = np.sqrt(np.diagonal(self.G))
        self.rounding = EPS * (len(self.c) + len(G) + 8)
        # Without the rows, each column counts as if a wild cell made its length.
        norms = features.column_norms
        self.unit = LEAST_LENGTH * typical(norms) / (norms.max() + 1e-300)
        self.unit *= self.c.min() ** 0.5

    def points(
        self, W: Array, offsets: Array, chosen: WorkingSet | None
    ) -> list[Point]:
        width, ones = W.shape[1], np.ones(len(W))
        V = np.column_stack([W, *[offsets] * (self._ones is not None), -ones])
        images, shifts = V @ self.G, 0 * ones
        before = np.vecdot(V, images)
        if self._ones is not None:
            shifts = -images[:, width] / self.G[width, width]
            images += np.outer(shifts, self.G[width])
            V[:, width] += shifts
        after = np.vecdot(V, images)
        reach = abs(V) @ self.roots + abs(shifts) * self.roots[width]
        sizes = self.unit * np.sqrt(after.clip(0)) + 1e-300
        blurs = 8 * EPS * reach * self.c.max() ** 0.5 / sizes
        sums = np.column_stack([before, after, -images[:, -1], reach]).tolist()
        numbers = (each.tolist() for each in (offsets, shifts, sizes, blurs))
        return [*map(Point, W, -images[:, :width], *numbers, sums)]

    def curvature(self, point: Point) -> Array:
        return self.c

    def kept(self, point: Point) -> Point:
        return point

    def temper(self, lengths: Array, point: Point, chosen: WorkingSet) -> None:
        """`unit` does that."""

    def _pull(self, point: Point) -> Array:
        blur = self.rounding * point.sums[3] * self.roots[: len(point.w)]
        return point.pull + np.copysign(blur, point.pull)

    def _totals(self, point: Point, share: float, best: Array) -> tuple[float, ...]:
        before, after, on_targets, reach = point.sums
        conjugates = self.constant + share * (share * after / 2 - on_targets)
        more = 2 * float(abs(best) @ self.roots[: len(best)])
        noise = self.rounding * (reach * (3 * reach + more) + abs(self.constant))
        return before / 2 - self.constant, conjugates, noise

    def rows(self, points: Sequence[Point]) -> list[Callable[[], Sequence[Array]]]:
        """From a copy of the columns in use, since the caller may change its own."""
        W = np.array([self.problem.unordered(point.w) for point in points])
        used, matrix = np.flatnonzero(W.any(axis=0)), self.features.matrix
        columns = matrix[:, used] if self.features.is_sparse else matrix.take(used, 1)
        shared = columns, self.c, self.z, self.problem.data.E.sum(axis=1)
        pairs = zip(W[:, used], points, strict=True)
        return [partial(_rows, *shared, w, p.offset, p.shift) for w, p in pairs]


def _rows(
    F: Matrix, c: Array, z: Array, ones: Array, w: Array, offset: float, shift: float
) -> tuple[Array, Array]:
    t = offset * ones
    t[: F.shape[0]] += F @ w
    return t, c * (z - t - shift * ones)
