"""No row, cell, weight or unit loosens what "optimal" means for the others."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import fenchelsvm as fs
from fenchelsvm import problems, svm
from fenchelsvm.solvers import Newton, Solution

quietly = pytest.mark.filterwarnings("ignore::fenchelsvm.errors.ConvergenceWarning")


def table(rows=200, width=4, seed=0):
    """X, real targets and labels."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, width))
    y = X[:, :3] @ [1, -1, 0.5] + 0.5 * random.normal(size=rows)
    return X, y, np.sign(y)


@pytest.mark.parametrize("size", [1e5, 1e8, 1e14])
@pytest.mark.parametrize("penalty", [fs.L1(1.0), fs.L1(1.0) + fs.L2(1.0), fs.L2(1.0)])
@pytest.mark.parametrize("loss", [fs.Logistic(), fs.Hinge(), fs.SquaredHinge()])
def test_a_wild_cell_on_the_right_side_only_drops_its_row(loss, penalty, size):
    X, _, y = table()
    problem = fs.Problem(penalty, fs.Affine(), loss)
    optimum = fs.solve(problem, X[1:], y[1:], tol=1e-9).certificate.primal
    X[0, 0] = size * y[0]
    model = fs.solve(problem, X, y)
    assert model.status == "optimal"
    assert model.certificate.dual <= optimum <= model.certificate.primal + 1e-7
    assert model.certificate.primal <= 1.001 * optimum


@pytest.mark.parametrize("size", [1e6, -1e12, 1e20])
@pytest.mark.parametrize("kernel", [fs.Linear(), fs.RBF(0.2)])
@pytest.mark.parametrize(
    "loss", [fs.Pinball(0.5), fs.Huber(1.0), fs.EpsilonInsensitive(0.1)]
)
def test_a_wild_target_pulls_no_harder_than_a_large_one(loss, kernel, size):
    X, y, _ = table()
    problem = fs.Problem(fs.L2(0.1), fs.Affine(kernel), loss)
    y[0] = 1e3 * np.sign(size)
    wanted = fs.solve(problem, X, y, tol=1e-10).predict(X)
    y[0] = size
    assert_allclose(fs.solve(problem, X, y).predict(X), wanted, atol=1e-3)


@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
@pytest.mark.parametrize("kind", ["outlier", "heavy tails", "large unit"])
def test_estimators_are_as_exact_as_scikit_learn_on_wild_targets(name, kind):
    X, y, _ = table(2100)
    y = {
        "outlier": np.r_[999_999, y[1:]],
        "heavy tails": np.exp(3 * y),
        "large unit": 300 * y,
    }[kind]
    wanted = getattr(sklearn.svm, name)(tol=1e-4).fit(X, y).predict(X[:200])
    assert_allclose(getattr(svm, name)().fit(X, y).predict(X[:200]), wanted, atol=0.01)


@pytest.mark.parametrize("weight", [1e4, 1e8, 1e11])
@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_wild_weights_do_not_leave_a_wide_gap(weight, solver):
    X, y, _ = table(40)
    problem = fs.Problem(fs.L2(1.0), fs.Affine(fs.RBF(0.25)), fs.Pinball(0.8))
    model = fs.solve(problem, X, y, np.r_[[weight] * 3, np.ones(37)], solver=solver)
    assert model.status == "optimal"
    assert model.certificate.gap <= 1e-3 * model.certificate.dual


@pytest.mark.parametrize("degree", [2, 3])
@pytest.mark.parametrize("loss", [fs.Hinge(), fs.SquaredHinge()])
def test_a_kernel_that_float64_cannot_hold_is_named(loss, degree):
    X, _, y = table(40)
    X[:, 0] += 1.7e9
    problem = fs.Problem(fs.L2(1.0), fs.Affine(fs.Polynomial(degree, 0.25)), loss)
    with pytest.warns(fs.ConvergenceWarning, match="float64"):
        model = fs.solve(problem, X, y)
    assert model.status == "rounding"
    assert 0 <= model.certificate.dual <= 20  # less than the objective at w = 0


@pytest.mark.parametrize("size", [1e-6, 1e6, 1e12])
@pytest.mark.parametrize("recipe", [problems.enclosing_ball, problems.svdd])
def test_a_ball_scales_with_its_points(recipe, size):
    X, problem = table()[0], recipe(fs.Linear())
    wanted = fs.solve(problem, X).certificate.primal
    assert fs.solve(problem, size * X).certificate.primal == pytest.approx(
        size**2 * wanted, rel=1e-5
    )


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize("lam", [1e-4, 1e3, 1e8, 1e10])
@pytest.mark.parametrize("kernel", [fs.Linear(), fs.RBF(0.2)])
def test_the_labels_of_nu_svc_do_not_depend_on_lam(kernel, lam, tol):
    X, _, y = table()
    wanted = fs.solve(problems.nu_svc(kernel, 0.5), X, y).predict(X)
    model = fs.solve(problems.nu_svc(kernel, 0.5, lam), X, y, tol=tol)
    assert np.mean(model.predict(X) == wanted) >= 0.995


