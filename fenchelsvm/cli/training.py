"""`fenchelsvm train` and `fenchelsvm tune`."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

import fenchelsvm as fs
from fenchelsvm.cli.console import advise, note, show
from fenchelsvm.cli.files import check_output, rows_of, training_data
from fenchelsvm.cli.naming import Naming, split_assignment
from fenchelsvm.cli.options import FormOptions, ProblemOptions, ReadOptions, RunOptions
from fenchelsvm.fit.model import Model
from fenchelsvm.io.problem_data import problem_to_data
from fenchelsvm.io.training import TrainingData
from fenchelsvm.model.problem import Problem

FOLDS = 5
FOLD_TOL = 1e-3
_COST = "C", "c"
_RMSE = "neg_root_mean_squared_error"


@dataclass
class _Summary:
    """The result as lines for a person, and as facts for a program."""

    data: TrainingData
    began: float = field(default_factory=monotonic)
    lines: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def add(self, line: str, **facts: Any) -> None:
        self.lines.append(line)
        self.facts |= facts

    def add_score(self, score: float, folds: int, remark: str = "") -> None:
        if math.isnan(score):
            note("The cross-validation did not finish, so there is no score.")
            return
        if self.data.task == "regression":
            metric, score, text = "rmse", -score, f"RMSE {-score:.4g}"
        else:
            metric, text = "accuracy", f"accuracy {score:.2%}"
            text += " on pairs" * (self.data.task == "ranking")
        line = f"Cross-validation in {folds} folds: {text}{remark}"
        self.add(line, cross_validation={"folds": folds, metric: score})

    def finish(self, model: Model, output: Path | None, as_json: bool) -> None:
        """Save the model, and show everything."""
        data, seconds = self.data, monotonic() - self.began
        if output is not None:
            model.with_encoder(data.encoder).save(output)
        (rows, width), support = data.X.shape, len(model.support)
        lines = [
            f"{data.task.title()} on {rows:,} rows and {width:,} features, by "
            f"{model.solver} in {seconds:.2f} s, with {support:,} support vectors",
            repr(model.problem),
            *self.lines,
            f"Certificate ({model.status}): {model.certificate}",
            f"Wrote {output}" if output else "Give -o MODEL to keep the model",
        ]
        facts = {
            "model": output,
            "task": data.task,
            "rows": rows,
            "features": width,
            "classes": None
            if model.classes is None
            else data.encoder.spell(model.classes),
            "problem": problem_to_data(model.problem),
            **self.facts,
            "solver": model.solver,
            "seconds": seconds,
            "support_vectors": support,
            "status": model.status,
            "certificate": asdict(model.certificate),
            "notes": data.notes,
        }
        show("\n".join(lines), facts, as_json)


def train(
    path: Path,
    output: Path,
    named: ProblemOptions,
    reading: ReadOptions,
    form: FormOptions,
    run: RunOptions,
    solver: str,
    folds: int | None,
    as_json: bool,
) -> None:
    check_output(output, path, named.problem)
    naming = Naming(named)
    data = training_data(path, reading, form, naming)
    problem, summary = naming.problem(data), _Summary(data)
    if folds:
        note(f"Cross-validating in {folds} folds...")
        summary.add_score(_cross_validated(problem, data, folds, run), folds)
    note(f"Training on {data.X.shape[0]:,} rows...")
    model = fs.solve(problem, **rows_of(data), solver=solver, **asdict(run))
    summary.finish(model, output, as_json)


def _searched(
    problem: Problem, data: TrainingData, values: Any, folds: int, **options: Any
) -> Any:
    scoring = _RMSE if data.task == "regression" else "accuracy"
    given = rows_of(data) | {"groups": data.groups, "scoring": scoring}
    return fs.grid(problem, params=values, cv=folds, **given, **options)


def _cross_validated(
    problem: Problem, data: TrainingData, folds: int, run: RunOptions
) -> float:
    """A grid of one cell, whose final fit is not needed and so is made roughly."""
    options = asdict(run) | {"tol": 0.1, "fold_tol": FOLD_TOL}
    cell = {"loss": [problem.loss]}
    return float(_searched(problem, data, cell, folds, **options).score)


def tune(
    path: Path,
    output: Path | None,
    named: ProblemOptions,
    reading: ReadOptions,
    form: FormOptions,
    run: RunOptions,
    vary: list[str],
    grid: list[str],
    folds: int | None,
    as_json: bool,
) -> None:
    check_output(output, path, named.problem)
    if vary and grid:
        raise ValueError("give --vary or --grid, not both")
    values, naming = _grid_values(grid), Naming(named)
    names = [name.strip() for each in vary for name in each.split(",")]
    names = ["lam" if name in _COST else name for name in names]
    start = {k: v for k, v in naming.values.items() if k in (names or ["lam", "gamma"])}
    data = training_data(path, reading, form, naming)
    problem, summary = naming.problem(data), _Summary(data)
    folds = folds or _folds_for(data)
    note(f"Tuning on {data.X.shape[0]:,} rows in {folds} folds...")
    if values:
        found = _searched(problem, data, values, folds, **asdict(run))
    else:
        given = rows_of(data) | {"groups": data.groups, "start": start or None}
        found = fs.tune(problem, params=names or None, cv=folds, **given, **asdict(run))
    for text in found.notes:
        advise(text)
    summary.add(
        f"The best of {len(found.history)} settings: {str(found).splitlines()[0]}",
        params=found.params,
        settings=len(found.history),
        search=found.status,
    )
    remark = " (on the folds that chose the setting)"
    if values:
        summary.add_score(found.score, folds, remark)
    elif found.status != "time_limit" and "class_weight" not in found.params:
        score = _cross_validated(found.model.problem, data, folds, run)
        summary.add_score(score, folds, remark)
    summary.finish(found.model, output, as_json)


def _grid_values(grid: list[str]) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for text in grid:
        name, numbers = split_assignment(text, "--grid")
        if name in _COST:
            if not all(each > 0 for each in numbers):
                raise ValueError(f"--grid {text}: each C must be positive")
            name, numbers = "lam", [1 / each for each in numbers]
        values.setdefault(name, []).extend(numbers)
    return values


def _folds_for(data: TrainingData) -> int:
    """Each fold needs a row of each class, and a group of its own."""
    most = [FOLDS, data.X.shape[0]]
    if data.y is not None and data.task == "classification":
        most.append(int(np.unique(data.y, return_counts=True)[1].min()))
    if data.groups is not None:
        most.append(len(np.unique(data.groups)))
    return max(2, min(most))
