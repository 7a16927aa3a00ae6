"""Equalities Eᵀα = h that amount to one fixed sum for each group of terms."""

from __future__ import annotations

import math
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
        differs = E[0] != E
        left = (
            differs.any(axis=1).nonzero()[0]
            if np.count_nonzero(differs)
            else labels[:0]
        )
        while len(left):
            if len(patterns) > E.shape[1]:
                return None
            labels[left] = len(patterns)
            patterns.append(E[left[0]])
            left = left[(E[left] != patterns[-1]).any(axis=1)]
        rows = np.array(patterns)
        if not rows.size:
            return cls(labels, rows, np.zeros(1))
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
        return np.array([not any(row) for row in self.patterns.tolist()])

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
        excess, biases = [], []
        for members, is_loose in zip(self.members, self.loose.tolist(), strict=True):
            top, bottom = float(below[members].max()), float(above[members].min())
            ends = [end for end in (top, bottom) if math.isfinite(end) and not is_loose]
            biases.append(sum(ends) / max(len(ends), 1))
            excess += [2 * top, -2 * bottom] if is_loose else [top - bottom]
        violation = math.nan if any(map(math.isnan, excess)) else max(excess)
        return violation, self.offsets(np.array(biases))

    def offsets(self, biases: Array) -> Array:
        """The unpenalised variables that give each group its bias, or row of them."""
        if self.patterns.shape == (1, 1) and not self.loose[0]:
            return biases / self.patterns[0]
        return self._inverse @ biases

    @cached_property
    def _inverse(self) -> Array:
        if not self.patterns.size:
            return self.patterns.T
        return np.linalg.pinv(self.patterns)
