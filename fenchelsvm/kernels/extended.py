"""Features followed by rows of zeros, or by rows that pick the coordinates of w."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense

if TYPE_CHECKING:
    from fenchelsvm.kernels.span import Span


class _Extended(Features):
    """Some features, followed by a few rows of a special kind."""

    def __init__(self, base: Features) -> None:
        self.base, self.width, self.entry_ns = base, base.width, base.entry_ns
        self.can_round, self.normal_ns = base.can_round, base.normal_ns

    @property
    def row_entries(self) -> float:
        return self.base.row_entries

    @property
    def row_ns(self) -> float:
        return self.base.row_ns

    @property
    def outer_ns(self) -> float:
        return self.base.outer_ns

    @property
    def longest_square(self) -> float:
        return self.base.longest_square

    def can_take(self, count: int) -> bool:
        return self.base.can_take(count)


class WithOrigin(_Extended):
    """Some features, followed by `count` rows of zeros. A bias's penalty is on one."""

    def __init__(self, base: Features, count: int = 1) -> None:
        super().__init__(base)
        self.count, self.can_mix = count, base.can_mix

    def __len__(self) -> int:
        return len(self.base) + self.count

    def _padded(self, values: Array) -> Array:
        return np.concatenate([values, np.zeros((self.count, *values.shape[1:]))])

    @property
    def is_on_device(self) -> bool:
        return self.base.is_on_device

    def device_normal(self, weights: Array) -> Any:
        return self.base.device_normal(weights[: len(self.base)])

    def stored(self) -> Matrix | None:
        return self.base.stored()

    def diagonal(self) -> Array:
        return self._padded(self.base.diagonal())

    def estimated_diagonal(self) -> Array | None:
        found = self.base.estimated_diagonal()
        return None if found is None else self._padded(found)

    @property
    def column_norms(self) -> Array:
        return self.base.column_norms

    def forward(self, weights: Array) -> Array:
        return self._padded(self.base.forward(weights))

    def adjoint(self, coefficients: Array) -> Array:
        return self.base.adjoint(coefficients[: len(self.base)])

    def steering_adjoint(self, coefficients: Array) -> Array:
        return self.base.steering_adjoint(coefficients[: len(self.base)])

    def take(self, index: Index) -> Features:
        own = int(np.count_nonzero(index < len(self.base)))
        if (index[:own] >= len(self.base)).any():
            return super().take(index)
        return WithOrigin(self.base.take(index[:own]), len(index) - own)

    def rows(self, index: Index) -> Matrix:
        is_zero = index >= len(self.base)
        found = self.base.rows(index[~is_zero])
        if sparse.issparse(found):
            starts = found.indptr[np.append(0, np.cumsum(~is_zero))]
            shape = len(index), self.width
            return sparse.csr_array((found.data, found.indices, starts), shape)
        out = np.zeros((len(index), self.width))
        out[~is_zero] = found
        return out

    def normal(self, H: Any) -> Array:
        n = len(self.base)
        return self.base.normal(H.tocsr()[:n, :n] if sparse.issparse(H) else H[:n])

    def single_normal(self, weights: Array) -> Array:
        return self.base.single_normal(weights[: len(self.base)])

    def bordered(self, E: Array, weights: Array, single: bool = False) -> Array:
        n, width = len(self.base), self.width
        matrix = self.base.bordered(E[:n], weights[:n], single)
        matrix[width:, width:] += E[n:].T * weights[n:] @ E[n:]
        return matrix

    def mixed_rows(self, A: Any) -> Matrix:
        return self.base.mixed_rows(A[:, : len(self.base)])

    @property
    def mixed_outer_ns(self) -> float:
        return self.base.mixed_outer_ns

    def before_basis(self) -> tuple[Features, Span] | None:
        found = self.base.before_basis()
        return found and (WithOrigin(found[0], self.count), found[1])

    def column_squares(self, weights: Array) -> Array:
        return self.base.column_squares(weights[: len(self.base)])


class WithCoordinates(_Extended):
    """Some features, followed by rows that each pick one coordinate of w.

    Terms on these rows are how a regularizer acts on the coordinates themselves.
    """

    def __init__(self, base: Features, coordinates: Index) -> None:
        super().__init__(base)
        self.coordinates = coordinates

    @property
    def longest_square(self) -> float:
        return max(self.base.longest_square, 1.0)

    @cached_property
    def column_norms(self) -> Array:
        own = np.bincount(self.coordinates, minlength=self.width)
        return np.sqrt(np.square(self.base.column_norms) + own)

    @cached_property
    def _picks(self) -> Matrix:
        count = len(self.coordinates)
        entries = np.ones(count), self.coordinates, np.arange(count + 1)
        return sparse.csr_array(entries, (count, self.width))

    @cached_property
    def turns(self) -> list[Index]:
        """The picking rows, split so that none picks a column twice."""
        waiting, found = np.arange(len(self.coordinates)), []
        if (np.diff(self.coordinates) > 0).all():
            return [waiting]
        while len(waiting):
            first = np.unique(self.coordinates[waiting], return_index=True)[1]
            found.append(waiting[first])
            waiting = np.delete(waiting, first)
        return found

    def on_columns(self, values: Array) -> Array:
        """The sum, for each column, of values on the rows that pick it."""
        if values.size > len(values):
            return self._picks.T @ values
        sums = np.bincount(self.coordinates, values.ravel(), self.width)
        return sums.reshape(-1, *values.shape[1:])

    def __len__(self) -> int:
        return len(self.base) + len(self.coordinates)

    def diagonal(self) -> Array:
        return np.concatenate([self.base.diagonal(), np.ones(len(self.coordinates))])

    def forward(self, weights: Array) -> Array:
        return np.concatenate([self.base.forward(weights), weights[self.coordinates]])

    def adjoint(self, coefficients: Array) -> Array:
        n = len(self.base)
        return self.base.adjoint(coefficients[:n]) + self.on_columns(coefficients[n:])

    def rows(self, index: Index) -> Matrix:
        picked = index >= len(self.base)
        parts = (
            sparse.csr_array(self.base.rows(index[~picked])),
            self._picks[index[picked] - len(self.base)],
        )
        order = np.argsort(np.argsort(picked, kind="stable"))
        return sparse.vstack(parts, format="csr")[order]

    def normal(self, H: Any) -> Array:
        """No term couples a coordinate with a data row, so H is block diagonal."""
        n = len(self.base)
        if not sparse.issparse(H):
            return self.base.normal(H[:n]) + np.diag(self.on_columns(H[n:]))
        H = H.tocsr()
        lower = dense(self._picks.T @ H[n:, n:] @ self._picks)
        return self.base.normal(H[:n, :n]) + lower

    def column_squares(self, weights: Array) -> Array:
        n = len(self.base)
        return self.base.column_squares(weights[:n]) + self.on_columns(weights[n:])