def test_scores_that_are_lost_beside_an_offset_are_not_optimal():
    X, _, y = table()
    with pytest.warns(fs.ConvergenceWarning, match="float64"):
        fs.solve(problems.nu_svc(fs.RBF(0.2), 0.5, 1e20), X, y)


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
@pytest.mark.parametrize("solver", ["auto", "smo", "newton"])
@pytest.mark.parametrize("recipe", [problems.hard_margin, problems.enclosing_ball])
def test_hard_constraints_are_repaired_for_the_primal(recipe, solver, tol):
    X, _, y = table(60)
    given = (X, y) if recipe is problems.hard_margin else (X,)
    problem = recipe(fs.RBF(0.5))
    optimum = fs.solve(problem, *given, solver="cvxpy", tol=1e-9).certificate.primal
    found = fs.solve(problem, *given, solver=solver, tol=tol).certificate
    assert found.infeasibility == 0
    assert found.dual - 1e-7 <= optimum <= found.primal + 1e-7


@quietly
def test_constraints_that_are_missed_are_reported():
    X, y, _ = table(60)
    problem = fs.Problem(fs.L2(1.0), fs.Affine(fs.RBF(0.5)), fs.HardEpsilon(0.1))
    model = fs.solve(problem, X, y, solver="smo", max_steps=20)
    missed = np.abs(model.predict(X) - y).max() - 0.1
    assert model.certificate.infeasibility == pytest.approx(missed)
    assert "constraints missed by" in str(model.certificate)


@pytest.mark.parametrize("loss", [fs.Squared(), fs.SquaredEpsilonInsensitive(0.1)])
@pytest.mark.parametrize("rows", [100, 400])
def test_a_dual_that_an_indefinite_kernel_leaves_unbounded_is_refused(loss, rows):
    X, y, _ = table(rows, 10)
    with pytest.raises(fs.NoSolutionError, match="not positive semidefinite"):
        fs.solve(fs.Problem(fs.L2(0.1), fs.Affine(fs.Sigmoid(0.1)), loss), X, y)


def test_logistic_loss_under_an_indefinite_kernel_takes_few_steps():
    X, _, y = table(1000, 10)
    model = fs.solve(problems.kernel_logistic(fs.Sigmoid(0.1), 0.5), X, y)
    assert model.status == "stationary" and model.history["step"][-1] < 30_000


def test_an_infeasible_hard_margin_is_found_in_few_steps():
    X, _, y = table(600, 10)
    with pytest.raises(fs.NoSolutionError, match="infeasible"):
        fs.solve(problems.hard_margin(fs.Polynomial(2, 0.1)), X, y, max_steps=150_000)


@pytest.mark.parametrize("width", [12, 300])
def test_a_penalty_of_zero_leaves_features_free(width):
    X, y, _ = table(80, width)
    lam = np.r_[0, 0, np.full(width - 2, 20.0)]
    w, b = cp.Variable(width), cp.Variable()
    objective = cp.sum_squares(y - X @ w - b) / 2 + lam @ cp.abs(w)
    cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    singles = fs.GroupLasso(lam, [[k] for k in range(width)])
    for penalty in fs.L1(lam), singles:
        model = fs.solve(fs.Problem(penalty, fs.Affine(), fs.Squared()), X, y)
        assert_allclose(model.w, w.value, atol=1e-4)


def test_the_ends_of_an_elastic_net_are_the_lasso_and_the_ridge():
    X, y, _ = table(80, 12)
    lasso = Lasso(9 / 80, tol=1e-12).fit(X, y).coef_
    assert_allclose(fs.solve(problems.elastic_net(9, 0), X, y).w, lasso, atol=1e-5)
    centred = X - X.mean(axis=0)
    ridge = np.linalg.solve(centred.T @ centred + 9 * np.eye(12), centred.T @ y)
    assert_allclose(fs.solve(problems.elastic_net(0, 9), X, y).w, ridge, atol=1e-5)


class Trend(fs.Operator):
    """Free coefficients for a cubic in the row number, which form no groups."""

    def design(self, y, weights, group):
        return fs.Design(y, weights, None, np.vander(np.linspace(-1, 1, len(y)), 4))


class Guess:
    """A solver whose answer is noise, which meets none of the equalities."""

    name = "guess"

    def declines(self, dual):
        return None

    def solve(self, dual, stop, start):
        noise = 0.3 * np.random.default_rng(0).normal(size=len(dual))
        return Solution(noise, status="max_steps")


