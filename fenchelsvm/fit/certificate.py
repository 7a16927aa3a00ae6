"""The certificate of optimality, which the library computes and no solver supplies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fenchelsvm.duality.optimality import PrimalDualPoint

ROUNDING = 1e-14  # of the objective values, relative


@dataclass(frozen=True)
class Certificate:
    """The optimal value lies between `dual` and `primal`, which are `gap` apart.

    `violation` measures the optimality conditions in float64 on all samples, and is
    what `tol` bounds. `distance` bounds ‖w − w*‖. Under a kernel that is not positive
    semidefinite there is no lower bound, so `dual` is −∞.
    """

    primal: float
    dual: float
    gap: float
    violation: float
    distance: float = math.inf

    def __str__(self) -> str:
        return (
            f"primal {self.primal:.10g}, dual {self.dual:.10g}, gap {self.gap:.2e}, "
            f"violation {self.violation:.2e}"
        )


def certify(checked: PrimalDualPoint, tol: float) -> Certificate:
    form = checked.form
    slack = max(tol, 1e-12)
    primal, dual = checked.primal(slack), checked.dual if form.is_convex else -math.inf
    gap = primal - dual if math.isfinite(primal) else math.inf
    # A constraint that is met only within tol can take the primal below the optimum.
    excess = min(checked.violation, slack) * form.scale * np.abs(checked.alpha).sum()
    blur = ROUNDING * (
        abs(primal) + float(np.abs(checked.alpha * checked.decisions).sum())
    )
    gap = 0.0 if -(excess + blur) <= gap < 0 else gap
    bound = abs(gap) + blur + (excess if form.terms.has_constraints else 0.0)
    distance = math.sqrt(bound / form.lam) if form.lam else math.inf
    return Certificate(primal, dual, gap, checked.violation, distance)


def rescaled(certificate: Certificate, factor: float) -> Certificate:
    """The certificate of `factor` times the objective."""
    return replace(
        certificate,
        primal=factor * certificate.primal,
        dual=factor * certificate.dual,
        gap=factor * certificate.gap,
    )


def combined(parts: Sequence[Certificate]) -> Certificate:
    """The certificate of the sum of independent problems."""
    return Certificate(
        sum(part.primal for part in parts),
        sum(part.dual for part in parts),
        sum(part.gap for part in parts),
        max(part.violation for part in parts),
        math.hypot(*(part.distance for part in parts)),
    )
