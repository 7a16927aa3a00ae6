"""The conjugates of the losses on a row of decisions, one for each class.

α is a flattened matrix of rows × classes. A row with label y and weight c has
α = c·(1_y − p), where p is a distribution for softmax and Crammer–Singer.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fenchelsvm.duality import multiclass_maps as maps
from fenchelsvm.duality.blocks import BlockCurvature, Coupling, orthogonal_to
from fenchelsvm.duality.table import EPS, TINY
from fenchelsvm.duality.terms import DualFunction, GeneralizedHessian
from fenchelsvm.kernels.matrices import Array, Index, along_rows
from fenchelsvm.kernels.threads import in_slices

TIE = 1e-11  # multipliers this close count as equal, at that relative cost in the gap
ENTRY_NS = 10

RowMap = tuple[Callable[..., None], tuple[Array | int, ...]]


class RowTerms(DualFunction):
    """A sum over rows. What belongs to a whole row is reported at its label's entry."""

    def __init__(self, labels: Index, weights: Array, outputs: int) -> None:
        self.labels = np.ascontiguousarray(labels, np.intp)
        self.weights = np.ascontiguousarray(weights, np.float64)
        self.outputs = outputs
        self._own = np.arange(len(labels)), self.labels
        self._is_own = self.labels[:, None] == np.arange(outputs)

    def __len__(self) -> int:
        return len(self.labels) * self.outputs

    def is_pointwise(self, outputs: int) -> bool:
        return outputs == self.outputs

    def take(self, rows: Index) -> RowTerms:
        return type(self)(self.labels[rows], self.weights[rows], self.outputs)

    def magnitudes(self, reach: float) -> Array:
        return self.weights.repeat(self.outputs)

    @property
    def is_smooth(self) -> bool:
        return False

    @property
    @abstractmethod
    def row_map(self) -> RowMap:
        """`respond` for one row, compiled, and its data."""

    @abstractmethod
    def losses(self, t: Array, slack: float) -> Array:
        """The declared losses, with constraints counted as met within `slack`."""

    @cached_property
    def _blocks(self) -> Index:
        return np.arange(len(self.labels)).repeat(self.outputs)

    @cached_property
    def _by_entry(self) -> Array:
        """The weights, repeated: numpy broadcasts slowly along short rows."""
        return self._rows(self.weights.repeat(self.outputs))

    def _rows(self, flat: Array) -> Array:
        return np.ascontiguousarray(flat, np.float64).reshape(-1, self.outputs)

    def _at_labels(self, by_row: Array) -> Array:
        out = np.zeros(self._is_own.shape)
        out[self._own] = by_row
        return out.ravel()

    def _margins(self, t: Array) -> Array:
        """[k ≠ y] + t_k − t_y."""
        t = self._rows(t)
        return t - t[self._own][:, None] + ~self._is_own

    def _mapped(self, *point: Array) -> tuple[Array, Array]:
        """The two flat results of `row_map` at the point (t, centre, q)."""
        (row_map, data), point = self.row_map, tuple(map(self._rows, point))
        fill, out = maps.on_rows(row_map), tuple(np.empty((2, *point[0].shape)))
        in_slices(
            lambda *ends: fill(data, point, out, maps.room_for(self.outputs), *ends),
            len(self.labels),
            len(self) * ENTRY_NS,
        )
        return out[0].ravel(), out[1].ravel()


