"""Points as a kernel sees them: the one interface between kernels and solvers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.threads import raise_if_abandoned

SINGLE_ROUNDING = 3e-7  # of a kernel value in float32


def strips(K: Array) -> Iterator[slice]:
    """Runs of rows of a block, for work whose temporaries should stay in the cache."""
    height = max(2**15 // max(K.shape[1], 1), 1)
    return (slice(top, top + height) for top in range(0, len(K), height))


class Gram(ABC):
    """A list of feature vectors φ_i, known through their inner products.

    `block` and `product` pair two lists that come from one original, by `take` or
    by `like`. `entry_ns` is the rough cost of one kernel value on one core.
    """

    entry_ns: float = 10.0
    dtype: type = np.float64
    may_cache = True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, index: Index) -> Gram:
        """Some of the points. This is cheap, and the index may repeat."""

    @abstractmethod
    def diagonal(self) -> Array:
        """k(x, x) for each point."""

    @abstractmethod
    def block(self, others: Any) -> Array:
        """The matrix of k(self_i, others_j). It belongs to the caller."""

    def estimated_diagonal(self) -> Array | None:
        """An estimate of `diagonal`, if that is much cheaper."""
        return None

    @property
    def is_on_device(self) -> bool:
        """Whether the values come from a GPU, where `device_block` leaves them."""
        return False

    def device_block(self, others: Any) -> Any:
        """`block` as a CuPy array with contiguous rows."""
        raise NotImplementedError

    def like(self, X: Matrix) -> Gram:
        """New data, ready to be paired with these points."""
        raise TypeError(f"{type(self).__name__} cannot take in new data")

    def applied_to(self, X: Matrix, coefficients: Any) -> Array:
        """Σ_j k(x, self_j)·coefficients_j for each row x of new data."""
        return self.like(X).product(self, coefficients)

    def single(self) -> Gram:
        """A faster copy in float32, where that is accurate enough to steer by."""
        return self

    def simplified(self) -> Gram:
        """The same points in a faster layout, which cannot be paired with these."""
        return self

    def as_columns(self) -> tuple[Gram, Index]:
        """These points as suits the columns of cached rows, and the place of each."""
        return self, np.arange(len(self))

    def order(self) -> Index | None:
        """An order of the points that speeds up products or SMO, if there is one."""
        return None

    def neighbourly(self) -> Index | None:
        """An order that keeps neighbours together, if values fade from 1 to 0."""
        return None

    @property
    def padded(self) -> int:
        """The length in whole panels."""
        return -(-len(self) // 64) * 64

    def padded_block(self, others: Any, buffer: Array) -> Array:
        """`block` inside a flat buffer, with rows of `others.padded` values."""
        out = buffer[: len(self) * others.padded].reshape(len(self), -1)
        out[:, : len(others)], out[:, len(others) :] = self.block(others), 0
        return out

    def product(self, sources: Any, coefficients: Any) -> Array:
        """Σ_j k(self_i, sources_j)·coefficients_j in float64, in bounded memory.

        The coefficients are a vector, or a dense or CSR matrix with a column for
        each output.
        """
        if self.is_on_device:
            from fenchelsvm.kernels.cuda import blocks

            return blocks.product(self, sources, coefficients)
        out = np.zeros((len(self), *coefficients.shape[1:]))
        width = max(1, min(len(sources), 4096))
        height = max(resources().block_entries // width, 1)
        for left in range(0, len(sources), width):
            columns = sources.take(np.arange(left, min(left + width, len(sources))))
            part = coefficients[left : left + width]
            if not sparse.issparse(part):
                part = part.astype(self.dtype, copy=False)
            for top in range(0, len(self), height):
                raise_if_abandoned()
                rows = self.take(np.arange(top, min(top + height, len(self))))
                out[top : top + height] += rows.block(columns) @ part
        return out

    def estimate(self, sources: Any, coefficients: Array) -> tuple[Array, Array] | None:
        """A cheaper `product`, and a proven bound on each error."""
        return None

    def signed_products(self, sources: Gram, coefficients: Any) -> Any:
        """`product` with the coefficients' positive part, and with their negative."""
        if coefficients.ndim == 2:
            C, outputs = sparse.csr_array(coefficients), coefficients.shape[1]
            entries = abs(C.data), C.indices + outputs * (C.data < 0), C.indptr
            both = sparse.csr_array(entries, (len(sources), 2 * outputs))
            return np.hsplit(self.product(sources, both), 2)
        parts = np.zeros((2, len(self)))
        for part, signed in zip(parts, (coefficients, -coefficients), strict=True):
            if len(chosen := np.flatnonzero(signed > 0)):
                part += self.product(sources.take(chosen), signed[chosen])
        return parts

    def combination(self, coefficients: Array, targets: Any = None) -> Array:
        """⟨φ, Σ_j coefficients_j·φ_j⟩ for each target; by default for these points."""
        flat = coefficients if coefficients.ndim == 1 else coefficients.any(axis=1)
        used = np.flatnonzero(flat)
        targets = self if targets is None else targets
        if not len(used):
            return np.zeros((len(targets), *coefficients.shape[1:]))
        return targets.product(self.take(used), coefficients[used])
