"""Solving NuSVC's problem so that `tol` holds after the division by the margin.

The quotient does not depend on λ, while the margin 1 − ρ is proportional to 1/λ. So
λ is chosen to bring the margin near 1, where neither the division nor the
subtraction loses accuracy.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

import fenchelsvm as fs
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.svm.fitting import Settings

if TYPE_CHECKING:
    from fenchelsvm.fit.model import Model

SAMPLE_ROWS = 32
ROUNDS = 12
LARGEST_CUT = 1e-4  # of λ in one round, since a margin below the violation is noise
# Margins are sums of kernel values with a total weight of nu·S, and are told from
# zero down to this share of such a sum.
SMALLEST_MARGIN = 1e-13


def margins(model: Model) -> Array:
    """For each pair of classes, what its decisions are to be divided by."""
    margin = 1 - np.atleast_1d(model.rho)
    return np.where(margin > 0, margin, 1.0)


def solve_for_margin(
    settings: Settings, operator: Any, nu: float, X: Matrix, y: Array, weights: Array
) -> Model:
    """A model whose certificate has the violation after the division."""
    spread, aim = _spread(operator.kernel, X, weights), settings.aim(weights)
    lam = spread * float(weights.sum()) / np.count_nonzero(weights)
    floor = SMALLEST_MARGIN * spread * nu * float(weights.sum())
    model, steps = None, 0
    for _ in range(ROUNDS):
        regularizer = fs.L2(lam) + fs.NuBudget(nu, equality=True)
        problem = fs.Problem(regularizer, operator, fs.Hinge())
        model = settings.solve(problem, X, y, weights, model)
        steps = steps + np.array(model._record.steps)
        margin, violation = 1 - float(np.max(model.rho)), model.certificate.violation
        if model.status == "max_steps":
            break
        if margin * lam > floor and (violation <= aim * margin or margin >= 1):
            break
        if lam * max(margin, min(violation, 1.0)) <= floor or lam <= floor:
            raise _no_margin(nu)
        lam *= max(margin / 2, min(violation, 1.0) / 8, LARGEST_CUT)
    assert model is not None
    if margin <= 0 and model.status != "max_steps":
        raise _no_margin(nu)
    violation = violation / margin if margin > 0 else np.inf
    missed = violation > settings.tol and model.status in ("optimal", "stationary")
    model = replace(
        model,
        status="stalled" if missed else model.status,
        certificate=replace(model.certificate, violation=violation),
        _record=replace(model._record, steps=tuple(np.ravel(steps).tolist())),
    )
    return settings.judged(model)


def _no_margin(nu: float) -> Exception:
    return fs.NoSolutionError(
        f"nu = {nu:g} is too small for these data: the classes overlap by more than "
        "that share, so the margin is zero and there is no decision function. Raise "
        "nu, or use SVC"
    )


def _spread(kernel: Any, X: Matrix, weights: Array) -> float:
    """About the variance of the feature vectors."""
    if isinstance(kernel, fs.RBF | fs.Sigmoid):
        return 1.0
    rows = np.flatnonzero(weights)
    rows = rows[:: -(-len(rows) // SAMPLE_ROWS)]
    with np.errstate(all="ignore"):
        if isinstance(kernel, fs.Precomputed):
            K = X[np.ix_(rows, rows)] if X.shape[0] == X.shape[1] else np.zeros((1, 1))
        elif isinstance(kernel, fs.Linear):
            K = kernel(X[rows] - X[np.roll(rows, 1)]) / 2
        else:
            K = kernel(X[rows])
        spread = float(K.diagonal().mean() - K.mean())
    return spread if 0 < spread < np.inf else 1.0
