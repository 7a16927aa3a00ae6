"""The method of multipliers on losses with kinks, under a penalty on w.

    α ← argmin  dual(α) + Σ_i q_i·(α_i − c_i)²/2,   then c ← α

The proximal term makes the losses smooth, so each round is a warm run of the proximal
Newton method, which treats the penalty exactly (Rockafellar, 1976). For piecewise
linear problems the rounds end at the optimum. The first q is so large that the penalty
is a strong one for the smoothed losses, and q falls from round to round. The method
ends when the certificate's own violation is within tol.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.multiclass import BalancedTerms
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import Stop
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.solvers.linear.penalty import Regularized
from fenchelsvm.solvers.linear.proximal_newton import ProximalNewton
from fenchelsvm.solvers.linear.smooth import SmoothLosses

FIRST_PULL = 0.1  # the penalty of the first round, over the largest pull
SOFTENING, SOFTEST = 0.3, 1e-4  # of q in a round, and in all
INNER, FINEST = 0.01, 1e-13  # the tolerance of a round over the last violation; least
MAX_ROUNDS, PATIENCE = 60, 8


def smoothed_rounds(
    form: DualForm,
    problem: Regularized,
    features: MatrixFeatures,
    stop: Stop,
    start: Solution | None,
) -> Solution | None:
    """None unless the losses are finite, and are scalar or multi-class hinges."""
    data, terms = problem.data, problem.data.terms
    is_known = all(
        isinstance(part, ScalarTerms | BalancedTerms) for part in terms.summands
    )
    if not is_known or terms.has_constraints:
        return None
    sizes = terms.magnitudes(form.scale)
    first = form.scale / np.where(sizes > 0, sizes, 1.0)
    first *= _weakness(problem, first)
    centre = np.zeros(len(terms)) if start is None else start.alpha[: len(terms)]
    found, steps, share = start, 0, 1.0
    violation, least, idle = 1.0, np.inf, 0
    for _ in range(MAX_ROUNDS):
        # Multipliers that creep are only set right by an exact round.
        tol = max(INNER ** (1 + idle) * violation, FINEST) if violation < 0.1 else INNER
        losses = SmoothLosses(data, (centre, share * first))
        stage = replace(stop.after(steps), tol=tol)
        found = ProximalNewton(form, problem, features, losses, stage, found).run()
        steps, violation = steps + found.steps, assess(form, found).violation
        if violation <= stop.tol:
            return replace(found, status="optimal", steps=steps)
        if found.status not in ("optimal", "stalled"):
            return replace(found, steps=steps)
        is_slow = not violation < least / 2 and (violation < 0.1 or share == SOFTEST)
        least, idle = (least, idle + 1) if is_slow else (violation, 0)
        if idle > PATIENCE or not np.isfinite(violation):
            break
        centre, share = found.alpha[: len(terms)], max(SOFTENING * share, SOFTEST)
    return found and replace(found, status="stalled", steps=steps)


def _weakness(problem: Regularized, q: Array) -> float:
    """By what factor the penalty falls short of a strong one, at w = 0."""
    data, zero = problem.data, np.zeros(len(q))
    alpha = data.terms.respond(zero, zero, q)[0]
    alpha -= data.lift(np.linalg.lstsq(data.E, data.columns(alpha))[0].ravel())
    pull = data.points.adjoint(data.columns(alpha)).ravel()  # type: ignore[attr-defined]
    overloads = problem.penalty.overloads(pull[problem.order])
    return max(FIRST_PULL * overloads.max(initial=0.0), 1.0)
