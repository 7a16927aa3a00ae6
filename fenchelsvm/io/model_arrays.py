"""The named arrays of a model file.

A checksum shows accidents only: anyone can compute a new one. Compiled code does not
check its indices, so every array is checked here before a model is built from it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Matrix

Shape = tuple[int | None, ...]
"""None stands for any length."""
_CSR_PARTS = "data", "indices", "indptr"


def flattened(values: dict[str, Any]) -> dict[str, Array]:
    """Arrays by name. A sparse matrix becomes three, and None becomes none."""
    arrays = {}
    for name, value in values.items():
        if sparse.issparse(value):
            csr = value.tocsr()
            arrays.update({f"{name}/{part}": getattr(csr, part) for part in _CSR_PARTS})
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays


class Arrays:
    """Hands out arrays that are as expected, or raises a ValueError that names them."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def get(self, name: str, kinds: str, *shapes: Shape) -> Array:
        if name not in self.arrays:
            raise ValueError(f"the array '{name}' is missing")
        array = self.arrays[name]
        if array.dtype.kind not in kinds:
            raise ValueError(f"the array '{name}' has the wrong type, {array.dtype}")
        if not any(_fits(array.shape, shape) for shape in shapes):
            raise ValueError(f"the array '{name}' has the wrong shape, {array.shape}")
        return array

    def finite(self, name: str, *shapes: Shape) -> Array:
        array = self.get(name, "f", *shapes)
        if array.dtype != np.float64 or not np.isfinite(array).all():
            raise ValueError(f"the array '{name}' must hold finite float64 numbers")
        return array

    def indices(self, name: str, end: int, length: int | None = None) -> Array:
        array = self.get(name, "iu", (length,))
        if array.size and not 0 <= int(array.min()) <= int(array.max()) < end:
            raise ValueError(f"the array '{name}' has an index out of range")
        return array

    def matrix(self, name: str, rows: int | None, width: int) -> Matrix:
        """A dense or CSR matrix of finite numbers."""
        if name in self:
            return self.finite(name, (rows, width))
        data = self.finite(f"{name}/data", (None,))
        columns = self.indices(f"{name}/indices", width, len(data))
        count = None if rows is None else rows + 1
        starts = self.indices(f"{name}/indptr", len(data) + 1, count)
        spans = len(starts) and starts[0] == 0 and starts[-1] == len(data)
        if not spans or np.any(starts[1:] < starts[:-1]):
            raise ValueError(f"the rows of '{name}' do not follow one another")
        matrix = sparse.csr_array((data, columns, starts), (len(starts) - 1, width))
        if not matrix.has_canonical_format:
            raise ValueError(f"the columns of '{name}' are out of order")
        return matrix


def _fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(w in (None, n) for n, w in pairs)
