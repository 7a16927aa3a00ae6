"""The exact finish: one linear system on the free set gives the last digits.

With the other terms held fixed, the optimality conditions on the free set are
linear. They are solved by Newton steps with a weak proximal term, which picks the
least correction where the matrix is singular, and which lets the few terms that
were misjudged enter or leave the set.
"""

from dataclasses import replace

import numpy as np

from fenchelsvm.ir.form import DualForm, Solution
from fenchelsvm.ir.optimality import Assessment, assess
from fenchelsvm.ir.scalar import ScalarTerms
from fenchelsvm.ir.stop import Stop
from fenchelsvm.kernels.matrices import Index
from fenchelsvm.solvers.newton.solver import Newton

NEIGHBOURHOOD = 20  # terms within this many violations of moving are not held fixed
ATTEMPTS = 4


def finish(form: DualForm, start: Solution, stop: Stop) -> Solution:
    """A better solution than `start`, or `start`; each is checked on all terms."""
    best, steps = assess(form, start), 0
    for _ in range(ATTEMPTS):
        if best.violation <= stop.tol:
            break
        found = _solve_near(best, _unsettled(best), stop.after(steps))
        steps += found.steps
        checked = assess(form, found)
        if checked.violation >= best.violation and checked.dual <= best.dual:
            break
        best = checked
        if found.status != "optimal":
            break
    return Solution(best.alpha, steps=steps)


def _unsettled(current: Assessment) -> Index:
    form = current.form
    assert isinstance(form.terms, ScalarTerms)
    low, high = form.terms.decisions(current.alpha)
    slack = np.minimum(current.decisions - low, high - current.decisions)
    return np.flatnonzero(slack <= NEIGHBOURHOOD * current.violation * form.scale)


def _solve_near(current: Assessment, index: Index, stop: Stop) -> Solution:
    def whole(part: Solution) -> Solution:
        alpha = current.alpha.copy()
        alpha[index] = part.alpha
        return replace(part, alpha=alpha, weights=None)

    part = current.form.restricted(index, current.alpha)
    inside = replace(stop.after(0, whole), tol=stop.tol / 2)
    return whole(Newton().solve(part, inside, Solution(current.alpha[index])))