@quietly
@pytest.mark.parametrize("loss", [fs.Pinball(0.3), fs.Huber(1.0), fs.Poisson()])
@pytest.mark.parametrize(
    "penalty", [fs.L2(1.0), fs.L1(1.0), fs.L1([0, 0, 1, 1]), fs.Box(lower=0)]
)
def test_any_multipliers_give_a_true_bound_under_any_equalities(penalty, loss):
    X, y, _ = table(50)
    problem, y = fs.Problem(penalty, Trend(), loss), np.abs(y)
    optimum = fs.solve(problem, X, y, tol=1e-9).certificate.primal
    for solver, limit in (Guess(), None), ("newton", 1), ("newton", 4):
        found = fs.solve(problem, X, y, solver=solver, max_steps=limit).certificate
        assert -np.inf < found.dual <= optimum + 1e-9
    assert found.dual > optimum - 0.5 * abs(optimum)


@pytest.mark.parametrize("power", [1.5, 1.7, 1.9])
def test_verify_accepts_a_loss_whose_formula_overflows_far_out(power):
    X, y, _ = table(30)
    loss = fs.Loss("exp((2 - p)*t)/(2 - p) - y*exp((1 - p)*t)/(1 - p)", p=power)
    report = fs.verify(fs.Problem(fs.L2(1.0), fs.Affine(), loss), X, y.clip(0))
    assert report.ok, report


@quietly
@pytest.mark.parametrize("size", [1e8, 1e13])
def test_a_wild_value_is_no_proof_of_infeasibility(size):
    X, y, _ = table(40)
    labels = np.sign(X[:, 0])
    X[0, 0] = size * labels[0]
    margin = fs.solve(problems.hard_margin(fs.Linear()), X, labels)
    assert (labels * margin.decision_function(X)).min() > 0.999
    ball = fs.solve(problems.enclosing_ball(fs.Linear()), X).certificate
    assert ball.dual <= 1.001 * size**2 / 4 and ball.primal >= 0.999 * size**2 / 4
    y[0] = size
    tube = fs.Problem(fs.L2(1.0), fs.Affine(fs.RBF(1.0)), fs.HardEpsilon(0.1))
    assert fs.solve(tube, X, y).predict(X)[0] == pytest.approx(size, rel=1e-6)


@pytest.mark.parametrize("rows", [30, 200])
@pytest.mark.parametrize("loss", [fs.Squared(), fs.Huber(1.0)])
def test_an_optimum_of_zero_needs_no_relative_gap(loss, rows):
    X = table(rows, 60)[0]
    y = X[:, :5] @ np.arange(5.0)
    model = fs.solve(fs.Problem(fs.Box(-9, 9), fs.Affine(), loss), X, y, max_steps=500)
    assert model.status == "optimal"
    assert_allclose(model.predict(X), y, atol=1e-8)


class Misleading(Guess):
    """Fails where a ν budget is spent, so that it looks slack, and else is exact."""

    def solve(self, dual, stop, start):
        if len(dual.h) == 1:
            return Newton().solve(dual, stop, None)
        return Newton().solve(replace(dual, h=3 * dual.h), stop, None)


@quietly
def test_a_budget_that_only_looks_slack_gives_no_false_bound():
    X, y, _ = table(50)
    problem = fs.Problem(
        fs.L2(1.0) + fs.NuBudget(0.3), fs.Affine(), fs.EpsilonInsensitive(0.2)
    )
    optimum = fs.solve(problem, X, y).certificate.primal
    model = fs.solve(problem, X, y, solver=Misleading())
    assert model.rho == 0 and model.status != "optimal"
    assert model.certificate.dual <= optimum <= model.certificate.primal


def test_a_strong_penalty_on_the_bias_leaves_rows_to_sample():
    X, _, y = table(40, 3)
    X, y[0] = -abs(X[:, :1]) * y[:, None], 1
    penalty = fs.L1(0.1) + fs.Box(lower=0.0) + fs.BiasPenalty(1e4)
    problem = fs.Problem(penalty, fs.Affine(), fs.Hinge().smoothed(0.3))
    optimum = fs.solve(problem, X[1:], y[1:], tol=1e-9).certificate.primal
    X[0, 0] = 1e9
    model = fs.solve(problem, X, y, max_steps=1000)
    assert model.status == "optimal"
    assert model.certificate.primal == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize("loss", [fs.Logistic(), fs.SquaredHinge()])
def test_rare_columns_of_one_class_get_finite_weights_under_a_weak_l1(loss):
    random = np.random.default_rng(1)
    X = random.normal(size=(20_000, 12)) * (np.arange(12) < 5)
    y = np.sign(X[:, 0] + random.normal(size=len(X)))
    X[np.flatnonzero(y > 0)[:21], 5 + np.arange(21) % 7] = 1.0
    problem = fs.Problem(fs.L1(1e-6), fs.Affine(), loss)
    model = fs.solve(problem, X, y)
    other = fs.solve(problem, X, y, solver="newton", tol=1e-6)
    assert model.status == "optimal" and abs(model.w).max() < 100
    assert model.certificate.primal == pytest.approx(other.certificate.primal, 1e-4)
