"""A problem and its data, put into the one dual form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.lower_terms import Lowered, lower_scalar, split_by_sign
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.terms import SeparableSum
from fenchelsvm.duality.units import ball_unit
from fenchelsvm.kernels.features import Features, WithCoordinates
from fenchelsvm.kernels.mapped import mapped
from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.kernels.points import Gram
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.multiclass import MulticlassLoss
from fenchelsvm.model.operators import Design
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import GroupLasso, Separable


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked training data with positive weights, and labels already encoded.

    `y` is ±1 for two classes under Affine, and ranks for any other classification.
    `parameters` holds the loss's, with an array for one that differs by row.
    """

    points: Gram
    y: Array
    weights: Array
    group: Array | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    scale: float = 1.0
    is_convex: bool = True
    pair: tuple[int, int] = (0, 1)
    """The ranks of the two classes, in a fit of one against one."""


@dataclass(frozen=True, eq=False)
class Lowering:
    """A dual form, and what is needed to go back from it to the declared problem.

    The form's terms are: one for each term of `design`, then the rising halves
    that a budget split off (`origin` maps both to the design), then the
    regularizer's. Its offsets are the design's, then ρ if the budget is `tight`.
    """

    form: DualForm
    design: Design
    origin: Index | None
    tight: bool

    def design_alpha(self, alpha: Array) -> Array:
        """One multiplier, or one row of them, for each term of the design."""
        alpha, count = self.form.columns(alpha), len(self.design.y)
        if self.origin is None:
            return alpha[:count]
        return np.bincount(self.origin, alpha[: len(self.origin)], count)

    def row_coefficients(self, alpha: Array, rows: int) -> Array:
        """Aᵀα: the multiple of each training row's feature vector in λw."""
        alpha, A = self.design_alpha(alpha), self.design.A
        if A is None:
            return alpha
        return A.T @ alpha if sparse.issparse(A) else np.bincount(A, alpha, rows)

    def form_alpha(self, design_alpha: Array) -> Array:
        """The inverse of `design_alpha`, with zero for the regularizer's terms."""
        whole = np.zeros(len(self.form))
        # A warm start with other targets, groups or zero weights may have other terms.
        if len(design_alpha) == len(self.design.y):
            alpha = design_alpha if self.origin is None else design_alpha[self.origin]
            whole[: alpha.size] = alpha.ravel()
        return self.form.terms.project(whole)


def lower(problem: Problem, sample: Sample, lam: float, tight: bool) -> Lowering:
    """The dual form at the ridge `lam`. A budget is spent if `tight`, and else off."""
    penalties, outputs = problem._penalties, sample.outputs
    total = float(sample.weights.sum())
    design = checked_design(problem, sample)
    parts, A, E = [_lower_loss(problem, sample, design)], design.A, design.E
    h, origin = np.zeros(E.shape[1] * outputs), None
    if penalties.bias_cost:
        h[0] = penalties.bias_cost.nu * total
    elif isinstance(problem.loss, Ball):
        h[0] = 1.0
    if isinstance(problem.loss, Ball):
        lam = h[0]  # the centre is a weighted mean of the points, whatever lam was
    if tight and penalties.budget:
        parts[0], origin, signs = split_by_sign(parts[0])
        if origin is not None:
            A, E = origin if A is None else A[origin], E[origin]
        E, h = np.column_stack([E, signs]), np.append(h, penalties.budget.nu * total)
    if penalties.bias_penalty:
        bias = penalties.bias_penalty
        parts.append(lower_scalar(bias, "b", bias._parameters(), np.ones(outputs)))
        E = np.vstack([E, np.eye(1, E.shape[1])])
    points = mapped(sample.points, A, then_origin=bool(penalties.bias_penalty))
    if penalties.coordinates:
        assert isinstance(points, Features)
        on_w = [_lower_on_w(p, points.width, outputs) for p in penalties.coordinates]
        points = WithCoordinates(points, np.concatenate([rows for _, rows in on_w]))
        parts += [part for part, _ in on_w]
        E = np.vstack([E, np.zeros((len(points) - len(E), E.shape[1]))])
    whole = _stacked(parts)
    scale = sample.scale
    if isinstance(problem.loss, Ball):
        scale = ball_unit(sample.points)
    elif penalties.bias_cost and lam:
        # Σα = h bounds the decisions. A tiny nu must not put them all within tol.
        scale = min(scale, h[0] * float(points.diagonal().max()) / lam) or scale
    form = DualForm(
        points, whole.terms, lam, E, h, outputs, scale, sample.is_convex, whole.losses
    )
    return Lowering(form, design, origin, tight and penalties.budget is not None)


