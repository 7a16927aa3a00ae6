"""The one dual form, and what a solver returns for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fenchelsvm.duality.groups import Groups
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.scores import ScoreCache, primed, updated
from fenchelsvm.duality.terms import DualFunction
from fenchelsvm.duality.units import typical
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.symmetric import own_product

Status = Literal["optimal", "stalled", "time_limit", "max_steps", "stopped"]


@dataclass(frozen=True, eq=False)
class Solution:
    """A solver's answer. The library checks it, and takes none of it on trust.

    `offsets` are the unpenalised variables, which are needed only where the
    equalities do not fall into groups. `weights` is w, needed only where λ = 0.
    """

    alpha: Array
    offsets: Array | None = None
    weights: Array | None = None
    status: Status = "optimal"
    steps: int = 0
    solver: str = ""
    """What ran, if that is more than the solver's own name says."""
    note: str = ""
    """Why it ran, or why it stopped, for people to read."""


@dataclass(frozen=True, eq=False)
class DualForm:
    """minimise αᵀQα/(2·lam) + terms(α)  subject to  Eᵀα = h.

    Q holds the inner products of `points`, one point for each term. With several
    `outputs`, α is a flattened matrix of points × outputs, h one of variables ×
    outputs, and Q and E act on each column. At lam = 0 the points are explicit
    features F, and the first summand stands for the constraint Fᵀα = 0.

    The decisions are t = Qα/lam + E·offsets, and α is optimal if −t ∈ ∂terms(α).
    Violations are measured in units of `scale`. `losses(t, slack)` is the declared
    primal loss of each entry, with constraints counted as met within `slack`.
    """

    points: Gram
    terms: DualFunction
    lam: float
    E: Array
    h: Array
    outputs: int = 1
    scale: float = 1.0
    is_convex: bool = True
    losses: Callable[[Array, float], Array] | None = None
    _screens: bool = field(default=False, kw_only=True)
    _known: list[ScoreCache] = field(default_factory=list, init=False)
    _last: dict[object, tuple[Any, Any]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.terms)

    @cached_property
    def diagonal(self) -> Array:
        """Q_jj for each point."""
        return self.points.diagonal()

    @cached_property
    def approximate_diagonal(self) -> Array:
        """`diagonal`, or where that is dear an estimate within a small factor."""
        found = self.points.estimated_diagonal()
        return self.diagonal if found is None else found

    @cached_property
    def typical_multiplier(self) -> float:
        """The median size that the terms allow their α; 0 if all are constraints.

        Terms on coordinates have the unit of the features, and may only lower it.
        """
        sizes = self.terms.magnitudes(self.scale)
        if self.data_terms == len(sizes):
            return typical(sizes)
        return min(typical(sizes), typical(sizes[: self.data_terms]) or np.inf)

    @property
    def data_terms(self) -> int:
        """How many terms come before those on single coordinates of w."""
        on_w = isinstance(self.points, WithCoordinates)
        return len(self.points.base) * self.outputs if on_w else len(self)  # type: ignore[attr-defined]

    @cached_property
    def groups(self) -> Groups | None:
        """The groups that the equalities amount to, for scalar terms; else None."""
        if self.outputs > 1 or not isinstance(self.terms, ScalarTerms):
            return None
        return Groups.of(self.E, self.h)

    def columns(self, flat: Array) -> Array:
        """A flat array with one column for each output; a vector if there is one."""
        return flat if self.outputs == 1 else flat.reshape(-1, self.outputs)

    def lift(self, offsets: Array) -> Array:
        """E·offsets."""
        if not offsets.size:
            return np.zeros(len(self.E) * self.outputs)
        if self.E.shape[1] == self.outputs == 1:
            return self.E[:, 0] * offsets[0]
        return np.dot(self.E, offsets.reshape(-1, self.outputs)).ravel()

    def totals(self, alpha: Array) -> Array:
        """Eᵀα."""
        if not self.E.size:
            return np.zeros(self.E.shape[1] * self.outputs)
        if self.E.shape[1] == 1:
            return np.ravel(self.E[:, 0] @ self.columns(alpha))
        return np.einsum("jp,jm->pm", self.E, alpha.reshape(-1, self.outputs)).ravel()

    def offset_rows(self, index: Index) -> Array:
        """The rows of E for some entries of α, with a column for each offset."""
        rows = np.zeros((len(index), self.E.shape[1], self.outputs))
        rows[np.arange(len(index)), :, index % self.outputs] = self.E[
            index // self.outputs
        ]
        return rows.reshape(len(index), len(self.h))

    def times(self, alpha: Array) -> Array:
        """Qα/lam in float64."""
        return own_product(self.points, self.columns(alpha)).ravel() / self.lam

    def scores(self, alpha: Array) -> Array:
        """`times`, remembered: a solver's last check also serves the certificate."""
        return self._scores(alpha, False)

    def checking_scores(self, alpha: Array, cached: Gram | None = None) -> Array:
        """Scores that give the same certificate as `scores`, perhaps for less.

        `cached` are the same points in float32, with rows of Q that need no computing.
        """
        return self._scores(alpha, self._screens, cached)

    def steering_scores(self, alpha: Array) -> Array:
        """Scores good to float32. If most α are 0, later checks can build on them."""
        is_sparse = 2 * np.count_nonzero(alpha) < len(alpha)
        if self._screens and is_sparse and (known := primed(self, alpha)) is not None:
            self._known[:] = [known]
            return known.products / self.lam
        return own_product(self.points.single(), alpha) / self.lam

    def _scores(self, alpha: Array, screen: bool, cached: Gram | None = None) -> Array:
        """With `screen`, a score that provably changes nothing may be from float32."""
        last = self._known[0] if self._known else None
        known = updated(self, last, alpha, screen, cached)
        self._known[:] = [known]
        return known.products / self.lam

    def remembered(self) -> list[ScoreCache]:
        """What `scores` knows, free of lam, for a form with the same points."""
        return list(self._known)

    def remember(self, known: list[ScoreCache]) -> None:
        """The inverse of `remembered`."""
        self._known[:] = known

    def recalled(self, product: Callable[[Array], Array], x: Array) -> Array:
        """product(x), which is kept as `scores` are, for explicit features."""
        if product not in self._last or not np.array_equal(self._last[product][0], x):
            self._last[product] = x.copy(), product(x)
        return self._last[product][1].copy()
