"""A preconditioner: the system of a Newton step with a kernel of low rank."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import BLOCK_ENTRIES
from fenchelsvm.kernels.threads import in_slices, side_by_side
from fenchelsvm.solvers.linalg import cholesky, cholesky_solve, raise_if_late
from fenchelsvm.solvers.newton.system import CurvedSystem

FLOP_NS = 0.01  # in float32
CHUNK_FLOPS = 4e9  # of one call, which Ctrl-C has to wait for
OVERSAMPLING = 1.3  # candidates for each landmark
LEAST_OVERLAP = 0.4  # of the curvature for which landmarks were drawn, with today's
SIMILAR, SAME = 1.0, 1e-2  # changes in the logarithm of a curvature
PANELS = 4  # of a triangular matrix, which skip most of its zeros


def nystrom_ns(system: CurvedSystem, order: int) -> float:
    """The cost of a preconditioner with `order` = landmarks × outputs."""
    flops = (len(system.rows) * (1 + 2 / system.outputs**2) + 3 * order) * order**2
    return flops * FLOP_NS * np.dtype(system.points.dtype).itemsize / 4


class LowRank:
    """Q/λ ≈ FFᵀ on the rows of a system. `F` ends with the columns of E."""

    def __init__(self, system: CurvedSystem, rank: int, deadline: float) -> None:
        self.rows, self.asked, self.shares = system.rows, rank, _shares(system)
        self.F, self.rank = _features(system, rank, deadline)
        whole = system.form.diagonal[system.rows] / system.form.lam
        known = np.einsum("ij,ij->i", self.F[:, : self.rank], self.F[:, : self.rank])
        self.missed = (1 - known / (whole + 1e-300)).clip(0)

    def suits(self, system: CurvedSystem, rank: int) -> bool:
        """Whether the landmarks still lie where the curvature does."""
        return bool(
            rank < 1.5 * self.asked
            and system.points.dtype == self.F.dtype
            and np.array_equal(system.rows, self.rows)
            and np.minimum(_shares(system), self.shares).sum() > LEAST_OVERLAP
        )


class Nystrom:
    """The system's inverse with a `LowRank` kernel, and a diagonal for the rest.

    By Woodbury's identity that leaves a system in the weights of [F E]: the Newton
    step of a linear model, whose order does not grow with the rows.
    """

    def __init__(self, system: CurvedSystem, kernel: LowRank, deadline: float) -> None:
        self.system, self.kernel, outputs = system, kernel, system.outputs
        self.soft = 1 / (1 + system.stiffness * kernel.missed / min(outputs, 2))
        self.soft_entries = self.soft[system.H.index // outputs]
        self.rescaling: Array | float = 1.0
        matrix = self._normal(deadline)
        diagonal = np.einsum("ii->i", matrix)
        diagonal[: kernel.rank * outputs] += 1
        diagonal[diagonal <= 0] = 1.0
        boost = float(np.finfo(kernel.F.dtype).eps)
        factor = cholesky(matrix.copy, boost, deadline=deadline)
        self.factor = np.eye(len(matrix)) if factor is None else factor

    def adapts_to(self, system: CurvedSystem) -> bool:
        """Serve a system on the same rows instead, if its curvature is much the same.

        With B = B₀D its matrix is D(D⁻² + B₀ᵀQB₀/λ)D, which is near to D times ours
        times D. Coupled entries may not change at all, beyond `SAME`.
        """
        old, new = self.system.H, system.H
        if not np.array_equal(old.index, new.index):
            return False
        self.rescaling = old.root / new.root
        changes = 2 * np.abs(np.log(self.rescaling))
        is_smooth = system.form.terms.is_smooth
        return is_smooth and changes.max() < (SIMILAR if new.is_diagonal else SAME)

    def _normal(self, deadline: float) -> Array:
        """[F E]ᵀ·H·[F E], with the variables as columns × outputs."""
        system, outputs, F = self.system, self.system.outputs, self.kernel.F
        matrix = np.empty((F.shape[1], outputs) * 2)
        # Many outputs leave few landmarks, and one product then serves all their pairs.
        is_narrow = outputs > 2 and F.size * F.shape[1] <= BLOCK_ENTRIES
        outer = F[:, :, None] * F[:, None].astype(float) if is_narrow else None

        def fill(k: int) -> None:
            probe = np.zeros((len(F), outputs))
            probe[:, k] = self.soft
            curvatures = system.H.times(probe.ravel()).reshape(probe.shape)
            if outputs == 1:  # what couples points is left to the iterations
                curvatures = probe * system.H.entries[:, None]
            if outer is not None:
                matrix[:, k] = np.tensordot(outer, curvatures, (0, 0))
                return
            for m in range(k + 1):
                matrix[:, k, :, m] = matrix[:, m, :, k] = _gram(
                    F, curvatures[:, m], deadline
                )

        side_by_side(fill, range(outputs - 1, -1, -1))
        return matrix.reshape(F.shape[1] * outputs, -1)

    def __call__(self, residual: Array) -> Array:
        system, F = self.system, self.kernel.F
        residual = residual * self.rescaling
        local = system.spread(self.soft_entries * residual)
        size = np.abs(local).max() + 1e-300
        pull = F.T @ _flushed(local / size, F.dtype)
        weights = cholesky_solve(self.factor, pull.ravel()).reshape(pull.shape)
        fitted = (F @ weights.astype(F.dtype)) * np.float64(size)
        return self.rescaling * self.soft_entries * (residual - system.gather(fitted))


def _shares(system: CurvedSystem) -> Array:
    return system.stiffness / (system.stiffness.sum() + 1e-300)


def _flushed(values: Array, dtype: np.dtype) -> Array:
    """Values of at most 1, without those that would make slow subnormal products."""
    return np.where(np.abs(values) > 1e-15, values, 0.0).astype(dtype)


def _landmarks(system: CurvedSystem, count: int) -> Index:
    """Rows drawn in proportion to their stiffness, the same ones every time."""
    keys = np.random.default_rng(0).exponential(size=len(system.rows))
    return np.argsort(keys / (system.stiffness + 1e-300))[:count]


def _features(system: CurvedSystem, rank: int, deadline: float) -> tuple[Array, int]:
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
            raise_if_late(deadline)
            K = points.take(np.arange(start, stop)).block(landmarks)
            K += 1e-15 * lengths.min() ** 2  # no subnormal products
            for left, right in pairwise(rank * k // PANELS for k in range(PANELS + 1)):
                F[start:stop, left:right] = K[:, :right] @ mix[:right, left:right]

        in_slices(fill, len(F), F.size * (rank * FLOP_NS / 2 + points.entry_ns))
    return F, rank


def _gram(F: Array, weights: Array, deadline: float) -> Array:
    """Fᵀ·diag(weights)·F in float64."""
    size = np.abs(weights).max()
    used = np.flatnonzero(np.abs(weights) > 1e-12 * size)
    total = np.zeros((F.shape[1],) * 2)
    for sign in 1.0, -1.0:
        rows = used[sign * weights[used] > 0]
        chunks = np.array_split(rows, 1 + len(rows) * total.size // int(CHUNK_FLOPS))

        def square(rows: Index) -> Array:
            raise_if_late(deadline)
            half = F[rows]
            half *= np.sqrt(np.abs(weights[rows, None]) / size).astype(F.dtype)
            return half.T @ half

        for start in range(0, len(chunks) * (len(rows) > 0), 4):
            for part in side_by_side(square, chunks[start : start + 4]):
                total += sign * size * part
    return total
