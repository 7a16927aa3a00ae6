"""A feasible α near a given one, since only a feasible α gives a lower bound.

The equalities are Mᵀα = m, with M = E, or M = [E F] if there is no ridge. The nearest
α in the terms' domain that meets them is the terms' response to a shift M·z of the
decisions, under a firm proximal term. Damped semismooth Newton steps find z, and end
when what is left of each equality is the rounding of its own summands.

Under a penalty on the coordinates of w it is cheaper to shrink α until the penalty can
bear its pull, as is usual for the lasso (Kim, Koh, Lustig, Boyd and Gorinevsky, 2007).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.duality.units import typical
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, squared_norms

BALANCED = 1e-13  # of the summands of an equality
FIRM = 1e6  # the proximal term, over the decisions' size per unit of α
MAX_STEPS, FEWEST_PRODUCTS, MAX_PRODUCTS = 25, 20, 400
DENSE_WIDTH = 500  # up to which a step is solved by a factorisation
ROUGH_NS, ENTRY_NS = 1e8, 10  # of the products for a rough α, and of a term in one
LEAST_SHARE = 0.5  # shrinking α further gives a poor bound


def feasible_dual(
    form: DualForm, alpha: Array, decisions: Array, is_rough: bool = False
) -> Array | None:
    """`alpha` itself if it is feasible, and None if no feasible point was found.

    The bound from a rough α is poor in any case, and must not outlast a time limit.
    """
    inside = form.terms.project(alpha)
    inside = alpha if np.array_equal(inside, alpha) else inside
    found = _Equalities(form, None).nearest(inside, decisions)
    if found is None or form.lam > 0:
        return found
    assert isinstance(form.points, Features)
    whole, share = _Equalities(form, form.points), 0.0
    if is_rough:
        row_ns = max(form.points.row_ns, form.points.outer_ns / 20) + ENTRY_NS
        whole.products = min(whole.products, int(ROUGH_NS / (len(form) * row_ns)))
    if isinstance(form.points, WithCoordinates):
        shrunk, share = _shrunk(form, form.points, found)
        share *= whole.hold(shrunk)
    if share < LEAST_SHARE and (nearest := whole.nearest(found, decisions)) is not None:
        return nearest
    return shrunk if share else None


def offset_summands(form: DualForm, alpha: Array) -> Array:
    """|E|ᵀ|α|: the size of what each entry of Eᵀα adds up."""
    return (np.abs(form.E).T @ np.abs(alpha).reshape(-1, form.outputs)).ravel()


def feature_summands(features: Features, alpha: Array) -> Array:
    """A bound on |F|ᵀ|α|, in which a cell counts only as much as its row's α."""
    squares = squared_norms(alpha.reshape(len(features), -1))
    return np.sqrt(np.count_nonzero(squares != 0) * features.column_squares(squares))


def _shrunk(
    form: DualForm, points: WithCoordinates, alpha: Array
) -> tuple[Array, float]:
    """The terms on coordinates take up Fᵀα, and α shrinks to what they can bear."""
    n, coordinates = len(points.base), points.coordinates
    a = alpha.reshape(len(points), -1).copy()
    needed = -points.base.adjoint(form.columns(a[:n].ravel())).reshape(points.width, -1)
    for turn in points.turns:  # for terms that share a coordinate
        a[n + turn] += (needed - points.on_columns(a[n:]))[coordinates[turn]]
        a = form.terms.project(a.ravel()).reshape(a.shape)
    held = points.on_columns(a[n:])
    short = np.abs(needed - held) > BALANCED * feature_summands(points, a)[:, None]
    share = float((held / needed)[short].min(initial=1.0))
    if 0 < share < 1:
        a[:n] *= share
        a[n:] *= np.where(held, share * needed / held, 0.0)[coordinates]
    return form.terms.project(a.ravel()), share if share > 0 else 0.0


