"""What a search returns, and the record and progress bar that it keeps on the way."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.monitor import BAR_AFTER_SECONDS, Monitor
from fenchelsvm.fit.solve import solve_checked
from fenchelsvm.fit.summary import summary
from fenchelsvm.fit.training import Trainer
from fenchelsvm.model.problem import Problem
from fenchelsvm.solvers.registry import find
from fenchelsvm.tuning.losses import Mean


@dataclass(frozen=True)
class Trial:
    """One cross-validated setting. `error` is the standard error of `score`."""

    params: dict[str, Any]
    score: float
    error: float
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `fenchelsvm.tune` and `fenchelsvm.grid` return.

    `model` is trained on all rows with the best `params`. `score` is their
    cross-validated `metric`, and `history` holds a `Trial` for each setting tried.
    `status` is "finished", "time_limit" or "max_evaluations". `notes` say what else
    one should know, such as that a smoothed loss stood in for the declared one.
    """

    model: Model
    params: dict[str, Any]
    score: float
    metric: str
    history: tuple[Trial, ...]
    status: str
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Tuning({_listed(self.params)}, score={self.score:.4g}, {self.status})"

    def __str__(self) -> str:
        tried = f"the best of {len(self.history)} settings"
        summary = f"cross-validated {self.metric}: {self.score:.4g}, {tried}"
        return "\n".join([_listed(self.params), summary, *self.notes])

    def _repr_html_(self) -> str:
        facts = {name: _shown(value) for name, value in self.params.items()}
        facts["cross-validated score"] = f"{self.score:.4g}, by {self.metric}"
        facts["settings tried"] = str(len(self.history))
        notes = {"notes": " ".join(self.notes) or None}
        return summary(f"Tuning: {self.status}", {**facts, **notes})


def _listed(params: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_shown(value)}" for name, value in params.items())


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {_shown(v)}" for k, v in value.items()) + "}"
    if isinstance(value, np.ndarray):
        each: Any = {"float": _shown}
        return np.array2string(
            value, 10**6, separator=", ", formatter=each, threshold=30
        )
    return f"{value:.4g}" if isinstance(value, float) else repr(value)


class Journal:
    """The trials so far. By default a long search shows a bar, on a terminal."""

    def __init__(self, progress: bool | None, total: int | None = None) -> None:
        self.trials: list[Trial] = []
        self.began, self.meter = monotonic(), None
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        if progress or (progress is None and on_terminal):
            from tqdm import tqdm

            delay = 0 if progress else BAR_AFTER_SECONDS
            self.meter = tqdm(
                desc="tuning", total=total, unit=" settings", leave=False, delay=delay
            )

    def add(self, params: dict[str, Any], score: Mean) -> Trial:
        seconds = monotonic() - self.began
        self.trials.append(Trial(params, score.value, score.error, seconds))
        if self.meter is not None:
            self.meter.set_postfix_str(f"score {score.value:.4g}", refresh=False)
            self.meter.update()
        return self.trials[-1]

    def close(self) -> None:
        if self.meter is not None:
            self.meter.close()


def refitted(problem: Problem, data: Data, tol: float, progress: bool | None) -> Model:
    trainer = Trainer(problem, find("auto"), Monitor(tol, progress=progress))
    return solve_checked(trainer, data, None, None)
