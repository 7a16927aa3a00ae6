"""Newton's method: each of its routes against cvxpy, a closed form or another route."""

import numpy as np
import pytest
from newton_cases import RBF, as_solver, assert_same, problem_of, sample
from scipy.spatial.distance import cdist

import fenchelsvm as fs
from fenchelsvm.solvers import Newton, Solution
from fenchelsvm.solvers.linalg import ONE_CALL, cholesky, cholesky_solve
from fenchelsvm.solvers.newton import memory
from fenchelsvm.solvers.newton.augmented_lagrangian import minimise
from fenchelsvm.solvers.newton.term_space import TermSpace
from fenchelsvm.solvers.newton.term_systems import TermSystems


class NeverFactored(TermSystems):
    def factors(self, system):
        assert self.doublings < 30
        return False


LOSSES = [
    ("binary", fs.Hinge()),
    ("binary", fs.SquaredHinge()),
    ("binary", fs.Logistic()),
    ("real", fs.Squared()),
    ("real", fs.Huber(0.3)),
    ("real", fs.EpsilonInsensitive(0.1)),
    ("classes", fs.Softmax()),
    ("classes", fs.CrammerSinger()),
    ("classes", fs.WestonWatkins()),
]
every_loss = pytest.mark.parametrize(("kind", "loss"), LOSSES, ids=repr)


@every_loss
@pytest.mark.parametrize("kernel", [RBF, fs.Linear()], ids=repr)
def test_it_reaches_the_optimum_of_cvxpy(kind, loss, kernel):
    X, y = sample(kind, 40)
    given = problem_of(loss, kernel=kernel), X, y, np.linspace(0.5, 2, 40)
    model = fs.solve(*given, solver="newton", tol=1e-9)
    assert_same(model, fs.solve(*given, solver="cvxpy"), X, 1e-3)


@every_loss
def test_conjugate_gradients_agree_with_the_factorisation(kind, loss):
    def iterating(dual, stop, start):
        space = TermSpace(dual, start, stop)
        space.systems = NeverFactored(dual.terms.is_smooth, stop.deadline)
        return minimise(dual, space, stop, start)

    X, y = sample(kind, 150 if kind == "classes" else 600)
    exact = fs.solve(problem_of(loss), X, y, solver="newton", tol=1e-9)
    model = fs.solve(problem_of(loss), X, y, solver=as_solver(iterating), tol=1e-8)
    assert_same(model, exact, X)


def test_a_matrix_that_is_factored_in_panels():
    X, right = sample("real", ONE_CALL + 100)
    matrix = X @ X.T + np.eye(len(X))
    found = cholesky_solve(cholesky(matrix.copy, 0.0), right)
    assert matrix @ found == pytest.approx(right, abs=1e-9)


@pytest.mark.parametrize("rows", [200, 600])
def test_least_squares_is_one_linear_system(rows):
    def factoring(dual, stop, start):
        space = TermSpace(dual, start, stop)
        space.systems.factors = lambda system: True
        return minimise(dual, space, stop, start)

    X, y = sample("real", rows)
    solver = "newton" if rows == 200 else as_solver(factoring)  # in several panels
    model = fs.solve(problem_of(fs.Squared()), X, y, solver=solver)
    A, ones = np.exp(-0.5 * cdist(X, X, "sqeuclidean")) / 0.1, np.ones((rows, 1))
    bordered = np.block([[A + np.eye(rows), ones], [ones.T, 0]])
    expected = np.linalg.solve(bordered, np.r_[y, 0])
    assert np.r_[model.alpha, model.bias] == pytest.approx(expected, abs=1e-6)
    assert model.history["step"][-1] == 1


def ill_conditioned():
    X, y = sample("binary", 100, 2)
    twice = np.r_[X, X[:30]], np.r_[y, 1 - y[:30]]
    cubic = fs.Polynomial(3, 0.5, 0)
    return {
        "unscaled": (problem_of(fs.Hinge(), 1, fs.Linear()), X * [3e4, 1], y),
        "huge C": (problem_of(fs.Hinge(), 1e-9, fs.Linear()), X, y),
        "wide kernel": (problem_of(fs.Hinge(), 1e-8, fs.RBF(1e-4)), X, y),
        "raw polynomial": (problem_of(fs.Hinge(), 1, cubic), X + 40, y),
        "duplicates": (problem_of(fs.Hinge(), 1e-9), *twice),
        "logistic": (problem_of(fs.Logistic(), 1e-9), X, y),
    }


@pytest.mark.filterwarnings("ignore:.*rounding of float64")
@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize("name", ill_conditioned())
def test_ill_conditioned_problems_end_with_a_small_gap(name, solver):
    model = fs.solve(*ill_conditioned()[name], solver=solver)
    assert model.status in ("optimal", "rounding")
    assert abs(model.certificate.gap) < 1e-4 * max(model.certificate.primal, 1)


