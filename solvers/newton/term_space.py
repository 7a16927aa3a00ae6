"""Newton directions for w = Σβ_jφ_j/λ, from a system on the curved terms alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.stop import Stop
from fenchelsvm.duality.table import EPS
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.points import SINGLE_ROUNDING, Gram
from fenchelsvm.solvers.newton.iterative import Iterate
from fenchelsvm.solvers.newton.low_rank import is_quadratic
from fenchelsvm.solvers.newton.space import Direction
from fenchelsvm.solvers.newton.system import CurvedSystem, product
from fenchelsvm.solvers.newton.term_systems import (
    FEW_UNKNOWNS,
    FIRST_PRODUCTS,
    SHORT_LIVED,
    term_systems,
)

MAX_CONDITION = 1e13
SINGLE_CONDITION = 3e6  # the largest trace of BᵀQB/λ at which float32 can steer
MAX_CORRECTIONS = 4  # of float32's drift by exact scores, as in iterative refinement
NEGLIGIBLE = 0.1  # a part of that trace which may be left out of the system
WORTH_LEAVING = 0.15  # of the rows; a change of rows costs a new preconditioner
FORCING = 0.1  # the error of an inexact direction, relative to its length
LOOSE_FORCING = 0.4  # while the steps are too long for the curvature to hold
FAR = 1e3  # in the decisions; a multiplier further than this from its response is reset


class TermSpace:
    """Write β − α = Bζ + rest, with H = BBᵀ and G = BᵀE. The step is Δβ = −rest − By:

        (I + BᵀQB/λ)·y − G·Δb = ζ − BᵀQ·rest/λ
        Gᵀy + damping·Δb      = Eᵀ(β − rest) − h

    After a full step `rest` is zero until a term changes its piece, so that a step
    costs one solve of the size of the free set and few kernel columns.
    """

    def __init__(self, form: DualForm, start: Solution | None, stop: Stop) -> None:
        self.form, self.tol = form, stop.tol * form.scale
        self.beta = np.zeros(len(form)) if start is None else start.alpha.copy()
        self.scores = form.scores(self.beta).copy()
        trace = float(form.diagonal.sum()) + 1e-300
        self.max_sigma = MAX_CONDITION * form.lam / trace
        self.reach = float(form.diagonal.max()) / form.lam  # of a unit multiplier
        self.drift = self._rounding = 0.0
        self._corrections, self._is_quadratic = 0, is_quadratic(form.terms)
        self._is_inexact = form.terms.is_smooth and not self._is_quadratic
        products = SHORT_LIVED if self._is_inexact else FIRST_PRODUCTS
        self.systems = term_systems(form, form.terms.is_smooth, stop.deadline, products)

    def direction(
        self, alpha: Array, H: GeneralizedHessian, damping: Array
    ) -> Direction:
        form, z = self.form, self.beta - alpha
        system, points = self._system(H)
        zeta, rest = self._split(system, z, alpha)
        pushed = self._times(points, rest)
        right = zeta - system.gather(pushed[system.entries])
        balance = form.totals(self.beta - rest) - form.h
        if len(system):  # an imbalance within rounding is worth no move, and no product
            balance[np.abs(balance) <= EPS * np.abs(self.beta).sum()] = 0.0
        on_offsets = (form.E.T**2 @ damping.reshape(len(form.E), -1)).ravel()
        on_offsets /= 1 + H.diagonal.max() * self.reach * len(system)  # w absorbs this
        goal = self._goal(system, zeta, right, float(rest @ pushed))
        y, offsets, known = self.systems.solve(system, right, balance, on_offsets, goal)
        change, scores = -rest, -pushed - self._curved_scores(system, points, y, known)
        change[system.entries] -= system.spread(y).ravel()
        slope = z @ scores + (form.h - form.totals(alpha)) @ offsets
        self._rounding = SINGLE_ROUNDING * (points.dtype != np.float64)
        after = self._after(change, alpha, H, scores + form.lift(offsets))
        return Direction(change, scores, offsets, after, slope, change @ scores)

    def _system(self, H: GeneralizedHessian) -> tuple[CurvedSystem, Gram]:
        """The system on the rows that matter, and all points in its precision."""
        form = self.form
        curvature = H.entries.reshape(-1, form.outputs).sum(axis=1)
        rows = np.flatnonzero(H.diagonal.reshape(-1, form.outputs).any(axis=1))
        if len(H.index) <= FEW_UNKNOWNS:
            return CurvedSystem(form, form.points, H, rows), form.points
        ordered = np.sort(curvature[rows])
        total = float(ordered.sum())
        share = np.cumsum(ordered) <= min(NEGLIGIBLE / self.reach, 1e-3 * total)
        if share.mean() > WORTH_LEAVING and form.terms.is_pointwise(form.outputs):
            rows = rows[curvature[rows] >= ordered[np.count_nonzero(share[:-1])]]
        points = form.points
        if (
            total * self.reach <= SINGLE_CONDITION
            and self._corrections < MAX_CORRECTIONS
        ):
            points = self._single
        system = CurvedSystem(form, points, H, rows)
        if points is not form.points and self.systems.factors(system):
            return CurvedSystem(form, form.points, H, rows), form.points
        return system, points

    @cached_property
    def _single(self) -> Gram:
        return self.form.points.single()

    def _split(
        self, system: CurvedSystem, z: Array, alpha: Array
    ) -> tuple[Array, Array]:
        """ζ and rest. Dividing by a tiny curvature would swamp the other equations."""
        H, rest = system.H, z.copy()
        local, zeta = z[system.entries], np.zeros(len(system))
        curvature = H.diagonal[H.index]
        near = np.abs(local[H.index]) <= FAR * self.form.scale * curvature
        near |= curvature * self.reach > 1
        for _ in range(
            1 if H.is_diagonal else 2
        ):  # B's mixing need not be a projection
            more = np.where(near, local[H.index] / H.root, 0.0)
            zeta, local = zeta + more, local - H.spread(more)
        size = np.abs(self.beta[system.entries]) + np.abs(alpha[system.entries])
        rest[system.entries] = np.where(np.abs(local) > 64 * EPS * size, local, 0.0)
        return zeta, rest

    def _times(self, points: Gram, coefficients: Array) -> Array:
        columns = self.form.columns(coefficients)
        return product(points, points, columns).ravel() / self.form.lam

    def _goal(
        self, system: CurvedSystem, zeta: Array, right: Array, curvature: float
    ) -> Callable[[Iterate], bool]:
        """When an inexact solve may end.

        The residual bounds the direction's error in the norm of the Hessian, so one
        that is small beside the direction itself guarantees descent.
        """

        forcing = LOOSE_FORCING if self._is_inexact else FORCING
        rounding = SINGLE_ROUNDING * (system.points.dtype != np.float64)

        def is_enough(found: Iterate) -> bool:
            y, residual = found.y, found.residual
            if self._is_quadratic:
                drift = rounding * self.reach * np.linalg.norm(y * system.H.root)
                error = np.abs(residual / system.H.root).max()
                return bool(error <= max(self.tol, drift) / 5)
            length = np.square(y + residual - zeta).sum() + curvature
            length += y @ (2 * (zeta - right) + system.gather(found.scores))
            return bool(residual @ residual <= forcing**2 * length)

        return is_enough

    def _curved_scores(
        self, system: CurvedSystem, points: Gram, y: Array, known: Array | None
    ) -> Array:
        """QB·y/λ on all rows; an iterative solve already knows it on its own."""
        form = self.form
        scores, wanted = (
            np.empty((len(points), form.outputs)),
            np.ones(len(points), bool),
        )
        if known is not None:
            scores[system.rows], wanted[system.rows] = known, False
        if wanted.any():
            targets = points if known is None else points.take(np.flatnonzero(wanted))
            local = form.columns(system.spread(y).ravel())
            found = product(targets, system.points, local)
            scores[wanted] = found.reshape(-1, form.outputs) / form.lam
        return scores.ravel()

    def _after(
        self, change: Array, alpha: Array, H: GeneralizedHessian, move: Array
    ) -> Array:
        """β + Δβ, or the terms' own prediction where no score can tell them apart.

        That gives tiny multipliers the relative accuracy which their decisions need.
        """
        after, predicted = self.beta + change, alpha - H.times(move)
        slight = self.tol / (20 * self.reach * len(after) ** 0.5 + 1e-300)
        small = np.abs(after - predicted) + np.abs(predicted) <= slight
        return np.where(H.diagonal > 0, np.where(small, predicted, after), alpha)

    def advance(self, direction: Direction, step: float) -> None:
        moved = self.beta + step * direction.coordinates
        self.beta = direction.alpha if step == 1 else moved
        self.scores = self.scores + step * direction.scores
        is_far = step * np.abs(direction.scores).max() > self.form.scale
        self._is_inexact = self._is_inexact and bool(is_far)
        moves = step * self.reach * float(np.linalg.norm(direction.coordinates))
        self.drift = float(np.hypot(self.drift, self._rounding * moves))

    def correct(self, alpha: Array, scores: Array) -> None:
        self.beta, self.scores, self.drift = alpha.copy(), scores.copy(), 0.0
        self._corrections += 1

    @property
    def weights(self) -> None:
        return None
