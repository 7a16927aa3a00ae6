"""Where each parameter starts, and how far it may go, judging by the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.duality.lower import lower
from fenchelsvm.duality.rule import derive
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.defaults import weighted_quantile
from fenchelsvm.fit.empty_columns import space_in_use
from fenchelsvm.fit.parameters import CLASS_WEIGHT, Slot, with_changes
from fenchelsvm.fit.ranking import has_many_pairs, one_pair
from fenchelsvm.fit.samples import sample_of
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Matrix, dense, squared_norms
from fenchelsvm.model.formulas import Radial
from fenchelsvm.model.kernels import RBF, Polynomial
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L1, L2, GroupLasso, NuBudget
from fenchelsvm.solvers.linear.pair_sums import Pairs
from fenchelsvm.tuning.axes import Axis, MatrixAxis, as_gamma_matrix, is_free
from fenchelsvm.tuning.kinds import shares_work
from fenchelsvm.tuning.means import copies
from fenchelsvm.tuning.tunable import is_bandwidth

SAMPLED_ROWS, PAIRS = 1000, 4096
APART = 9.0  # kernels that start with one bandwidth would keep it, by symmetry


def is_strength(slot: Slot) -> bool:
    return isinstance(slot.owner, L2 | L1 | GroupLasso | Radial)


def default_axes(
    slots: list[Slot], problem: Problem, data: Data, scale: float
) -> list[Axis]:
    """`scale` is the size of the decisions."""
    if not shares_work(problem, data):
        return [_written_axis(slot, data, scale) for slot in slots]
    some = np.random.default_rng(0).permutation(len(data.rows))[:SAMPLED_ROWS]
    sample = data.X[data.rows[some]], data.weights[some]
    axes = {s.path: _kernel_axis(s, *sample) for s in slots if s.role == "operator"}
    widths = [slot for slot in slots if is_bandwidth(slot)]
    for rank, slot in enumerate(sorted(widths, key=lambda s: np.mean(s.value))):
        start = axes[slot.path].start * APART ** (rank - (len(widths) - 1) / 2)
        axes[slot.path] = replace(axes[slot.path], start=start)
    problem = with_changes(problem, {path: a.start for path, a in axes.items()})
    for slot in slots:
        if is_strength(slot):
            axes[slot.path] = _strength_axis(slot, problem, data, scale)
        elif isinstance(slot.value, int):
            axes[slot.path] = _written_axis(slot, data, scale)
        elif slot.path not in axes:
            axes[slot.path] = _declared_axis(slot, data, scale)
    return [axes[slot.path] for slot in slots]


def _around(slot: Slot, start: Array | float, down: float, up: float) -> Axis:
    return Axis(slot, "log", start, start / down, start * up)


def _written_axis(slot: Slot, data: Data, scale: float) -> Axis:
    """In a sum of terms, the search starts from the values as written or filled in."""
    value = np.asarray(slot.value, float) if np.ndim(slot.value) else slot.value
    if isinstance(value, int) or slot.symbol.startswith("neighbours"):
        most = len(data.y) // 2 if slot.role == "numbers" else 3 * value
        return Axis(slot, "whole", value or 1, 1, max(most, value, 1))
    if np.ndim(value) == 2 and is_bandwidth(slot):
        return MatrixAxis(
            slot, "log", value, 1e-5, 1e5, np.diagonal(value) ** 0.5 + 1e-30
        )
    if is_strength(slot) or slot.role == "operator":
        return _around(slot, np.where(value > 0, value, 1.0)[()], 1e5, 1e5)
    return _declared_axis(slot, data, scale)


def _kernel_axis(slot: Slot, X: Matrix, weights: Array) -> Axis:
    if is_bandwidth(slot):
        power = 2 if isinstance(slot.owner, RBF) else 1
        each = bool(np.ndim(slot.value))
        shape = _feature_spreads(X) ** -power if each else np.ones(X.shape[1])
        typical = _median_distance(X, weights, lambda D: abs(D) ** power @ shape)
        if np.ndim(slot.value) == 2:
            return _matrix_axis(slot, X, weights, shape / typical)
        return _around(slot, (shape if each else 1.0) / typical, 1e6, 1e5)
    if isinstance(slot.owner, Polynomial) and slot.symbol == "gamma":
        length = float(np.average(squared_norms(X), weights=weights)) or 1.0
        return _around(slot, (slot.owner.coef0 or 1.0) / length, 1e4, 1e2)
    return _around(slot, slot.value or 1.0, 1e3, 1e3)


def _median_distance(X: Matrix, weights: Array, size: Callable[[Any], Array]) -> float:
    """The median `size` of the differences of unequal rows, or of some of those."""
    rows = np.arange(len(weights))
    shifts = range(1, 1 + min(len(rows), PAIRS // len(rows)))
    others = [np.roll(rows, k) for k in shifts]
    distances = np.concatenate([size(X - X[each]) for each in others])
    shares = np.concatenate([weights * weights[each] for each in others])
    apart = distances > 0
    return (
        weighted_quantile(distances[apart], shares[apart], 0.5) if apart.any() else 1.0
    )


def _matrix_axis(slot: Slot, X: Matrix, weights: Array, diagonal: Array) -> Axis:
    """A declared matrix gives the start its directions, and so its rank."""
    start = np.diag(diagonal)
    if np.ndim(slot.owner.gamma) == 2:
        own, root = as_gamma_matrix(slot.value, X.shape[1]), slot.owner._scale()
        start = own / _median_distance(X, weights, lambda D: squared_norms(D @ root))
    return MatrixAxis(slot, "log", start, 1e-6, 1e5, np.sqrt(diagonal))


def _feature_spreads(X: Matrix) -> Array:
    """Standard deviations, but wider for columns that are nearly constant."""
    low, high = (dense(end).ravel() for end in (X.min(axis=0), X.max(axis=0)))
    if sparse.issparse(X):
        variance = squared_norms(X, 0) / X.shape[0] - X.mean(axis=0) ** 2
    else:
        variance = X.var(axis=0)
    spread = np.maximum(np.sqrt(variance.clip(0)), (high - low) / 6)
    return np.where(high > low, spread, np.maximum(spread.max(), np.abs(high)) + 1e-30)


def _strength_axis(slot: Slot, problem: Problem, data: Data, scale: float) -> Axis:
    """At the start, one row can move its own decision by about the decisions' size.

    A penalty with a kink starts near what noise alone pulls on a coordinate.
    """
    primal, space, weight = problem.primal, space_in_use(problem, data), 1.0
    if has_many_pairs(problem, data):
        pairs = Pairs(data.y, data.group, data.weights)
        sample, weight = one_pair(problem, data, space, pairs), pairs.weight
        points, weights = space.points, data.weights
    else:
        sample, _ = sample_of(problem, data, space)
        points, weights = sample.points, sample.weights
    lowering = lower(
        derive(primal),
        sample,
        {primal.functions[0].key: 1.0},
        dict.fromkeys(primal.margins, 0.0),
    )
    sizes = lowering.form.terms.magnitudes(scale)[: len(lowering.blocks[0])]
    count = len(sample.y) if isinstance(problem.operator, Affine) else len(sizes)
    slope = float(sizes.mean()) * count * weight / copies(weights) or 1.0
    if isinstance(slot.owner, L2 | Radial):
        length = float(np.abs(points.diagonal()).mean()) or 1.0
        return _around(slot, slope * length / scale, 1e6, 1e5)
    assert isinstance(points, Features)
    noise = float(np.sqrt(np.square(points.column_norms).mean())) or 1.0
    return _around(slot, slope * noise / 3, 1e5, 1e4)


def _declared_axis(slot: Slot, data: Data, scale: float) -> Axis:
    value = np.asarray(slot.value, float) if np.ndim(slot.value) else slot.value
    if slot.role == CLASS_WEIGHT:
        return _around(slot, value, 1e2, 1e2)
    if is_free(slot):
        if np.all(value > 0):
            return _around(slot, value, 1e3, 1e3)
        unit = float(np.abs(value).max()) or scale
        return Axis(slot, "linear", value, value - 100 * unit, value + 100 * unit, unit)
    if slot.symbol == "tau":
        return Axis(slot, "logit", value, min(value, 1e-3), max(value, 1 - 1e-3))
    if slot.symbol == "nu":
        most = 0.99
        if isinstance(slot.owner, NuBudget) and data.classes is not None:
            totals = np.bincount(data.y, data.weights)
            most = 0.9 * 2 * totals.min() / (totals.min() + totals.max())
        return Axis(slot, "log", min(value, most / 1.5), most / 1e3, most)
    if slot.role == "loss":
        # A width far beyond the residuals, or far below, has no effect and no slope.
        start = float(np.clip(value or 0.1 * scale, 0.02 * scale, 0.5 * scale))
        return Axis(slot, "log", start, 1e-3 * scale, 10 * scale)
    return _around(slot, value, 1e6, 1e6)
