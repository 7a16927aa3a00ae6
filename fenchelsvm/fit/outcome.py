"""What is kept of each convex problem's fit, and what a model says of them all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fenchelsvm.fit.certificate import Certificate, combined
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.model import Record
from fenchelsvm.fit.training import Fit, Trainer


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is kept of one fit. `expansion` is w if that is explicit, else Aᵀα/λ."""

    certificate: Certificate
    status: str
    solver: str
    note: str
    rho: float = 0.0
    lam: float = np.nan
    squared_norm: float = np.nan
    steps: int = 0
    alpha: Any = None
    used: Any = None
    expansion: Any = None
    offsets: Any = None
    decisions: Any = None


def outcome_of(fit: Fit) -> Outcome:
    """Without its arrays."""
    lam, solution = fit.lowering.form.lam, fit.solution
    squared_norm = 2 * fit.checked.ridge / lam if lam else np.nan
    verdict = fit.certificate, fit.status, solution.solver, solution.note
    return Outcome(*verdict, fit.rho, lam, squared_norm, solution.steps)


def record_of(data: Data, decisions: Any, found: list[Outcome]) -> Record:
    return Record(
        y=data.spread(data.y),
        weights=data.spread(data.weights),
        group=None if data.group is None else data.spread(data.group),
        decisions=decisions,
        lam=np.array([each.lam for each in found]),
        squared_norm=np.array([each.squared_norm for each in found]),
        steps=tuple(int(each.steps) for each in found),
    )


def _shortfall(found: Outcome) -> tuple[bool, float]:
    return found.status not in ("optimal", "stationary"), found.certificate.violation


def model_fields(trainer: Trainer, data: Data, found: list[Outcome]) -> dict[str, Any]:
    """Those that every kind of model has."""
    certificate = combined([each.certificate for each in found])
    worst = max(found, key=_shortfall)
    telling = max(found, key=lambda each: len(each.solver))
    return dict(  # noqa: C408
        problem=trainer.problem,
        classes=data.classes,
        n_features=data.X.shape[1],
        feature_names=data.feature_names,
        solver=telling.solver,
        reason=telling.note,
        status=worst.status,
        certificate=certificate,
        history=trainer.monitor.history(certificate, len(data.rows)),
    )
