"""Newton's method: each of its routes against cvxpy, a closed form or another route."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fenchelsvm as fs
from fenchelsvm.kernels import symmetric
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.solvers import Newton, Solution
from fenchelsvm.solvers.linalg import ONE_CALL, cholesky, cholesky_solve
from fenchelsvm.solvers.newton import memory
from fenchelsvm.solvers.newton.augmented_lagrangian import minimise
from fenchelsvm.solvers.newton.block_descent import Rounds
from fenchelsvm.solvers.newton.defect_correction import DefectCorrection
from fenchelsvm.solvers.newton.neighbours import voronoi_cells
from fenchelsvm.solvers.newton.term_space import TermSpace
from fenchelsvm.solvers.newton.term_systems import TermSystems
from fenchelsvm.solvers.stages import hand_over

RBF = fs.RBF(0.5)


def sample(kind, rows, width=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    if kind == "real":
        return X, np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=rows)
    y = np.arange(rows) % {"binary": 2, "classes": 4}[kind]
    return X + 1.5 * np.eye(4, width)[y], y


def problem_of(loss, lam=0.1, kernel=RBF, bias=True):
    return fs.Problem(fs.L2(lam), fs.Affine(kernel, bias=bias), loss)


def assert_same(model, other, X, within=1e-5):
    assert model.status == "optimal"
    assert model.certificate.primal == pytest.approx(other.certificate.primal, rel=1e-6)
    assert (
        np.abs(model.decision_function(X) - other.decision_function(X)).max() < within
    )


def as_solver(solve):
    """One route, which `Newton` itself would take only on larger data."""
    return SimpleNamespace(name="route", declines=lambda dual: None, solve=solve)


def plain_newton(dual, stop, start):
    return minimise(dual, TermSpace(dual, start, stop), stop, start)


class NeverFactored(TermSystems):
    def factors(self, system):
        assert self.doublings < 30
        return False


class PatientRounds(Rounds):
    patience = np.inf

    def _patience(self, distances):
        return self.patience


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


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("zeros", [0, 25])
def test_the_symmetric_product_is_the_plain_one(threads, zeros):
    X, v = sample("real", 3 * symmetric.BLOCK + 500)
    v = np.where(np.arange(len(v)) % 200 < zeros, 0.0, v)
    expected, points = np.exp(-0.5 * cdist(X, X, "sqeuclidean")) @ v, RBF._points(X)
    with using_threads(threads):
        assert symmetric.own_product(points, v) == pytest.approx(expected, abs=1e-12)
        rough = symmetric.own_product(points.single(), 1e40 * v) / 1e40
    assert rough == pytest.approx(expected, abs=1e-4)


def test_the_symmetric_product_takes_many_columns():
    X, _ = sample("real", symmetric.BLOCK + 100)
    V = np.random.default_rng(0).normal(size=(len(X), 5))
    expected = np.exp(-0.5 * cdist(X, X, "sqeuclidean")) @ V
    assert symmetric.own_product(RBF._points(X), V) == pytest.approx(
        expected, abs=1e-12
    )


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


SMOOTH = [
    ("binary", fs.Logistic()),
    ("binary", fs.Loss("exp(-y*t)")),
    ("real", fs.Loss("sqrt(1 + (t - y)**2)")),
    ("classes", fs.Softmax()),
]


@pytest.mark.parametrize(("kind", "loss"), SMOOTH, ids=repr)
@pytest.mark.parametrize("route", ["bias", "no bias", "bias penalty", "warm", "stiff"])
def test_a_model_of_low_rank_leads_to_the_optimum_of_newton_steps(kind, loss, route):
    X, y = sample(kind, 300 if kind == "classes" else 700)
    problem = problem_of(
        loss, 1e-3 if route == "stiff" else 0.1, bias=route != "no bias"
    )
    if route == "bias penalty":
        problem = problem.replace(regularizer=fs.L2(0.1) + fs.BiasPenalty(3.0))
    given = X, y, np.linspace(0.5, 2, len(y))
    near = fs.solve(problem_of(loss, 0.3), *given) if route == "warm" else None
    corrected = as_solver(lambda *given: DefectCorrection(*given).run())
    model = fs.solve(problem, *given, solver=corrected, tol=1e-8, warm_start=near)
    assert model.history["step"][-1] < 60
    assert_same(
        model, fs.solve(problem, *given, solver=as_solver(plain_newton), tol=1e-8), X
    )


@pytest.mark.parametrize("gamma", [1e-6, 0.5, 1e4])
def test_a_model_of_low_rank_serves_any_width_of_the_kernel(gamma):
    X, y = sample("binary", 1500)
    problem = problem_of(fs.Logistic(), kernel=fs.RBF(gamma))
    model = fs.solve(problem.replace(regularizer=fs.L2(0.1) + fs.BiasPenalty()), X, y)
    assert model.status == "optimal" and "low rank" in model.reason
    assert model.history["step"][-1] < 20


@pytest.mark.parametrize("rows", [40, 500])
def test_many_targets_share_one_model_of_low_rank(rows):
    X, _ = sample("real", rows)
    Y = np.sin(X @ np.random.default_rng(1).normal(size=(3, 60)))
    model = fs.solve(problem_of(fs.Squared(), bias=False), X, Y, tol=1e-8)
    assert "low rank" in model.reason and model.history["step"][-1] < 20
    K = np.exp(-0.5 * cdist(X, X, "sqeuclidean"))
    expected = K @ np.linalg.solve(K + 0.1 * np.eye(rows), Y)
    assert model.predict(X) == pytest.approx(expected, abs=1e-6)


def test_an_early_end_of_the_corrections_brackets_the_optimum():
    given = problem_of(fs.Logistic()), *sample("binary", 700)
    best = fs.solve(*given).certificate
    for limit in {"max_steps": 1}, {"time_limit": 1e-9}:
        with pytest.warns(fs.ConvergenceWarning):
            early = fs.solve(*given, **limit).certificate
        assert -np.inf < early.dual <= best.primal and best.dual <= early.primal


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
