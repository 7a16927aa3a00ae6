"""The derivatives of Σ_ij ⟨a_i, c_j⟩·k(x_i, x'_j) by a kernel's parameters.

The sum is taken block by block, and the derivatives are passed down the tree of a
combined kernel, so that one sweep serves all parameters and one gamma per feature.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.fit.tuning.parameters import KERNEL, Path
from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense
from fenchelsvm.kernels.points import Points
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
HEIGHT, WIDTH = 128, 512  # a block and its weights stay in the cache


@dataclass(frozen=True, eq=False)
class _Node:
    """A kernel, its place in the problem, its points, and the same for its parts."""

    kernel: Any
    path: Path
    points: Points
    parts: tuple[_Node, ...]

    def block(self, rows: Index, columns: Index) -> Array:
        return self.points.take(rows).block(self.points.take(columns))


class KernelSlopes:
    """Differentiates the kernel on the rows of X, by the parameters at `wanted`."""

    def __init__(
        self, kernel: Kernel, points: Points, X: Matrix, wanted: Collection[Path]
    ) -> None:
        self.X, self.wanted = X, wanted
        self.lower_degree: dict[Path, _Node] = {}
        self.root = self._node(kernel, KERNEL, points)

    @cached_property
    def _centred(self) -> Matrix:
        """Differences are expanded into products, which a far centre would swamp."""
        return self.X if sparse.issparse(self.X) else self.X - self.X.mean(axis=0)

    def _node(self, kernel: Any, path: Path, points: Points) -> _Node:
        if isinstance(kernel, Polynomial):
            lower = kernel.replace(degree=max(kernel.degree - 1, 0))
            self.lower_degree[path] = _Node(lower, path, lower._points(self.X), ())
        own = enumerate(getattr(kernel, "parts", ()))
        parts = tuple(
            self._node(part, (*path, "parts", k), part._points(self.X))
            for k, part in own
        )
        return _Node(kernel, path, points, parts)

    def of(self, rows: Index, a: Array, columns: Index, c: Array) -> dict[Path, Any]:
        """`a` has a value, or a row of them, for each of `rows`; `c` for `columns`."""
        (rows, a), (columns, c) = _used(rows, a), _used(columns, c)
        found: dict[Path, Any] = defaultdict(float)
        for left in range(0, len(columns), WIDTH):
            across = slice(left, left + WIDTH)
            for top in range(0, len(rows), HEIGHT):
                raise_if_abandoned()
                down = slice(top, top + HEIGHT)
                weights = np.dot(a[down], c[across].T)
                self._descend(self.root, rows[down], columns[across], weights, found)
        return found

    def _descend(
        self, node: _Node, rows: Index, columns: Index, W: Array, found: dict[Path, Any]
    ) -> None:
        if not any(path[: len(node.path)] == node.path for path in self.wanted):
            return
        if isinstance(node.kernel, KernelSum):
            for part in node.parts:
                self._descend(part, rows, columns, W, found)
        elif isinstance(node.kernel, KernelProduct):
            blocks = [part.block(rows, columns) for part in node.parts]
            for k, part in enumerate(node.parts):
                others = reduce(np.multiply, blocks[:k] + blocks[k + 1 :], W)
                self._descend(part, rows, columns, others, found)
        else:
            for name, slope in self._leaf(node, rows, columns, W).items():
                found[*node.path, name] += slope

    def _leaf(
        self, node: _Node, rows: Index, columns: Index, W: Array
    ) -> dict[str, Any]:
        kernel = node.kernel
        if isinstance(kernel, Constant):
            return {"value": W.sum()}
        if isinstance(kernel, Polynomial):
            M = self.lower_degree[node.path].block(rows, columns) * W * kernel.degree
            inner = dense(self.X[rows] @ self.X[columns].T)
            return {"gamma": np.vdot(M, inner), "coef0": M.sum()}
        K = node.block(rows, columns)
        W = W * K
        if not isinstance(kernel.gamma, tuple):  # the distances are −log(K)/gamma
            np.log(np.maximum(K, 1e-300, out=K), out=K)
            return {"gamma": np.einsum("ij,ij", W, K) / kernel.gamma}
        gaps = _squared_gaps if isinstance(kernel, RBF) else _absolute_gaps
        return {"gamma": -gaps(W, self._centred[rows], self._centred[columns])}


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
