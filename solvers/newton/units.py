"""The units of coordinate descent: sets of entries that one proximal step moves.

A unit is a row of the multi-class loss, or a point with scalar terms. Where other terms
single out an output, the form has one output and a point for each class, so that a row
of the loss spans several points.
"""

from __future__ import annotations

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.multiclass import RowTerms
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.terms import DualFunction, SeparableSum
from fenchelsvm.kernels.channels import ChannelPoints
from fenchelsvm.kernels.mapped import MappedPoints
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.solvers.newton.neighbours import voronoi_cells

LARGEST = 384  # points of a block; a usual one has a third of that
WIDER = 2  # are the blocks of derived points, whose products have a high fixed cost
MAX_SPAN = 64


class Units:
    """For each point, `spans` counts those of the unit that it begins, or is 0.

    `sources` is its row of the loss, or the complement of its first place in `table`.
    Points are *derived* if many of them share the kernel values of a few.
    """

    def __init__(self, form: DualForm, loss: RowTerms) -> None:
        self.form, self.loss, self.span = form, loss, loss.outputs // form.outputs
        self.is_derived = self.span > 1 or isinstance(form.points, MappedPoints)
        self.largest = LARGEST * (WIDER if self.is_derived else 1)
        parts, outputs = form.terms.summands, form.outputs
        scalars = [part for part in parts if isinstance(part, ScalarTerms)]
        self.table = ScalarTerms.joined(
            scalars or [ScalarTerms.quadratic(np.ones(0))]
        ).table
        is_own = np.repeat(
            [p is loss for p in parts], [len(p) // outputs for p in parts]
        )
        self.spans, self.sources = np.ones((2, len(is_own)), np.intp)
        counted = np.arange(len(loss) // outputs)
        self.spans[is_own] = np.where(counted % self.span, 0, self.span)
        self.sources[is_own] = counted // self.span
        self.sources[~is_own] = ~(outputs * np.arange(len(self.table) // outputs))

    @classmethod
    def of(cls, form: DualForm) -> Units | None:
        """None unless one multi-class loss stands beside scalar terms at most."""
        coupled = [p for p in form.terms.summands if not isinstance(p, ScalarTerms)]
        if len(coupled) != 1 or not isinstance(loss := coupled[0], RowTerms):
            return None
        is_stacked = form.outputs == 1 and loss.outputs <= MAX_SPAN
        return cls(form, loss) if is_stacked or form.outputs == loss.outputs else None

    def sample(self) -> Array:
        """The kernel matrix of a few rows of the loss."""
        heads = np.flatnonzero((self.sources >= 0) & (self.spans > 0))
        some = self.form.points.take(np.random.default_rng(0).permutation(heads)[:64])
        return some.block(some)

    def evened(self, rows: Index, values: Array) -> Array:
        """For the points of some whole units, the largest value in each one's unit."""
        if self.span == 1:
            return values
        heads = np.flatnonzero(self.spans[rows])
        return np.maximum.reduceat(values, heads).repeat(self.spans[rows[heads]])

    def terms(self, rows: Index) -> DualFunction:
        """Those on the points of some whole units."""
        found: list[DualFunction] = []
        outputs, start = self.form.outputs, 0
        for part in self.form.terms.summands:
            own = rows[(start <= rows) & (rows < start + len(part) // outputs)] - start
            start += len(part) // outputs
            if isinstance(part, RowTerms):
                found.append(part.take(own[:: self.span] // self.span))
            elif isinstance(part, ScalarTerms):
                found.append(
                    part.take((own[:, None] * outputs + np.arange(outputs)).ravel())
                )
        found = [part for part in found if len(part)]
        return found[0] if len(found) == 1 else SeparableSum(found)

    def blocks(
        self, points: Gram, rows: Index, rng: np.random.Generator
    ) -> list[Index]:
        """Neighbours among the `points` of some whole units, as sorted places."""
        heads, largest = np.flatnonzero(self.spans[rows]), self.largest // self.span
        if self.span == 1:
            return [*map(np.sort, voronoi_cells(points, largest // 3, largest, rng))]
        sites = points.take(heads)
        if isinstance(
            sites, ChannelPoints
        ):  # the channels of one point belong together
            sites = sites.base.take(sites.rows)
        owners = np.empty(len(heads), np.intp)
        for k, cell in enumerate(voronoi_cells(sites, largest // 3, largest, rng)):
            owners[cell] = k
        owners = owners.repeat(self.spans[rows[heads]])
        return np.split(
            np.argsort(owners, stable=True), np.cumsum(np.bincount(owners))[:-1]
        )
