"""The last digits come from a linear system on the free set, which may be singular."""

import numpy as np
import pytest
from small_data import sample

import fenchelsvm as fs
from fenchelsvm import problems
from fenchelsvm.ir.optimality import assess
from fenchelsvm.solvers import SMO, Stop
from fenchelsvm.solvers.smo.finish import finish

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


class RoughThenExact:
    """Five digits by SMO, spread evenly over the copies of a row; then the finish."""

    name = "rough, then exact"

    def __init__(self, copies):
        self.copies = copies

    def declines(self, dual):
        return None

    def solve(self, dual, stop, start):
        rough = SMO("mdp").solve(dual, Stop(1e-5), None)
        rows = rough.alpha.reshape(-1, self.copies, 60)
        unequal = np.ptp(rows, axis=1, keepdims=True) > 0
        np.copyto(rows, rows.mean(axis=1, keepdims=True), where=unequal)
        assert assess(dual, rough).violation > 1e-8
        return finish(dual, rough, stop)


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_the_finish_reaches_ten_digits_in_a_few_solves(name, copies):
    problem, kind = CASES[name]
    solver = RoughThenExact(copies)
    model = fs.solve(problem, *repeated(kind, copies), solver=solver, tol=1e-10)
    assert model.certificate.violation <= 1e-10 and model.history["step"][-1] <= 20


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
