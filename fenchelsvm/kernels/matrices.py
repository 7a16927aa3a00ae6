"""The two layouts in which the library holds data: float64 arrays and CSR."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Index: TypeAlias = NDArray[np.intp]
Matrix: TypeAlias = Any
"""A two-dimensional float64 array, or a csr_array without duplicate entries."""

SHORT_ROW = 24


def as_matrix(X: Any) -> Matrix:
    """X in one of the two layouts. It is never changed, and copied only if need be."""
    if not sparse.issparse(X):
        return np.asarray(X, np.float64)
    if type(X) is not sparse.csr_array or X.dtype != np.float64:
        X = sparse.csr_array(X, dtype=np.float64)  # a new one must be scanned anew
    if X.ndim == 2 and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def stacked(tables: list[Any]) -> Any:
    """One below the other, in CSR if any of them is sparse."""
    if any(map(sparse.issparse, tables)):
        return as_matrix(sparse.vstack([*map(sparse.csr_array, tables)]))
    return np.concatenate(tables)


def root_of(gamma: Array) -> Array:
    """R with R·Rᵀ = gamma, and a column for each of its rank, whatever the units."""
    units = np.sqrt(np.abs(np.diagonal(gamma)))
    divisors = np.where(units > 0, units, 1.0)
    unit = gamma / divisors / divisors[:, None]
    values, vectors = np.linalg.eigh((unit + unit.T) / 2)
    if max(np.abs(unit - unit.T).max(), -values[0]) > 1e-6 * values[-1]:
        raise ValueError(
            "a matrix gamma must be symmetric and positive semidefinite; for a factor "
            "Γ, give Γ.T @ Γ"
        )
    kept = values >= len(values) * np.finfo(float).eps * values[-1]
    return units[:, None] * vectors[:, kept] * np.sqrt(values[kept])


def squared_norms(X: Matrix, axis: int = 1) -> Array:
    """Σ x² over each row (axis 1) or column (axis 0)."""
    if sparse.issparse(X):
        return summed(X, np.square(X.data, dtype=np.float64), axis)
    return np.einsum("ij,ij->i" if axis else "ij,ij->j", X, X, dtype=np.float64)


def along_rows(function: np.ufunc, X: Array) -> Array:
    """function.reduce(X, axis=1), which numpy does slowly on many short rows."""
    is_short = X.shape[1] <= SHORT_ROW and len(X) > 20 * X.shape[1]
    return function.reduce(np.ascontiguousarray(X.T) if is_short else X.T, axis=0)


def summed(X: Matrix, entries: Array, axis: int = 1) -> Array:
    """The row or column sums of a CSR matrix whose entries are replaced."""
    if axis and X.shape[0] == 1:  # as in one prediction, where a new matrix is costly
        return np.array([entries.sum(dtype=np.float64)])
    matrix = sparse.csr_array((entries, X.indices, X.indptr), shape=X.shape)
    return (matrix if axis else matrix.T) @ np.ones(X.shape[axis])
