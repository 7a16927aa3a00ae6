"""Linear ranking with many pairs, which are never listed while it trains."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from fenchelsvm.duality.form import Solution
from fenchelsvm.duality.lower import lower
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.empty_columns import weights_in
from fenchelsvm.fit.feature_space import FeatureSpace
from fenchelsvm.fit.model import Model, Record
from fenchelsvm.fit.on_demand import Later
from fenchelsvm.fit.outcome import Outcome, model_fields, record_of
from fenchelsvm.fit.samples import sample_of
from fenchelsvm.fit.training import Trainer
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.model.binding import Sample
from fenchelsvm.model.graphs import MAX_PAIRS, ordered_pairs
from fenchelsvm.model.operators import Pairwise
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.linear.pair_stream import CurvedLoss
from fenchelsvm.solvers.linear.pair_sums import Pairs, PiecewiseLoss
from fenchelsvm.solvers.linear.penalised_ranking import PenalisedRanking
from fenchelsvm.solvers.linear.penalty import Regularized
from fenchelsvm.solvers.linear.primal_sweeps import dual_share
from fenchelsvm.solvers.linear.ranking import PairLoss, RankingNewton

FEW_PAIRS, FEW_FOR_A_ROW = 20_000, 10  # up to which a list is as fast
KEPT_PAIRS = 1_000_000  # up to which the model has a multiplier for each
BY_SORTING = "the pairs are many, so their sums come from sorting the rows"
IN_CHUNKS = "the pairs are many, so they are summed in chunks"
SAMPLE_TOL = 1e-3
LISTED, UNLISTED = (0, 1, 0), (0, 0, 0)  # their keys in a checkpoint


@dataclass(frozen=True, eq=False)
class _Point(Solution):
    """w and its certificate, without the multipliers."""

    certificate: Certificate | None = None


def is_ranking(problem: Problem) -> bool:
    operator = getattr(problem, "operator", None)
    return getattr(type(operator), "design", None) is Pairwise.design


def has_many_pairs(problem: Problem, data: Data) -> bool:
    """Whether it ranks by explicit features, and a list of the pairs would be slow."""
    space = problem.primal.only_space
    is_explicit = is_ranking(problem) and space and (space.is_linear or space.subspace)
    count = Pairs(data.y, data.group, data.weights).count if is_explicit else 0
    return count > max(FEW_PAIRS, FEW_FOR_A_ROW * len(data.y))


def fit_ranking(
    trainer: Trainer, data: Data, space: FeatureSpace, warm: Model | None
) -> Model | None:
    """None if the problem is of another kind, or is better solved from a list."""
    features, monitor = space.points, trainer.monitor
    if not (isinstance(features, Features) and trainer.is_plain):
        return None
    if trainer.has_begun(LISTED) or not has_many_pairs(trainer.problem, data):
        return None
    pairs = Pairs(data.y, data.group, data.weights)
    if (problem := _on_one_pair(trainer, data, space, pairs)) is None:
        return None
    term, lam = problem.data.terms, problem.data.lam
    assert isinstance(term, ScalarTerms)
    # Each weight then costs a pass: to find its pair on a kink, or for its curvature.
    is_dear = problem.layers or not term.is_smooth
    if is_dear and pairs.count <= min(features.width * len(data.y), MAX_PAIRS // 4):
        return None
    loss = (CurvedLoss if term.is_curved else PiecewiseLoss)(pairs, term)
    methods: list[RankingNewton] = []

    def point() -> _Point:
        [method] = methods
        primal, dual, _ = method.bounds()
        distance = math.sqrt(2 * (primal - dual) / lam) if lam else math.inf
        values = primal, dual, primal - dual, method.violation, distance
        proof = Certificate(*values, bias_distance=0.0)
        return _Point(np.zeros(0), None, method.w, certificate=proof)

    def run(stop: Stop, start: Solution | None) -> Solution:
        w = None if start is None else start.weights
        if w is None and isinstance(loss, CurvedLoss) and loss.streams:
            first = _method(features, loss.sampled(), problem, None)
            first.run(Stop(SAMPLE_TOL, stop.deadline), lambda: None)
            w = first.w
        methods.append(_method(features, loss, problem, w))
        status = methods[0].run(stop, point)
        return replace(point(), status=status)

    def watch(seen: Any) -> bool:
        return monitor._watch(seen, attrgetter("certificate"))

    stop = Stop(
        monitor.tol, monitor.deadline, monitor.max_steps, monitor.detailed, watch
    )
    start = Solution(np.zeros(0), None, weights_in(space, warm)) if warm else None
    last: Any = trainer.resumed(UNLISTED, 0, run, stop, start)
    [method], status = methods, last.status
    monitor.count(method.steps)
    if status == "stalled" and pairs.count <= MAX_PAIRS:
        return None
    note = IN_CHUNKS if term.is_curved else BY_SORTING
    norm = float(method.w @ method.w) if lam else np.nan
    found = [
        Outcome(last.certificate, status, "linear", note, 0.0, lam, norm, method.steps)
    ]
    return Model(
        **model_fields(trainer, data, found),
        **_of_pairs(method, data, found, trainer.solver.name == "auto"),
        bias=0.0,
        rho=0.0,
        _predictor=space.predictor(method.w),
        _groups=data.groups,
    )


def _method(
    features: Features, loss: PairLoss, problem: Regularized, w: Array | None
) -> RankingNewton:
    w = np.zeros(features.width) if w is None else w
    if not problem.layers:
        return RankingNewton(features, loss, problem.data.lam, w)
    assert isinstance(features, MatrixFeatures)
    return PenalisedRanking(features, loss, problem, w)


def one_pair(problem: Problem, data: Data, space: FeatureSpace, pairs: Pairs) -> Sample:
    """Two rows of weight 1 that form a pair, whose term is like all others."""
    first, counts = pairs.partners
    rows = np.sort(pairs.order[[top := counts.argmax(), first[top]]])
    two = replace(data.take(rows), weights=np.ones(2))
    return sample_of(problem, two, replace(space, points=space.points.take(rows)))[0]


def _on_one_pair(
    trainer: Trainer, data: Data, space: FeatureSpace, pairs: Pairs
) -> Regularized | None:
    """The loss and the penalty, if sums over the pairs can certify their optimum."""
    sample = one_pair(trainer.problem, data, space, pairs)
    problem = Regularized.of(lower(trainer.dual, sample).form)
    if not problem or (problem.layers and not isinstance(space.points, MatrixFeatures)):
        return None
    term = problem.data.terms
    if not isinstance(term, ScalarTerms) or len(term) > 1 or term.has_constraints:
        return None
    if not np.isfinite(term.values(np.zeros(1))[0]) or (
        term.is_curved and not term.is_smooth
    ):
        return None
    # α must be able to shrink until its pull is borne, in whichever direction.
    pulls = (np.full(len(problem.order), sign) for sign in (-1.0, 1.0))
    is_held = problem.data.lam or all(
        dual_share(tuple(problem.penalty), p) for p in pulls
    )
    return problem if is_held else None


def _of_pairs(
    method: RankingNewton, data: Data, found: list[Outcome], is_brief: bool
) -> dict[str, Any]:
    """The model's fields that have an entry for each pair, unless they are too many."""
    loss, t, width, y = method.loss, method.losses.t, method.width, data.y
    listed = partial(_by_pair, loss.pairs, y, t)
    record = record_of(data, Later(lambda: listed()[0]), found)
    if loss.pairs.count > (KEPT_PAIRS if is_brief else MAX_PAIRS):
        record = Record.without_rows(data.X.shape[0], record.lam, record.squared_norm)
        return {"alpha": None, "support": None, "_record": record}

    def alpha() -> Array:
        decisions, weights = listed()
        return weights * loss.multipliers(decisions, width)

    support = data.rows[method.losses.pull != 0]
    return {"alpha": Later(alpha), "support": support, "_record": record}


def _by_pair(pairs: Pairs, y: Array, t: Array) -> tuple[Array, Array]:
    """The decisions and the weights."""
    above, below = ordered_pairs(y, pairs.group)
    return t[above] - t[below], pairs.weights[above] * pairs.weights[below]
