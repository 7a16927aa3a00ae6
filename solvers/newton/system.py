"""The matrix I + BᵀQB/λ of a Newton step, on the points that have curved terms."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fenchelsvm.duality.blocks import restricted
from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.symmetric import halves_work, own_product
from fenchelsvm.kernels.threads import in_slices
from fenchelsvm.solvers.newton.memory import WORKSPACE

WORTH_STORING_NS = 1.0  # a kernel value that costs more is quicker read than computed
READ_NS = 0.2  # of a stored value in float32
OUTPUT_NS = 0.025  # of each output, for each kernel value in float32


def product(targets: Gram, sources: Gram, coefficients: Array) -> Array:
    """Σ_j k(target, sources_j)·coefficients_j. Threads share dense columns."""
    if coefficients.ndim == 1 and targets is sources:
        return own_product(sources, coefficients)
    if coefficients.ndim == 1 or np.count_nonzero(coefficients) <= 4 * len(sources):
        return sources.combination(coefficients, targets)
    out = np.zeros((len(targets), coefficients.shape[1]))
    size = 2.0 ** np.frexp(np.abs(coefficients).max())[1]
    scaled = coefficients / size
    scaled[np.abs(scaled) < 1e-25] = 0.0  # subnormal products are very slow

    def fill(start: int, stop: int) -> None:
        out[start:stop] = targets.take(np.arange(start, stop)).product(sources, scaled)

    entry_ns = sources.entry_ns + OUTPUT_NS * coefficients.shape[1]
    in_slices(fill, len(targets), len(targets) * len(sources) * entry_ns / 4)
    return out * size


def scaled_product(A: Array, x: Array) -> Array:
    """A·x in the precision of A, with the threads on runs of its rows."""
    size = np.abs(x).max(initial=0.0) + 1e-300
    scaled, out = flushed(x / size, A.dtype), np.empty((len(A), *x.shape[1:]), A.dtype)
    in_slices(
        lambda start, stop: np.matmul(A[start:stop], scaled, out=out[start:stop]),
        len(A),
        A.size * READ_NS / 4,
    )
    return out * np.float64(size)


def flushed(values: Array, dtype: np.dtype) -> Array:
    """Values of at most 1, without those that would make slow subnormal products."""
    return np.where(np.abs(values) > 1e-15, values, 0.0).astype(dtype)


class KernelMatrix:
    """That of some points, for many products. It is stored if its values are dear."""

    def __init__(self, points: Gram) -> None:
        size = len(points) ** 2 * np.dtype(points.dtype).itemsize
        self.is_stored = points.entry_ns > WORTH_STORING_NS and size <= WORKSPACE
        self.points = points

    def cost(self, outputs: float) -> float:
        """Of a product with this many dense columns, in nanoseconds."""
        entry_ns = 0.3 if self.is_stored else self.points.entry_ns
        if outputs == 1 and halves_work(self.points) and not self.is_stored:
            entry_ns *= 0.6
        return len(self.points) ** 2 * (entry_ns + OUTPUT_NS * (outputs - 1)) + 200_000

    @cached_property
    def _stored(self) -> Array:
        return self.points.block(self.points)

    def times(self, coefficients: Array) -> Array:
        if self.is_stored:
            return scaled_product(self._stored, coefficients)
        return product(self.points, self.points, coefficients)


class CurvedSystem:
    """With H = BBᵀ on some `rows` of the form, and G = BᵀE, the equations are

        (I + BᵀQB/λ)·y − G·Δb = right,        Gᵀy + damping·Δb = balance

    "Local" arrays are matrices of these rows × outputs. `points` may be in float32.
    """

    def __init__(
        self, form: DualForm, points: Gram, H: GeneralizedHessian, rows: Index
    ) -> None:
        self.form, self.rows, self.outputs = form, rows, form.outputs
        self.entries = (rows[:, None] * form.outputs + np.arange(form.outputs)).ravel()
        self.H = restricted(H, self.entries)
        self.points, self.E = points.take(rows), form.E[rows]
        self.matrix = KernelMatrix(self.points)

    def __len__(self) -> int:
        return len(self.H.index)

    def spread(self, y: Array) -> Array:
        """B·y, which is local."""
        return self.H.spread(y).reshape(-1, self.outputs)

    def gather(self, local: Array) -> Array:
        """Bᵀ·local."""
        return self.H.gather(local.ravel()[self.H.index])

    def lift(self, offsets: Array) -> Array:
        """G·offsets."""
        return self.gather(self.E @ offsets.reshape(-1, self.outputs))

    def totals(self, y: Array) -> Array:
        """Gᵀy."""
        return (self.E.T @ self.spread(y)).ravel()

    @cached_property
    def gram(self) -> Array:
        """GᵀG."""
        if self.outputs == 1 and self.H.is_diagonal:
            return self.E.T @ (self.E * self.H.diagonal[:, None])
        count = len(self.form.h)
        columns = [self.totals(self.lift(unit)) for unit in np.eye(count)]
        return np.reshape(columns, (count, count))

    @cached_property
    def stiffness(self) -> Array:
        """What each row adds to the trace of BᵀQB/λ."""
        curvature = self.H.entries.reshape(-1, self.outputs).sum(axis=1)
        return curvature * self.form.diagonal[self.rows].clip(0) / self.form.lam

    @property
    def product_ns(self) -> float:
        """The cost of `scores`."""
        return self.matrix.cost(min(len(self) / len(self.rows) * 4, self.outputs))

    def scores(self, y: Array) -> Array:
        """QB·y/λ, which is local."""
        found = self.matrix.times(self.form.columns(self.H.spread(y)))
        return found.reshape(-1, self.outputs) / self.form.lam
