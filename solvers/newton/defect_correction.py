"""A smooth loss with a kernel: solve a model of low rank, and correct its defects.

The optimum has β = α, the terms' response to the decisions Qβ/λ + Eb. Each step is
Newton's for the residual z = β − α, but with the model K in place of Q/λ:

    (I + HK)·Δβ + HE·Δb = −z,   Eᵀ(β + Δβ) = h

One product with Q gives its true effect, and the latest steps are combined to leave the
least z to first order. So no product is spent on a linear system that is then dropped.
The response is a proximal step from β, which decisions that overshoot do not throw far.
The run ends when the violation is within tol, and is stalled when PATIENCE steps have
not halved z.

D. G. Anderson, Journal of the ACM 12 (1965); S. Eisenstat, H. Elman and M. Schultz,
SIAM Journal on Numerical Analysis 20 (1983).
"""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fenchelsvm.duality.form import DualForm, Solution, Status
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.stop import OutOfTimeError, Stop
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.points import SINGLE_ROUNDING
from fenchelsvm.solvers.newton.equalities import balancing_offsets, feasible
from fenchelsvm.solvers.newton.isotropic import suits_isotropic
from fenchelsvm.solvers.newton.low_rank import is_quadratic
from fenchelsvm.solvers.newton.low_rank_model import LowRankModel
from fenchelsvm.solvers.newton.proposals import rebalanced
from fenchelsvm.solvers.newton.system import KernelMatrix
from fenchelsvm.solvers.newton.term_space import SINGLE_CONDITION
from fenchelsvm.solvers.newton.term_systems import term_systems

FEW_ENTRIES, FEW_IF_QUADRATIC = 500, 2000  # are quicker factored
MEMORY, PATIENCE, HALVINGS = 10, 15, 8  # steps
SLACK = 1e-10  # a proximal term, over the terms' own size, that keeps α in their domain
MARGIN = 0.8  # of tol, which leaves room for the rounding of the steps
FALL = 0.3  # at most this share of the first curvature is left at a stiff optimum
DRIFTS = 30  # a drift that tol cannot bear is removed at this multiple of it

Step = tuple[Array, Array, Array]
"""β, its scores and the offsets; or changes of them."""


def suits_correction(form: DualForm) -> bool:
    """Where few terms are curved, plain Newton is better."""
    terms = form.terms
    if isinstance(form.points, Features) or suits_isotropic(form):
        return False
    is_dense = terms.is_dense if isinstance(terms, ScalarTerms) else terms.is_smooth
    is_one_system = form.outputs == 1 and is_quadratic(terms)
    is_large = len(form) > (FEW_IF_QUADRATIC if is_one_system else FEW_ENTRIES)
    is_apt = is_dense and is_large and terms.is_pointwise(form.outputs)
    return is_apt and bool(form.diagonal.any())


class _Point:
    """An iterate, and the terms' proximal step from it."""

    def __init__(self, form: DualForm, at: Step, firmness: Array) -> None:
        self.form, (self.beta, self.scores, self.offsets) = form, at
        self.t = self.scores + form.lift(self.offsets)
        self.alpha, self.damped = form.terms.respond(self.t, self.beta, firmness)
        self.z = self.beta - self.alpha
        self.size = float(np.linalg.norm(self.z))

    @cached_property
    def candidate(self) -> tuple[Array, float]:
        """β and its violation; with α in the rows where no score can tell them apart.

        That gives tiny multipliers the relative accuracy which their decisions need.
        """
        form, beta = self.form, self.form.terms.project(self.beta)
        distances, errors = (
            each.reshape(-1, form.outputs).max(axis=1)
            for each in (form.terms.distances(beta, self.t), np.abs(self.z))
        )
        order, reach = np.argsort(-distances), form.diagonal.max() / form.lam
        # Replacing the k worst rows leaves the next, and moves all scores by this much.
        totals = np.r_[distances[order], 0] + reach * np.r_[0, np.cumsum(errors[order])]
        rows, found = order[: totals.argmin()], form.columns(beta)
        found[rows] = form.columns(self.alpha)[rows]
        return found.ravel(), 2 * float(totals.min()) / form.scale


