"""Terms that are a sum of scalar functions, one for each entry of α."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fenchelsvm.duality import table as rows
from fenchelsvm.duality.table import (
    LINEAR,
    LOWER,
    PRIMAL,
    QUADRATIC,
    RATE,
    UPPER,
    WEIGHT,
    X_LOWER,
    X_UPPER,
)
from fenchelsvm.duality.terms import DualFunction, GeneralizedHessian
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.threads import in_slices


class ScalarTerms(DualFunction):
    """f(α) = Σ_j f_j(α_j), held as the table that `duality.table` describes."""

    def __init__(self, table: Array) -> None:
        self.table = np.ascontiguousarray(table)
        self._last_decisions: Array | None = None
        self.is_curved = table.shape[2] > PRIMAL  # neither linear nor quadratic
        if self.is_curved:
            rows.curves.load()

    @classmethod
    def quadratic(cls, curvature: Array) -> ScalarTerms:
        """f_j(a) = curvature_j·a²/2 on the whole line."""
        table = np.zeros((len(curvature), 1, PRIMAL))
        table[:, 0, LOWER], table[:, 0, UPPER] = -np.inf, np.inf
        table[:, 0, QUADRATIC] = curvature
        return cls(table)

    @classmethod
    def joined(cls, parts: Sequence[ScalarTerms]) -> ScalarTerms:
        """The terms of all parts, in order; short ones are padded with empty pieces."""
        if len(parts) == 1:
            return parts[0]
        pieces, fields = np.max([part.table.shape[1:] for part in parts], axis=0)
        table, start = np.zeros((sum(map(len, parts)), pieces, fields)), 0
        for part in parts:
            count, own, width = part.table.shape
            place = table[start : start + count]
            place[:, :own, :width] = part.table
            place[:, own:, LOWER] = place[:, own:, UPPER] = part.upper[:, None]
            start += count
        return cls(table)

    def __len__(self) -> int:
        return len(self.table)

    def is_pointwise(self, outputs: int) -> bool:
        return True

    @cached_property
    def lower(self) -> Array:
        return self.table[:, 0, LOWER].copy()

    @cached_property
    def upper(self) -> Array:
        return self.table[:, -1, UPPER].copy()

    @cached_property
    def _filled(self) -> Array:
        return self.table[:, :, LOWER] < self.table[:, :, UPPER]

    @cached_property
    def _flat(self) -> Array:
        """The linear pieces, each of which is a kink of the loss."""
        flat = self._filled & (self.table[:, :, QUADRATIC] == 0)
        return flat & (self.table[:, :, PRIMAL] == 0) if self.is_curved else flat

    @property
    def has_kinks(self) -> Array:
        """For each term, whether its loss has one."""
        return np.asarray(self._flat.any(axis=1))

    @cached_property
    def is_smooth(self) -> bool:
        return not self._flat.any()

    @cached_property
    def is_dense(self) -> bool:
        """Whether the losses are smooth and have no flat part, where α would be 0."""
        if not self.is_smooth:
            return False
        zero = np.zeros(len(self))
        if (is_steep := self.steep_at(zero)).all():
            return True
        low, high = self.decisions(zero)
        flat = np.flatnonzero(~((low + 1e-100 >= high) | is_steep))  # 0 is blurred
        return not len(flat) or self.take(flat)._has_long_tails

    @property
    def _has_long_tails(self) -> bool:
        """Whether α falls as if exponentially, and so is tiny long before it is 0."""
        if not self.is_curved:
            return False
        some = self.take(np.linspace(0, len(self) - 1, 16).astype(np.intp))
        end = np.where(some.upper > 0, some.upper, some.lower)
        if not np.isfinite(end).all():
            return False
        a, b, c = (some.decisions(share * end)[0] for share in (1e-2, 1e-5, 1e-8))
        return bool(
            np.isfinite([a, b, c]).all() and (4 * abs(b - c) > abs(a - b)).all()
        )

    @cached_property
    def has_constraints(self) -> bool:
        is_finite = np.isfinite(self.lower) & np.isfinite(self.upper)  # slopes, that is
        if self.table.shape[1] == 1:
            is_finite |= self.table[:, 0, QUADRATIC] != 0
        if is_finite.all():
            return False
        return bool(np.isfinite(self.decision_range).any())

    def steep_at(self, alpha: Array) -> Array:
        """Where α lies at an end of its domain that no finite decision matches."""
        found = np.zeros(len(self), bool)
        for piece in self.table.transpose(1, 2, 0) if self.is_curved else ():
            for end in LOWER, UPPER:
                found |= (piece[end] == alpha) & np.isinf(piece[X_LOWER + end])
        return found

    def take(self, index: Index) -> ScalarTerms:
        return ScalarTerms(self.table[index])

    def tilted(self, slope: Array) -> ScalarTerms:
        """f_j(a) + slope_j·a."""
        table = self.table.copy()
        table[:, :, LINEAR] += slope[:, None]
        return ScalarTerms(table)

    def one_sided(self, sign: Array) -> ScalarTerms:
        """f_j restricted to sign_j·a ≥ 0. Zero must be in every domain."""
        table = self.table.copy()
        ends = table[:, :, LOWER : UPPER + 1]
        cut = sign[:, None, None] * ends < 0
        if self.is_curved:
            low, high = self.decisions(np.zeros(len(self)))
            slope = -np.where(sign > 0, low, high)[:, None] - table[:, :, LINEAR]
            with np.errstate(all="ignore"):
                x = slope / (table[:, :, WEIGHT] * table[:, :, RATE])
            split = cut & ~cut.all(axis=2, keepdims=True) & np.isfinite(x)[:, :, None]
            np.copyto(table[:, :, X_LOWER : X_UPPER + 1], x[:, :, None], where=split)
        ends[cut] = 0.0
        return ScalarTerms(table)

    def decisions(self, alpha: Array) -> tuple[Array, Array]:
        """The ends of the intervals −∂f_j(α_j): the decisions that match α."""
        last = self._last_decisions  # the checks of one point ask several times
        if last is None or not np.array_equal(last[0], alpha):
            last = np.empty((3, len(self)))
            last[0] = alpha
            self._by_term(rows.fill_decisions, *last)
            if not self.is_curved:
                return last[1], last[2]
            self._last_decisions = last
        return last[1].copy(), last[2].copy()

    def distances(self, alpha: Array, t: Array) -> Array:
        low, high = self.decisions(alpha)
        return np.maximum(np.maximum(low - t, t - high), 0.0)

    def snap(self, alpha: Array, t: Array) -> Array:
        ends = self.table[:, :, LOWER], self.table[:, :, UPPER]
        a = alpha[:, None]
        terms, pieces = np.nonzero(self._flat & (ends[0] < a) & (a < ends[1]))
        snapped = t.copy()
        snapped[terms] = 0.0 - self.table[terms, pieces, LINEAR]
        return np.clip(snapped, *self.decision_range)

    @cached_property
    def decision_range(self) -> tuple[Array, Array]:
        """The ends of each loss's domain, which are the slopes of f at infinity."""
        table = self.table
        ranges = []
        for end, sign in (UPPER, -1.0), (LOWER, 1.0):
            slope = table[:, :, LINEAR].copy()
            if self.is_curved:
                factor = table[:, :, WEIGHT] * table[:, :, RATE]
                slope += factor * table[:, :, X_LOWER + end]
            endless = np.isinf(table[:, :, end]) & self._filled
            limit = np.where(endless & (table[:, :, QUADRATIC] == 0), -slope, np.nan)
            limit = np.fmax.reduce(limit, axis=1)
            ranges.append(np.where(np.isnan(limit), sign * np.inf, limit))
        return ranges[0], ranges[1]

    def recession(self, direction: Array) -> tuple[Array, float]:
        limit = np.where(direction > 0, *self.decision_range)
        bounded = np.isfinite(limit)
        slope = -float(direction[bounded] @ limit[bounded])
        return np.where(bounded, direction, 0.0), slope

    def values(self, alpha: Array) -> Array:
        values = np.empty(len(self))
        self._by_term(rows.fill_values, np.require(alpha, float, ["C", "W"]), values)
        return values

    def _by_term(self, fill: Callable[..., None], *arrays: Array) -> None:
        in_slices(
            lambda start, stop: fill(*(a[start:stop] for a in (self.table, *arrays))),
            len(self),
            len(self) * (30 if self.is_curved else 3),
        )

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        alpha, curvature = np.empty((2, len(self)))
        self._by_term(rows.fill_responses, t, centre, q, alpha, curvature)
        return alpha, GeneralizedHessian(curvature)

    def project(self, alpha: Array) -> Array:
        return np.minimum(np.maximum(alpha, self.lower), self.upper)

    def magnitudes(self, reach: float) -> Array:
        rows.fill_magnitudes(self.table, float(reach), sizes := np.empty(len(self)))
        return sizes
