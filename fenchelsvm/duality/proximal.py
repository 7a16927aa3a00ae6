"""Dual functions that are judged through their proximal map alone."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from fenchelsvm.duality.terms import DualFunction
from fenchelsvm.kernels.matrices import Array, Index

ON_BOUNDARY = 1e-12  # relative to the size of α, and so the relative cost in the gap


class BlockTerms(DualFunction):
    """A sum over blocks of entries, numbered from 0; entry j is in `blocks[j]`."""

    def __init__(self, blocks: Index) -> None:
        self.blocks = blocks
        self.sizes = np.bincount(blocks)

    def __len__(self) -> int:
        return len(self.blocks)

    @abstractmethod
    def losses(self, t: Array, slack: float) -> Array:
        """Numbers, one for each entry, that sum to the loss within each block."""

    @property
    def is_smooth(self) -> bool:
        return False

    def sums(self, x: Array) -> Array:
        """For each block, the sum over its entries."""
        return np.bincount(self.blocks, x, len(self.sizes))

    def shared(self, by_block: Array) -> Array:
        """For each entry, an equal share of its block's number."""
        return (by_block / self.sizes)[self.blocks]

    def evened(self, q: Array) -> Array:
        """For each block, one proximal weight in place of those of its entries."""
        return self.sizes / self.sums(1 / q)

    def values(self, alpha: Array) -> Array:
        """For the indicator of a set, which `project` leads into."""
        return np.where(self.project(alpha) == alpha, 0.0, np.inf)

    def distances(self, alpha: Array, t: Array) -> Array:
        return natural_residual(self, alpha, t)


def natural_residual(
    terms: DualFunction, alpha: Array, t: Array, units: Array | float = 1.0
) -> Array:
    """q·|α − prox(α − t/q)|, which is zero exactly where −t ∈ ∂f(α).

    Unlike the distance to −∂f(α), it is continuous at the edges of the domain. q makes
    a relative error in α count as much as the same relative error in t. Each entry of
    t, and of the result, is divided by its `units`.
    """
    reach = float(np.abs(t / units).mean())
    size = float(np.abs(alpha * units).max()) or float(
        (terms.magnitudes(reach) * units).max()
    )
    q = np.full(len(t), max(reach, 1e-100) / (size or 1.0)) * units**2
    return q * np.abs(alpha - terms.respond(t, alpha, q)[0]) / units