@pytest.mark.filterwarnings("ignore:.*rounding of float64")
@every_loss
def test_a_tol_below_rounding_ends_soon(kind, loss):
    model = fs.solve(problem_of(loss), *sample(kind, 60), solver="newton", tol=1e-30)
    assert model.status in ("optimal", "rounding")
    assert model.certificate.violation < 1e-10
    assert model.history["step"][-1] < 150


@pytest.mark.parametrize(("kind", "loss"), LOSSES[:3] + LOSSES[4:], ids=repr)
@pytest.mark.parametrize("rows", [60, 400])
def test_an_early_end_still_brackets_the_optimum(kind, loss, rows):
    given = problem_of(loss), *sample(kind, rows)
    best = fs.solve(*given).certificate
    with pytest.warns(fs.ConvergenceWarning, match="steps"):
        early = fs.solve(*given, solver="newton", max_steps=2).certificate
    assert -np.inf < early.dual <= best.primal
    assert best.dual <= early.primal < np.inf


@pytest.mark.parametrize("loss", [fs.Softmax(), fs.CrammerSinger()], ids=repr)
def test_it_heeds_the_time_limit_and_ctrl_c(loss):
    def interrupt(step):
        if step.step:
            raise KeyboardInterrupt

    given = problem_of(loss), *sample("classes", 400)
    with pytest.warns(fs.ConvergenceWarning, match="time limit"):
        assert fs.solve(*given, time_limit=1e-9).status == "time_limit"
    with pytest.raises(KeyboardInterrupt):
        fs.solve(*given, callback=interrupt)


def test_a_warm_start_saves_steps():
    X, y = sample("binary", 200)
    near = fs.solve(problem_of(fs.Logistic(), 0.012), X, y)
    cold, warm = (
        fs.solve(problem_of(fs.Logistic(), 0.01), X, y, warm_start=start)
        for start in (None, near)
    )
    assert_same(warm, cold, X)
    assert warm.history["step"][-1] < cold.history["step"][-1]


def test_it_declines_an_indefinite_kernel():
    problem = problem_of(fs.Hinge(), kernel=fs.Sigmoid(1, -1))
    with pytest.raises(fs.DeclinedError, match="not convex"):
        fs.solve(problem, *sample("binary", 50), solver="newton")


@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_it_declines_what_would_not_fit_in_memory(solver, monkeypatch):
    assert memory.available() > 0
    monkeypatch.setattr(memory, "available", lambda: 2e8)
    with pytest.raises(fs.DeclinedError, match=r"about \S+ GB.*0.2 GB are free.*fewer"):
        fs.solve(problem_of(fs.Softmax()), *sample("classes", 20_000), solver=solver)


@pytest.mark.parametrize("bias", [True, False])
def test_a_kernel_of_zeros_leaves_the_classes_their_shares(bias):
    X, y = np.zeros((600, 2)), np.digitize(np.arange(600), [100, 300])
    problem = problem_of(fs.Softmax(), kernel=fs.Polynomial(2, 1, 0), bias=bias)
    shares = np.bincount(y) / 600 if bias else np.full(3, 1 / 3)
    entropy = -np.log(shares[y]).sum()
    assert fs.solve(problem, X, y).certificate.primal == pytest.approx(entropy)


@pytest.mark.parametrize("loss", [fs.Hinge(), fs.SquaredHinge()], ids=repr)
def test_multipliers_far_below_their_bounds_give_the_hard_margin(loss):
    X, y = np.random.default_rng(0).normal(size=(60, 10)), np.arange(60) % 3 > 0
    quadratic = fs.Polynomial(2, 1, 0)
    hard = fs.solve(problem_of(fs.HardMargin(), 1, quadratic), X, y, solver="cvxpy")
    model = fs.solve(problem_of(loss, 1, quadratic), 1e4 * X, y, solver="newton")
    assert model.status == "optimal"
    assert model.decision_function(1e4 * X) == pytest.approx(
        hard.decision_function(X), abs=1e-4
    )


def test_a_wild_start_is_given_up():
    class Wild(Newton):
        def solve(self, dual, stop, start):
            alpha = 1e30 * np.random.default_rng(0).normal(size=len(dual))
            return super().solve(dual, stop, Solution(alpha))

    X, y = sample("binary", 60)
    problem = problem_of(fs.SquaredHinge(), 1, fs.Polynomial(2, 1, 0), bias=False)
    model = fs.solve(problem, X, y, solver=Wild())
    assert_same(model, fs.solve(problem, X, y, solver="cvxpy"), X, 1e-3)


@pytest.mark.filterwarnings("ignore::fenchelsvm.errors.ConvergenceWarning")
def test_an_early_end_on_unscaled_features_is_worth_continuing():
    X, y = sample("classes", 300, 30)
    given = problem_of(fs.CrammerSinger(), 1, fs.Linear()), 1e3 * X, y
    early = fs.solve(*given, solver="newton", max_steps=3)
    assert early.certificate.primal < len(y)  # the objective at w = 0
    later = fs.solve(*given, solver="newton", warm_start=early, max_steps=200)
    assert later.status == "optimal"