class BalancedTerms(RowTerms):
    """Losses that ignore a common shift of a row's decisions, so that Σ_k α_k = 0.

    The domain is −c ≤ α_k ≤ 0 for k ≠ y, and α_y ≤ `_cap`.
    """

    @property
    def _cap(self) -> Array:
        return self.weights

    @property
    def _blur(self) -> float:
        """The relative rounding of a sum over the classes."""
        return 4 * EPS * self.outputs

    def project(self, alpha: Array) -> Array:
        alpha, cap = self._rows(alpha), self._cap
        inside = np.minimum(np.maximum(alpha, -self._by_entry), 0.0)
        inside[self._own] = 0.0
        total, own = -along_rows(np.add, inside), np.minimum(alpha[self._own], cap)
        unbalanced = ~(np.abs(own - total) <= self._blur * total)
        # A label's entry that is at its cap stays there, and the others give way.
        capped = unbalanced & (np.maximum(own, total) >= cap) & (total > 0)
        shares = inside[capped] / total[capped, None]
        inside[capped] = shares * cap[capped, None]
        inside[self._own] = np.where(capped, cap, np.where(unbalanced, total, own))
        return inside.ravel()

    def values(self, alpha: Array) -> Array:
        error = along_rows(np.maximum, self._rows(np.abs(self.project(alpha) - alpha)))
        inside = error <= self._blur * self.weights
        return self._at_labels(np.where(inside, self._value(self._rows(alpha)), np.inf))

    def distances(self, alpha: Array, t: Array) -> Array:
        """At the best common shift of each row."""
        low, high = (end - self._rows(t) for end in self._decisions(self._rows(alpha)))
        excess = along_rows(np.maximum, low) - along_rows(np.minimum, high)
        return (np.maximum(excess, 0.0) / 2).repeat(self.outputs)

    @abstractmethod
    def _value(self, alpha: Array) -> Array:
        """f for each row inside the domain."""

    @abstractmethod
    def _decisions(self, alpha: Array) -> tuple[Array, Array]:
        """The intervals of decisions that match α, up to a shift of each row."""

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        alpha, curvature = self._mapped(t, centre, q)
        return alpha, _BalancedCurvature(curvature, self)


class _BalancedCurvature(BlockCurvature):
    """Products need no `coupling`, which is formed only if it is read."""

    terms: BalancedTerms

    def __init__(self, diagonal: Array, terms: BalancedTerms) -> None:
        vars(self).update(diagonal=diagonal, terms=terms)

    @cached_property
    def coupling(self) -> Coupling:  # type: ignore[override]
        ones = np.ones(len(self.diagonal))
        return orthogonal_to(ones, self.diagonal, self.terms._blocks).coupling

    def times(self, t: Array) -> Array:
        out = np.empty(len(t))
        maps.fill_balanced(*map(self.terms._rows, (self.diagonal, t, out)))
        return out


class EntropyTerms(BalancedTerms):
    """f = c·Σ p·log p, for the softmax loss."""

    @property
    def is_smooth(self) -> bool:
        return True

    @property
    def row_map(self) -> RowMap:
        return maps.entropy_row, (self.labels, self.weights)

    def losses(self, t: Array, slack: float) -> Array:
        """The label's own summand is kept apart, so that tiny losses keep digits."""
        rises = np.ascontiguousarray(self._rows(t).T) - self._rows(t)[self._own]
        top = rises.max(axis=0)
        rises[self._own[::-1]] = -np.inf
        others = np.exp(rises - top, out=rises).sum(axis=0)
        return self._at_labels(self.weights * (top + np.log1p(np.expm1(-top) + others)))

    def _distribution(self, alpha: Array) -> Array:
        return np.maximum(self._is_own - alpha / self._by_entry, 0.0)

    def _value(self, alpha: Array) -> Array:
        p = self._distribution(alpha)
        return self.weights * np.einsum("ik,ik->i", p, np.log(np.maximum(p, 1e-300)))

    def _decisions(self, alpha: Array) -> tuple[Array, Array]:
        """log p, for every p that α might be a rounding or an underflow of."""
        p = self._distribution(alpha)
        blur = self._blur * p + TINY / self._by_entry
        blur[self._own] = self._blur
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(p - blur, 0.0)), np.log(p + blur)


class MarginTerms(BalancedTerms):
    """f = −α_y on a box, for the two hinge losses."""

    @property
    @abstractmethod
    def box(self) -> tuple[Array, Array]:
        """Bounds that, with Σ_k α_k = 0, make up the domain; none is redundant."""

    @property
    def row_map(self) -> RowMap:
        return maps.margin_row, (self.labels, *self.box)

    def _value(self, alpha: Array) -> Array:
        return -alpha[self._own]

    def _decisions(self, alpha: Array) -> tuple[Array, Array]:
        lower, upper = self.box
        # The label's entry is a sum of the others, and is as inexact as one.
        at_top = alpha >= upper * (1 - self._blur)
        low = np.where(at_top, -np.inf, self._is_own)
        return low, np.where(alpha <= lower, np.inf, self._is_own)