class DefectCorrection:
    """One run, which is steered in float32 where that is enough."""

    def __init__(self, form: DualForm, stop: Stop, start: Solution | None) -> None:
        self.form, self.stop, self.is_warm = form, stop, start is not None
        sigma = form.terms.magnitudes(form.scale) / form.scale
        self.q, self.steps, self.drift = SLACK / sigma, 0, 0.0
        self.reach = float(form.diagonal.max()) / form.lam  # of a unit multiplier
        self.firmness = self.q + (form.diagonal.clip(0) / form.lam).repeat(form.outputs)
        beta = np.zeros(len(form)) if start is None else start.alpha
        scores = form.scores(beta)
        respond = partial(form.terms.respond, centre=beta, q=self.q)
        offsets = balancing_offsets(form, respond, scores, sigma)[0]
        self.point = _Point(form, (beta, scores, offsets), self.firmness)
        self.H = respond(self.point.t)[1]
        is_mild = self.H.entries.sum() * self.reach <= SINGLE_CONDITION / FALL
        self.matrix = KernelMatrix(form.points.single() if is_mild else form.points)
        self.model = LowRankModel(form, self.matrix, self.q, stop)
        term_systems(form, True, stop.deadline).offered = self.model.kernel

    def run(self) -> Solution:
        try:
            with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
                if not self.is_warm:
                    beta, offsets = self.model.optimum(self.H, self.point.offsets)
                    at = beta, self._times(beta), offsets
                    self.point = _Point(self.form, at, self.firmness)
                return self._correct()
        except OutOfTimeError:
            return self._solution("time_limit")

    def _solution(self, status: Status = "optimal") -> Solution:
        alpha = feasible(self.form, self.form.terms.project(self.point.beta))
        return Solution(alpha, self.point.offsets, status=status, steps=self.steps)

    def _times(self, change: Array) -> Array:
        rounding = SINGLE_ROUNDING * (self.matrix.points.dtype != np.float64)
        error = rounding * self.reach * np.linalg.norm(change) / self.form.scale
        self.steps, self.drift = self.steps + 1, float(np.hypot(self.drift, error))
        return self.matrix.times(self.form.columns(change)).ravel() / self.form.lam

    def _correct(self) -> Solution:
        form, tol, history = self.form, self.stop.tol, deque[Step](maxlen=MEMORY)
        least, idle, checked = np.inf, 0, np.inf
        while True:
            alpha, violation = self.point.candidate
            if violation <= max(MARGIN * tol, DRIFTS * self.drift * (self.drift > tol)):
                alpha = rebalanced(form, alpha, self.point.damped)
                found = Solution(alpha, self.point.offsets, steps=self.steps)
                true = assess(form, found)
                if true.violation <= tol:
                    return found
                if not true.violation < checked / 2:
                    return replace(found, status="stalled")
                at = alpha, true.scores, self.point.offsets
                self.point, self.drift = _Point(form, at, self.firmness), 0.0
                checked, least = true.violation, np.inf
            size = self.point.size
            least, idle = (size, 0) if size < least / 2 else (least, idle + 1)
            if status := self.stop.check(
                self.steps, violation, len(form), self._solution
            ):
                return self._solution(status)
            if idle > PATIENCE or not self._advance(history):
                return self._solution("stalled")

    def _direction(self) -> Step:
        """The terms are linearised where the proximal step has met their graph."""
        form, point = self.form, self.point
        t = point.t - self.firmness * point.z
        H = form.terms.respond(t, point.alpha, self.q)[1]
        if not self.model.kernel.rank:
            self.model.grow(H)
        self.model.linearise(t, point.alpha, H)
        z = point.z + H.times(self.firmness * point.z)
        change, offsets = self.model.solve(z, form.totals(point.beta) - form.h)
        return change, self._times(change), offsets

    def _advance(self, history: deque[Step]) -> bool:
        """Take the best blend of a new direction and the last steps, if z falls."""
        form, point = self.form, self.point
        history.appendleft(self._direction())
        effects = np.array(
            [
                change
                + point.damped.times(scores + form.lift(b) - self.firmness * change)
                for change, scores, b in history
            ]
        )
        gram = effects @ effects.T
        if not np.isfinite(gram).all():
            return False
        scale = 1 / np.sqrt(np.diagonal(gram) + 1e-300)
        scaled = gram * scale * scale[:, None], scale * (effects @ point.z)
        shares = -scale * np.linalg.lstsq(*scaled, rcond=1e-12)[0]
        change, scores, b = (
            shares @ np.array(each) for each in zip(*history, strict=True)
        )
        for length in 0.5 ** np.arange(HALVINGS):
            history[0] = step = length * change, length * scores, length * b
            at = point.beta + step[0], point.scores + step[1], point.offsets + step[2]
            if (reached := _Point(form, at, self.firmness)).size < point.size:
                self.point = reached
                return True
        return False
