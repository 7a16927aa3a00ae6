"""Sums and products of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index, Matrix
from fenchelsvm.kernels.points import Gram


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


class SumPoints(_Combined):
    _operation = np.add

    def product(self, sources: SumPoints, coefficients: Any) -> Array:
        pairs = zip(self.parts, sources.parts, strict=True)
        return reduce(np.add, (a.product(b, coefficients) for a, b in pairs))


class ProductPoints(_Combined):
    _operation = np.multiply

    def product(self, sources: ProductPoints, coefficients: Any) -> Array:
        """A multiple of one kernel keeps that kernel's own fast product."""
        factor, others = 1.0, []
        for part, source in zip(self.parts, sources.parts, strict=True):
            if isinstance(part, ConstantPoints):
                factor *= part.value
            else:
                others.append((part, source))
        if len(others) != 1:
            return super().product(sources, coefficients)
        return factor * others[0][0].product(others[0][1], coefficients)
