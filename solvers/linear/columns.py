"""A working-set method on the columns, under a regularizer r that makes w sparse.

A weight wⱼ = 0 is optimal if (Xᵀα)ⱼ lies in ∂rⱼ(0). Each round adds the columns that
miss this by most, and solves the form on the set by Newton's method. The rounds end
when one was solved to tol and no other column misses it.

T. Johnson and C. Guestrin, Blitz, ICML (2015), for working sets of this kind.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.multiclass import RowTerms
from fenchelsvm.duality.norms import NormTerms
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.terms import DualFunction, SeparableSum
from fenchelsvm.kernels.extended import WithCoordinates, WithOrigin
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.solvers.linear.shrinking import newton

FEW_COLUMNS = 200  # up to this width, all columns are taken at once
FIRST_COLUMNS = 50
LOOSE_TOL = 1e-2  # the tolerance of a round that many more columns will follow
FORGETFUL_ROUNDS = 12  # after these no column leaves, so that the rounds must end
NEGLIGIBLE = 1e-9  # of an excess, against the pull on its column


def newton_on_columns(form: DualForm, stop: Stop, start: Solution | None) -> Solution:
    """Each round adds the columns that are pulled hardest away from zero."""
    columns = _Columns.of(form)
    if columns is None:
        return newton(form, stop, start)
    found, steps, rounds, tol = columns.first_guess(start), 0, 0, np.inf
    chosen = np.zeros(columns.width, bool)
    while True:
        alpha, excess = columns.balanced(found.alpha)
        excess[chosen] = 0.0
        found = replace(
            found, alpha=np.where(columns.entries(chosen), found.alpha, alpha)
        )
        wanted = np.count_nonzero(excess)
        if tol <= stop.tol and not wanted:
            return replace(found, steps=steps)
        used = columns.in_use(found)
        extra = max(FIRST_COLUMNS, int(used.sum()))
        if wanted and rounds < FORGETFUL_ROUNDS:
            chosen = used
        chosen |= used | (excess > 0) & (
            excess >= np.sort(excess)[-min(extra, len(excess))]
        )
        chosen[excess.argmax()] = True
        chosen = columns.with_groups(chosen)
        if np.count_nonzero(chosen) > columns.width / 2:
            found = newton(form, stop.after(steps), found if rounds else start)
            return replace(found, steps=steps + found.steps)
        tol = min(tol, max(stop.tol, LOOSE_TOL)) if wanted > extra / 4 else stop.tol
        part = _Part(columns, chosen, found)
        stage = replace(stop.after(steps, part.whole), tol=tol)
        found = part.whole(
            newton(part.form, stage, part.start if rounds or start else None)
        )
        steps, rounds = steps + found.steps, rounds + 1
        if found.status not in ("optimal", "stalled"):
            return replace(found, steps=steps)


class _Columns:
    """A form whose last terms act on coordinates, and its stored matrix."""

    def __init__(self, form: DualForm, points: WithCoordinates, matrix: Array) -> None:
        self.form, self.points, self.matrix = form, points, matrix
        self.width, self.coordinates = points.width, points.coordinates
        self.cut = len(points.base) * form.outputs
        self.on_w = _cut(form.terms, np.arange(len(form)) >= self.cut)
        self.on_data = _cut(form.terms, np.arange(len(form)) < self.cut)

    @classmethod
    def of(cls, form: DualForm) -> _Columns | None:
        """None unless w = 0 is allowed, and any set of columns has a solution."""
        points = form.points
        if not isinstance(points, WithCoordinates) or points.width <= FEW_COLUMNS:
            return None
        if form.losses is None or (matrix := points.base.stored()) is None:
            return None
        kinds = ScalarTerms | NormTerms | RowTerms
        if not all(isinstance(part, kinds) for part in form.terms.summands):
            return None
        columns = cls(form, points, matrix)
        at_zero = form.losses(np.zeros(len(form)), 0.0)[columns.cut :]
        free = not columns.on_data.has_constraints and np.isfinite(at_zero).all()
        return columns if free and not columns.on_w.is_smooth else None

    def first_guess(self, start: Solution | None) -> Solution:
        """Without a start: the slopes of the losses at w = 0, less their mean."""
        form, size = self.form, self.width * self.form.outputs
        if start is not None and start.weights is not None:
            return replace(start, weights=start.weights.ravel())
        alpha, zero = np.zeros(len(form)), np.zeros(self.cut)
        q = form.scale / self.on_data.magnitudes(form.scale).clip(1e-300)
        slopes, E = form.columns(self.on_data.respond(zero, zero, q)[0]), form.E
        E = E[: len(slopes)]
        alpha[: self.cut] = (slopes - E @ np.linalg.lstsq(E, slopes)[0]).ravel()
        return Solution(alpha, None, np.zeros(size))

    def in_use(self, found: Solution) -> Array:
        assert found.weights is not None
        return np.abs(found.weights).reshape(self.width, -1).max(axis=1) > 0

    def entries(self, chosen: Array) -> Array:
        """Which entries of α are the data's, or on a chosen column."""
        on_w = chosen[self.coordinates].repeat(self.form.outputs)
        return np.concatenate([np.ones(self.cut, bool), on_w])

    def with_groups(self, chosen: Array) -> Array:
        """The chosen columns, and all that share a group with one of them."""
        parts = self.on_w.parts if isinstance(self.on_w, SeparableSum) else [self.on_w]
        while True:
            before, first = np.count_nonzero(chosen), 0
            for part in parts:
                own = self.coordinates[first : first + len(part) // self.form.outputs]
                first += len(own)
                if isinstance(part, NormTerms):
                    chosen[own[part.whole_groups(chosen[own])]] = True
            if np.count_nonzero(chosen) == before:
                return chosen

    def balanced(self, alpha: Array) -> tuple[Array, Array]:
        """Multipliers that hold each column at zero, and the pull they cannot bear.

        Where several terms share a column, each in turn takes as much as it can.
        """
        form, coordinates, outputs = self.form, self.coordinates, self.form.outputs
        pull = self.points.base.adjoint(form.columns(alpha[: self.cut]))
        left = -pull.reshape(self.width, outputs)
        held, zero = np.zeros((len(coordinates), outputs)), np.zeros(len(self.on_w))
        waiting = np.arange(len(coordinates))
        while len(waiting):
            first = np.unique(coordinates[waiting], return_index=True)[1]
            turn, waiting = waiting[first], np.delete(waiting, first)
            wish = held.copy()
            wish[turn] = left[coordinates[turn]]
            # With so slight a pull towards the wish, this projects it onto −∂R(0).
            taken = self.on_w.respond(zero, wish.ravel(), zero + 1e-30)[0]
            held[turn] = taken.reshape(held.shape)[turn]
            left[coordinates[turn]] -= held[turn]
        left[np.abs(left) <= NEGLIGIBLE * np.abs(pull).reshape(left.shape)] = 0.0
        excess = np.abs(left).max(axis=1) / (self.points.base.column_norms + 1e-300)
        held = self.on_w.project(held.ravel())
        return np.concatenate([alpha[: self.cut], held]), excess


class _Part:
    """The form with w held at zero outside the chosen columns."""

    def __init__(self, columns: _Columns, chosen: Array, found: Solution) -> None:
        form, coordinates = columns.form, columns.coordinates
        self.columns, self.chosen, self.kept = columns, chosen, columns.entries(chosen)
        base = MatrixFeatures(columns.matrix[:, np.flatnonzero(chosen)])
        missing = len(columns.points.base) - len(base)
        place = np.cumsum(chosen) - 1
        points = WithCoordinates(
            WithOrigin(base, missing) if missing else base,
            place[coordinates[chosen[coordinates]]],
        )
        terms, E = _cut(form.terms, self.kept), form.E[self.kept[:: form.outputs]]
        self.form = replace(form, points=points, terms=terms, E=E, losses=None)
        assert found.weights is not None
        w = found.weights.reshape(columns.width, -1)[chosen].ravel()
        self.start = Solution(found.alpha[self.kept], found.offsets, w)
        self.alpha = found.alpha

    def whole(self, found: Solution) -> Solution:
        alpha = self.alpha.copy()
        alpha[self.kept] = found.alpha
        w = np.zeros((self.columns.width, self.form.outputs))
        if found.weights is not None:
            w[self.chosen] = found.weights.reshape(-1, self.form.outputs)
        return replace(found, alpha=alpha, weights=w.ravel())


def _cut(terms: DualFunction, kept: Array) -> DualFunction:
    """The terms on the kept entries. A multi-class loss stays or goes as a whole."""
    if kept.all():
        return terms
    if isinstance(terms, ScalarTerms):
        return terms.take(np.flatnonzero(kept))
    if isinstance(terms, NormTerms):
        return terms.on_groups(kept[:: terms.outputs])
    assert isinstance(terms, SeparableSum)
    masks = np.split(kept, np.cumsum([len(part) for part in terms.parts])[:-1])
    pairs = zip(terms.parts, masks, strict=True)
    parts = [_cut(part, mask) for part, mask in pairs if mask.any()]
    return parts[0] if len(parts) == 1 else SeparableSum(parts)