class _Equalities:
    """Eᵀα = h, followed by Fᵀα = 0 if `features` are given."""

    def __init__(self, form: DualForm, features: Features | None) -> None:
        self.form, self.features, self.products = form, features, MAX_PRODUCTS
        width = features.width if features else 0
        self.target = np.append(form.h, np.zeros(width * form.outputs))

    def totals(self, alpha: Array) -> Array:
        """Mᵀα."""
        own = self.form.totals(alpha)
        if self.features is None:
            return own
        return np.append(own, self.features.adjoint(self.form.columns(alpha)))

    def lift(self, z: Array) -> Array:
        """M·z."""
        form, count = self.form, len(self.form.h)
        if self.features is None:
            return form.lift(z)
        scores = self.features.forward(form.columns(z[count:]))
        return form.lift(z[:count]) + scores.ravel()

    @cached_property
    def _least_entries(self) -> Array:
        """For each entry of Eᵀα, its smallest coefficient that is not zero."""
        E = np.abs(self.form.E)
        least = E.min(axis=0, where=E > 0, initial=E.max(initial=0.0))
        return least.repeat(self.form.outputs)

    def hold(self, alpha: Array) -> bool:
        form = self.form
        # Where each summand should be zero, they shrink as fast as their sum does.
        usual = min(np.abs(alpha).mean(), form.typical_multiplier or np.inf)
        sizes = offset_summands(form, alpha) + usual * self._least_entries
        if self.features:
            more = feature_summands(self.features, alpha)
            sizes = np.append(sizes, more.repeat(self.form.outputs))
        return bool((abs(self.totals(alpha) - self.target) <= BALANCED * sizes).all())

    def nearest(self, centre: Array, decisions: Array) -> Array | None:
        if self.hold(centre):
            return centre
        if self.products < FEWEST_PRODUCTS:
            return None
        form, t = self.form, np.nan_to_num(decisions, posinf=0.0, neginf=0.0)
        size = typical(np.abs(centre)) + np.abs(centre).mean() or np.abs(form.h).max()
        q = np.full(len(form), FIRM * (form.scale + typical(np.abs(t))) / size)

        def respond(t: Array) -> tuple[Array, GeneralizedHessian]:
            return form.terms.respond(t, centre, q)

        damping = 1e-4
        for _ in range(MAX_STEPS):
            alpha, H = respond(t)
            excess = self.totals(alpha) - self.target
            if self.hold(alpha):
                return alpha
            if self.products <= 0 or not np.isfinite(excess).all():
                break
            z = self._direction(H, damping / q, excess)
            move = self.lift(z)
            step = _step(respond, t, move, float(z @ self.target), float(z @ excess))
            t, damping = (
                t + step * move,
                max(damping * (1e-3 if step == 1 else 1), 1e-16),
            )
        return None

    def _direction(self, H: GeneralizedHessian, damping: Array, excess: Array) -> Array:
        """The z with Mᵀ(H + damping)M·z = excess."""
        form, features, E = self.form, self.features, self.form.E
        curvature = H.diagonal + damping
        is_diagonal = form.outputs == 1 and type(H) is GeneralizedHessian
        if (
            is_diagonal
            and H.mixing is None
            and len(excess) <= len(form.h) + DENSE_WIDTH
        ):
            matrix = (E.T * curvature) @ E
            if features:
                mixed = [features.adjoint(curvature * column) for column in E.T]
                side = np.reshape(mixed, (len(mixed), features.width))
                matrix = np.block(
                    [[matrix, side], [side.T, features.normal(curvature)]]
                )
            unit = 1 / np.sqrt(np.where(matrix.diagonal(), matrix.diagonal(), 1.0))
            scaled = np.nan_to_num(matrix * unit * unit[:, None])
            return unit * np.linalg.lstsq(scaled, unit * excess, rcond=1e-15)[0]
        by_point = curvature.reshape(len(E), -1).mean(axis=1)
        diagonal = np.square(E).T @ by_point
        if features:
            diagonal = np.append(diagonal, features.column_squares(by_point))
        unit = 1 / np.sqrt(np.where(diagonal, diagonal, 1.0)).repeat(form.outputs)

        def times(z: Array) -> Array:
            self.products -= 1
            t = self.lift(unit * z)
            return unit * self.totals(H.times(t) + damping * t)

        from scipy.sparse.linalg import LinearOperator, cg

        operator = LinearOperator((len(excess),) * 2, times, dtype=float)
        return unit * cg(operator, unit * excess, rtol=1e-4, maxiter=self.products)[0]


def _step(
    respond: Callable[[Array], tuple[Array, GeneralizedHessian]],
    t: Array,
    move: Array,
    goal: float,
    first: float,
) -> float:
    """1, unless that overshoots the point at which the excess along `move` is zero."""

    def excess(step: float) -> float:
        return float(respond(t + step * move)[0] @ move - goal) if step else first

    if not (first > 0 and excess(1.0) < -0.1 * first):
        return 1.0
    from scipy.optimize import brentq  # slow to import, and seldom needed

    return float(brentq(excess, 0.0, 1.0, xtol=1e-14, rtol=0.01, disp=False))
