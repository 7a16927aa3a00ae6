"""Fitting all of a model's convex problems, and turning their solutions into it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.fit.assemble_terms import fit_terms
from fenchelsvm.fit.bias_bound import bias_distance
from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.decomposition import class_pairs, strategy
from fenchelsvm.fit.empty_columns import space_in_use, weights_in
from fenchelsvm.fit.feature_space import FeatureSpace
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.monitor import PAIR_BATCH
from fenchelsvm.fit.outcome import Outcome, model_fields, outcome_of, record_of
from fenchelsvm.fit.pair_batches import fit_batches
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.fit.samples import sample_of, sample_of_classes
from fenchelsvm.fit.training import Fit, Start, Trainer
from fenchelsvm.fit.voting import pairs_of
from fenchelsvm.kernels.classes import sharing_classes
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, dense
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.binding import Sample
from fenchelsvm.model.losses import Ball
from fenchelsvm.model.minimize import Minimization
from fenchelsvm.model.multiclass import Simplex
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import BiasPenalty, Separable

TINY_CLASS, FEW_COEFFICIENTS = 150, 2**14
FEW_VALUES = 2**18  # of the features, and of the terms of all classes
BY_BATCH = "the pairs of classes are small, so they are solved in batches"


def fit_model(
    trainer: Trainer,
    data: Data,
    space: FeatureSpace | None = None,
    warm: Model | None = None,
) -> Model:
    """`space` may be given, to share it among fits of one function on one table."""
    if isinstance(trainer.problem, Minimization):
        return fit_terms(trainer, data, warm)
    space = space or space_in_use(trainer.problem, data)
    if isinstance(trainer.problem.operator, Pairwise):
        from fenchelsvm.fit.ranking import fit_ranking

        if (ranked := fit_ranking(trainer, data, space, warm)) is not None:
            return ranked
    problem, warm = trainer.problem, _extended(warm, data)
    if found_by := strategy(problem, data.classes):
        fit_all = _one_against_one if found_by == "ovo" else _one_against_rest
        return fit_all(trainer, data, space, warm)
    sample = sample_of(problem, data, space)[0]
    by_row = isinstance(problem.operator, Affine)
    start = None
    if warm is not None:
        alpha = warm.alpha[data.rows] if by_row else warm.alpha
        start = _start(warm, alpha, problem, data, space)
    found = _fitted(trainer, sample, space, start, data)
    place = data.spread if by_row else lambda values, fill=0.0: values
    if isinstance(problem.loss, Ball):
        data = replace(data, y=sample.points.diagonal() / 2)
    return _model(
        trainer,
        data,
        [found],
        alpha=place(found.alpha),
        bias=_bias(problem, found.offsets, sample.outputs),
        rho=found.rho,
        support=data.rows[found.used],
        _predictor=space.predictor(found.expansion),
        _record=record_of(data, place(found.decisions, np.nan), [found]),
    )


def _extended(warm: Model | None, data: Data) -> Model | None:
    """The warm start, with multipliers of 0 for the rows that it has none for."""
    rows = data.X.shape[0]
    if warm is None or (warm.alpha is not None and len(warm._record) == rows):
        return warm
    if not isinstance(warm.problem.operator, Affine):
        return None  # its terms cannot be matched with the new ones
    alpha = np.zeros((rows, warm._class_count) if np.ndim(warm.bias) else rows)
    if warm.alpha is not None:
        alpha[: len(warm.alpha)] = warm.alpha
    return replace(warm, alpha=alpha)


def _start(
    warm: Model,
    alpha: Array,
    problem: Problem,
    data: Data,
    space: FeatureSpace,
    rows: Any = slice(None),
    column: int | None = None,
) -> Start:
    """The start of the whole problem, or of the `column` that some `rows` train."""
    weights, own = (
        weights_in(space, warm),
        (..., column)[: 1 + (column is not None)],
    )
    start = Start(alpha, None if weights is None else weights[own])
    is_same = len(warm._record) == data.X.shape[0] and warm.problem.loss == problem.loss
    if warm.support is not None or not is_same or data.client is not None:
        return start
    if isinstance(problem.loss, Ball) or (column is not None and weights is None):
        return start
    # The model was saved without its multipliers.
    predictor = warm._predictor if weights is None else Hyperplane(weights[own])
    X = data.features if column is None else data.X[data.rows[rows]]
    decisions = predictor.scores(X) + np.asarray(warm.bias)[own]
    return replace(start, decisions=decisions, violation=warm.certificate.violation)


def _bias(problem: Problem, offsets: Array, outputs: int) -> Any:
    if outputs > 1:
        return offsets if len(offsets) else np.zeros(outputs)
    if isinstance(problem.operator, Affine) or not len(offsets):
        return float(offsets.sum())
    return offsets


def _fitted(
    trainer: Trainer,
    sample: Sample,
    space: FeatureSpace,
    start: Start | None,
    data: Data,
) -> Outcome:
    """One convex problem, with the offsets in the terms of the caller's features."""
    problem, found = trainer.problem, None
    if data.client is not None:
        from fenchelsvm.fit.sharded import fit_sharded

        found = fit_sharded(trainer, sample, space, start)
    found = found or _outcome(trainer.fit(sample, start), space, len(sample.y))
    offsets, decisions = found.offsets, found.decisions
    if space.centre is not None and len(offsets):
        offsets = offsets - space.centre @ found.expansion
    is_joint = problem.primal.task == "multiclass" and type(problem.operator) is Affine
    free_bias = is_joint and len(offsets) and not problem._part(BiasPenalty)
    if free_bias and not isinstance(problem.loss, Simplex):
        offsets, decisions = offsets - offsets.mean(), decisions - offsets.mean()
    return replace(found, offsets=offsets, decisions=decisions)


