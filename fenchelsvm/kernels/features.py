"""Points with explicit feature vectors, so that w can be held and K need not be."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense, squared_norms
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.resources import resources
from fenchelsvm.kernels.simd import WIDE_REGISTERS
from fenchelsvm.kernels.sums import pieces
from fenchelsvm.late import late

if TYPE_CHECKING:
    from fenchelsvm.kernels.span import Span

SPARSE_NS, DENSE_NS, BLAS_NS = 0.7, 0.2, 0.05  # of one multiply-add
GRAM_NS = 0.025 if WIDE_REGISTERS else 0.04  # the same in a Gram matrix


class Features(Gram):
    """The rows of a matrix F of points × `width`, which need not be stored.

    The abstract methods are all that Newton's method needs. It asks `rows` for few
    rows, and calls `take` only where `can_take` agrees.
    """

    width: int
    can_round = False
    """Whether `single_normal` is faster than `normal`."""
    can_mix = False
    """Whether `mixed_rows` costs little more than a product."""
    normal_ns = 0.0
    """The rough cost of `normal`, beside that of its rows."""

    @abstractmethod
    def forward(self, weights: Array) -> Array:
        """F·weights, for a vector or a matrix of weights."""

    @abstractmethod
    def adjoint(self, coefficients: Array) -> Array:
        """Fᵀ·coefficients."""

    @abstractmethod
    def rows(self, index: Index) -> Matrix:
        """Some rows of F."""

    @abstractmethod
    def normal(self, H: Any) -> Array:
        """FᵀHF as a dense array, for H a sparse matrix or the vector on a diagonal.

        The vector may hold negative numbers, and its zeros should cost little. It only
        steers, so faint kernel values may be left out of F.
        """

    @abstractmethod
    def column_squares(self, weights: Array) -> Array:
        """Σ_i weights_i·F_ik² for each k: the diagonal of `normal`, or close to it."""

    def steering_adjoint(self, coefficients: Array) -> Array:
        """`adjoint`, whose rounding may be that of the largest coefficient."""
        return self.adjoint(coefficients)

    def single_normal(self, weights: Array) -> Array:
        """`normal` for weights of 0 or more, to six digits if that is faster."""
        return self.normal(weights)

    def bordered(self, E: Array, weights: Array, single: bool = False) -> Array:
        """`normal` or `single_normal` of the matrix [F E]."""
        inner = self.single_normal(weights) if single else self.normal(weights)
        if not E.shape[1]:
            return inner
        weighted = E.T * weights
        side = np.array([self.steering_adjoint(each) for each in weighted])
        return np.block([[inner, side.T], [side, weighted @ E]])

    def mixed_rows(self, A: Any) -> Matrix:
        """A·F, for a CSR matrix A."""
        touched = np.unique(A.indices).astype(np.intp)
        return A[:, touched] @ self.rows(touched)

    def before_basis(self) -> tuple[Features, Span] | None:
        """Kernel values against landmarks, if the features are those in a basis."""
        return None

    def device_rows(self, index: Index) -> Any:
        """`rows` as a CuPy array."""
        from fenchelsvm.kernels.cuda.runtime import upload

        return upload(dense(self.rows(index)))

    def device_normal(self, weights: Array) -> Any:
        """`normal` as a CuPy array, for features that are on the device."""
        raise NotImplementedError

    @property
    def row_entries(self) -> float:
        """How many values a row holds, on average, once it is formed."""
        return self.width

    @property
    def row_ns(self) -> float:
        """The rough cost of one row in `forward` or `adjoint`."""
        return 2 + self.row_entries * self._unit_ns

    @property
    def outer_ns(self) -> float:
        """The rough cost of one row in `normal`."""
        by_entry = SPARSE_NS * self.row_entries**2 / 2
        return self.row_ns + min(by_entry, self.width + GRAM_NS * self.width**2 / 2)

    @property
    def mixed_outer_ns(self) -> float:
        """The same for a dense one of the `mixed_rows`, beside the mixing."""
        return self.width + GRAM_NS * self.width**2 / 2

    @property
    def _unit_ns(self) -> float:
        return SPARSE_NS if self.row_entries < self.width else DENSE_NS

    def can_take(self, count: int) -> bool:
        """Whether `take` is affordable for this many rows."""
        return count * self.row_entries <= resources().stored_entries

    def stored(self) -> Matrix | None:
        """F as a matrix, if that is at hand or small. Final zero rows may be cut."""
        small = len(self) * self.row_entries <= resources().stored_entries
        return self.rows(np.arange(len(self))) if small else None

    @cached_property
    def column_norms(self) -> Array:
        return np.sqrt(self.column_squares(np.ones(len(self))))

    @cached_property
    def longest_square(self) -> float:
        """The largest squared length of a row, or close to it."""
        return float(self.diagonal().max())

    def diagonal_in(self, basis: Array) -> Array:
        """The squared length of each row of F·basis."""
        parts = pieces(np.arange(len(self)), self.width)
        return np.concatenate([squared_norms(self.rows(p) @ basis) for p in parts])

    def _normal_by_columns(self, H: Any) -> Array:
        """`normal` for a sparse H that couples rows, from products alone."""
        stored = resources().stored_entries
        count = min(self.width, 1 + len(self) * self.width // stored)
        parts = np.array_split(np.eye(self.width), count, axis=1)
        return np.hstack([self.adjoint(H @ self.forward(part)) for part in parts])

    def take(self, index: Index) -> Features:
        return self._held_rows(index)

    def for_many_passes(self, index: Index) -> Features:
        """`take`, with the rows formed once and for all if they fit."""
        fits = len(index) * self.row_entries <= resources().stored_entries
        return self._held_rows(index) if fits else self.take(index)

    def _held_rows(self, index: Index) -> Features:
        return late("kernels.matrix_features:MatrixFeatures")(self.rows(index))

    def block(self, others: Features) -> Array:
        left, right = (p.rows(np.arange(len(p))) for p in (self, others))
        return dense(left @ right.T)

    def product(self, sources: Features, coefficients: Any) -> Array:
        return self.forward(dense(sources.adjoint(coefficients)))

    def combination(self, coefficients: Array, targets: Any = None) -> Array:
        return (self if targets is None else targets).product(self, coefficients)
