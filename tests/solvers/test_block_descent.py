"""Block coordinate descent on joint losses, against Newton steps and cvxpy."""

import numpy as np
import pytest
from newton_cases import RBF, as_solver, assert_same, plain_newton, problem_of, sample

import fenchelsvm as fs
from fenchelsvm.solvers import Newton
from fenchelsvm.solvers.newton.block_descent import Rounds
from fenchelsvm.solvers.newton.neighbours import voronoi_cells
from fenchelsvm.solvers.stages import hand_over


class PatientRounds(Rounds):
    patience = np.inf

    def _patience(self, distances):
        return self.patience


@pytest.mark.parametrize(
    "loss",
    [fs.CrammerSinger(), fs.WestonWatkins(), fs.Softmax(), fs.TopKHinge(2)],
    ids=repr,
)
@pytest.mark.parametrize(
    "route", ["whole", "little room", "no bias", "bias penalty", "hand over"]
)
def test_coordinate_descent_agrees_with_newton_steps(loss, route):
    def by_rows(dual, stop, start):
        rounds = PatientRounds(dual, stop, start)
        rounds.buffer = rounds.buffer[: 5000 if route == "little room" else None]
        rounds.patience = 0 if route == "hand over" else np.inf
        first = rounds.run()
        assert (first.status == "stalled") == (route == "hand over")
        return hand_over(dual, stop, first, Newton().solve)

    X, y = sample("classes", 360)  # in several blocks
    problem = problem_of(loss, lam=0.5, bias=route != "no bias")
    if route == "bias penalty":
        problem = problem.replace(regularizer=fs.L2(0.5) + fs.BiasPenalty(3.0))
    exact = fs.solve(problem, X, y, solver=as_solver(plain_newton), tol=1e-9)
    assert_same(fs.solve(problem, X, y, solver=as_solver(by_rows), tol=1e-8), exact, X)


@pytest.mark.parametrize("loss", [fs.CrammerSinger(), fs.Softmax()], ids=repr)
def test_a_large_joint_loss_takes_coordinate_descent(loss):
    model = fs.solve(problem_of(loss, 2.0, fs.RBF(3.0)), *sample("classes", 400))
    assert model.status == "optimal" and "coordinate descent" in model.reason
    again = fs.solve(model.problem, *sample("classes", 400), tol=1e-5, warm_start=model)
    assert again.status == "optimal" and again.history["step"][-1] == 0


def beside(further, loss):
    """A multi-class loss with further terms, of which some single out an output."""
    X, y = fs.Data("X"), fs.Data("y")
    f, g = fs.Function(fs.RBF(2.0), outputs=4), fs.Function(RBF, outputs=4)
    t = f(X) + fs.Variable(4) + (g(X) if further == "two kernels" else 0)
    terms = {
        "graph": fs.L2(0.1)(fs.edges(X) @ f(X)) + loss(t, y),
        "two kernels": loss(t, y) + fs.L2(2.0)(g),
    }
    bounds = {
        "box": [abs(t) <= 0.5],
        "two outputs": [t[:, 0] - t[:, 1] <= 0.5],
        "a mean": [fs.mean(t[:, 0] - t[:, 2]) >= 0.5],
    }
    objective = fs.L2(1.0)(f) + terms.get(further, loss(t, y))
    return fs.minimize(objective, bounds.get(further, []), decision=t - t[:, :1])


@pytest.mark.parametrize("loss", [fs.CrammerSinger(), fs.Softmax()], ids=repr)
@pytest.mark.parametrize(
    "further", ["graph", "two kernels", "box", "two outputs", "a mean"]
)
def test_coordinate_descent_takes_further_terms(loss, further):
    X, y = sample("classes", 130)
    model = fs.solve(beside(further, loss), X, y, tol=1e-7)
    assert "coordinate descent" in model.reason
    assert_same(model, fs.solve(beside(further, loss), X, y, solver="cvxpy"), X, 1e-3)


def test_blocks_of_neighbours_hold_each_point_once():
    X = np.r_[sample("real", 1500)[0], np.zeros((500, 3))]
    cells = voronoi_cells(RBF._points(X), 50, 150, np.random.default_rng(0))
    assert sorted(np.concatenate(cells)) == list(range(len(X)))
    assert max(map(len, cells)) <= 150 and len(cells) < 50
    spread = sum(len(cell) * X[cell].var(axis=0).sum() for cell in cells) / len(X)
    assert spread < X.var(axis=0).sum() / 2


def test_near_duplicates_take_few_passes():
    X, y = sample("classes", 300, 10)
    X = np.tile(X, (3, 1)) + 0.03 * np.random.default_rng(1).normal(size=(900, 10))
    problem = problem_of(fs.Simplex(), kernel=fs.RBF(0.1))
    model = fs.solve(problem, X, np.tile(y, 3), tol=1e-4)
    assert model.status == "optimal" and "coordinate descent" in model.reason
    assert model.history["step"][-1] < 200


def test_coordinate_descent_finds_the_bias_under_a_strong_ridge():
    X, y = sample("classes", 400)
    model = fs.solve(problem_of(fs.Softmax(), 1e6, fs.RBF(3.0)), X, y)
    assert "coordinate descent" in model.reason and model.history["step"][-1] < 60
    shares = np.unique(y, return_counts=True)[1] / len(y)
    assert model.predict_proba(X[:1])[0] == pytest.approx(shares, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_round_may_begin_with_all_multipliers_at_their_bounds(seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(200, 5)), random.integers(12, size=200)
    model = fs.solve(problem_of(fs.WestonWatkins(), lam=1e4), X, y, tol=1e-3)
    assert model.status == "optimal"


@pytest.mark.parametrize("bias", [True, False])
def test_coordinate_descent_solves_the_simplex_loss(bias):
    X, y = sample("classes", 100)
    problem = fs.Problem(fs.L2(0.5), fs.Affine(fs.RBF(5.0), bias=bias), fs.Simplex())
    exact = fs.solve(problem, X, y, tol=1e-9)
    by_rows = as_solver(lambda *given: PatientRounds(*given).run())
    assert_same(fs.solve(problem, X, y, solver=by_rows, tol=1e-8), exact, X)
