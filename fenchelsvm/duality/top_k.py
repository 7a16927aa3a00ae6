"""The conjugate of the top-k hinge loss (Lapin, Hein and Schiele, 2015)."""

from __future__ import annotations

from typing import Any

import numpy as np

from fenchelsvm.duality.multiclass import RowMap, RowTerms
from fenchelsvm.duality.proximal import ON_BOUNDARY, natural_residual
from fenchelsvm.duality.terms import GeneralizedHessian, ImplicitHessian
from fenchelsvm.kernels.jit import helper
from fenchelsvm.kernels.matrices import Array, Index

ZERO, FREE, CAPPED = range(3)


class TopKTerms(RowTerms):
    """f = −α_y on the top-k simplex: 0 ≤ −α_j ≤ α_y/k for j ≠ y, Σα = 0 and α_y ≤ c.

    The loss is c·max(0, the mean of the k largest of 1 + t_j − t_y over j ≠ y).
    """

    def __init__(self, labels: Index, weights: Array, outputs: int, k: int) -> None:
        super().__init__(labels, weights, outputs)
        self.k = k

    def take(self, rows: Index) -> TopKTerms:
        return TopKTerms(self.labels[rows], self.weights[rows], self.outputs, self.k)

    @property
    def row_map(self) -> RowMap:
        return top_k_row, (self.labels, self.weights, self.k)

    def losses(self, t: Array, slack: float) -> Array:
        wrong = np.sort(np.where(self._is_own, -np.inf, self._margins(t)))
        return self._at_labels(self.weights * wrong[:, -self.k :].mean(axis=1).clip(0))

    def _is_inside(self, alpha: Array) -> Array:
        own, wrong = alpha[self._own], np.where(self._is_own, 0.0, -alpha)
        misses = [-wrong.min(axis=1), wrong.max(axis=1) - own / self.k]
        misses += [own - self.weights, np.abs(alpha.sum(axis=1))]
        return np.max(misses, axis=0) <= ON_BOUNDARY * own

    def values(self, alpha: Array) -> Array:
        alpha = self._rows(alpha)
        inside = self._is_inside(alpha)
        return self._at_labels(np.where(inside, -alpha[self._own], np.inf))

    def project(self, alpha: Array) -> Array:
        inside = self._is_inside(self._rows(alpha)).repeat(self.outputs)
        if inside.all():
            return alpha.copy()
        tilt = self._is_own.ravel() * 1.0  # cancels f
        return np.where(inside, alpha, self.respond(tilt, alpha, np.ones(len(self)))[0])

    def distances(self, alpha: Array, t: Array) -> Array:
        """A shift of each row changes nothing, but keeps the unit from vanishing."""
        t = self._rows(t)
        return natural_residual(self, alpha, (t - t[self._own][:, None] - 1).ravel())

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        alpha, states = self._mapped(t, centre, q)
        free, capped = (self._rows(states) == each for each in (FREE, CAPPED))
        count = free.sum(axis=1, keepdims=True)
        share = (1 - capped.sum(axis=1, keepdims=True) / self.k) / count.clip(1)
        total = self._rows(alpha)[self._own]
        can_grow = (total > 0) & (total < self.weights)
        way = (self._is_own - capped / self.k - free * share) * can_grow[:, None]
        free &= (count > 1) & (total > 0)[:, None]
        return alpha, _OnFace((free | (way != 0)).ravel() / q, free * 1.0, way)


class _OnFace(ImplicitHessian):
    """Its mixing projects each row on the moves that stay in the simplex's face.

    The `free` entries may trade among themselves, and the row may grow along `way`.
    """

    def __init__(self, curvature: Array, free: Array, way: Array) -> None:
        super().__init__(curvature)
        used = curvature.reshape(way.shape) > 0
        rows = used.any(axis=1)
        self.used, self.free = used[rows], free[rows]
        self.mean = self.free / self.free.sum(axis=1, keepdims=True).clip(1)
        lengths = np.linalg.norm(way[rows], axis=1, keepdims=True)
        self.way = way[rows] / lengths.clip(1e-300)

    @property
    def entries(self) -> Array:
        entries = self.diagonal.copy()
        entries[self.index] *= (self.free - self.mean + self.way**2)[self.used]
        return entries

    def gather(self, on_index: Array) -> Array:
        x = np.zeros((*on_index.shape[1:], *self.used.shape))
        x[..., self.used] = on_index.T
        out = self.free * (x - (self.mean * x).sum(axis=-1, keepdims=True))
        out += self.way * (self.way * x).sum(axis=-1, keepdims=True)
        return (out[..., self.used] * self.root).T

    def spread(self, x: Array) -> Array:
        out = np.zeros(len(self.diagonal))
        out[self.index] = self.gather(x)
        return out


@helper
def _sort_down(values: Any, owners: Any, count: int) -> None:
    """Shell's sort, which needs no memory."""
    gap = count
    while gap > 1:
        gap = gap // 3 + 1
        for last in range(gap, count):
            value, owner, j = values[last], owners[last], last
            while j >= gap and values[j - gap] < value:
                values[j], owners[j], j = values[j - gap], owners[j - gap], j - gap
            values[j], owners[j] = value, owner


@helper
def top_k_row(
    data: Any, i: int, t: Any, centre: Any, q: float, alpha: Any, states: Any, room: Any
) -> None:
    """The wrong classes have −q·α = clip(a − θ, 0, S/k), which sum to S = q·α_y.

    With the a in falling order, the first u are capped and the next m are free. Each
    pair (u, m) gives S and θ in closed form, and the one that is most consistent wins.
    The free entries are taken relative to the first of them, since q can be tiny.
    """
    y, c, k, wrong, a, order = (
        data[0][i],
        data[1][i],
        data[2],
        len(t) - 1,
        room[0],
        room[1],
    )
    for j in range(wrong):
        other = j + (j >= y)
        a[j], order[j] = t[other] - q * centre[other], other
    _sort_down(a, order, wrong)
    own, a[wrong], capped = 1 - (t[y] - q * centre[y]), -np.inf, 0.0
    least, best = np.inf, (0, wrong, 0.0, 0.0)
    for u in range(k):
        rest, lead = 1 - u / k, 0.0
        for m in range(1, wrong - u + 1):
            lead += a[u + m - 1] - a[u]
            if u + m < k or least <= 0:
                continue
            pull = own + capped / k + rest * (a[u] + lead / m)
            S = min(max(pull / (1 + u / k**2 + rest**2 / m), 0.0), q * c)
            first = (S * rest - lead) / m
            miss = max(first - S / k, a[u] - a[u + m - 1] - first)
            miss = max(miss, a[u + m] - a[u] + first)
            miss = max(miss, S / k - first - (a[u - 1] - a[u])) if u else miss
            if miss < least:
                least, best = miss, (u, m, S, first)
        capped += a[u]
    u, m, S, first = best
    total = c if q * c == S else S / q
    for j in range(wrong):
        state = CAPPED if j < u else FREE if j < u + m else ZERO
        size = min(max((a[j] - a[u] + first) / q, 0.0), total / k)
        size = size if state == FREE else total / k * (state == CAPPED)
        alpha[int(order[j])], states[int(order[j])] = -size, state
    alpha[y], states[y] = total, ZERO
