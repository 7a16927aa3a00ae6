"""The terms on the coordinates of w, as a primal function that descent can read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.norms import NormTerms
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.table import LINEAR, LOWER, PRIMAL, QUADRATIC, UPPER
from fenchelsvm.duality.terms import DualFunction, SeparableSum
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.matrices import Array, Index

MAX_LAYERS = 8
FAINT = 1e-40  # with so slight a pull towards a wish, a term projects it onto −∂r(w)


class Penalty(NamedTuple):
    """Σ_j r_j(w_j) + Σ_g radii_g·‖w_g‖, where each r_j is piecewise quadratic.

    From knots[j, p − 1] to knots[j, p], r_j′(w) = slopes[j, p] + curvatures[j, p]·w.
    The slope is infinite outside the domain. Group g is starts[g] to starts[g + 1], and
    an entry in no group is one of its own, with a radius of 0.
    """

    knots: Array
    slopes: Array
    curvatures: Array
    starts: Index
    radii: Array

    def times(self, factor: float) -> Penalty:
        return self._replace(slopes=factor * self.slopes, radii=factor * self.radii)

    @property
    def is_flat(self) -> bool:
        """Whether some piece is constant: no shrinking of α then makes it feasible."""
        is_flat = (self.slopes == 0) & (self.curvatures == 0)
        if not is_flat.any():
            return False
        return bool(is_flat[np.repeat(self.radii == 0, np.diff(self.starts))].any())

    def overloads(self, pull: Array) -> Array:
        """Each pull over what a kink bears; none unless all kinks are at zero."""
        jumps = (self.slopes[:, -1] - self.slopes[:, 0]) / 2
        jumps += np.repeat(self.radii, np.diff(self.starts))
        held = (jumps > 0) & (not self.knots.any())
        return np.abs(pull[held]) / jumps[held]

    def members(self, groups: Index) -> tuple[Index, Index]:
        """The entries of some groups, and where each group starts among them."""
        if len(self.radii) == len(self.knots):
            return groups, np.arange(len(groups) + 1)
        sizes = self.starts[groups + 1] - self.starts[groups]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        shifts = np.repeat(self.starts[groups] - starts[:-1], sizes)
        return np.arange(starts[-1]) + shifts, starts

    def take(self, groups: Index) -> Penalty:
        if len(groups) == len(self.radii):
            return self
        entries, starts = self.members(groups)
        knots, slopes, curvatures = (each.take(entries, axis=0) for each in self[:3])
        return Penalty(knots, slopes, curvatures, starts, self.radii[groups])

    def project(self, w: Array) -> Array:
        """The nearest point of the domain."""
        for p, knot in enumerate(self.knots.T):
            w = np.where(self.slopes[:, p] == -np.inf, np.maximum(w, knot), w)
            w = np.where(self.slopes[:, p + 1] == np.inf, np.minimum(w, knot), w)
        return w


@dataclass(frozen=True, eq=False)
class Layer:
    """Terms that lie at `place` in α, each on another of the `entries` of w."""

    terms: ScalarTerms | NormTerms
    place: slice
    entries: Index


@dataclass(frozen=True, eq=False)
class Regularized:
    """A `whole` form, as the `data` form of its losses and layers of terms on w.

    `order` lists the entries of w so that each group is one run, as in `penalty`.
    """

    data: DualForm
    layers: list[Layer]
    penalty: Penalty
    order: Index
    whole: DualForm

    @classmethod
    def of(cls, form: DualForm) -> Regularized | None:
        """None unless the sum of the terms on w has a cheap proximal map."""
        points = form.points
        if not isinstance(points, WithCoordinates):
            found = _penalty([], points.width * form.outputs, form.lam)  # type: ignore[attr-defined]
            return found and cls(form, [], *found, form)
        if form.E[len(points.base) :].any():
            return None
        rows, outputs = len(points.base), form.outputs
        entries = (points.coordinates[:, None] * outputs + np.arange(outputs)).ravel()
        split = _split(form.terms, rows * outputs, entries)
        if split is None:
            return None
        losses, layers = split
        found = _penalty(layers, points.width * outputs, form.lam)
        E = form.E[:rows]
        data = replace(form, points=points.base, terms=losses, E=E, losses=None)
        return found and cls(data, layers, *found, form)

    def unordered(self, w: Array) -> Array:
        """From the order of the penalty to that of the features."""
        weights = np.empty(len(w))
        weights[self.order] = w
        return weights

    def value(self, w: Array) -> float:
        """The ridge and the declared terms on w, which is in the penalty's order."""
        form, total = self.whole, self.whole.lam / 2 * float(w @ w)
        if not self.layers:
            return total
        assert form.losses is not None and isinstance(form.points, WithCoordinates)
        t, cut = np.zeros(len(form)), len(self.data)
        t[cut:] = form.columns(self.unordered(w))[form.points.coordinates].ravel()
        return total + float(form.losses(t, np.inf)[cut:].sum())

    @cached_property
    def _size(self) -> int:
        return max(layer.place.stop for layer in self.layers)

    def multipliers(self, alpha: Array, pull: Array, w: Array) -> Array:
        """All of α: the terms on w take as much of λw − pull as their slopes allow."""
        whole, left = np.zeros(self._size), self.data.lam * w - pull
        whole[: len(alpha)] = alpha
        in_turn = sorted(self.layers, key=lambda each: type(each.terms) is NormTerms)
        for layer in in_turn * min(len(in_turn), 2):
            wish = left[layer.entries] + whole[layer.place]
            faint = np.full(len(wish), FAINT)
            whole[layer.place] = layer.terms.respond(w[layer.entries], wish, faint)[0]
            left[layer.entries] = wish - whole[layer.place]
        return whole


