"""The models of a path with explicit features and a smooth loss, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fenchelsvm.duality.lower import Lowering, lower
from fenchelsvm.duality.rule import derive
from fenchelsvm.fit.certificate import Certificate, rescaled
from fenchelsvm.fit.data import Data, placed
from fenchelsvm.fit.decomposition import strategy
from fenchelsvm.fit.empty_columns import weights_in
from fenchelsvm.fit.feature_space import FeatureSpace
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.on_demand import Later
from fenchelsvm.fit.outcome import Outcome, model_fields, record_of
from fenchelsvm.fit.samples import sample_of
from fenchelsvm.fit.training import Trainer
from fenchelsvm.kernels.matrices import Array, Index
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.linear.path_gram import GramPath
from fenchelsvm.solvers.linear.path_newton import PathNewton, Reached
from fenchelsvm.solvers.linear.path_points import PenaltyPath

FEWEST_VALUES = 3
IN_BLOCKS = "neighbouring values of lam were solved and certified together"


@dataclass(eq=False)
class BatchedPath:
    """The problem is lowered twice, whatever the number of values."""

    trainer: Trainer
    problem_at: Callable[[float], Problem]
    data: Data
    space: FeatureSpace
    lowering: Lowering
    method: PathNewton
    latest: Model | None = None

    @classmethod
    def of(
        cls,
        trainer: Trainer,
        problem_at: Callable[[float], Problem],
        lams: Sequence[float],
        data: Data,
        space: FeatureSpace,
    ) -> BatchedPath | None:
        """None if the fits must be watched or limited one by one, or do not suit.

        `trainer` is that of the last value.
        """
        problem, monitor = trainer.problem, trainer.monitor
        if monitor.counts_steps or monitor.time_limit < math.inf:
            return None
        is_by_row = type(problem.operator).design is Affine.design and data.y.ndim == 1
        if not (is_by_row and trainer.is_plain) or strategy(problem, data.classes):
            return None
        if (
            len(lams) < FEWEST_VALUES
            or not space.is_explicit
            or data.client is not None
        ):
            return None
        if problem.primal.spaces[0].subspace or problem.primal.task == "unsupervised":
            return None
        sample = sample_of(problem, data, space)[0]
        lowering = lower(trainer.dual, sample)
        doubled = lower(derive(problem_at(2 * lams[-1]).primal), sample)
        if (path := PenaltyPath.of(lams[-1], lowering.form, doubled.form)) is None:
            return None
        stop = monitor.stop(lowering.form, monitor.tol, lowering.factor)
        path = GramPath.like(path) if GramPath.suits(path, len(lams)) else path
        return cls(trainer, problem_at, data, space, lowering, PathNewton(path, stop))

    def advance(self, lams: Sequence[float], warm: Model | None) -> list[Model]:
        """The models of the first few values, or none, from the model before them."""
        if warm is None or warm is not self.latest:
            w = None if warm is None else weights_in(self.space, warm)
            centre = self.space.centre
            if w is None or warm is None or w.ndim > 1:
                self.method.start(np.zeros(len(self.method.path.origin)), 0.0)
            else:
                self.method.start(w, warm.bias + (0 if centre is None else centre @ w))
        path, found = self.method.path, self.method.advance(lams)
        rows = path.rows([each.point for each in found]) if found else []
        models = [*map(self._model, lams, found, rows)]
        self.latest = models[-1] if models else None
        if isinstance(path, GramPath) and len(found) < min(len(lams), path.most):
            # Its rounding is too coarse for these data, or for this tol.
            self.method = PathNewton(PenaltyPath.like(path), self.method.stop)
            self.latest = None
            return models or self.advance(lams, warm)
        return models

    def _model(
        self, lam: float, reached: Reached, rows: Callable[[], Sequence[Array]]
    ) -> Model:
        data, lowering, point = self.data, self.lowering, reached.point
        w = self.method.path.problem.unordered(point.w)
        centre, has_bias = self.space.centre, len(lowering.form.h) > 0
        bias = point.offset - (0.0 if centre is None else centre @ w)
        certificate = rescaled(self._certificate(reached), lowering.factor)
        norm = float(w @ w) if reached.ridge else np.nan
        verdict = certificate, "optimal", "linear", IN_BLOCKS
        found = [Outcome(*verdict, 0.0, reached.ridge, norm, reached.steps)]
        self.trainer.monitor.steps = reached.steps
        own: dict[str, Any] = {"problem": Later(partial(self.problem_at, lam))}
        made = partial(_by_row, data.rows, data.X.shape[0], rows)
        return Model(
            **model_fields(self.trainer, data, found) | own,
            alpha=Later(partial(made, 1, 0.0)),
            bias=float(bias) if has_bias else 0.0,
            rho=0.0,
            support=Later(lambda: np.flatnonzero(made(1, 0.0))),
            _predictor=self.space.predictor(w),
            _record=record_of(data, Later(partial(made, 0, np.nan)), found),
            _groups=data.groups,
        )

    def _certificate(self, reached: Reached) -> Certificate:
        """The bound on the bias is that of `bias_bound`."""
        gap, centre = reached.primal - reached.dual, self.space.centre
        distance = math.sqrt(2 * gap / reached.ridge) if reached.ridge else math.inf
        on_bias = distance if len(self.lowering.form.h) else 0.0
        if 0 < on_bias < math.inf:
            on_bias *= self.method.path.features.longest_square**0.5 + (
                0.0 if centre is None else float(np.linalg.norm(centre))
            )
            on_bias += 2 * abs(reached.point.shift)
        values = reached.primal, reached.dual, gap, reached.violation, distance
        return Certificate(*values, bias_distance=on_bias)


def _by_row(
    rows: Index, count: int, make: Callable[[], Sequence[Array]], k: int, fill: float
) -> Array:
    """The k-th of the form's vectors, at the caller's row numbers."""
    return placed(make()[k][: len(rows)], rows, count, fill)
