"""Minimising a quadratic plus a penalty: the step of the proximal Newton method.

    minimise  −pullᵀd + dᵀHd/2 + penalty(w + d)

Coordinate descent in random order finds the kinks on which the solution rests. Each
sweep is followed by a line search along the move since the sweep before, which gives it
momentum (Shah, Buehler and Kempthorne, 1964). When the sweeps have cost as much as a
factorisation and promise to do so again, an active-set step solves for the entries off
the kinks, so that ill-conditioning cannot stall it; or `row_newton` does, if the rows
are fewer. It ends when a sweep changes w by less than a goal, in the norm of the
diagonal of H.
"""

from __future__ import annotations

from typing import Generic, TypeVar

import numpy as np

from fenchelsvm.duality.stop import raise_if_late
from fenchelsvm.kernels.features import BLAS_NS
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.solvers.linalg import cholesky, cholesky_solve
from fenchelsvm.solvers.linear.column_hessian import (
    SINGLE_SQUARE,
    ColumnHessian,
    GramHessian,
)
from fenchelsvm.solvers.linear.penalty import Penalty
from fenchelsvm.solvers.linear.primal_sweeps import (
    DEPTH,
    descend,
    faces,
    majorise,
    rise,
)
from fenchelsvm.solvers.linear.row_newton import by_rows, by_rows_ns

MAX_SWEEPS = 3000
FACE_NS = 100_000  # of the interpreter's part in an active-set step
LONGEST_NS = 5e7  # of a compiled call, which Ctrl-C has to wait for
BOOST = 1e-11  # makes a singular face regular: the step then runs into a kink


Hessian = TypeVar("Hessian", ColumnHessian, GramHessian)


