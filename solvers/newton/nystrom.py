"""A preconditioner: the system of a Newton step with a kernel of low rank."""

from __future__ import annotations

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dpstrf, dtrtri

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.threads import in_slices, side_by_side
from fenchelsvm.solvers.newton.system import CurvedSystem

FLOP_NS = 0.01  # in float32
CHUNK_FLOPS = 4e9  # of one call, which Ctrl-C has to wait for
OVERSAMPLING = 1.3  # candidates for each landmark
SHIFT = 1.0


def nystrom_ns(system: CurvedSystem, order: int) -> float:
    """The cost of a preconditioner with `order` = landmarks × outputs."""
    flops = (len(system.rows) * (1 + 2 / system.outputs**2) + 3 * order) * order**2
    return flops * FLOP_NS * np.dtype(system.points.dtype).itemsize / 4


class Nystrom:
    """Q/λ ≈ FFᵀ, with a multiple of the identity for what F misses.

    By Woodbury's identity that leaves a system in the weights of [F E]: the Newton
    step of a linear model, whose order does not grow with the rows.
    """

    def __init__(self, system: CurvedSystem, order: int) -> None:
        self.system, outputs = system, system.outputs
        self.F, rank = _features(system, max(order // outputs, 1))
        missed = system.form.diagonal[system.rows] / system.form.lam
        known = np.einsum("ij,ij->i", self.F[:, :rank], self.F[:, :rank])
        left = system.stiffness * (1 - known / (missed + 1e-300)).clip(0)
        self.soft = 1 / (1 + SHIFT * left / min(outputs, 2))
        self.soft_entries = self.soft[system.H.index // outputs]
        matrix = self._normal()
        diagonal = np.einsum("ii->i", matrix)
        diagonal[: rank * outputs] += 1
        diagonal[diagonal <= 0] = 1.0
        boost, failed = float(np.finfo(self.F.dtype).eps), True
        while failed and boost < 1e3:
            diagonal *= 1 + boost
            self.factor, failed = dpotrf(matrix.T, clean=0)
            boost *= 10

    def _normal(self) -> Array:
        """[F E]ᵀ·H·[F E], with the variables as columns × outputs."""
        system, outputs, width = self.system, self.system.outputs, self.F.shape[1]
        matrix = np.empty((width, outputs, width, outputs))

        def fill(k: int) -> None:
            probe = np.zeros((len(self.F), outputs))
            probe[:, k] = self.soft
            bends = system.H.times(probe.ravel()).reshape(probe.shape)
            for m in range(k + 1):
                matrix[:, k, :, m] = matrix[:, m, :, k] = _gram(self.F, bends[:, m])

        side_by_side(fill, range(outputs - 1, -1, -1))
        return matrix.reshape(width * outputs, -1)

    def __call__(self, residual: Array) -> Array:
        system, F = self.system, self.F
        local = system.spread(self.soft_entries * residual)
        size = np.abs(local).max() + 1e-300
        pull = F.T @ _flushed(local / size, F.dtype)
        weights = dpotrs(self.factor, pull.ravel())[0].reshape(pull.shape)
        fitted = (F @ weights.astype(F.dtype)) * np.float64(size)
        return self.soft_entries * (residual - system.gather(fitted))


def _flushed(values: Array, dtype: np.dtype) -> Array:
    """Values of at most 1, without those that would make slow subnormal products."""
    return np.where(np.abs(values) > 1e-15, values, 0.0).astype(dtype)


def _landmarks(system: CurvedSystem, count: int) -> Index:
    """Rows drawn in proportion to their stiffness, the same ones every time."""
    keys = np.random.default_rng(0).exponential(size=len(system.rows))
    return np.argsort(keys / (system.stiffness + 1e-300))[:count]


def _features(system: CurvedSystem, rank: int) -> tuple[Array, int]:
    """[F E], and the number of columns of F, which may fall short of `rank`."""
    points, dtype = system.points, system.points.dtype
    chosen = _landmarks(system, int(OVERSAMPLING * rank) + 1)
    candidates = system.form.points.take(system.rows[chosen])
    lengths = np.sqrt(candidates.diagonal().clip(1e-300))
    unit = candidates.block(candidates) / lengths / lengths[:, None]
    L, order, found, _ = dpstrf(unit, tol=100 * np.finfo(dtype).eps, lower=1)
    rank = min(rank, found)
    F = np.empty((len(points), rank + system.E.shape[1]), dtype)
    F[:, rank:] = system.E
    if rank:
        order = order[:rank] - 1
        inverse = _flushed(np.tril(dtrtri(L[:rank, :rank], lower=1)[0]), F.dtype)
        mix = (inverse / lengths[order] / np.sqrt(system.form.lam)).T.astype(dtype)
        landmarks = points.take(chosen[order])

        def fill(start: int, stop: int) -> None:
            K = points.take(np.arange(start, stop)).block(landmarks)
            K += 1e-15 * lengths.min() ** 2  # no subnormal products
            F[start:stop, :rank] = K @ mix

        in_slices(fill, len(F), 2 * F.size * rank * FLOP_NS)
    return F, rank


def _gram(F: Array, weights: Array) -> Array:
    """Fᵀ·diag(weights)·F in float64."""
    size = np.abs(weights).max()
    used = np.flatnonzero(np.abs(weights) > 1e-12 * size)
    total = np.zeros((F.shape[1],) * 2)
    for sign in 1.0, -1.0:
        rows = used[sign * weights[used] > 0]
        chunks = np.array_split(rows, 1 + len(rows) * total.size // int(CHUNK_FLOPS))

        def square(rows: Index) -> Array:
            half = F[rows]
            half *= np.sqrt(np.abs(weights[rows, None]) / size).astype(F.dtype)
            return half.T @ half

        for start in range(0, len(chunks) * (len(rows) > 0), 4):
            for part in side_by_side(square, chunks[start : start + 4]):
                total += sign * size * part
    return total
