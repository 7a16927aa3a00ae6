"""`fenchelsvm.grid`: cross-validate every combination of some values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np

from fenchelsvm.errors import NoSolutionError
from fenchelsvm.fit.checks import check_positive
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.geometry import Geometry, geometry_of
from fenchelsvm.fit.solve import warn_if_short
from fenchelsvm.fit.tuning.folds import Candidate, Contest, contests_of, data_for
from fenchelsvm.fit.tuning.lattice import Cell, cells_of
from fenchelsvm.fit.tuning.losses import Mean
from fenchelsvm.fit.tuning.result import Journal, Trial, Tuning, refitted
from fenchelsvm.fit.tuning.scoring import Scoring, scoring_of
from fenchelsvm.fit.tuning.sharing import Geometries
from fenchelsvm.fit.tuning.splits import splits_of
from fenchelsvm.fit.tuning.tunable import check_supervised
from fenchelsvm.fit.tuning.tune import deadline_after
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.threads import side_by_side, using_threads
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.newton.space import OutOfTimeError


def grid(
    problem: Problem,
    X: Any,
    y: Any,
    params: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    cv: Any = 5,
    *,
    sample_weight: Any = None,
    group: Any = None,
    groups: Any = None,
    scoring: Any = None,
    time_limit: float | None = None,
    tol: float = 1e-6,
    fold_tol: float = 1e-2,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Tuning:
    """Cross-validate each combination of values, and train on all rows with the best.

    Args:
        params: a list of values for each name, or a list of such dicts. The names are
            those of `tune`, whole numbers such as "degree", and "kernel", "loss" and
            "regularizer", whose values are parts.
        scoring: a loss, which is minimised; or a scikit-learn scorer or its name,
            which is maximised. By default accuracy, or in regression `Squared()`.
        fold_tol: the `tol` of the folds' fits.

    The other arguments are those of `tune`.
    """
    deadline = deadline_after(time_limit, tol)
    check_positive(fold_tol, "fold_tol")
    data = Data.checked(problem, X, y, sample_weight, group)
    check_supervised(problem)
    cells, splits = cells_of(problem, params), splits_of(data, cv, groups)
    measure = scoring_of(scoring, problem, data)
    with using_threads(n_jobs), closing(Journal(progress, len(cells))) as journal:
        first = cells[0].problem
        own = data_for(first, data)
        contests = contests_of(first, own, geometry_of(first, own), splits)
        by_vote = isinstance(problem.operator, Affine) and measure.higher_is_better
        sweep = _Sweep(data, contests, measure, by_vote, fold_tol, deadline, journal)
        with suppress(OutOfTimeError):
            sweep.run(cells)
        journal.close()
        trials = {cell: sweep.trials[cell] for cell in cells if cell in sweep.trials}
        best, notes = _best(cells, trials, sweep)
        model = refitted(best.problem, data_for(best.problem, data), tol, progress)
    warn_if_short(model, tol)
    return Tuning(
        model=model,
        params=best.params,
        score=trials[best].score if best in trials else math.nan,
        metric=measure.name,
        history=tuple(trials.values()),
        status="finished" if len(trials) == len(cells) else "time_limit",
        notes=notes,
    )


def _best(
    cells: list[Cell], trials: dict[Cell, Trial], sweep: _Sweep
) -> tuple[Cell, tuple[str, ...]]:
    """Of equal scores the first wins."""
    sign, notes = -1 if sweep.scoring.higher_is_better else 1, []
    judged = [cell for cell, trial in trials.items() if not math.isnan(trial.score)]
    if len(trials) < len(cells):
        notes.append(
            f"The time limit came after {len(trials)} of {len(cells)} settings."
        )
    elif not judged:
        raise next(iter(sweep.failures.values()), None) or ValueError(
            f"{sweep.scoring.name} is NaN for every setting; choose another score"
        )
    for cell in filter(sweep.failures.__contains__, cells):
        notes.append(f"{cell.params} has no score: {sweep.failures[cell]}")
    best = min(judged, key=lambda cell: sign * trials[cell].score, default=cells[0])
    return best, tuple(notes)


@dataclass(eq=False)
class _Chain:
    """Cells with one geometry, from the strongest ridge down, each a start for the next."""

    cells: list[Cell]
    geometry: Geometry | None = None
    decisions: dict[Contest, list[Any]] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)


@dataclass(eq=False)
class _Sweep:
    """Threads take one contest of one chain at a time, so none waits for another."""

    data: Data
    contests: list[Contest]
    scoring: Scoring
    by_vote: bool
    tol: float
    deadline: float
    journal: Journal
    trials: dict[Cell, Trial] = field(default_factory=dict)
    failures: dict[Cell, NoSolutionError] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)

    def run(self, cells: list[Cell]) -> None:
        chains: dict[Any, _Chain] = {}
        for cell in sorted(cells, key=lambda cell: -cell.problem._penalties.ridge):
            chains.setdefault(_geometry_key(cell.problem), _Chain([])).cells.append(
                cell
            )
        geometries = Geometries(self.data)
        tasks = [(chain, each) for chain in chains.values() for each in self.contests]
        side_by_side(lambda task: self._follow(*task, geometries), tasks)

    def _follow(self, chain: _Chain, contest: Contest, geometries: Geometries) -> None:
        with chain.lock:
            geometry = chain.geometry or geometries.of(chain.cells[0].problem)
            chain.geometry = geometry
        rows = contest.everyone if self.by_vote else contest.held
        held = geometry.points.take(rows)
        found: list[Array | None] = []
        start = None
        for cell in chain.cells:
            data = data_for(cell.problem, self.data)
            candidate = Candidate(cell.problem, data, geometry, self.tol, self.deadline)
            try:
                trained = candidate.train(contest, start)
            except NoSolutionError as error:
                self.failures[cell] = error
                found.append(None)
            else:
                start = trained.fit.as_start()
                scores = trained.scores(held) if len(rows) else np.zeros(0)
                found.append(trained.decisions(scores))
        with self.lock:
            chain.decisions[contest] = found
            if len(chain.decisions) == len(self.contests):
                self._judge(chain)

    def _judge(self, chain: _Chain) -> None:
        contests = sorted(self.contests, key=lambda each: (each.fold, each.pair))
        for k, cell in enumerate(chain.cells):
            score = Mean(math.nan, math.nan)
            if cell not in self.failures:
                found = [(each, chain.decisions[each][k]) for each in contests]
                score = self.scoring.of(cell.problem, found)
            self.trials[cell] = self.journal.add(cell.params, score)
        chain.geometry, chain.decisions = None, {}


def _geometry_key(problem: Problem) -> Any:
    """Explicit features are centred unless the bias has a price."""
    penalties = problem._penalties
    priced = bool(penalties.bias_cost or penalties.bias_penalty)
    return problem.operator.kernel, penalties.subspace, priced
