"""The points of independent problems, whose kernel values lie in one stored matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram


class BlockDiagonalPoints(Gram):
    """Q[j, k] = K[rows[j], rows[k]] if j and k have the same `owner`, and else 0."""

    def __init__(self, K: Array, rows: Index, owner: Index) -> None:
        self.K, self.rows, self.owner = K, rows, owner

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: Index) -> BlockDiagonalPoints:
        return BlockDiagonalPoints(self.K, self.rows[index], self.owner[index])

    def diagonal(self) -> Array:
        return np.diagonal(self.K)[self.rows]

    def block(self, others: BlockDiagonalPoints) -> Array:
        return self.K[np.ix_(self.rows, others.rows)] * (
            self.owner[:, None] == others.owner
        )

    def product(self, sources: BlockDiagonalPoints, coefficients: Any) -> Array:
        order = np.argsort(sources.owner, kind="stable")
        ends = np.cumsum(np.bincount(sources.owner + 1, minlength=self.owner.max() + 2))
        out, theirs = np.empty(len(self)), (sources.rows[order], coefficients[order])
        _within_owners(self.K, self.rows, self.owner, ends, *theirs, out)
        return out


@jit
def _within_owners(
    K: Any, rows: Any, owner: Any, ends: Any, columns: Any, by: Any, out: Any
) -> None:
    for j in range(len(rows)):
        total, row = 0.0, K[rows[j]]
        for k in range(ends[owner[j]], ends[owner[j] + 1]):
            total += row[columns[k]] * by[k]
        out[j] = total
