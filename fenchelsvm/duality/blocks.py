"""The curvature of terms that couple the entries of a block."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array, Index


@dataclass(frozen=True, eq=False)
class Coupling:
    """The matrix diag(own) + left·rightᵀ on each block; entry j is in blocks[j]."""

    blocks: Index
    own: Array
    left: Array
    right: Array

    def take(self, index: Index) -> Coupling:
        arrays = self.own[index], self.left[index], self.right[index]
        return Coupling(self.blocks[index], *arrays)

    @cached_property
    def factors(self) -> tuple[Any, Any]:
        """`left` and `right` as sparse matrices, with a column for each block."""
        count = len(self.blocks)
        layout = self.blocks, np.arange(count + 1)
        shape = count, self.blocks.max(initial=0) + 1
        return (
            sparse.csr_array((self.left, *layout), shape),
            sparse.csr_array((self.right, *layout), shape),
        )

    def times(self, x: Array, transposed: bool = False) -> Array:
        left, right = self.factors[::-1] if transposed else self.factors
        return (x.T * self.own).T + left @ (right.T @ x)


@dataclass(frozen=True, eq=False, init=False)
class BlockCurvature(GeneralizedHessian):
    """A curvature whose mixing is a `Coupling`, so that products take linear time.

    `mixing` itself has the square of a block's size in entries for each block, and
    is formed only if it is read.
    """

    coupling: Coupling = field(init=False)

    def __init__(self, diagonal: Array, coupling: Coupling) -> None:
        vars(self).update(diagonal=diagonal, coupling=coupling)

    @cached_property  # type: ignore[misc]
    def mixing(self) -> Any:
        left, right = self._curved.factors
        return sparse.csr_array(sparse.diags_array(self._curved.own) + left @ right.T)

    @cached_property
    def _curved(self) -> Coupling:
        return self.coupling.take(self.index)

    @cached_property
    def entries(self) -> Array:
        """The diagonal of H."""
        c, d = self.coupling, self.diagonal
        shares = c.right**2 * d
        others = np.maximum(np.bincount(c.blocks, shares)[c.blocks] - shares, 0.0)
        return (c.own + c.left * c.right) ** 2 * d + c.left**2 * others * (d > 0)

    def gather(self, on_index: Array) -> Array:
        return (self._curved.times(on_index, transposed=True).T * self.root).T

    def spread(self, x: Array) -> Array:
        out = np.zeros(len(self.diagonal))
        out[self.index] = self._curved.times(self.root * x)
        return out

    def times(self, t: Array) -> Array:
        return self.spread(self.gather(t[self.index]))


def orthogonal_to(normal: Array, diagonal: Array, blocks: Index) -> BlockCurvature:
    """D − Dn·nᵀD/(nᵀDn) on each block: the curvature D under a constraint nᵀΔα = 0."""
    pull = diagonal * normal
    total = np.bincount(blocks, pull * normal)
    left = -pull / np.where(total > 0, total, 1.0)[blocks]
    return BlockCurvature(diagonal, Coupling(blocks, np.ones(len(left)), left, normal))
