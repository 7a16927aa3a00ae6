"""The last digits come from a linear system on the free set, which may be singular."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from small_data import sample

import fenchelsvm as fs
from fenchelsvm import problems
from fenchelsvm.solvers import SMO

RBF = fs.RBF(0.1)
CASES = {
    "hinge": (problems.svc(RBF, 0.01), "binary"),
    "tube": (problems.svr(RBF, 0.01), "real"),
    "nu": (problems.nu_svr(RBF, 0.5, 0.01), "real"),
    "one class": (problems.one_class(RBF, 0.2), "none"),
    "low rank": (problems.svr(fs.Polynomial(2, 0.5, 1.0), 0.1), "real"),
    "linear": (problems.svc(fs.Linear(), 0.1), "binary"),
    "no bias": (fs.Problem(fs.L2(0.01), fs.Affine(RBF, False), fs.Hinge()), "binary"),
}


def repeated(kind, copies):
    X, y, _ = sample(kind, rows=60)
    return np.tile(X, (copies, 1)), None if y is None else np.tile(y, copies)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_last_digits_take_a_fraction_of_the_steps_of_plain_smo(copies):
    """The start spreads each multiplier over the copies of its row, so all are free."""
    X, y = problems.checkerboard(300)
    problem = problems.svc(fs.RBF(10), 1e-4)
    rough = fs.solve(
        problem, X, y, np.full(len(y), copies), solver=SMO("mdp"), tol=1e-3
    )
    given = problem, np.tile(X, (copies, 1)), np.tile(y, copies)
    start = replace(
        fs.solve(*given, tol=1), alpha=np.tile(rough.alpha / copies, copies)
    )
    finish = partial(fs.solve, *given, tol=1e-10, warm_start=start)
    model = finish(solver="smo")
    assert model.certificate.violation <= 1e-10
    with pytest.warns(fs.ConvergenceWarning, match="limit on steps"):
        finish(solver=SMO("mdp"), max_steps=5 * model.history["step"][-1])


@pytest.mark.parametrize("solver", ["auto", "smo", "smo+newton"])
@pytest.mark.parametrize("name", CASES)
def test_duplicate_rows_reach_ten_digits_and_act_as_weights(name, solver):
    problem, kind = CASES[name]
    model = fs.solve(problem, *repeated(kind, 3), solver=solver, tol=1e-10)
    weighted = fs.solve(problem, *repeated(kind, 1), np.full(60, 3.0), solver="cvxpy")
    assert model.certificate.violation <= 1e-10
    assert model.certificate.primal == pytest.approx(
        weighted.certificate.dual, rel=1e-6
    )
