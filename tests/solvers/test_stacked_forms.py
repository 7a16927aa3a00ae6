"""Sums of terms that SMO takes only with help reach the optimum that Newton's does."""

import numpy as np
import pytest

import fenchelsvm as fs

RBF = fs.RBF(0.3)
X = np.random.default_rng(0).normal(size=(300, 4))
TARGET = X[:, 0] + np.sin(2 * X[:, 1]) + np.random.default_rng(1).normal(size=300) / 3
DATA = {"Z": np.abs(TARGET)[:, None], "unlabelled": X[:150] + 0.3}
CASES = {
    "svm_plus": (fs.problems.svm_plus(RBF, RBF), TARGET > 0, "smo"),
    "quantiles": (fs.problems.noncrossing_quantiles(RBF), TARGET, "smo"),
    "trend": (fs.problems.semiparametric([0, 2, 2], RBF), 1e4 * TARGET, "smo"),
    "graph": (fs.problems.laplacian_svm(RBF, graph_lam=3.0), TARGET > 0, "smo+lbfgs"),
}


@pytest.mark.parametrize("tol", [1e-3, 1e-7])
@pytest.mark.parametrize("name", CASES)
def test_the_optimum_is_that_of_newton(name, tol):
    problem, y, solver = CASES[name]
    model = fs.solve(problem, X, y, data=DATA, tol=tol)
    exact = fs.solve(problem, X, y, data=DATA, tol=1e-8, solver="newton").certificate
    assert model.status == "optimal" and (model.solver == solver or tol < 1e-3)
    assert (
        model.certificate.dual <= exact.primal
        and exact.dual <= model.certificate.primal
    )
    assert model.certificate.primal == pytest.approx(exact.primal, rel=10 * tol)


@pytest.mark.parametrize("name", CASES)
def test_a_limit_on_steps_holds_and_the_fit_goes_on_from_there(name):
    problem, y, _ = CASES[name]
    with pytest.warns(fs.ConvergenceWarning, match="limit on steps"):
        short = fs.solve(problem, X, y, data=DATA, max_steps=100)
    model = fs.solve(problem, X, y, data=DATA, warm_start=short)
    assert (
        model.status == "optimal" and short.certificate.dual <= model.certificate.primal
    )
