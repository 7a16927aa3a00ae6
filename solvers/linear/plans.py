"""The ways to approximate the Hessian in (w, b), and what each would cost."""

from __future__ import annotations

import math
from typing import NamedTuple

from fenchelsvm.duality.form import DualForm
from fenchelsvm.kernels.device import GPU_LEAD
from fenchelsvm.kernels.features import BLAS_NS, Features
from fenchelsvm.kernels.sums import WIDE
from fenchelsvm.solvers.newton.costs import cholesky_ns, may_factor

STEP_NS, TERM_NS = 150_000, 30  # of a step, beside its products
ROWS_PER_COLUMN = 12  # a sample this large gives the Hessian within a factor of 2
SUMS_PER_COLUMN = 4, 6, 9, 14, 20, 30, 50, 100
USUAL_EXCESS = 1e10  # the first violation over tol
WORTH_SINGLE_NS = 200  # for each row of a Gram matrix


class Plan(NamedTuple):
    """The Gram matrix of a sample of `rows`; or its diagonal, if there are none.

    Unless it is `joint`, all outputs share one matrix, of their mean curvature. If it
    is `mixed`, each row of the sample is a sum of many.
    """

    rows: int
    joint: bool
    single: bool
    fixed_ns: float
    row_ns: float
    mixed: bool = False

    @property
    def cost_ns(self) -> float:
        return self.fixed_ns + self.rows * self.row_ns

    def steps(self, order: int, excess: float) -> float:
        """Each leaves √(order/rows) of the error, and 1.5 times that unless `mixed`."""
        rate = math.log(self.rows / order) / 2 - (0 if self.mixed else math.log(1.5))
        return math.log(max(excess, 1.0)) / max(rate, 0.1)


def step_ns(form: DualForm) -> float:
    assert isinstance(form.points, Features)
    products = 2 * form.points.row_ns * form.outputs**0.6
    return STEP_NS + len(form.points) * products + TERM_NS * len(form)


def plans(form: DualForm, renewals: int = 1) -> list[Plan]:
    """By rising cost, for a run that makes its matrix about `renewals` times."""
    features, outputs = form.points, form.outputs
    assert isinstance(features, Features)
    normal_ns = 0.0 if features.before_basis() else features.normal_ns
    count, width = len(features), features.width + form.E.shape[1]

    def plan(rows: int, joint: bool, may_round: bool = True) -> Plan:
        order = width * (outputs if joint else 1)
        on_device = features.is_on_device and not joint
        each = 8 * order + BLAS_NS * order**2 / 2 if joint else features.outer_ns
        single = may_round and (joint or features.can_round) and each > WORTH_SINGLE_NS
        fixed_ns = cholesky_ns(order) / (GPU_LEAD if on_device else 1) + normal_ns
        fixed_ns += 10 * count + 15 * joint * order**2
        lead = 2.5 if single else 1.3 if order < WIDE or joint or on_device else 1
        return Plan(min(rows, count), joint, single, fixed_ns, each / lead)

    def fits(plan: Plan) -> bool:
        order = width * (outputs if plan.joint else 1)
        return (features.is_on_device and not plan.joint) or may_factor(features, order)

    def run_ns(plan: Plan) -> float:
        return renewals * plan.cost_ns + plan.steps(width, USUAL_EXCESS) * step_ns(form)

    rows, joint = ROWS_PER_COLUMN * width, outputs > 1
    shared = plan(rows, False)
    found = [shared] if joint else []
    if features.can_mix and SUMS_PER_COLUMN[0] * width < count:
        costs = shared.fixed_ns + 1.5 * count * features.row_ns, features.mixed_outer_ns
        sizes = (each * width for each in SUMS_PER_COLUMN)
        best = min((Plan(s, False, False, *costs, True) for s in sizes), key=run_ns)
        # Rows that reach few of the columns are cheap only until they are mixed.
        whole = plan(count, False)
        if 1.5 * best.cost_ns < whole.cost_ns:
            found = [best]
        elif joint:
            found = [whole]
        rows = rows if joint else count
    while 2 * rows < count:
        found.append(plan(rows, joint))
        rows *= 4
    found += [plan(count, joint), plan(count, joint, may_round=False)]
    diagonal = Plan(0, False, False, count * features.row_ns, 0.0)
    return [diagonal, *dict.fromkeys(filter(fits, found))]
