"""The curvature of terms that couple the entries of a block."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.duality.terms import GeneralizedHessian, ImplicitHessian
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
        if x.ndim == 1:
            a, b = (self.right, self.left) if transposed else (self.left, self.right)
            return x * self.own + a * np.bincount(self.blocks, b * x)[self.blocks]
        left, right = self.factors[::-1] if transposed else self.factors
        return (x.T * self.own).T + left @ (right.T @ x)


class BlockCurvature(ImplicitHessian):
    """A curvature whose mixing is a `Coupling`, so that products take linear time.

    `mixing` itself has the square of a block's size in entries for each block, and
    is formed only if it is read.
    """

    def __init__(self, diagonal: Array, coupling: Coupling) -> None:
        super().__init__(diagonal)
        self.coupling = coupling

    @cached_property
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


class Restricted(ImplicitHessian):
    """A Hessian on some whole blocks, which are given by their `kept` entries."""

    def __init__(self, whole: GeneralizedHessian, kept: Index) -> None:
        super().__init__(whole.diagonal[kept])
        self.whole, self.kept = whole, kept
        self._places = np.searchsorted(whole.index, kept[self.index])

    def _padded(self, on_index: Array) -> Array:
        if len(self._places) == len(self.whole.index):
            return on_index
        out = np.zeros((len(self.whole.index), *on_index.shape[1:]))
        out[self._places] = on_index
        return out

    @cached_property
    def entries(self) -> Array:
        return self.whole.entries[self.kept]

    def gather(self, on_index: Array) -> Array:
        return self.whole.gather(self._padded(on_index))[self._places]

    def spread(self, x: Array) -> Array:
        return self.whole.spread(self._padded(x))[self.kept]


def restricted(H: GeneralizedHessian, entries: Index) -> GeneralizedHessian:
    """H on some whole blocks."""
    if len(entries) == len(H.diagonal):
        return H
    if isinstance(H, BlockCurvature):
        return BlockCurvature(H.diagonal[entries], H.coupling.take(entries))
    if H.is_diagonal:
        return GeneralizedHessian(H.diagonal[entries])
    return Restricted(H, entries)


def orthogonal_to(normal: Array, diagonal: Array, blocks: Index) -> BlockCurvature:
    """D − Dn·nᵀD/(nᵀDn) on each block: the curvature D under a constraint nᵀΔα = 0."""
    pull = diagonal * normal
    total = np.bincount(blocks, pull * normal)
    left = -pull / np.where(total > 0, total, 1.0)[blocks]
    return BlockCurvature(diagonal, Coupling(blocks, np.ones(len(left)), left, normal))
