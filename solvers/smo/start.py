"""What every SMO begins with: groups with one equality each, and a feasible α."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.groups import Groups
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import EPS
from fenchelsvm.kernels.mapped import with_origin
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.points import Gram


@dataclass(frozen=True, eq=False)
class Paired:
    """A dual form in which every step moves two terms of one group.

    A group without an equality gets one more term, with no feature vector and no
    cost, which takes up whatever the others add or drop. It comes last.
    """

    form: DualForm
    points: Gram
    terms: ScalarTerms
    groups: Groups
    diagonal: Array
    order: Index | None = None
    """Which of the form's terms is in each place, if they have been rearranged."""

    @classmethod
    def of(cls, form: DualForm) -> Paired:
        terms, groups = form.terms, form.groups
        assert isinstance(terms, ScalarTerms) and groups is not None
        if not groups.loose.any():
            return cls(form, form.points, terms, groups, form.diagonal)
        labels = np.append(groups.labels, groups.loose.argmax())
        return cls(
            form,
            with_origin(form.points),
            ScalarTerms.joined([terms, ScalarTerms.quadratic(np.zeros(1))]),
            Groups(labels, groups.patterns, groups.totals),
            np.append(form.diagonal, 0.0),
        )

    def in_order(self) -> Paired:
        """With neighbouring points side by side, so that all passes run forwards."""
        if (order := self.form.points.order()) is None:
            return self
        index = np.append(order, np.arange(len(order), len(self)))
        groups = replace(self.groups, labels=self.groups.labels[index])
        taken = self.points.take(index), self.terms.take(index), groups
        return Paired(self.form, *taken, self.diagonal[index], order)

    def __len__(self) -> int:
        return len(self.terms)

    @property
    def strictness(self) -> float:
        """The form's violation is at most this multiple of the one seen here."""
        return 2.0 if len(self) > len(self.form) else 1.0

    def own(self, alpha: Array) -> Array:
        """The multipliers of the form, as a copy."""
        out = np.empty(len(self.form))
        out[slice(None) if self.order is None else self.order] = alpha[: len(out)]
        return out

    def arranged(self, own: Array) -> Array:
        """Values of the form's terms in their places, and 0 for the extra one."""
        out = np.zeros(len(self))
        out[: len(own)] = own if self.order is None else own[self.order]
        return out

    def extended(self, own: Array) -> Array:
        """The inverse of `own`."""
        alpha, labels = self.arranged(own), self.groups.labels
        if len(self) > len(own):
            alpha[-1] = -alpha[labels == labels[-1]].sum()
        return alpha

    def scores(self, alpha: Array, cached: Gram | None = None) -> Array:
        """Qα/λ, as the certificate will see it. `cached` are `points` in float32."""
        if not np.count_nonzero(alpha):
            return np.zeros(len(self))
        if cached is not None:
            cached = cached.take(self.own(np.arange(len(self))).astype(np.intp))
        return self.arranged(self.form.checking_scores(self.own(alpha), cached))

    def feasible(self, start: Solution | None) -> Array:
        """A feasible α with finite slopes, as near to `start` or to zero as is easy."""
        own = np.zeros(len(self.form)) if start is None else start.alpha
        alpha = self.extended(self.form.terms.project(own))
        steep = self.terms.steep_at(alpha)
        if not (np.count_nonzero(alpha) or self.groups.totals.any() or steep.any()):
            return alpha
        for g, total in enumerate(self.groups.totals):
            members = np.flatnonzero(self.groups.labels == g)
            if steep[members].mean() > 0.5:
                alpha[members] = _balanced(self.terms.take(members), total, self.form)
            _make_up(alpha, members, total, self.terms)
        return alpha


def _balanced(terms: ScalarTerms, total: float, form: DualForm) -> Array:
    """The multipliers of the best constant decision, which lie inside the domains."""
    centre = np.zeros(len(terms))
    q = 1e-3 * form.scale / np.maximum(terms.magnitudes(form.scale), 1e-300)
    low, high, alpha = -700.0, 700.0, centre
    for _ in range(24):  # bisection on asinh(decision)
        middle = (low + high) / 2
        t = np.full(len(terms), form.scale * np.sinh(middle))
        alpha = terms.respond(t, centre, q)[0]
        low, high = (middle, high) if alpha.sum() > total else (low, middle)
    return alpha


def _make_up(alpha: Array, members: Index, total: float, terms: ScalarTerms) -> None:
    """Bring a group's sum to `total` with few terms, the free ones first."""
    own = alpha[members]
    missing = total - own.sum()
    if abs(missing) <= 4 * EPS * np.abs(own).sum():
        return
    ends = (terms.upper if missing > 0 else terms.lower)[members]
    room = np.minimum(np.abs(ends - own), abs(missing))
    if own.any():  # a warm start: keep its zeros, and its terms at bounds if possible
        free = (terms.lower[members] < own) & (own < terms.upper[members]) & (own != 0)
        order = np.lexsort((-room, own == 0, ~free))
    else:  # spread over the rows, in case they are sorted
        order = np.random.default_rng(0).permutation(len(own))
    last = min(np.searchsorted(np.cumsum(room[order]), abs(missing)), len(own) - 1)
    own[order[:last]] = ends[order[:last]]
    own[order[last]] += total - own.sum()
    alpha[members] = np.clip(own, terms.lower[members], terms.upper[members])
