"""The derivatives of Σ_ij ⟨a_i, c_j⟩·k(x_i, x'_j) by a kernel's parameters.

The sum is taken block by block, and the derivatives are passed down the tree of a
combined kernel, so that one sweep serves all parameters and one gamma per feature.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.fit.parameters import KERNEL, Path
from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.threads import raise_if_abandoned
from fenchelsvm.model.kernels import (
    RBF,
    Constant,
    Kernel,
    KernelProduct,
    KernelSum,
    Laplacian,
    Polynomial,
)

DIFFERENTIABLE = RBF, Laplacian, Polynomial, Constant
HEIGHT, WIDTH = 256, 512  # a block stays in the cache
NEGLIGIBLE = 1e-20  # a kernel value; far smaller ones make slow, subnormal products


@dataclass(frozen=True, eq=False)
class _Node:
    """A kernel, its place in the problem, its points, and the same for its parts."""

    kernel: Any
    path: Path
    points: Gram
    parts: tuple[_Node, ...]


@dataclass(frozen=True, eq=False)
class _Block:
    """Some rows and columns. Entry ij weighs ⟨a_i, c_j⟩ times each of the `factors`."""

    rows: Index
    a: Array
    columns: Index
    c: Array
    single: bool
    factors: tuple[Array, ...] = ()

    def of(self, points: Gram) -> Array:
        points = points.single() if self.single else points
        return points.take(self.rows).block(points.take(self.columns))

    def weighted(self, M: Array) -> Array:
        return reduce(np.multiply, self.factors, M * np.dot(self.a, self.c.T))

    def total(self, M: Array) -> float:
        """The sum of `weighted`, which need not be formed."""
        M, size = reduce(np.multiply, self.factors, M), np.abs(self.c).max()
        return size * float(np.vdot(self.a, M @ (self.c / size).astype(M.dtype)))


class KernelSlopes:
    """Differentiates the kernel on the rows of X, by the parameters at `wanted`."""

    def __init__(
        self, kernel: Kernel, points: Gram, X: Matrix, wanted: Collection[Path]
    ) -> None:
        self.X, self.wanted = X, wanted
        self.lower_degree: dict[Path, Gram] = {}
        self.root = self._node(kernel, KERNEL, points)

    @cached_property
    def _centred(self) -> Matrix:
        """Differences are expanded into products, which a far centre would swamp."""
        return self.X if sparse.issparse(self.X) else self.X - self.X.mean(axis=0)

    def _node(self, kernel: Any, path: Path, points: Gram) -> _Node:
        if isinstance(kernel, Polynomial):
            lower = kernel.replace(degree=max(kernel.degree - 1, 0))
            self.lower_degree[path] = lower._points(self.X)
        own = enumerate(getattr(kernel, "parts", ()))
        parts = tuple(
            self._node(part, (*path, "parts", k), part._points(self.X))
            for k, part in own
        )
        return _Node(kernel, path, points, parts)

    def of(
        self, rows: Index, a: Array, columns: Index, c: Array, single: bool
    ) -> dict[Path, Any]:
        """`a` has a value, or a row of them, for each of `rows`; `c` for `columns`.

        `single` says that kernel values in float32 are accurate enough.
        """
        (rows, a), (columns, c) = _used(rows, a), _used(columns, c)
        found: dict[Path, Any] = defaultdict(float)
        for left in range(0, len(columns), WIDTH):
            across = slice(left, left + WIDTH)
            for top in range(0, len(rows), HEIGHT):
                raise_if_abandoned()
                down = slice(top, top + HEIGHT)
                block = _Block(rows[down], a[down], columns[across], c[across], single)
                self._descend(self.root, block, found)
        return found

    def _descend(self, node: _Node, block: _Block, found: dict[Path, Any]) -> None:
        if not any(path[: len(node.path)] == node.path for path in self.wanted):
            return
        if isinstance(node.kernel, KernelSum):
            for part in node.parts:
                self._descend(part, block, found)
        elif isinstance(node.kernel, KernelProduct):
            values = [block.of(part.points) for part in node.parts]
            for k, part in enumerate(node.parts):
                others = (*block.factors, *values[:k], *values[k + 1 :])
                self._descend(part, replace(block, factors=others), found)
        else:
            for name, slope in self._leaf(node, block).items():
                found[*node.path, name] += slope

    def _leaf(self, node: _Node, block: _Block) -> dict[str, Any]:
        kernel, rows, columns = node.kernel, block.rows, block.columns
        if isinstance(kernel, Constant):
            return {"value": block.total(np.ones((len(rows), len(columns))))}
        if isinstance(kernel, Polynomial):
            M = block.of(self.lower_degree[node.path]) * kernel.degree
            inner = dense(self.X[rows] @ self.X[columns].T)
            return {"gamma": block.total(M * inner), "coef0": block.total(M)}
        K = block.of(node.points)
        if not isinstance(kernel.gamma, tuple):  # the distances are −log(K)/gamma
            K += NEGLIGIBLE
            K *= np.log(K)
            return {"gamma": block.total(K) / kernel.gamma}
        gaps = _squared_gaps if isinstance(kernel, RBF) else _absolute_gaps
        ends = self._centred[rows], self._centred[columns]
        return {"gamma": -gaps(block.weighted(K), *ends)}


def _used(index: Index, values: Array) -> tuple[Index, Array]:
    values = values.reshape(len(index), -1)
    used = np.flatnonzero(values.any(axis=1))
    return index[used], values[used]


def _squared_gaps(M: Array, A: Matrix, B: Matrix) -> Array:
    """Σ_ij M_ij·(A_ik − B_jk)² for each k."""
    down, across = M @ np.ones(M.shape[1]), np.ones(len(M)) @ M
    return down @ (A * A) + across @ (B * B) - 2 * (A * (M @ B)).sum(axis=0)


def _absolute_gaps(M: Array, A: Matrix, B: Matrix) -> Array:
    """Σ_ij M_ij·|A_ik − B_jk| for each k."""
    gaps = np.zeros(A.shape[1])
    used = np.arange(A.shape[1])
    if sparse.issparse(A):
        used = np.union1d(A.indices, B.indices)
    for some in np.array_split(used, 1 + len(used) // 1024):
        left, right = (np.ascontiguousarray(dense(Z[:, some])) for Z in (A, B))
        part = np.zeros(len(some))
        _add_absolute_gaps(np.ascontiguousarray(M), left, right, part)
        gaps[some] = part
    return gaps


@jit
def _add_absolute_gaps(M: Any, A: Any, B: Any, out: Any) -> None:
    for i in range(len(A)):
        for j in range(len(B)):
            for k in range(len(out)):
                out[k] += M[i, j] * abs(A[i, k] - B[j, k])