def checked_design(problem: Problem, sample: Sample) -> Design:
    """The operator's design, as arrays of the right types and shapes."""
    name, rows = type(problem.operator).__name__, len(sample.weights)
    design = problem.operator.design(sample.y, sample.weights, sample.group)
    if not isinstance(design, Design):
        raise TypeError(f"{name}.design() must return a fenchelsvm.Design")
    y, A = np.asarray(design.y, np.float64), design.A
    if A is not None and not sparse.issparse(A) and np.ndim(A) == 1:
        A = np.asarray(A).astype(np.intp, casting="safe")
        fits = A.shape == y.shape and bool(((A >= 0) & (rows > A)).all())
    elif A is not None:
        A = sparse.csr_array(A, dtype=np.float64)
        fits = A.shape == (len(y), rows)
    else:
        fits = y.shape == (rows,)
    E = np.zeros((len(y), 0)) if design.E is None else dense(design.E)
    E, weights = np.asarray(E, np.float64), np.asarray(design.weights, np.float64)
    if not (
        fits and len(y) and weights.shape == y.shape == E.shape[:1] and E.ndim == 2
    ):
        raise ValueError(
            f"{name}.design() must give y and weights one value for each term, A one "
            f"row number (below {rows}) or matrix row for each, and E one matrix row"
        )
    if not ((weights > 0).all() and np.isfinite(y).all() and np.isfinite(E).all()):
        raise ValueError(
            f"{name}.design() must give finite values and positive weights"
        )
    if problem.loss._purpose() == "classification" and (np.abs(y) != 1).any():
        raise ValueError(
            f"under a classification loss, {name}.design() must give targets of ±1"
        )
    return Design(y, weights, A, E)


def loss_values(problem: Problem, sample: Sample, design: Design) -> dict[str, Any]:
    """The target and the parameters of each term's loss."""
    values, A = dict(sample.parameters), design.A
    for name, value in values.items():
        if np.ndim(value) and sparse.issparse(A):
            raise ValueError(
                f"{name} has one value per sample, but the terms of "
                f"{type(problem.operator).__name__} combine samples; give one number"
            )
        if np.ndim(value) and A is not None:
            values[name] = value[A]
    is_ball = isinstance(problem.loss, Ball)
    return {**values, "y": sample.points.diagonal() / 2 if is_ball else design.y}


def _lower_loss(problem: Problem, sample: Sample, design: Design) -> Lowered:
    loss = problem.loss
    if isinstance(loss, ScalarLoss):
        values = loss_values(problem, sample, design)
        return lower_scalar(loss, "t", values, design.weights)
    from fenchelsvm.duality import multiclass

    assert isinstance(loss, MulticlassLoss)
    kind = getattr(multiclass, loss._terms)
    terms = kind(design.y.astype(np.intp), design.weights, sample.outputs)
    return Lowered(terms, terms.losses)


def _lower_on_w(
    part: Separable | GroupLasso, width: int, outputs: int
) -> tuple[Lowered, Index]:
    """The terms of a regularizer on coordinates, and the coordinate that each is on."""
    if isinstance(part, GroupLasso):
        from fenchelsvm.duality.norms import NormTerms

        coordinates = np.concatenate(part.groups).astype(np.intp)
        if coordinates.max() >= width:
            raise ValueError(
                f"GroupLasso names feature {coordinates.max()}, but X has {width} "
                "features, numbered from 0"
            )
        sizes = np.array([len(group) for group in part.groups])
        terms = NormTerms(sizes, np.broadcast_to(part.lam, sizes.shape), outputs)
        return Lowered(terms, terms.losses), coordinates
    values = dict(part._parameters())
    for name, value in values.items():
        if np.ndim(value) and len(value) != width:
            raise ValueError(
                f"{name} of {type(part).__name__} has {len(value)} values but X has "
                f"{width} features; give one number, or one for each feature"
            )
        values[name] = np.repeat(value, outputs) if np.ndim(value) else value
    return lower_scalar(part, "w", values, np.ones(width * outputs)), np.arange(width)


def _stacked(parts: Sequence[Lowered]) -> Lowered:
    if len(parts) == 1:
        return parts[0]
    terms = [part.terms for part in parts]
    cuts = np.cumsum([len(each) for each in terms])[:-1]

    def losses(t: Array, slack: float) -> Array:
        pairs = zip(parts, np.split(t, cuts), strict=True)
        return np.concatenate([part.losses(own, slack) for part, own in pairs])

    scalar = all(isinstance(each, ScalarTerms) for each in terms)
    whole = ScalarTerms.joined(terms) if scalar else SeparableSum(terms)
    return replace(parts[0], terms=whole, losses=losses)
