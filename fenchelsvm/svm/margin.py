"""Training NuSVC, whose decisions are divided by the margin 1 − ρ.

α and that quotient do not depend on λ, while the margin is proportional to 1/λ. So
each pair of classes is solved at a λ that brings its margin near 1, where neither
the subtraction nor the division loses accuracy.
"""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from fenchelsvm.duality.lower import Sample
from fenchelsvm.errors import NoSolutionError
from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.training import Fit, Start, Trainer
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.regularizers import L2
from fenchelsvm.svm.inputs import Labels

ROUNDS = 16
SPARED_ROWS = 2
SLIGHTLY_LESS = 1 - 1e-15  # a nu at its limit is feasible, whatever rounding says
FIRST_GUESS = 0.005  # of the largest λ·margin that the budget and the kernel allow
LARGEST_CUT = 1e-4  # of λ in one round
# λ times the margin is a sum of kernel values with the total weight nu·S. It is told
# from zero down to this share of such a sum; explicit features leave more digits.
SMALLEST_MARGIN, SMALLEST_EXPLICIT_MARGIN = 1e-13, 1e-18


class MarginTrainer(Trainer):
    """Its certificates have the violation after the division."""

    def fit(self, sample: Sample, start: Start | None = None) -> Fit:
        penalties, total = self.problem._penalties, float(sample.weights.sum())
        assert penalties.budget is not None
        nu = penalties.budget.nu
        if _limits(sample.y > 0, sample.weights)[0] < SLIGHTLY_LESS * nu:
            unbudgeted = self.problem.replace(regularizer=L2(penalties.ridge))
            return Trainer(unbudgeted, self.solver, self.monitor).fit(sample, start)
        fit = self._fit_with_margin(sample, start, nu)
        stretch = fit.lowering.form.lam / penalties.ridge
        certificate = _stretched(fit.certificate, nu * total, stretch, 1 - fit.rho)
        return replace(fit, certificate=certificate)

    def _fit_with_margin(self, sample: Sample, start: Start | None, nu: float) -> Fit:
        size = float(np.abs(sample.points.diagonal()).mean()) or 1.0
        budget, tol = nu * float(sample.weights.sum()), self.monitor.tol
        is_explicit = isinstance(sample.points, Features)
        share = SMALLEST_EXPLICIT_MARGIN if is_explicit else SMALLEST_MARGIN
        lam, floor, steps = FIRST_GUESS * size * budget, share * size * budget, 0
        for _ in range(ROUNDS):
            fit = self.fit_at(sample, lam, start, tol)
            steps, start = steps + fit.solution.steps, Start(fit.alpha)
            # An indefinite kernel can make the margin negative; LIBSVM divides by it.
            margin = 1 - fit.rho if sample.is_convex else abs(1 - fit.rho)
            violation = fit.certificate.violation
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


def _stretched(
    certificate: Certificate, budget: float, factor: float, margin: float
) -> Certificate:
    """The certificate at λ/factor: all of the objective but nu·S scales with 1/λ."""
    return Certificate(
        budget + factor * (certificate.primal - budget),
        budget + factor * (certificate.dual - budget),
        factor * certificate.gap,
        certificate.violation / abs(margin) if margin else np.inf,
        factor * certificate.distance,
    )


def margins(model: Model) -> Array:
    """For each pair of classes, what its decisions are to be divided by."""
    margin = 1 - np.atleast_1d(model.rho)
    is_cut_short = (margin < 0) & (model.status == "max_steps")
    return np.where((margin == 0) | is_cut_short, 1.0, margin)


def _limits(ranks: Array, weights: Array) -> Array:
    """The largest nu of each pair: twice the share of its rarer class."""
    totals = np.bincount(ranks, weights)
    rarer, both = np.minimum.outer(totals, totals), np.add.outer(totals, totals)
    return (2 * rarer / both)[~np.tri(len(totals), dtype=bool)]


def check_nu(nu: float, labels: Labels) -> None:
    """Refuse an infeasible nu, or warn that some pairs must do without it.

    A budget that cannot be spent binds nothing, and leaves SVC's problem. That is
    accepted if `class_weight` is the cause, which scikit-learn's NuSVC ignores. So it
    is if nu suits other pairs and no class lacks more than a row or two, as happens
    by chance to resamples of a small table.
    """
    limits = _limits(labels.ranks, labels.weights)
    failing = np.count_nonzero(limits < SLIGHTLY_LESS * nu)
    if not failing:
        return
    remedy = f"Lower nu to at most {limits.min():.4g}, twice the rarer class's share"
    weights = labels.sample_weights * (labels.weights > 0)
    totals = np.bincount(labels.ranks, weights)
    lacking = totals.max() * nu / (2 - nu) - totals.min()
    one_row = min(1.0, weights[weights > 0].min())
    suits_none = _limits(labels.ranks, weights).max() < SLIGHTLY_LESS * nu
    if suits_none or lacking > SPARED_ROWS * one_row:
        raise NoSolutionError(f"the specified nu is infeasible: {nu:g}. {remedy}")
    warnings.warn(
        f"nu = {nu:g} is infeasible for {failing} of {len(limits)} pairs of classes, "
        f"which are trained as by SVC(C=1) instead. {remedy}",
        stacklevel=4,
    )
