"""From the decisions of a primal iterate to multipliers that are dual feasible."""

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.smo.start import Paired


def respond(terms: ScalarTerms, t: Array) -> tuple[Array, GeneralizedHessian]:
    """−ℓ'(t) and ℓ''(t)."""
    zero = np.zeros(len(t))
    return terms.respond(t, zero, zero)


def feasible(form: DualForm, alpha: Array, H: GeneralizedHessian) -> Array:
    """α with Eᵀα = h restored on the free terms, and on others if need be."""
    alpha = rebalanced(form, np.nan_to_num(alpha, posinf=1e100, neginf=-1e100), H)
    missing = np.abs(form.totals(alpha) - form.h).max(initial=0.0)
    if form.groups is None or missing <= 1e-12 * np.abs(alpha).sum():
        return alpha
    paired = Paired.of(form)
    return paired.own(paired.feasible(Solution(alpha)))
