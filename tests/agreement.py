"""What it means for a declared problem to work from end to end."""

import warnings

import pytest

import fenchelsvm as fs


def verified_model(problem, *data):
    """Train on "auto", and hold the model to cvxpy on the primal and on the dual."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", fs.ConvergenceWarning)
        model = fs.solve(problem, *data, tol=1e-8)
    assert model.status == "optimal" and "cvxpy" not in model.solver
    report = fs.verify(problem, *data)
    assert report.ok and all(each.verdict == "agrees" for each in report.results), (
        report
    )
    optimum = sum(r.primal for r in report.results if r.method == "cvxpy, primal")
    for value in model.certificate.primal, model.certificate.dual:
        assert value == pytest.approx(optimum, rel=1e-5, abs=1e-6), report
    return model