class LargestMarginTerms(MarginTerms):
    """The loss of Crammer and Singer."""

    @cached_property
    def box(self) -> tuple[Array, Array]:
        upper = self._is_own * self.weights[:, None]
        return np.full(upper.shape, -np.inf), upper

    def losses(self, t: Array, slack: float) -> Array:
        return self._at_labels(self.weights * self._margins(t).max(axis=1))


class SummedMarginTerms(MarginTerms):
    """The loss of Weston and Watkins."""

    @property
    def _cap(self) -> Array:
        return np.full(len(self.labels), np.inf)

    @cached_property
    def box(self) -> tuple[Array, Array]:
        lower = np.where(self._is_own, -np.inf, -self.weights[:, None])
        return lower, np.where(self._is_own, np.inf, 0.0)

    def losses(self, t: Array, slack: float) -> Array:
        return (self.weights[:, None] * np.maximum(self._margins(t), 0.0)).ravel()


class SimplexTerms(RowTerms):
    """f = −min α − c·(1 + log x) if x = (α_y − min α)/c exceeds 1, and else −α_y."""

    @property
    def has_constraints(self) -> bool:
        return True

    @property
    def row_map(self) -> RowMap:
        return maps.simplex_row, (self.labels, self.weights)

    def losses(self, t: Array, slack: float) -> Array:
        t = self._rows(t)
        met = np.abs(t.sum(axis=1) - 1) <= slack * self.outputs
        met &= (t.min(axis=1) >= -slack) & (t[self._own] > 0)
        logs = np.log(np.where(met, t[self._own], 1.0))
        return self._at_labels(np.where(met, -self.weights * logs, np.inf))

    def misses(self, t: Array) -> Array:
        t = self._rows(t)
        return np.maximum(-t, np.abs(t.sum(axis=1) - 1)[:, None] / self.outputs).ravel()

    def project(self, alpha: Array) -> Array:
        return alpha.copy()

    def recession(self, direction: Array) -> tuple[Array, float]:
        return direction, -float(self._rows(direction).min(axis=1).sum())

    def _lead(self, alpha: Array) -> Array:
        """max(x, 1), which is 1/t_y."""
        return np.maximum((alpha[self._own] - alpha.min(axis=1)) / self.weights, 1.0)

    def values(self, alpha: Array) -> Array:
        alpha = self._rows(alpha)
        x = self._lead(alpha)
        return self._at_labels(self.weights * (x - 1 - np.log(x)) - alpha[self._own])

    def distances(self, alpha: Array, t: Array) -> Array:
        """What is left of the mass after t_y = 1/x may lie on the least α only."""
        alpha, t = self._rows(alpha), self._rows(t)
        share, least = 1 / self._lead(alpha), alpha.min(axis=1)
        tied = alpha <= (least + TIE * (self.weights + np.abs(least)))[:, None]
        tied &= ~self._is_own
        left = (1 - share - (t * tied).sum(axis=1)) / tied.sum(axis=1).clip(1)
        away = np.where(tied, np.maximum(-t, np.abs(left)[:, None]), np.abs(t))
        away[self._own] = np.abs(t[self._own] - share)
        return away.ravel()

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        """H = (I − diag g + ggᵀ/Σg)/q, whose last part the classes with g = 1 carry."""
        alpha, give = self._mapped(t, centre, q)
        g = self._rows(give)
        carries = (g > 0) & ~self._is_own
        count = carries.sum(axis=1, keepdims=True)
        g *= count > 0  # the decisions are at a corner, where H = I/q
        total = np.where(count > 0, g.sum(axis=1, keepdims=True), 1.0)
        curvature = np.where(carries, count / total, np.maximum(1 - g, EPS)).ravel() / q
        own, right = 1.0 - carries, carries / count.clip(1)
        coupling = Coupling(self._blocks, own.ravel(), g.ravel(), right.ravel())
        return alpha, BlockCurvature(curvature, coupling)
