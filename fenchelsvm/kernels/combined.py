"""Sums and products of kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np

from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.points import Gram, strips


class ConstantPoints(Gram):
    """k(x, x') = value."""

    entry_ns = 0.5

    def __init__(self, value: float, count: int) -> None:
        self.value, self.count = value, count

    def __len__(self) -> int:
        return self.count

    def take(self, index: Index) -> ConstantPoints:
        return ConstantPoints(self.value, len(index))

    def like(self, X: Matrix) -> ConstantPoints:
        return ConstantPoints(self.value, X.shape[0])

    def diagonal(self) -> Array:
        return np.full(self.count, self.value)

    def block(self, others: Gram) -> Array:
        return np.full((self.count, len(others)), self.value)

    def device_block(self, others: Gram) -> float:
        """It is only ever combined with the block of another kernel."""
        return self.value

    def product(self, sources: Gram, coefficients: Any) -> Array:
        total = self.value * coefficients.sum(axis=0)
        return np.full((self.count, *coefficients.shape[1:]), total)


class _Combined(Gram):
    _operation: np.ufunc

    def __init__(self, parts: Sequence[Gram]) -> None:
        self.parts = parts
        self.entry_ns = sum(part.entry_ns + 1 for part in parts)

    def __len__(self) -> int:
        return len(self.parts[0])

    def take(self, index: Index) -> Self:
        return type(self)([part.take(index) for part in self.parts])

    def like(self, X: Matrix) -> Self:
        return type(self)([part.like(X) for part in self.parts])

    def diagonal(self) -> Array:
        return reduce(self._operation, (part.diagonal() for part in self.parts))

    def block(self, others: Self) -> Array:
        blocks = (a.block(b) for a, b in zip(self.parts, others.parts, strict=True))
        return reduce(lambda total, K: self._operation(total, K, out=total), blocks)

    @property
    def is_on_device(self) -> bool:
        kernels = [p for p in self.parts if not isinstance(p, ConstantPoints)]
        return bool(kernels) and all(part.is_on_device for part in kernels)

    def device_block(self, others: Self) -> Any:
        pairs = sorted(
            zip(self.parts, others.parts, strict=True),
            key=lambda pair: isinstance(pair[0], ConstantPoints),
        )
        blocks = (a.device_block(b) for a, b in pairs)
        return reduce(lambda total, K: self._operation(total, K, out=total), blocks)


class SumPoints(_Combined):
    _operation = np.add

    def __init__(self, parts: Sequence[Gram]) -> None:
        self.parts = parts
        kernels = [part for part in parts if not isinstance(part, Features)] or parts
        self.entry_ns = sum(part.entry_ns for part in kernels)
        self.dtype = (
            np.float32 if any(p.dtype == np.float32 for p in parts) else np.float64
        )

    def single(self) -> SumPoints:
        return SumPoints([part.single() for part in self.parts])

    @property
    def padded(self) -> int:
        return self.parts[0].padded if self._starts_in_place else super().padded

    @property
    def _starts_in_place(self) -> bool:
        return self.parts[0].dtype == self.dtype

    def block(self, others: Self) -> Array:
        K: Array = self.parts[0].block(others.parts[0]).astype(self.dtype, copy=False)
        return self._with_rest(K, others)

    def padded_block(self, others: Self, buffer: Array) -> Array:
        if not self._starts_in_place:
            return super().padded_block(others, buffer)
        K = self.parts[0].padded_block(others.parts[0], buffer)
        self._with_rest(K[:, : len(others)], others)
        return K

    def _with_rest(self, K: Array, others: Self) -> Array:
        for own, theirs in zip(self.parts[1:], others.parts[1:], strict=True):
            if isinstance(own, MatrixFeatures) and isinstance(own.matrix, np.ndarray):
                left, right = (dense(p.matrix).astype(K.dtype) for p in (own, theirs))  # type: ignore[attr-defined]
                for rows in strips(K):
                    K[rows] += left[rows] @ right.T
            else:
                K += own.block(theirs)
        return K

    def product(self, sources: SumPoints, coefficients: Any) -> Array:
        pairs = zip(self.parts, sources.parts, strict=True)
        return reduce(np.add, (a.product(b, coefficients) for a, b in pairs))

    def estimate(
        self, sources: SumPoints, coefficients: Array
    ) -> tuple[Array, Array] | None:
        """Parts without a bound of their own are computed in float64."""
        pairs = list(zip(self.parts, sources.parts, strict=True))
        found = [a.estimate(b, coefficients) for a, b in pairs]
        if not any(found):
            return None
        total = np.zeros((2, len(self), *coefficients.shape[1:]))
        for single, (a, b) in zip(found, pairs, strict=True):
            total += single or (a.product(b, coefficients), np.zeros_like(total[1]))
        return total[0], total[1]


class ProductPoints(_Combined):
    _operation = np.multiply

    def _as_multiple(self) -> tuple[float, Gram | None]:
        """A multiple of one kernel keeps that kernel's own fast products."""
        factors = [p.value for p in self.parts if isinstance(p, ConstantPoints)]
        others = [p for p in self.parts if not isinstance(p, ConstantPoints)]
        return math.prod(factors), others[0] if len(others) == 1 else None

    def product(self, sources: ProductPoints, coefficients: Any) -> Array:
        factor, own = self._as_multiple()
        if own is None:
            return super().product(sources, coefficients)
        return factor * own.product(sources._as_multiple()[1], coefficients)

    def estimate(
        self, sources: ProductPoints, coefficients: Array
    ) -> tuple[Array, Array] | None:
        factor, own = self._as_multiple()
        if own is None or not factor:
            return None
        return own.estimate(sources._as_multiple()[1], factor * coefficients)