def _outcome(fit: Fit, space: FeatureSpace, rows: int) -> Outcome:
    form, checked = fit.lowering.form, fit.checked
    [f] = fit.lowering.dual.primal.functions
    coefficients = fit.lowering.coefficients(f, checked.alpha)
    expansion = (
        coefficients / form.lam
        if checked.weights is None
        else fit.lowering.weights(f, checked)
    )
    bound = bias_distance(fit, space.centre)
    return replace(
        outcome_of(fit),
        certificate=replace(fit.certificate, bias_distance=bound),
        alpha=fit.alpha,
        used=np.asarray(coefficients.reshape(rows, -1).any(axis=1)),
        expansion=np.asarray(expansion),
        offsets=fit.offsets,
        decisions=fit.decisions,
    )


def _one_against_one(
    trainer: Trainer, data: Data, space: FeatureSpace, warm: Model | None
) -> Model:
    """Column k of α holds each row's multiplier in the pair of its class and class k.

    A pair that the time does not reach stays at zero, or as the warm start has it.
    """
    assert data.classes is not None
    sizes, monitor = np.bincount(data.y), trainer.monitor
    first, second = pairs_of(len(data.classes))
    alpha = np.zeros((len(data.y), len(data.classes)))
    decisions = np.where(data.y[:, None] == np.arange(alpha.shape[1]), np.nan, 0.0)
    hint = np.zeros(alpha.shape) if warm is None else warm.alpha[data.rows]
    weights = None if warm is None else weights_in(space, warm)
    values = np.repeat([[0.0], [0.0], [1.0], [0.0]], len(first), axis=1)
    same = warm is not None and warm.problem.operator == trainer.problem.operator
    if warm is not None and same and (weights is not None or not space.is_explicit):
        record = warm._record
        alpha = warm.alpha[data.rows]
        if len(record.decisions) == data.X.shape[0]:
            decisions = record.decisions[data.rows]
        values = np.array([warm.bias, warm.rho, record.lam, record.squared_norm])

    def fit_pair(number: int) -> Outcome:
        pair = int(first[number]), int(second[number])
        sample, rows = sample_of(trainer.problem, data, space, pair)
        cells = rows, sum(pair) - data.y[rows]
        where = trainer.problem, data, space, rows, number
        start = Start(hint[cells]) if steps[number] else None
        start = start or (_start(warm, hint[cells], *where) if warm else None)
        fit = _fitted(trainer, sample, space, start, data)
        alpha[cells], decisions[cells] = fit.alpha, fit.decisions
        values[:, number] = fit.offsets.sum(), fit.rho, fit.lam, fit.squared_norm
        monitor.advance(1, len(first))
        kept = fit.expansion if space.is_explicit else None
        return replace(fit, alpha=None, decisions=None, used=None, expansion=kept)

    found: list[Outcome] = []
    status = "optimal" if space.is_convex else "stationary"
    steps, is_done = np.zeros(len(first), int), np.zeros(len(first), bool)
    space = replace(space, points=sharing_classes(space.points, data.y))
    for some in fit_batches(trainer, data, space, None if warm is None else hint):
        steps[some.numbers] = some.steps
        (alpha if some.certificate else hint)[some.cells] = some.alpha
        if some.certificate:
            decisions[some.cells], is_done[some.numbers] = some.decisions, True
            for row, own in zip(values, some.values, strict=True):
                row[some.numbers] = own
            found.append(Outcome(some.certificate, status, "smo", BY_BATCH))
    order = (~is_done).nonzero()[0]
    if len(order):
        # Untrained pairs come first, so that a fit which is continued gets further.
        trained = np.bincount(_entries(alpha, data.y)[2], minlength=len(first)) > 0
        order = order[
            np.lexsort(((-sizes[first] - sizes[second])[order], trained[order]))
        ]
    # A few large pairs are better served by all the threads in turn, and threads on
    # tiny ones would only wait for the interpreter.
    is_few = len(first) < 10 and len(data.y) > 10_000
    in_turn = monitor.detailed or is_few or sizes.max() < TINY_CLASS
    run = map if in_turn else side_by_side
    single: list[Outcome] = []
    while len(single) < len(order) and not ((found or single) and monitor.interruption):
        single += run(fit_pair, order[len(single) : len(single) + PAIR_BATCH].tolist())
    reached, found = order[: len(single)], found + single
    bias, rho, lam, squared_norm = values
    expansion = _by_pairs(alpha, data.y, lam + (lam == 0))  # unused without a ridge
    if isinstance(features := space.points, Features):
        w = weights.copy() if same and weights is not None else None
        w = np.zeros((features.width, len(first))) if w is None else w
        if len(batched := is_done.nonzero()[0]):
            w[:, batched] = dense(expansion.T @ features.stored())[batched].T
            if space.centre is not None:
                bias[batched] -= space.centre @ w[:, batched]
        for number, each in zip(reached, single, strict=True):
            w[:, number] = each.expansion
        expansion = w
    steps[reached] += np.array([each.steps for each in single], int)
    if len(single) < len(order):
        unknown = Certificate(np.inf, -np.inf, np.inf, np.inf)
        found += [replace(found[0], certificate=unknown, status=monitor.interruption)]
    record = record_of(data, data.spread(decisions, np.nan), [])
    return _model(
        trainer,
        data,
        found,
        alpha=data.spread(alpha),
        bias=bias,
        rho=rho,
        support=data.rows[alpha.any(axis=1)],
        _predictor=space.predictor(expansion),
        _record=replace(
            record, lam=lam, squared_norm=squared_norm, steps=tuple(steps.tolist())
        ),
    )


