"""Training a grid's settings on all folds, in an order that lets them share work."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from threading import Lock
from typing import Any

import numpy as np

from fenchelsvm.errors import NoSolutionError
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.feature_space import FeatureSpace, feature_space_of
from fenchelsvm.fit.parameters import slots_of, with_changes
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.rough import RoughPoints
from fenchelsvm.kernels.threads import side_by_side
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L2
from fenchelsvm.tuning.folds import (
    BinarySubproblem,
    Candidate,
    Place,
    Trails,
    contests_of,
    data_for,
)
from fenchelsvm.tuning.lattice import Cell
from fenchelsvm.tuning.losses import Mean
from fenchelsvm.tuning.result import Journal, Trial
from fenchelsvm.tuning.scoring import Scoring
from fenchelsvm.tuning.sharing import Geometries
from fenchelsvm.tuning.splits import Split
from fenchelsvm.tuning.spreading import Cluster

Found = list[Array | NoSolutionError]
"""A contest's held-out decisions under each problem of a chain, or why it has none."""


@dataclass(frozen=True, eq=False)
class _Chain:
    """Problems with one geometry, from the strongest ridge down; each starts the next.

    `by_vote` asks for decisions on the held-out rows of all classes, not only a pair's.
    """

    problems: list[Problem]
    by_vote: bool
    tol: float

    @cached_property
    def _families(self) -> list[int]:
        """One number for the problems that differ only in their ridge."""
        unit = [_with_unit_ridge(problem) for problem in self.problems]
        return [unit.index(each) for each in unit]

    def geometry(self, geometries: Geometries) -> FeatureSpace:
        """With rough points if it can; `follow` uses them as far as `tol` allows."""
        found = geometries.of(self.problems[0])
        rough = None if found.is_explicit else RoughPoints.of(found.points)
        return found if rough is None else replace(found, points=rough)

    def follow(
        self,
        data: Data,
        geometry: FeatureSpace,
        contest: BinarySubproblem,
        deadline: float,
    ) -> Iterator[Array | NoSolutionError]:
        rows = contest.everyone if self.by_vote else contest.held
        start, sizes = None, contest.sample.weights
        trails: dict[tuple[int, bool], Trails] = defaultdict(dict)
        for problem, family in zip(self.problems, self._families, strict=True):
            own, ridge = data_for(problem, data), problem._penalties.ridge
            try:
                while True:  # twice, if the multipliers turn out larger than the last
                    used = self._fine_enough(geometry, contest, sizes, ridge)
                    candidate = Candidate(problem, own, used, self.tol, deadline)
                    trail = trails[family, used is geometry]
                    trained = candidate.train(contest, start, trail)
                    start, sizes = trained.fit.as_start(), trained.coefficients * ridge
                    needed = self._fine_enough(geometry, contest, sizes, ridge)
                    if used is not geometry or needed is geometry:
                        break
            except NoSolutionError as error:
                yield error
            else:
                held = used.points.take(rows)
                scores = trained.scores(held) if len(rows) else np.zeros(0)
                yield trained.decisions(scores)

    def _fine_enough(
        self,
        geometry: FeatureSpace,
        contest: BinarySubproblem,
        alpha: Array,
        ridge: float,
    ) -> FeatureSpace:
        """The geometry, or its exact twin if rounding would blur the scores of α."""
        points, allowed = geometry.points, self.tol * contest.sample.scale * ridge
        if isinstance(points, RoughPoints) and not points.error(alpha) < allowed:
            return replace(geometry, points=points.plain)
        return geometry

    def in_fold(
        self, fold: int, data: Data, splits: list[Split], deadline: float
    ) -> dict[Place, Found]:
        """The task of a cluster's worker."""
        first = self.problems[0]
        geometry = self.geometry(Geometries(data))
        contests = contests_of(first, data_for(first, data), geometry, [splits[fold]])
        found = side_by_side(
            lambda contest: list(self.follow(data, geometry, contest, deadline)),
            contests,
        )
        return {(fold, c.pair): each for c, each in zip(contests, found, strict=True)}


@dataclass(eq=False)
class _Progress:
    """What is known of a chain until all its contests have ended."""

    cells: list[Cell]
    chain: _Chain
    geometry: FeatureSpace | None = None
    found: dict[Place, Found] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)


class Sweep:
    """Fills `trials`, and `failures` for the cells that have no solution in a fold."""

    def __init__(
        self,
        data: Data,
        splits: list[Split],
        cells: list[Cell],
        scoring: Scoring,
        by_vote: bool,
        tol: float,
        journal: Journal,
    ) -> None:
        self.data, self.scoring, self.journal = data, scoring, journal
        self.folds, self.lock = len(splits), Lock()
        self.trials: dict[Cell, Trial] = {}
        self.failures: dict[Cell, NoSolutionError] = {}
        first = cells[0].problem
        own = data_for(first, data)
        self.contests = contests_of(first, own, feature_space_of(first, own), splits)
        alike: dict[Any, list[Cell]] = {}
        for cell in sorted(cells, key=lambda cell: -cell.problem._penalties.ridge):
            alike.setdefault(_geometry_key(cell.problem), []).append(cell)
        self.chains = [
            _Progress(each, _Chain([cell.problem for cell in each], by_vote, tol))
            for each in alike.values()
        ]

    def run(self, deadline: float, cluster: Cluster | None) -> None:
        """Threads take one contest of one chain at a time, and workers one fold."""
        if cluster is None:
            follow = partial(self._follow, Geometries(self.data), deadline)
            side_by_side(follow, list(product(self.chains, self.contests)))
            return
        owners = list(product(self.chains, range(self.folds)))
        tasks = [partial(progress.chain.in_fold, fold) for progress, fold in owners]
        for number, found in cluster.finished(tasks, deadline):
            self._report(owners[number][0], found)

    def _follow(
        self,
        geometries: Geometries,
        deadline: float,
        task: tuple[_Progress, BinarySubproblem],
    ) -> None:
        progress, contest = task
        with progress.lock:
            geometry = progress.geometry or progress.chain.geometry(geometries)
            progress.geometry = geometry
        found = list(progress.chain.follow(self.data, geometry, contest, deadline))
        self._report(progress, {contest.place: found})

    def _report(self, progress: _Progress, found: dict[Place, Found]) -> None:
        with self.lock:
            progress.found |= found
            if len(progress.found) == len(self.contests):
                self._judge(progress)
                progress.geometry, progress.found = None, {}

    def _judge(self, progress: _Progress) -> None:
        contests = sorted(self.contests, key=lambda contest: contest.place)
        for k, cell in enumerate(progress.cells):
            score, decisions = Mean(math.nan, math.nan), []
            for contest in contests:
                found = progress.found[contest.place][k]
                if isinstance(found, NoSolutionError):
                    self.failures[cell] = found
                else:
                    decisions.append((contest, found))
            if cell not in self.failures:
                score = self.scoring.of(cell.problem, decisions)
            self.trials[cell] = self.journal.add(cell.params, score)


def _with_unit_ridge(problem: Problem) -> Problem:
    ridges = {s.path: 1.0 for s in slots_of(problem) if isinstance(s.owner, L2)}
    return with_changes(problem, ridges)


def _geometry_key(problem: Problem) -> Any:
    """Explicit features are centred unless the bias has a price."""
    penalties = problem._penalties
    priced = bool(penalties.bias_cost or penalties.bias_penalty)
    return problem.operator.kernel, penalties.subspace, priced
