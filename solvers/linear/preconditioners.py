"""Approximate inverses of the Hessian in (w, b), from the cheapest to the exact one."""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg.blas import dger

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.linalg import Operator
from fenchelsvm.solvers.linear.gram_samples import (
    joint_gram,
    mixed_gram,
    sampled_gram,
    sampled_rows,
)
from fenchelsvm.solvers.linear.plans import Plan, plans
from fenchelsvm.solvers.linear.smooth import SmoothLosses
from fenchelsvm.solvers.newton.factored import Factored, KeptFactor

FIRST_STEPS, QUADRATIC_STEPS = 2, 12  # what the first may cost; and if it can last
CHANGED = 0.15  # a relative change of the curvatures that outdates it
RESCALED, LIFE = 1.0, 12  # the same for a diagonal, and its least life in steps
DIAGONAL_SHARE, OFFSET_SHARE = 0.05, 0.25
ROUGH_SHRINKAGE = 1e6  # of a matrix that is updated; the digits that are left will do
HOPELESS = 4  # if the steps left cost this many plans, that share of one is enough
LAG = 1.5  # times the steps that a mixed sample promises, beyond which it is slow
PROBES, PLAIN_SHARE = 4, 0.2
RENEWALS = 3  # that a run takes unless it is quadratic
WORTH_UPDATING_NS = 30  # for each row of a Gram matrix


