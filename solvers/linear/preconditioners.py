"""Approximate inverses of the Hessian in (w, b), from the cheapest to the exact one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.kernels.features import BLAS_NS, Features
from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.kernels.sums import pieces
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.linalg import Operator, cholesky, cholesky_solve, raise_if_late
from fenchelsvm.solvers.newton.costs import cholesky_ns
from fenchelsvm.solvers.newton.hessian import bordered
from fenchelsvm.solvers.newton.memory import can_factor

ROWS_PER_COLUMN = 12  # a sample this large gives the Hessian within a factor of 2
WORTH_SINGLE_NS = 200  # for each row of a Gram matrix
LARGE_ORDER = 4000  # beyond it, the matrix must be smaller than the data


class Plan(NamedTuple):
    """The Gram matrix of a sample of `rows`; or its diagonal, if there are none.

    Unless it is `joint`, all outputs share one matrix, of their mean curvature.
    """

    rows: int
    joint: bool
    single: bool
    cost_ns: float


def plans(form: DualForm) -> list[Plan]:
    """By rising cost."""
    features, outputs = form.points, form.outputs
    assert isinstance(features, Features)
    count, width = len(features), features.width + form.E.shape[1]
    found = [Plan(0, False, False, count * features.row_ns)]
    rows, is_dense = ROWS_PER_COLUMN * width, features.row_entries > width / 4

    def add(rows: int, joint: bool, may_round: bool = True) -> None:
        order = width * (outputs if joint else 1)
        each = 3 * order + BLAS_NS * order**2 / 2 if joint else features.outer_ns
        single = may_round and is_dense and each > WORTH_SINGLE_NS
        cost = cholesky_ns(order) + min(rows, count) * each / (2.5 if single else 1)
        plan = Plan(min(rows, count), joint, single, cost + 10 * count)
        fits = order <= LARGE_ORDER or order**2 < count * features.row_entries
        if fits and can_factor(order) and plan not in found:
            found.append(plan)

    if outputs > 1:
        add(rows, False)
    while 2 * rows < count:
        add(rows, outputs > 1)
        rows *= 4
    add(count, outputs > 1)
    add(count, outputs > 1, may_round=False)
    return found


def inverse(
    form: DualForm, plan: Plan, bend: Array, shared: Array | None, deadline: float
) -> Operator:
    """It maps a flattened matrix of (columns, then offsets) × outputs."""
    features, E = form.points, form.E
    assert isinstance(features, Features)
    mean = bend if shared is None else bend - shared * shared
    mean = np.einsum("ik->i", mean).clip(1e-300) / form.outputs
    ridge = np.concatenate([np.full(features.width, form.lam), 1e-9 * mean @ E**2])
    if not plan.rows:
        return _scaling(form, features.column_squares(mean), mean @ E**2 + 1e-300)
    rows, factors = _sample(mean, plan.rows)
    if plan.joint:
        root = np.sqrt(factors)[:, None]
        own = bend[rows] * root**2, None if shared is None else shared[rows] * root
        matrix, ridge = (
            _joint(form, rows, *own, plan, deadline),
            ridge.repeat(form.outputs),
        )
    else:
        weights = np.zeros(len(mean))
        weights[rows] = mean[rows] * factors
        matrix = bordered(features, E, weights, plan.single)
    np.einsum("ii->i", matrix)[:] += ridge + 1e-300
    factor = cholesky(matrix.copy, 1e-6 if plan.single else 1e-14, deadline=deadline)
    if factor is None:
        return lambda right: right
    return lambda right: cholesky_solve(factor, right.reshape(len(factor), -1)).ravel()


def _scaling(form: DualForm, on_w: Array, on_offsets: Array) -> Operator:
    """Most eigenvalues of wide data are near λ, so only heavy columns are scaled."""
    typical = on_w.sum() / min(len(form.E), len(on_w))
    diagonal = np.concatenate([np.maximum(form.lam + typical, on_w), on_offsets])
    scale = (1 / diagonal).repeat(form.outputs)
    return lambda right: scale * right


def _sample(bend: Array, count: int) -> tuple[Index, Array]:
    """About `count` rows, drawn by their curvature, and how many each stands for."""
    if count >= len(bend):
        rows = np.flatnonzero(bend > 1e-9 * bend.mean())
        return rows, np.ones(len(rows))
    chance = np.minimum(bend * (count / bend.sum()), 1.0)
    chance[-1] = 1.0  # a penalty on the bias is here
    rows = np.flatnonzero(np.random.default_rng(0).random(len(bend)) < chance)
    return rows, 1 / chance[rows]


def _joint(
    form: DualForm,
    rows: Index,
    bend: Array,
    shared: Array | None,
    plan: Plan,
    deadline: float,
) -> Array:
    """One Gram matrix for each output, less that of the rows d_i ⊗ shared_i."""
    features, outputs = form.points, form.outputs
    assert isinstance(features, Features)
    width, kind = features.width + form.E.shape[1], np.float32 if plan.single else float
    out = np.zeros((outputs, width, outputs, width))
    for part in pieces(np.arange(len(rows)), 4 * width * outputs):
        raise_if_late(deadline)
        D = np.hstack(
            [dense(features.rows(rows[part])), form.E[rows[part]]], dtype=kind
        )
        if shared is not None:
            Z = (shared[part].astype(kind)[:, :, None] * D[:, None]).reshape(len(D), -1)
            with blas_for(math.prod(Z.shape) * Z.shape[1]):
                out -= (Z.T @ Z).reshape(out.shape)
        for k in range(outputs):
            scaled = D * np.sqrt(bend[part, k, None]).astype(kind)
            out[k, :, k] += scaled.T @ scaled
    return out.transpose(1, 0, 3, 2).reshape(width * outputs, -1)