class Quadratic(Generic[Hessian]):
    """The models that share one H, and whose penalties share their groups."""

    def __init__(self, H: Hessian, penalty: Penalty, deadline: float) -> None:
        self.H: Hessian = H
        self.deadline = deadline
        self.groups = penalty.starts if penalty.radii.any() else None
        self._read_factors()

    def _read_factors(self) -> None:
        self.reads_gram, self.q = self.H.sweeps_gram, self.H.diagonal.copy()
        self.model, self.zeros = self.H.factors()
        if self.zeros[0].dtype == np.float32:  # a column of zeros must not overflow it
            self.q = np.maximum(self.q, SINGLE_SQUARE)
        if self.groups is not None:
            zero = np.zeros(len(self.q))
            majorise(
                (*self.model, 1.0), self.groups, self.q, self._state_at(zero, zero)
            )

    def _state_at(self, w: Array, pull: Array) -> tuple[Array, ...]:
        return (
            w.copy(),
            self.zeros[0].copy(),
            self.zeros[1].copy(),
            pull.copy(),
            w.copy(),
        )

    def minimise(
        self, pull: Array, penalty: Penalty, w: Array, start: Array, goal: float
    ) -> Array:
        """The minimiser of the model at w, by descent from `start`."""
        H, tables, state = self.H, tuple(penalty), self._state_at(w, pull)
        root = np.sqrt(self.q)
        unit = float((abs(pull) / root + root * (abs(w) + abs(start))).max()) or 1.0
        count, spent, free = 0, 0.0, np.flatnonzero(start != 0)
        while count < MAX_SWEEPS:
            raise_if_late(self.deadline)
            cost = min(self._face_ns(len(free)), self._rows_ns(penalty, len(free)))
            due = min(max(cost - spent, spent / 2), LONGEST_NS)
            each = H.sweep_ns
            most = DEPTH * int(1 + min(due / each, MAX_SWEEPS) / DEPTH)
            model = *self.model, unit
            made, left = descend(model, tables, self.q, state, start, goal, most)
            count, spent, start = count + made, spent + made * each, state[0]
            if not left:
                break
            face = faces(tables, start)
            free = np.flatnonzero(face[0] < face[1])
            cost, worth = self._face_ns(len(free)), max(left * each, spent / 4)
            if self._rows_ns(penalty, len(free)) < min(cost, 4 * spent, worth):
                given = self.model[1], pull, penalty, w, start, self.deadline
                start, spent = by_rows(*given), 0.0
            elif len(free) and cost < min(spent, worth):
                forces = pull - H.gram() @ (start - w)
                start, spent = self._on_face(forces, penalty, start, face), 0.0
                if H.sweeps_gram != self.reads_gram:
                    self._read_factors()
                state = self._state_at(start, pull - H.gram() @ (start - w))
        H.sweeps = count
        return start

    def _rows_ns(self, penalty: Penalty, free: int) -> float:
        """For dense columns, which the offsets have been projected out of."""
        R = self.model[1]
        if self.reads_gram or not isinstance(R, np.ndarray):
            return np.inf
        return by_rows_ns(penalty, R.shape[1], len(R), free)

    def _face_ns(self, free: int) -> float:
        return FACE_NS + free**2 * (8 + free * BLAS_NS / 6) + self.H.gram_ns

    def _on_face(self, forces: Array, penalty: Penalty, w: Array, face: Array) -> Array:
        """The active-set step from w, where the model has the slopes −forces."""
        gram, free = self.H.gram(), np.flatnonzero(face[0] < face[1])

        def matrix() -> Array:
            found = gram.take(free, axis=0).take(free, axis=1)
            np.einsum("ii->i", found)[:] += face[3, free] + BOOST * self.q[free]
            _add_norms(found, penalty, w, free)
            return found

        if (factor := cholesky(matrix, 0.0, deadline=self.deadline)) is None:
            return w
        right, ends, target = (forces - face[2])[free], face[:2, free], w.copy()
        target[free] = _until_at_rest(factor, right, w[free], ends, self.deadline)
        # The norm of a group is not quadratic, so the step can be too long.
        for _ in range(1 if self.groups is None else 5):
            target = np.minimum(np.maximum(target, face[0]), face[1])
            move = target - w
            if move @ (forces - gram @ move / 2) > rise(tuple(penalty), w, target):
                return target
            target = w + move / 3
        return w


def _add_norms(matrix: Array, penalty: Penalty, w: Array, free: Index) -> None:
    """A norm has no curvature along w: take radius·wwᵀ/‖w‖³ off each free group."""
    if not penalty.radii.any():
        return
    groups = np.searchsorted(penalty.starts, free, side="right") - 1
    norms = np.sqrt(np.add.reduceat(w * w, penalty.starts[:-1]))[groups] + 1e-300
    along = np.sqrt(penalty.radii[groups] / norms) * w[free] / norms
    matrix -= np.outer(along, along) * (groups[:, None] == groups)


def _until_at_rest(
    factor: Array, right: Array, w: Array, ends: Array, deadline: float
) -> Array:
    """Follow the Newton step, and hold each entry at the first bound that it meets.

    Holding an entry takes a rank-one matrix off the inverse, so the one factor serves.
    """
    step, w = cholesky_solve(factor, right), w.copy()
    held, taken = np.zeros(len(w), bool), np.empty((len(w), len(w)))
    for count in range(len(w)):
        raise_if_late(deadline)
        bound = np.where(step > 0, ends[1], ends[0])
        shares = np.where(step != 0, (bound - w) / step, np.inf)
        j = int(shares.argmin())
        if not shares[j] < 1:
            return w + step
        w += shares[j] * step
        w[j], held[j] = bound[j], True
        column = cholesky_solve(factor, np.eye(1, len(w), j)[0])
        column -= taken[:count, j] @ taken[:count]
        if not column[j] > 0:
            break
        taken[count] = column / np.sqrt(column[j])
        step = (1 - shares[j]) * (step - column * (step[j] / column[j]))
        step[held] = 0.0
    return w
