"""Rows that combine the values of several functions, or outputs, of one kernel.

Each function or output is a *channel*. A row that takes the channels of the point x
with the coefficients u has the feature vector φ(x) ⊗ u. So one kernel value serves
all channels: k(x, x′)·⟨u, u′⟩.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.kernels.points import Gram, strips
from fenchelsvm.kernels.symmetric import own_product

FEW_CHANNELS = 8  # with more, most coefficients of a product are zero


class ChannelPoints(Gram):
    """φ(base[rows[j]]) ⊗ U[j]."""

    def __init__(self, base: Gram, rows: Index, U: Array) -> None:
        self.base, self.rows, self.U = base, rows, U
        self.entry_ns, self.dtype = base.entry_ns, base.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: Index) -> ChannelPoints:
        return ChannelPoints(self.base, self.rows[index], self.U.take(index, 0))

    def single(self) -> ChannelPoints:
        return ChannelPoints(self.base.single(), self.rows, self.U)

    @cached_property
    def _plain(self) -> Gram:
        return self.base.take(self.rows)

    @cached_property
    def _distinct(self) -> tuple[Gram, Index]:
        """The points that count, and the place of each row's among them."""
        occurs = np.zeros(len(self.base), bool)
        occurs[self.rows[np.abs(self.U) @ np.ones(self.U.shape[1]) > 0]] = True
        places = np.maximum(np.cumsum(occurs)[self.rows] - 1, 0)
        return self.base.take(np.flatnonzero(occurs)), places

    def diagonal(self) -> Array:
        return self._plain.diagonal() * np.square(self.U).sum(axis=1)

    def order(self) -> Index | None:
        return self._plain.order()

    @property
    def padded(self) -> int:
        return self._plain.padded

    def block(self, others: ChannelPoints) -> Array:
        return self._weighted(self._plain.block(others._plain), others)

    def padded_block(self, others: ChannelPoints, buffer: Array) -> Array:
        K = self._plain.padded_block(others._plain, buffer)
        self._weighted(K[:, : len(others)], others)
        return K

    @property
    def is_on_device(self) -> bool:
        return self.base.is_on_device

    def device_block(self, others: ChannelPoints) -> Any:
        from fenchelsvm.kernels.cuda.blocks import weighted

        return weighted(self._plain.device_block(others._plain), self.U, others.U)

    def _weighted(self, K: Array, others: ChannelPoints) -> Array:
        left, right = self.U.astype(K.dtype), others.U.astype(K.dtype)
        down, across = (np.flatnonzero(U[:, 0] != 1) for U in (left, right))
        if left.shape[1] == 1 and len(across) < len(others) // 16:
            K[down] *= left[down]
            K[:, across] *= right[across, 0]
        else:
            for rows in strips(K):
                K[rows] *= (
                    left[rows] @ right.T if left.shape[1] > 1 else left[rows] * right.T
                )
        return K

    def product(self, sources: ChannelPoints, coefficients: Any) -> Array:
        if coefficients.ndim > 1 and self.U.shape[1] == 1:
            weighted = dense(coefficients) * sources.U
            return self._plain.product(sources._plain, weighted) * self.U
        if coefficients.ndim > 1:
            columns = dense(coefficients).T
            return np.column_stack([self.product(sources, each) for each in columns])
        (targets, places), (rows, own) = self._distinct, sources._distinct
        if not (len(targets) and len(rows)):
            return np.zeros(len(self))
        by_channel = sources.U.T * coefficients
        sums = np.column_stack([np.bincount(own, c, len(rows)) for c in by_channel])
        if sums.shape[1] == 1:
            if sources is self:
                return own_product(rows, sums[:, 0])[places] * self.U[:, 0]
            return rows.combination(sums[:, 0], targets)[places] * self.U[:, 0]
        is_sparse = sums.shape[1] > FEW_CHANNELS
        values = targets.product(rows, sparse.csr_array(sums) if is_sparse else sums)
        return np.einsum("jc,jc->j", values[places], self.U)