class Preconditioner:
    """It maps a flattened matrix of (columns, then offsets) × outputs.

    It is renewed when the steps since the last time have cost as much as that would,
    and the next better plan is taken when all work under this one has. Neither is
    done if the steps that are left promise to cost less.
    """

    def __init__(self, losses: SmoothLosses, step_ns: float, deadline: float) -> None:
        self.losses, self.step_ns, self.deadline = losses, step_ns, deadline
        self.plans = plans(losses.form, 1 if losses.is_quadratic else RENEWALS)
        features, E = losses.form.points, losses.form.E
        assert isinstance(features, Features)
        self.features, self.order = features, features.width + E.shape[1]
        self.kept = KeptFactor(features, E, ROUGH_SHRINKAGE)
        first = (QUADRATIC_STEPS if losses.is_quadratic else FIRST_STEPS) * step_ns
        while len(self.plans) > 1 and self.plans[1].cost_ns <= first:
            if losses.is_quadratic and self.plans[0].rows == self.plans[1].rows:
                break  # rounding costs one more step, which is less than it saves
            del self.plans[0]
        self.curvature, self.since_made, self.since_taken = np.zeros(0), 0.0, 0.0
        self.whiten: Operator | None = None
        self.leverages: Array | None = None
        self.random = np.random.default_rng(0)

    @property
    def is_diagonal(self) -> bool:
        return not self.plans[0].rows

    def _is_updated(self, plan: Plan) -> bool:
        """Whether it is exact, and dear enough to look for the rows that changed."""
        return (
            plan is self.plans[-1]
            and not plan.joint
            and plan.row_ns > WORTH_UPDATING_NS
        )

    def _cost(self, plan: Plan, curvature: Array) -> float:
        rows = min(plan.rows, int(np.count_nonzero(curvature != 0)))
        if self._is_updated(plan) and curvature.shape[1] == 1:
            rows = self.kept.running.work(curvature[:, 0])
        is_drawn = 0 < rows == plan.rows < len(curvature) and not plan.mixed
        return plan.fixed_ns + rows * plan.row_ns + self.step_ns * is_drawn

    def renew(
        self, H: GeneralizedHessian, is_slow: bool, steps_left: float, excess: float
    ) -> bool:
        """Before each step, at `excess` times tol; returns whether it has changed."""
        curvature, (own, *better) = self.losses.curvatures(H, 0.0), self.plans
        if own.mixed and self.losses.form.outputs == 1:  # its pace is known
            is_slow &= steps_left > LAG * own.steps(self.order, excess)
        self.since_made += self.step_ns
        self.since_taken += self.step_ns * is_slow
        if len(self.curvature):
            cost, gain = self._cost(own, curvature), (steps_left - 1) * self.step_ns
            if self._is_corrected(curvature, min(cost, 2 * self.since_made)):
                return True
            is_exact = own.rows == len(curvature) and not better
            is_cheap = cost < self.step_ns / 2 or (is_slow and (is_exact or own.mixed))
            is_young = self.is_diagonal and self.since_made < LIFE * self.step_ns
            change = 0.0 if is_young else self._change(curvature)
            is_outdated = change > (0.0 if is_cheap else CHANGED)
            if self.is_diagonal:
                is_outdated = change > RESCALED
            is_due = is_outdated and cost <= min(self.since_made, gain)
            self.since_taken += cost * (is_due and is_slow)
            # More digits are no help to a matrix that is out of date.
            helps = better and (better[0][:2] != own[:2] or change < CHANGED)
            price = self._cost(better[0], curvature) if helps and is_slow else math.inf
            is_hopeless = self.since_taken > 2 * self.step_ns and not own.mixed
            is_hopeless &= gain > HOPELESS * price
            if min(self.since_taken * (HOPELESS if is_hopeless else 1), gain) >= price:
                self.plans, self.since_taken = better, 0.0
            elif not is_due:
                return False
        if self.plans[0] is not own or not len(self.curvature):
            self._skip_samples(excess)
        self.curvature, self.since_made = curvature, 0.0
        self.times = self._inverse(self.plans[0], curvature)
        return True

    def _is_corrected(self, curvature: Array, most_ns: float) -> bool:
        """Follow the few rows that have crossed a break point, if that is cheap."""
        if curvature.shape[1] > 1 or self.kept.correction_ns(curvature[:, 0]) > most_ns:
            return False
        is_new = (curvature != self.curvature).any()
        if not (is_new and self.kept.corrected(curvature[:, 0])):
            return False
        self.curvature, self.since_made = curvature, 0.0
        return True

    def _skip_samples(self, excess: float) -> None:
        """Under a piecewise quadratic loss, the matrix of all rows is paid for once.

        A sample is worth having only if it is cheaper together with its further steps.
        """
        form, is_quadratic = self.losses.form, self.losses.is_quadratic
        if not isinstance(form.terms, ScalarTerms) or form.terms.is_curved:
            return
        whole = [plan for plan in self.plans if plan.rows == len(form.E)]
        while whole and 0 < (plan := self.plans[0]).rows < len(form.E):
            cost, steps = plan.cost_ns, plan.steps(self.order, excess)
            if plan.mixed and not is_quadratic:
                cost *= RENEWALS
            elif not is_quadratic:
                steps *= 2
            if cost + steps * self.step_ns < whole[0].cost_ns:
                return
            self.plans = self.plans[1:]

    def improve(self) -> bool:
        """Take the next plan at the next step, paid for or not; False at the last."""
        if len(self.plans) == 1:
            return False
        self.plans, self.since_taken, self.curvature = self.plans[1:], 0.0, np.zeros(0)
        return True

    def _change(self, curvature: Array) -> float:
        """About the mean relative change of the Hessian's eigenvalues."""
        weights = 1.0 if self.leverages is None else self.leverages[:, None]
        moved = weights * np.abs(curvature - self.curvature)
        return float(moved.sum() / (weights * curvature).sum())

    def _inverse(self, plan: Plan, curvature: Array) -> Operator:
        form, shared = self.losses.form, self.losses.shared(curvature)
        features, E = self.features, form.E
        mean = (
            curvature
            if shared is None
            else np.maximum(curvature - shared * shared, 0.0)
        )
        mean = np.einsum("ik->i", mean) / form.outputs
        typical = self.losses.typical[:: form.outputs]
        damping = (1e-9 * mean + 1e-14 * typical) @ np.square(E) + 1e-300
        if not plan.rows:
            return _scaling(form, features, mean, damping)
        ridge = np.concatenate([np.full(features.width, form.lam), damping])
        is_sampled = plan.rows < np.count_nonzero(mean != 0) and not plan.mixed
        factors = (
            sampled_rows(mean * self._importance(mean), plan.rows)
            if is_sampled
            else 1.0 * (mean > 0)
        )
        self.times, self.whiten = np.copy, None  # frees the memory
        if features.is_on_device and not plan.joint:
            from fenchelsvm.kernels.cuda.subspace import normal_inverse

            inverse, self.whiten = normal_inverse(features, E, mean * factors, ridge)
            return inverse
        if self._is_updated(plan):
            found = self.kept.renewed(mean, ridge, self.deadline)
        else:
            raw, span = self.kept.features, self.kept.span
            if plan.joint:
                matrix = joint_gram(
                    form, factors, curvature, shared, plan.single, self.deadline
                )
                ridge, span = ridge.repeat(form.outputs), None
            elif plan.mixed:
                matrix = mixed_gram(raw, E, mean, plan.rows, self.random)
            else:
                matrix = sampled_gram(raw, E, mean * factors, plan.single)
            boost = 1e-6 if plan.single else 1e-14
            found = Factored.of(matrix, ridge, span, self.deadline, boost)
        self.whiten = found.whiten if found else None
        return found.solve if found else np.copy

    def _importance(self, curvature: Array) -> Array | float:
        """The rows' leverages under the last factor, from a few random projections.

        A plain sample misses rare kinds of row, and so whole directions of the Hessian
        (Cohen, Lee, Musco, Musco, Peng and Sidford, 2015).
        """
        form = self.losses.form
        if self.whiten is None or form.outputs > 1:
            return 1.0
        width = self.features.width
        probes = self.whiten(self.random.normal(size=(self.order, PROBES)))
        images = self.features.forward(probes[:width]) + form.E @ probes[width:]
        found = np.einsum("ik,ik->i", images, images) / PROBES
        found /= np.maximum(found * curvature, 1.0)
        found *= curvature.sum() / (curvature @ found + 1e-300)
        earlier = self.leverages
        self.leverages = found if earlier is None else (found + earlier) / 2
        return self.leverages + PLAIN_SHARE


def _scaling(form: DualForm, features: Features, h: Array, damping: Array) -> Operator:
    """Most eigenvalues of wide data are near λ, and full scaling would scatter them.

    So only a small share of the diagonal is used (Hsia, Chiang and Lin, 2018). A bias
    is eliminated, which centres the columns: else frequent ones would undo its steps.
    """
    squares, on_offsets = features.column_squares(h), h @ np.square(form.E) + damping
    if has_bias := form.E.shape[1] == 1:
        means = features.steering_adjoint(h * form.E[:, 0]) / on_offsets
        squares = np.maximum(squares - on_offsets * means**2, 0.0)
    on_w = form.lam + DIAGONAL_SHARE * squares
    scale = (1 / np.append(on_w, OFFSET_SHARE * on_offsets)).repeat(form.outputs)
    if not has_bias:
        return lambda right: scale * right

    def inverse(right: Array) -> Array:
        x = right.copy()
        w, bias = x[: -form.outputs].reshape(-1, form.outputs), x[-form.outputs :]
        dger(-1.0, bias, means, a=w.T, overwrite_a=1)  # w -= means·biasᵀ, in place
        x *= scale
        bias -= means @ w
        return x

    return inverse
