"""Training NuSVC, whose decisions are divided by the margin 1 − ρ.

α and that quotient do not depend on λ, while the margin is proportional to 1/λ. So
each pair of classes is solved at a λ that keeps its margin well above 0, where
neither the subtraction nor the division loses accuracy. That λ is at most LIBSVM's,
which is 1, so that `tol` is never looser than there.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fenchelsvm.errors import NoSolutionError
from fenchelsvm.fit.certificate import Certificate, rescaled
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.training import Fit, Start, Trainer
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.binding import Sample
from fenchelsvm.model.regularizers import NuBudget
from fenchelsvm.svm.inputs import Labels

ROUNDS = 16
SLIGHTLY_LESS = 1 - 1e-15  # a nu at its limit is feasible, whatever rounding says
FIRST_GUESS = (
    1e-7,
    0.005,
)  # of the largest λ·margin that the budget and the kernel allow
CLEAR = 0.02  # a margin above this needs no other λ, but only a smaller violation
LARGEST_CUT = 1e-4  # of λ in one round
# λ times the margin is a sum of kernel values with the total weight nu·S. It is told
# from zero down to this share of such a sum; explicit features leave more digits.
SMALLEST_MARGIN, SMALLEST_EXPLICIT_MARGIN = 1e-13, 1e-18


class MarginTrainer(Trainer):
    """Its certificates have the violation after the division."""

    def fit(self, sample: Sample, start: Start | None = None) -> Fit:
        budget, total = self.problem._part(NuBudget), sample.total_weight
        assert budget is not None
        nu = budget.nu
        fit = self._fit_with_margin(sample, start, nu)
        stretch = fit.lowering.form.lam / self.problem._ridge
        certificate = _stretched(fit, nu * total, stretch)
        return replace(fit, certificate=certificate)

    def margins(self, rho: Array) -> Array:
        return 1 - rho

    def _fit_with_margin(self, sample: Sample, start: Start | None, nu: float) -> Fit:
        size = float(np.abs(sample.points.diagonal()).mean()) or 1.0
        budget, tol = nu * float(sample.weights.sum()), self.monitor.tol
        is_explicit = isinstance(sample.points, Features)
        share = SMALLEST_EXPLICIT_MARGIN if is_explicit else SMALLEST_MARGIN
        lam = float(np.clip(1.0, *np.multiply(FIRST_GUESS, size * budget)))
        floor, steps = share * size * budget, 0
        for _ in range(ROUNDS):
            fit = self.fit_at(sample, lam, start, tol)
            if fit.checked.violation > tol * (margin := 1 - fit.rho) > tol * CLEAR:
                steps += fit.solution.steps  # the same form still knows its scores
                fit = self._solve(fit.lowering, fit.as_start(), 0.9 * tol * margin)
            steps, start = steps + fit.solution.steps, Start(fit.alpha)
            # An indefinite kernel can make the margin negative; LIBSVM divides by it.
            margin = 1 - fit.rho if sample.is_convex else abs(1 - fit.rho)
            violation = fit.checked.violation
            is_sharp = violation <= tol * margin or margin >= 1 > violation / margin
            if fit.solution.status == "max_steps" or (
                is_sharp and margin * lam > floor
            ):
                return replace(fit, solution=replace(fit.solution, steps=steps))
            if lam * max(margin, min(violation, 1.0)) <= floor:
                break
            # A margin below the violation is noise, and only bounded by it.
            lam *= max(min(margin, 1.0) / 2, min(violation, 1.0) / 8, LARGEST_CUT)
        raise NoSolutionError(
            f"nu = {nu:g} is too small for these data: the classes overlap by more "
            "than that share, so the margin is zero and there is no decision function. "
            "Raise nu, or use SVC"
        )


def _stretched(fit: Fit, budget: float, factor: float) -> Certificate:
    """The certificate at λ/factor: all of the objective but nu·S scales with 1/λ."""
    found, margin = fit.certificate, abs(1 - fit.rho)
    return replace(
        rescaled(found, factor),
        primal=budget + factor * (found.primal - budget),
        dual=budget + factor * (found.dual - budget),
        violation=fit.checked.violation / margin if margin else np.inf,
        distance=factor * found.distance,
    )


def margins(model: Model) -> Array:
    """For each pair of classes, what its decisions are to be divided by."""
    margin = 1 - np.atleast_1d(model.rho)
    is_cut_short = (margin < 0) & (model.status == "max_steps")
    return np.where((margin == 0) | is_cut_short, 1.0, margin)


def check_nu(nu: float, labels: Labels) -> None:
    """Refuse a nu above twice the rarer class's share of the weight in some pair."""
    totals = np.bincount(labels.ranks, labels.weights)
    limit = 2 * totals.min() / (totals.min() + totals.max())
    if limit < SLIGHTLY_LESS * nu:
        is_plain = np.array_equal(labels.weights, labels.sample_weights)
        raise NoSolutionError(
            f"the specified nu is infeasible: {nu:g}. Lower nu to at most {limit:.4g}, "
            "twice the rarer class's share"
            + ("" if is_plain else " once class_weight is applied")
        )