def _one_against_rest(
    trainer: Trainer, data: Data, space: FeatureSpace, warm: Model | None
) -> Model:
    """Column k of α holds the multipliers of class k against all others."""
    pairs, monitor = class_pairs(trainer.problem, data.classes), trainer.monitor
    whole = _classes_together(trainer, data, space, warm)

    def fit_class(k: int) -> Outcome:
        # Each has a memory of its own, so that threads cannot change the result.
        own = space
        if isinstance(space.points, MatrixFeatures):
            own = replace(space, points=space.points.apart())
        sample, rows = sample_of(trainer.problem, data, own, pairs[k])
        where = trainer.problem, data, space, rows, k
        start = _start(warm, warm.alpha[data.rows, k], *where) if warm else None
        fit = _fitted(trainer, sample, space, start, data)
        monitor.advance(1, len(pairs))
        return fit

    if whole and (whole.status == "optimal" or monitor.interruption):
        norms = np.square(whole.expansion).sum(axis=0) if whole.lam else np.nan
        steps, found = -(-whole.steps // len(pairs)), [whole]
        each = np.broadcast_to(norms, len(pairs))
        parts = [replace(whole, squared_norm=norm, steps=steps) for norm in each]
        alpha, decisions, expansion = whole.alpha, whole.decisions, whole.expansion
        bias = _bias(trainer.problem, whole.offsets, len(pairs))
    else:
        run = map if monitor.detailed else side_by_side
        parts = found = list(run(fit_class, range(len(pairs))))
        alpha, decisions, expansion = (
            np.column_stack([getattr(each, name) for each in found])
            for name in ("alpha", "decisions", "expansion")
        )
        bias = np.array([each.offsets.sum() for each in found])
    return _model(
        trainer,
        data,
        found,
        alpha=data.spread(alpha),
        bias=bias,
        rho=np.array([each.rho for each in parts]),
        support=data.rows[alpha.any(axis=1)],
        _predictor=space.predictor(expansion),
        _record=record_of(data, data.spread(decisions, np.nan), parts),
    )


def _classes_together(
    trainer: Trainer, data: Data, space: FeatureSpace, warm: Model | None
) -> Outcome | None:
    """One form for all, if a fit of each would spend its time in the interpreter."""
    problem, features = trainer.problem, space.points
    kinds = type(trainer), type(problem.operator), type(features)
    if kinds != (Trainer, Affine, MatrixFeatures):
        return None
    assert isinstance(features, MatrixFeatures) and data.classes is not None
    if trainer.monitor.counts_steps or not trainer.is_plain:
        return None
    on_w = problem.regularizer._on_coordinates()
    if not all(isinstance(part, Separable) for part in on_w):
        return None
    terms = (len(features) + features.width * len(on_w)) * len(data.classes)
    if max(features.matrix.size, terms) > FEW_VALUES or (warm and warm.support is None):
        return None
    sample = sample_of_classes(problem, data, space)
    start = Start(warm.alpha[data.rows], weights_in(space, warm)) if warm else None
    return _fitted(trainer, sample, space, start, data)


def _by_pairs(alpha: Array, y: Index, lam: Array) -> Any:
    """α/λ with a column for each pair of classes; in CSR, unless it is small."""
    (entries, rows, pairs), shape = _entries(alpha, y), (len(alpha), len(lam))
    if shape[0] * shape[1] > FEW_COEFFICIENTS:
        starts = rows.searchsorted(np.arange(len(alpha) + 1))
        return sparse.csr_array((entries / lam[pairs], pairs, starts), shape)
    matrix = np.zeros(shape)
    matrix[rows, pairs] = entries / lam[pairs]
    return matrix


def _entries(alpha: Array, y: Index) -> tuple[Array, Index, Index]:
    """The multipliers that are not zero, their rows, and the numbers of their pairs."""
    rows, other = np.nonzero(alpha)
    a, b = np.minimum(y[rows], other), np.maximum(y[rows], other)
    return alpha[rows, other], rows, a * (2 * alpha.shape[1] - a - 3) // 2 + b - 1


def _model(trainer: Trainer, data: Data, found: list[Outcome], **fields: Any) -> Model:
    return Model(**model_fields(trainer, data, found), _groups=data.groups, **fields)
