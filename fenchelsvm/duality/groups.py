"""Equalities Eᵀα = h that amount to one fixed sum for each group of terms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fenchelsvm.kernels.matrices import Array, Index


@dataclass(frozen=True, eq=False)
class Groups:
    """Term j is in group labels[j], whose terms share the row patterns[g] of E.

    The α of group g must sum to totals[g], unless its row is zero: it is then *loose*.
    """

    labels: Index
    patterns: Array
    totals: Array

    @classmethod
    def of(cls, E: Array, h: Array) -> Groups | None:
        """None if the distinct non-zero rows of E are linearly dependent."""
        labels, patterns = np.zeros(len(E), np.intp), [E[0]]
        left = np.flatnonzero((E[0] != E).any(axis=1))
        while len(left):
            if len(patterns) > E.shape[1]:
                return None
            labels[left] = len(patterns)
            patterns.append(E[left[0]])
            left = left[(E[left] != patterns[-1]).any(axis=1)]
        rows = np.array(patterns)
        if rows.shape == (1, 1) and rows[0, 0]:
            return cls(labels, rows, h / rows[0, 0])
        totals, _, rank, _ = np.linalg.lstsq(rows.T, h)
        solvable = np.allclose(rows.T @ totals, h, atol=1e-12 * np.abs(h).sum())
        if rank < rows.any(axis=1).sum() or not solvable:
            return None
        return cls(labels, rows, totals)

    def __len__(self) -> int:
        return len(self.patterns)

    @cached_property
    def loose(self) -> Array:
        return np.count_nonzero(self.patterns, axis=1) == 0

    @cached_property
    def members(self) -> list[Index | slice]:
        if len(self) == 1:
            return [slice(None)]
        return [np.flatnonzero(self.labels == g) for g in range(len(self))]

    def extremes(self, below: Array, above: Array) -> tuple[Array, Array]:
        """max b⁻ and min b⁺ in each group, from each term's interval of biases."""
        top = np.array([below[members].max() for members in self.members])
        return top, np.array([above[members].min() for members in self.members])

    def settle(self, below: Array, above: Array) -> tuple[float, Array]:
        """The violation, and the unpenalised variables at which it is least."""
        top, bottom = self.extremes(below, above)
        excess = np.where(self.loose, 2 * np.maximum(top, -bottom), top - bottom)
        ends = np.stack([top, bottom])
        finite = np.isfinite(ends) & ~self.loose
        biases = np.where(finite, ends, 0.0).sum(axis=0) / finite.sum(axis=0).clip(1)
        if self.patterns.shape == (1, 1) and not self.loose[0]:
            return float(excess[0]), biases / self.patterns[0]
        return float(excess.max()), np.linalg.lstsq(self.patterns, biases)[0]
