"""Minimising a quadratic plus a penalty: the step of the proximal Newton method.

    minimise  −pullᵀd + dᵀHd/2 + penalty(w + d)

Cyclic coordinate descent finds the kinks on which the solution rests, and Anderson
extrapolation speeds it up (Bertrand and Massias, 2021). Whenever the sweeps have cost
as much as a factorisation, an active-set step solves for the entries off the kinks, so
that ill-conditioning cannot stall it. It ends when a sweep changes w by less than a
goal, in the norm of the diagonal of H.
"""

from __future__ import annotations

import numpy as np

from fenchelsvm.kernels.features import BLAS_NS
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.kernels.rows import rows_of
from fenchelsvm.solvers.linalg import cholesky, cholesky_solve, raise_if_late
from fenchelsvm.solvers.linear.column_hessian import ColumnHessian
from fenchelsvm.solvers.linear.penalty import Penalty
from fenchelsvm.solvers.linear.primal_sweeps import faces, majorise, rise, sweeps

DEPTH = 6  # sweeps between extrapolations
MAX_SWEEPS = 3000
CALLS_NS = (
    60_000  # of the interpreter's part in an extrapolation, or in a factorisation
)
ROUNDING = 1e-15  # of w, below which a change is noise
BOOST = 1e-11  # makes a singular face regular: the step then runs into a kink


class Quadratic:
    """The model at w, and the point that descent has reached on it."""

    def __init__(
        self, H: ColumnHessian, pull: Array, penalty: Penalty, w: Array
    ) -> None:
        self.H, self.pull, self.penalty, self.origin = H, pull, penalty, w
        self.tables = tuple(penalty)
        self._begin_at(w)

    def _begin_at(self, w: Array) -> None:
        self.left, self.right, self.tied = factors = self.H.factors()
        self.model, self.q = (*map(rows_of, factors), self.pull), self.H.diagonal.copy()
        zeros = np.zeros(self.right.shape[1]), np.zeros(self.tied.shape[1])
        if self.penalty.radii.any():
            scratch = np.zeros(len(w)), *(each.copy() for each in zeros)
            majorise(self.model, self.penalty.starts, self.q, scratch)
        images = zeros if w is self.origin else self._images(w - self.origin)
        self.state = w.copy(), *images

    def _images(self, d: Array) -> tuple[Array, Array]:
        return d @ self.right, d @ self.tied

    def _forces(self, image: Array, tied: Array) -> Array:
        return self.pull - self.left @ image + self.tied @ tied

    def minimise(self, goal: float, deadline: float) -> Array:
        H, spent, count = self.H, 0.0, 0
        iterates = np.empty((DEPTH, len(self.pull)))
        while count < MAX_SWEEPS:
            raise_if_late(deadline)
            goal = max(goal, ROUNDING * (self.q @ np.square(self.state[0])) ** 0.5)
            arguments = self.model, self.tables, self.q, self.state, iterates, goal
            made, is_done = sweeps(*arguments)
            count, spent = count + made, spent + made * H.sweep_ns + CALLS_NS
            if is_done:
                break
            face = faces(self.tables, self.state[0])
            free = np.flatnonzero(face[0] < face[1])
            factor_ns = CALLS_NS + len(free) ** 2 * (8 + len(free) * BLAS_NS / 6)
            if len(free) and spent > factor_ns + H.gram_ns:
                self._solve_face(free, face, deadline)
                spent = 0.0
            else:
                self._try(_extrapolated(iterates), face)
        H.sweeps = count
        return self.state[0]

    def _try(self, target: Array, face: Array) -> bool:
        """Move to the point of the face nearest to `target`, if it is better."""
        w, image, tied = self.state
        new = np.minimum(np.maximum(target, face[0]), face[1])
        more, more_tied = self._images(new - w)
        if self.left is self.right:  # which saves a pass
            gain = (new - w) @ self.pull - more @ (image + more / 2)
            gain += more_tied @ (tied + more_tied / 2)
        else:
            gain = (new - w) @ self._forces(image + more / 2, tied + more_tied / 2)
        if is_better := bool(gain > rise(self.tables, w, new)):
            self.state = new, image + more, tied + more_tied
        return is_better

    def _solve_face(self, free: Index, face: Array, deadline: float) -> None:
        had_gram, gram, w = self.H.sweeps_gram, self.H.gram(), self.state[0]
        if self.H.sweeps_gram != had_gram:
            self._begin_at(w)

        def matrix() -> Array:
            found = gram.take(free, axis=0).take(free, axis=1)
            np.einsum("ii->i", found)[:] += face[3, free] + BOOST * self.q[free]
            _add_norms(found, self.penalty, w, free)
            return found

        if (factor := cholesky(matrix, 0.0, deadline=deadline)) is None:
            return
        right = (self._forces(*self.state[1:]) - face[2])[free]
        target = w.copy()
        target[free] = _until_at_rest(factor, right, w[free], face[:2, free], deadline)
        # The norm of a group is not quadratic, so the step can be too long.
        for _ in range(5 if self.penalty.radii.any() else 1):
            if self._try(target, face):
                break
            target = w + (target - w) / 3


def _extrapolated(iterates: Array) -> Array:
    """The affine combination of the iterates whose combined change is least."""
    changes = np.diff(iterates, axis=0)
    gram = changes @ changes.T
    factor = cholesky(gram.copy, 1e-12, most=1e-12)
    if factor is None:
        return iterates[-1]
    shares = cholesky_solve(factor, np.ones(len(gram)))
    return iterates[-1] + shares / shares.sum() @ (iterates[1:] - iterates[-1])


def _add_norms(matrix: Array, penalty: Penalty, w: Array, free: Index) -> None:
    """Add radius/‖w‖·(I − wwᵀ/‖w‖²), the curvature of a norm, for each free group."""
    if not penalty.radii.any():
        return
    groups = np.searchsorted(penalty.starts, free, side="right") - 1
    norms = np.sqrt(np.add.reduceat(w * w, penalty.starts[:-1]))[groups] + 1e-300
    curvature = penalty.radii[groups] / norms
    along = np.sqrt(curvature) * w[free] / norms
    matrix -= np.outer(along, along) * (groups[:, None] == groups)
    np.einsum("ii->i", matrix)[:] += curvature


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
