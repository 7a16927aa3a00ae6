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
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense, stacked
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
from fenchelsvm.tuning.gaps import absolute_gaps, outer_gaps, squared_gaps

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
        gaps = squared_gaps if isinstance(kernel, RBF) else absolute_gaps
        gaps = outer_gaps if isinstance(kernel.gamma[0], tuple) else gaps
        ends = self._centred[rows], self._centred[columns]
        return {"gamma": -gaps(block.weighted(K), *ends)}


class SubspaceSlopes(KernelSlopes):
    """The same for K_nm·K_mm⁺·K_mn, with landmarks that stay where they are.

    If a and c project to the landmarks' coefficients β_a and β_c, the derivative is
    aᵀK̇_nm·β_c + (cᵀK̇_nm − β_cᵀK̇_mm)·β_a.
    """

    def __init__(
        self, kernel: Kernel, space: Any, X: Matrix, wanted: Collection[Path]
    ) -> None:
        self.space = space
        landmarks = space.predictor(np.zeros(space.points.width)).vectors
        both = stacked([X, landmarks])
        self.marks = np.arange(X.shape[0], both.shape[0])
        super().__init__(kernel, kernel._points(both), both, wanted)

    def of(
        self, rows: Index, a: Array, columns: Index, c: Array, single: bool
    ) -> dict[Path, Any]:
        beta_a, beta_c = (
            self.space.predictor(self.space.points.take(i).adjoint(v)).coefficients
            for i, v in ((rows, a), (columns, c))
        )
        first = super().of(rows, a, self.marks, beta_c, False)
        rest = np.append(columns, self.marks), np.concatenate([c, -beta_c])
        second = super().of(*rest, self.marks, beta_a, False)
        return {path: first[path] + second[path] for path in {*first, *second}}


def _used(index: Index, values: Array) -> tuple[Index, Array]:
    values = values.reshape(len(index), -1)
    used = np.flatnonzero(values.any(axis=1))
    return index[used], values[used]
