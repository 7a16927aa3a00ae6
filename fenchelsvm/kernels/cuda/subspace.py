"""The matrices of landmarks × landmarks, which stay on the GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

import cupy
import cupyx
import numpy as np
from cupy import cublas
from cupyx.scipy.linalg import solve_triangular
from scipy import sparse

from fenchelsvm.kernels.cuda.blocks import runs
from fenchelsvm.kernels.cuda.runtime import DeviceArray, upload, wait
from fenchelsvm.kernels.device import GPU_LEAD
from fenchelsvm.kernels.features import BLAS_NS, Features
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.span import negligible, pivoted_inverse, unit_lengths
from fenchelsvm.kernels.streamed import InBasis

CANDIDATES = 768
LEAST_PIVOT = 1e-2  # of the largest; a smaller one would magnify the rounding
FLOP_NS = BLAS_NS / GPU_LEAD / 5  # float64 has matrix units, which kernels do not use


def orthonormal_basis(landmarks: Gram) -> tuple[DeviceArray, float]:
    """Coefficients B with BᵀKB = I, and about the condition number of K.

    Each round offers the landmarks that are farthest from the span so far, and the
    processor chooses among them. Row k of L holds all landmarks' coordinates along
    basis vector k, and row k of B its coefficients.
    """
    count, rank = len(landmarks), 0
    lengths = unit_lengths(landmarks.diagonal())
    left, scale = np.ones(count), upload(1 / lengths)
    L, B = cupy.empty((count, count)), cupy.zeros((count, count))
    while len(far := np.flatnonzero(left > negligible(count))):
        offered = far[np.argsort(-left[far], kind="stable")[:CANDIDATES]]
        index = upload(offered)
        known = L[:rank].take(index, axis=1).T
        rest = landmarks.take(offered).device_block(landmarks) * scale
        rest *= scale[index][:, None]
        if rank:
            rest -= known @ L[:rank]
        corner = rest.take(index, axis=1).get()
        left[offered] = np.diagonal(corner)
        if not (largest := left[offered].max()) > negligible(count):
            continue
        least = LEAST_PIVOT * largest * (len(far) > CANDIDATES)
        chosen, inverse = pivoted_inverse(corner, max(least, negligible(count)))
        new, mix, picks = (
            slice(rank, rank + len(chosen)),
            upload(inverse.T),
            upload(chosen),
        )
        L[new] = mix @ rest[picks]
        if rank:
            B[new] = -(mix @ known[picks]) @ B[:rank]
        B[new, index[picks]] = mix
        left -= cupy.square(L[new]).sum(axis=0).get()
        left[offered[chosen]], rank = 0.0, new.stop
    del L
    basis = B[: max(rank, 1)].T
    return basis * scale[:, None], float(cupy.square(basis).sum())


class InDeviceBasis(InBasis):
    """`InBasis` for a basis that lies on the GPU."""

    def __init__(self, base: Features, basis: DeviceArray, by_rows: bool) -> None:
        super().__init__(base, basis, by_rows)
        self.normal_ns *= 2 * FLOP_NS / BLAS_NS  # its products are not triangular

    @property
    def is_on_device(self) -> bool:
        return True

    @property
    def outer_ns(self) -> float:
        return self.row_ns + FLOP_NS * self.basis.size * (0.5 + self.by_rows)

    def coefficients(self, weights: Array) -> Array:
        return (self.basis @ upload(weights, float)).get()

    def adjoint(self, coefficients: Array) -> Array:
        return (self.basis.T @ upload(self.base.adjoint(coefficients))).get()

    def _raw(self, index: Index) -> Iterator[tuple[Index, DeviceArray]]:
        for part in runs(len(index), self.base.width):
            yield part, self.base.device_rows(index[part])

    def rows(self, index: Index) -> Array:
        out = np.empty((len(index), self.width))
        for part, raw in self._raw(index):
            (raw @ self.basis).get(out=out[part[0] : part[-1] + 1])
        return out

    def diagonal(self) -> Array:
        parts = (raw @ self.basis for _, raw in self._raw(np.arange(len(self))))
        return np.concatenate([cupy.square(each).sum(axis=1).get() for each in parts])

    def normal(self, H: Array) -> Array:
        if sparse.issparse(H):
            return self._normal_by_columns(H)
        return self.device_normal(H).get()

    def device_normal(self, weights: Array) -> DeviceArray:
        by_rows = self.by_rows or np.count_nonzero(weights) < self.width
        total = cupy.zeros((self.width if by_rows else self.base.width,) * 2)
        for sign in 1.0, -1.0:
            used = np.flatnonzero(sign * weights > 0)
            for part, raw in self._raw(used):
                rows = raw @ self.basis if by_rows else raw
                rows = rows * upload(np.sqrt(sign * weights[used[part], None]))
                # Its upper triangle, in the column order that cuBLAS works in.
                cublas.syrk("N", rows.T, total.T, sign, 1.0, lower=True)
        total += cupy.triu(total, 1).T
        return total if by_rows else self.basis.T @ total @ self.basis


def normal_inverse(
    features: Features, E: Array, weights: Array, ridge: Array
) -> tuple[Callable[[Array], Array], Callable[[Array], Array] | None]:
    """Solves with RᵀR = Dᵀ·diag(weights)·D + diag(ridge), for D = [F E]; and with R."""
    width, matrix = features.width, cupy.empty((len(ridge),) * 2)
    matrix[:width, :width] = features.device_normal(weights)
    for k, column in enumerate(E.T * weights, width):
        matrix[k] = matrix[:, k] = upload(
            np.append(features.adjoint(column), column @ E)
        )
    places = cupy.arange(len(ridge))
    diagonal = matrix[places, places] + upload(ridge)
    for boost in np.logspace(-14, 2, 9):
        wait()
        matrix[places, places] = diagonal * float(1 + boost)
        with suppress(np.linalg.LinAlgError), cupyx.errstate(linalg="raise"):
            upper = cupy.linalg.cholesky(matrix).T
            break
    else:
        return np.copy, None

    def solve(right: Array) -> Array:
        half = solve_triangular(upper, upload(right.reshape(len(ridge), -1)), "T")
        return solve_triangular(upper, half).get().ravel()

    return solve, lambda right: solve_triangular(upper, upload(right)).get()
