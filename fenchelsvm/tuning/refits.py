"""Cross-validation by plain fits: it shares no work, and so suits any problem."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from time import monotonic

from fenchelsvm.fit.assemble import fit_model
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.monitor import Monitor
from fenchelsvm.fit.training import Trainer
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.newton.space import OutOfTimeError
from fenchelsvm.solvers.registry import find
from fenchelsvm.tuning.held_out import HeldOut, Reading
from fenchelsvm.tuning.objective import Evaluation, Setting, applied
from fenchelsvm.tuning.scoring import Scoring
from fenchelsvm.tuning.splits import Split


def held_out_by_fits(
    problem: Problem, data: Data, splits: list[Split], tol: float, deadline: float
) -> list[HeldOut]:
    """For each fold, fit the problem on its training rows and decide on the others."""

    def fold(split: Split) -> HeldOut:
        whole, train = split.view(data), split.train
        own = whole.take(train)
        monitor = Monitor(tol, progress=False)
        monitor.deadline = deadline
        trainer = Trainer(problem, find("auto"), monitor)
        if monotonic() < deadline:
            model = fit_model(trainer, own)
            if model.status != "time_limit":
                unseen = whole.X[whole.rows[split.held]]
                return HeldOut(split.held, model._decisions(unseen))
        raise OutOfTimeError

    return side_by_side(fold, splits)


@dataclass(frozen=True, eq=False)
class Refits:
    """The validation loss as a function of the parameters, without a gradient."""

    problem: Problem
    data: Data
    splits: list[Split]
    validation: Scoring
    tol: float
    deadline: float = math.inf

    def __call__(self, setting: Setting, with_slopes: bool = False) -> Evaluation:
        problem, data = applied(setting, self.problem, self.data)
        folds = held_out_by_fits(problem, data, self.splits, self.tol, self.deadline)
        loss = self.validation.of(Reading(problem, self.data), folds)
        return Evaluation(loss, {}, lambda: folds)

    def on(self, splits: list[Split]) -> Refits:
        return replace(self, splits=splits)
