"""The certificate bounds how far w, and each prediction, is from the optimum."""

import numpy as np
import pytest
from small_data import sample

import fenchelsvm as fs
from fenchelsvm import problems
from fenchelsvm.solvers import SMO

pytestmark = pytest.mark.filterwarnings("ignore::fenchelsvm.errors.ConvergenceWarning")

LINEAR, POLYNOMIAL = fs.Linear(), fs.Polynomial(2, 0.5, 1.0)
QUERIES = 3 * sample("none", seed=1)[0]


def unfinished(problem, given, solver):
    for limit in 1, 3, 10, 30, 100, None:
        yield fs.solve(problem, *given, solver=solver, max_steps=limit, tol=1e-4)


@pytest.mark.parametrize(
    ("problem", "kind", "solver"),
    [
        (problems.svc(LINEAR), "binary", SMO("mvp")),
        (problems.svc(LINEAR), "classes", "smo"),
        (problems.svr(LINEAR), "real", "linear"),
        (problems.nu_svr(LINEAR), "real", "smo"),
        (problems.kernel_logistic(LINEAR), "binary", "gradient"),
        (problems.elastic_net(), "real", "newton"),
        (problems.hard_margin(LINEAR), "separable", SMO("mdp")),
        (fs.Problem(fs.L2(), fs.Affine(LINEAR), fs.Softmax()), "classes", "newton"),
        (
            fs.Problem(fs.Radial("s**2/2"), fs.Affine(LINEAR), fs.Squared()),
            "real",
            "smo",
        ),
    ],
)
def test_the_distance_bounds_the_error_of_w(problem, kind, solver):
    given = sample(kind)
    best = fs.solve(problem, *given, solver="cvxpy", tol=1e-9)
    for model in unfinished(problem, given, solver):
        assert np.linalg.norm(model.w - best.w) <= model.certificate.distance + 1e-7
    assert model.certificate.distance < 0.1 * np.linalg.norm(best.w)


@pytest.mark.parametrize("solver", [SMO("mvp"), "newton"])
@pytest.mark.parametrize("kernel", [POLYNOMIAL, fs.RBF(0.5)])
def test_the_decision_bound_holds_for_each_query(kernel, solver):
    problem, given = problems.svr(kernel), sample("real")
    best = fs.solve(problem, *given, solver="cvxpy", tol=1e-9)
    exact = best.decision_function(QUERIES) - best.bias
    for model in unfinished(problem, given, solver):
        error = np.abs(model.decision_function(QUERIES) - model.bias - exact)
        assert (error <= model.decision_bound(QUERIES) + 1e-7).all()


@pytest.mark.parametrize("solver", [SMO("mvp"), "newton"])
@pytest.mark.parametrize(
    ("problem", "kind", "shift"),
    [
        (problems.svc(POLYNOMIAL), "binary", 0),
        (problems.svc(LINEAR), "binary", 100),
        (problems.svr(fs.RBF(0.5)), "real", 0),
        (problems.ls_svm(fs.RBF(0.5)), "real", 0),
        (problems.kernel_logistic(LINEAR), "binary", 0),
        (problems.one_class(fs.RBF(0.1)), "none", 0),
        (fs.Problem(fs.L2() + fs.BiasPenalty(0.1), fs.Affine(LINEAR)), "binary", 0),
        (fs.Problem(fs.L2() + fs.Subspace(8), fs.Affine(fs.RBF(0.5))), "binary", 0),
        (fs.Problem(fs.Radial("s**2"), fs.Affine(LINEAR), fs.Huber()), "real", 0),
    ],
)
def test_the_bound_with_the_bias_holds_and_falls(problem, kind, shift, solver):
    X, *y = sample(kind)
    given, queries = (X + shift, *y), QUERIES + shift
    best = fs.solve(problem, *given, solver="cvxpy", tol=1e-9)
    for model in unfinished(problem, given, solver):
        assert abs(model.bias - best.bias) <= model.certificate.bias_distance + 1e-6
        error = model.decision_function(queries) - best.decision_function(queries)
        assert (np.abs(error) <= model.decision_bound(queries, bias=True) + 1e-6).all()
    model = fs.solve(problem, *given, solver=solver, tol=1e-10)
    assert model.certificate.bias_distance < 1e-3 * (1 + shift)


def test_a_bias_that_is_not_unique_is_within_the_bound_of_all_its_optima():
    model = fs.solve(problems.svc(LINEAR, 100.0), [[-1.0], [1.0]], [0, 1])
    assert model.certificate.bias_distance == pytest.approx(0.98, abs=1e-4)


def test_the_distance_is_the_root_of_the_gap_over_lam():
    model = fs.solve(problems.svc(lam=0.25), *sample("binary"), tol=0.1)
    assert model.certificate.distance == pytest.approx(2 * model.certificate.gap**0.5)


def test_without_a_ridge_nothing_is_claimed():
    assert fs.solve(problems.lasso(), *sample("real")).certificate.distance == np.inf