def _split(
    terms: DualFunction, cut: int, entries: Index
) -> tuple[DualFunction, list[Layer]] | None:
    """The terms before `cut`, and the layers of those after it."""
    losses, layers, start = [], [], 0
    for part in terms.parts if isinstance(terms, SeparableSum) else [terms]:
        first, start = start, start + len(part)
        if start <= cut:
            losses.append(part)
        elif isinstance(part, NormTerms) and first >= cut:
            own = entries[first - cut : start - cut]
            layers.append(Layer(part, slice(first, start), own))
        elif isinstance(part, ScalarTerms):
            if first < cut:
                losses.append(ScalarTerms(part.table[: cut - first]))
            top = max(first, cut)
            falls = np.flatnonzero(np.diff(entries[top - cut : start - cut]) <= 0)
            if len(falls) > MAX_LAYERS:
                return None
            for a, b in pairwise([top, *(top + falls + 1), start]):
                table = part.table[a - first : b - first]
                if part.is_curved and table[:, :, PRIMAL].any():
                    return None
                plain = ScalarTerms(table[:, :, :PRIMAL])
                layers.append(Layer(plain, slice(a, b), entries[a - cut : b - cut]))
        else:
            return None
    return (losses[0] if len(losses) == 1 else SeparableSum(losses)), layers


def _penalty(
    layers: list[Layer], size: int, lam: float
) -> tuple[Penalty, Index] | None:
    """The sum of the layers and the ridge, and the order of its entries."""
    scalars = [each for each in layers if isinstance(each.terms, ScalarTerms)]
    knots = _knots(scalars, size)
    reach = 1 + np.abs(knots)
    between = [
        knots[0] - reach[0],
        *(knots[1:] + knots[:-1]) / 2,
        knots[-1] + reach[-1],
    ]
    slopes, curvatures = np.zeros((2, len(between), size))
    with np.errstate(invalid="ignore"):
        for layer in scalars:
            zero = np.zeros(len(layer.entries))
            for p, w in enumerate(between):
                alpha, H = layer.terms.respond(w[layer.entries], zero, zero)
                slopes[p, layer.entries] -= alpha + H.diagonal * w[layer.entries]
                curvatures[p, layer.entries] += H.diagonal
    grouped = _groups([each for each in layers if each not in scalars], size)
    if grouped is None or np.isnan(slopes).any():
        return None
    order, starts, radii = grouped
    if radii.any() and knots.any():
        return None  # only kinks at zero commute with the shrinking of a group
    knots, slopes, curvatures = (
        a.T.take(order, axis=0) for a in (knots, slopes, curvatures)
    )
    return Penalty(knots, slopes, curvatures + lam, starts, radii), order


def _knots(layers: list[Layer], size: int) -> Array:
    """The slopes of the dual pieces at their ends; a row for each, in rising order."""
    rows: list[Array] = []
    for layer in layers:
        assert isinstance(layer.terms, ScalarTerms)
        for piece in layer.terms.table.transpose(1, 2, 0):
            ends = (
                piece[LOWER : UPPER + 1] if piece[QUADRATIC].any() else np.zeros((1, 1))
            )
            for end in np.where(np.isfinite(ends), ends, 0.0):
                row = np.zeros(size)
                row[layer.entries] = 0.0 - piece[LINEAR] - piece[QUADRATIC] * end
                if not any(np.array_equal(row, other) for other in rows):
                    rows.append(row)
    return (
        np.sort(rows, axis=0) if len(rows) > 1 else np.array(rows or [np.zeros(size)])
    )


def _groups(layers: list[Layer], size: int) -> tuple[Index, Index, Array] | None:
    """The order of the entries, and the starts and radii of the groups, if disjoint."""
    if not layers:
        return np.arange(size), np.arange(size + 1), np.zeros(size)
    if np.bincount(np.concatenate([each.entries for each in layers])).max() > 1:
        return None
    labels, radii = np.arange(size), np.zeros(size)
    for layer in layers:
        assert isinstance(layer.terms, NormTerms)
        labels[layer.entries] = size + layer.place.start + layer.terms.blocks
        radii[layer.entries] = layer.terms.magnitudes(1.0)
    labels = np.where(radii > 0, labels, np.arange(size))
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1, append=-1))
    return order, starts, radii[order[starts[:-1]]]
