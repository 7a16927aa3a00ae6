"""The built-in kernels, each put into the form that the micro-kernel evaluates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.device import on_gpu
from fenchelsvm.kernels.embedded import Formula, sparse_rows
from fenchelsvm.kernels.matrices import Array, Matrix, dense, squared_norms, summed
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.threads import by_rows
from fenchelsvm.kernels.tiles import TilePoints

SAMPLE_ROWS, WIDE_SAMPLE = 127, 2**17
SPARSE_DENSITY = 0.45  # below it, skipping the zeros pays for the indirection
SPARSE_DENSITY_ON_GPU = 0.1
SPARSE_WIDTH = 16  # with fewer features there is too little to skip
# z·z' + h + h' loses |h| times the rounding unit. Beyond this size the differences
# are formed instead, at twice the cost.
LARGE_OFFSET = 1000.0
LARGE_FOR_SINGLE = 1e3  # |z| at which float32 rounds a coordinate by about 1e-4


@dataclass(frozen=True)
class _Embedding:
    """z = scale·(x − centre), in the layout that suits the training data.

    A scale that is a matrix multiplies the rows from the right.
    """

    scale: Array
    centre: Array | None
    is_sparse: bool

    @classmethod
    def fitted(cls, X: Matrix, scale: Any, centred: bool) -> _Embedding:
        """The centre is a median, since that leaves mostly-zero columns as they are."""
        rows, width = X.shape
        if np.ndim(scale) and len(scale) != width:
            noun = "rows" if scale.ndim == 2 else "values"
            raise ValueError(
                f"gamma has {len(scale)} {noun} but X has {width} features; "
                "give one gamma, or one for each feature"
            )
        sample = X[:: -(-rows // SAMPLE_ROWS) or 1]
        if sparse.issparse(X):
            counts = np.bincount(sample.indices, minlength=width)
            busy = np.flatnonzero(2 * counts >= max(sample.shape[0], 1))
            sample, elsewhere = (
                sample[:, busy].toarray(),
                sample.nnz - counts[busy].sum(),
            )
        else:
            busy, elsewhere = np.arange(width), 0
        centre = np.zeros(width)
        if centred and len(sample):
            centre[busy] = np.sort(sample, axis=0)[len(sample) // 2]
        filled = elsewhere + np.count_nonzero(sample != centre[busy])
        density = SPARSE_DENSITY_ON_GPU if on_gpu() else SPARSE_DENSITY
        thin = width >= SPARSE_WIDTH and filled < density * width * len(sample)
        thin = thin and np.ndim(scale) < 2
        return cls(np.asarray(scale), centre if centre.any() else None, bool(thin))

    def __call__(self, X: Matrix, as_dense: bool = False) -> Matrix:
        if self.scale.ndim == 2 and sparse.issparse(X):
            return self._shifted_sparse(X) @ self.scale
        if as_dense or not self.is_sparse:
            return by_rows(self._of_dense, dense(X))
        if not sparse.issparse(X):
            return sparse_rows(X, self.centre, self.scale)
        Z = self._shifted_sparse(X)
        scale = self.scale[Z.indices] if self.scale.ndim else self.scale
        return sparse.csr_array((Z.data * scale, Z.indices, Z.indptr), shape=Z.shape)

    def _of_dense(self, X: Array) -> Array:
        times = np.matmul if self.scale.ndim == 2 else np.multiply
        return times(
            X if self.centre is None else X - self.centre, self.scale, order="C"
        )

    def _shifted_sparse(self, X: Matrix) -> Matrix:
        rows = X.shape[0]
        if self.centre is None:
            return X
        moved = np.flatnonzero(self.centre)
        repeated = np.tile(self.centre[moved], rows), np.tile(moved, rows)
        starts = np.arange(rows + 1) * len(moved)
        return X - sparse.csr_array((*repeated, starts), shape=X.shape)


def _constant(value: float, Z: Matrix) -> Array:
    return np.full(Z.shape[0], value)


def _minus_half_square(Z: Matrix) -> Array:
    return -0.5 * squared_norms(Z)


def _minus_absolute(Z: Matrix) -> Array:
    return -summed(Z, np.abs(Z.data, dtype=np.float64))


def _largest(Z: Matrix) -> float:
    values = Z.data if sparse.issparse(Z) else Z
    return float(max(values.max(initial=0.0), -values.min(initial=0.0)))


def gaussian(X: Matrix, root: Array) -> TilePoints:
    """With z = √(2/ln 2)·x·root and h = −‖z‖²/2, the kernel is 2^(z·z' + h + h')."""
    embed = _Embedding.fitted(X, root * np.sqrt(2 / np.log(2)), centred=True)
    one = partial(_constant, 1.0)
    formula = Formula("product", "exp2", embed, _minus_half_square, one, decay=2)
    Z = embed(X)
    offset = 0.5 * by_rows(squared_norms, Z).max(initial=0.0)
    if not np.isfinite(offset):
        raise ValueError(
            "gamma·‖x‖² overflows: the features are too large; scale them first"
        )
    if offset <= LARGE_OFFSET:
        return TilePoints.of(formula, Z)
    if embed.is_sparse and (offset < 1e6 or X.shape[1] * X.shape[0] > 50 * Z.nnz):
        return TilePoints.of(replace(formula, single_is_enough=offset < 1e4), Z)
    differences = replace(
        formula,
        measure="squared",
        embed=replace(embed, is_sparse=False),
        offsets=partial(_constant, 0.0),
        single_is_enough=_largest(Z) < LARGE_FOR_SINGLE,
    )
    return TilePoints.of(differences, dense(Z))


def laplacian(X: Matrix, gamma: Array) -> TilePoints:
    """With z = γx/ln 2, the kernel is 2^(−‖z − z'‖₁)."""
    embed = _Embedding.fitted(X, gamma / np.log(2), centred=True)
    Z = embed(X)
    formula = Formula(
        "overlap" if embed.is_sparse else "distance",
        "exp2",
        embed,
        _minus_absolute if embed.is_sparse else partial(_constant, 0.0),
        partial(_constant, 1.0),
        single_is_enough=_largest(Z) < LARGE_FOR_SINGLE,
        decay=1,
    )
    return TilePoints.of(formula, Z)


def _power_diagonal(degree: int, coef0: float, Z: Matrix) -> Array:
    with np.errstate(over="ignore"):
        return (squared_norms(Z) + coef0) ** degree


def polynomial(X: Matrix, degree: int, gamma: float, coef0: float) -> TilePoints:
    """With z = √γ·x and h = coef0/2, the kernel is (z·z' + h + h')^degree."""
    embed = _Embedding.fitted(X, np.sqrt(gamma), centred=False)
    Z = embed(X)
    largest = _power_diagonal(degree, abs(coef0), Z).max(initial=0.0)
    if not largest < 1e300:
        raise ValueError(
            "the kernel overflows: its values are too large for float64. Scale the "
            "features, or lower gamma or the degree"
        )
    formula = Formula(
        "product",
        "power",
        embed,
        partial(_constant, coef0 / 2),
        partial(_power_diagonal, degree, coef0),
        degree,
        single_is_enough=1e-12 < largest < 1e12,
    )
    return TilePoints.of(formula, Z)


def _tanh_diagonal(coef0: float, Z: Matrix) -> Array:
    return np.tanh(squared_norms(Z) + coef0)


def sigmoid(X: Matrix, gamma: float, coef0: float) -> TilePoints:
    """With z = √γ·x and h = coef0/2, the kernel is tanh(z·z' + h + h')."""
    embed = _Embedding.fitted(X, np.sqrt(gamma), centred=False)
    offsets, diagonal = partial(_constant, coef0 / 2), partial(_tanh_diagonal, coef0)
    Z = embed(X)
    enough = 1e-2 < _largest(Z) < LARGE_FOR_SINGLE
    formula = Formula("product", "tanh", embed, offsets, diagonal, 1, enough)
    return TilePoints.of(formula, Z)


def linear(X: Matrix) -> MatrixFeatures:
    return MatrixFeatures(X)


def centred_linear(X: Matrix) -> tuple[MatrixFeatures, Array | None]:
    """Features without large offsets, such as timestamps, and what was taken off."""
    sample = X[:: -(-X.shape[0] // SAMPLE_ROWS)]
    if not sparse.issparse(X) and sample.size > WIDE_SAMPLE:
        # Even in these rows, such a column has a mean of nearly 3 spreads or more.
        some = sample[::8]
        is_far = some.sum(axis=0) ** 2 > 0.85 * len(some) * squared_norms(some, 0)
        if not is_far.any():
            return MatrixFeatures(X), None
    mean = np.asarray(sample.mean(axis=0))
    spread = np.sqrt((squared_norms(sample, 0) / sample.shape[0] - mean**2).clip(0))
    centre = np.where(np.abs(mean) > 10 * spread, mean, 0.0)
    if not centre.any():
        return MatrixFeatures(X), None
    shift = _Embedding(np.asarray(1.0), centre, sparse.issparse(X))
    return MatrixFeatures(shift(X)), centre
