"""A fit of many pairs of classes ends when it is told to, and can be continued."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, NuSVC

import fenchelsvm as fs
from fenchelsvm import svm
from fenchelsvm.problems import svc
from fenchelsvm.solvers.registry import find


def blobs(classes):
    random, y = np.random.default_rng(0), np.arange(3 * classes) % classes
    return random.normal(size=(len(y), 5)) + 3 * random.normal(size=(classes, 5))[y], y


class Counting:
    name, calls = "counting", 0

    def declines(self, form):
        return None

    def solve(self, form, stop, start):
        self.calls += 1
        return find("auto").solve(form, stop, start)


@pytest.mark.parametrize(
    ("limit", "status"),
    [({"time_limit": 1e-9}, "time_limit"), ({"callback": lambda _: True}, "stopped")],
)
def test_the_work_after_the_end_does_not_grow_with_the_pairs(limit, status, tmp_path):
    (X, y), solver = blobs(300), Counting()
    with pytest.warns(fs.ConvergenceWarning):
        model = fs.solve(svc(), X, y, solver=solver, **limit)
    assert solver.calls < 500  # of 44,850
    assert (model.status, model.certificate.gap) == (status, np.inf)
    model.save(tmp_path / "model")
    assert (fs.load(tmp_path / "model").predict(X[:5]) == model.predict(X[:5])).all()


@pytest.mark.filterwarnings("ignore::fenchelsvm.ConvergenceWarning")
@pytest.mark.parametrize("kernel", [fs.Linear(), fs.RBF(0.1)])
def test_pairs_that_are_not_reached_keep_their_warm_start(kernel):
    (X, y), problem = blobs(25), svc(kernel, 0.3)
    whole = fs.solve(problem, X, y)
    again = fs.solve(problem, X, y, warm_start=whole, time_limit=1e-9)
    assert again.status == "time_limit"
    np.testing.assert_allclose(
        again.decision_function(X), whole.decision_function(X), atol=1e-4
    )
    begun = fs.solve(problem, X, y, time_limit=1e-9)
    assert len(begun.kkt()) == len(y)
    ended = fs.solve(problem, X, y, warm_start=begun)
    assert ended.certificate.primal == pytest.approx(whole.certificate.primal, 1e-5)


@pytest.mark.parametrize(
    ("classes", "loss"),
    [(3, fs.Hinge()), (70, fs.Hinge()), (5, fs.SquaredHinge()), (4, "per row")],
)
def test_pairs_in_batches_are_those_that_are_fitted_alone(classes, loss):
    random = np.random.default_rng(classes)
    y = np.r_[np.arange(classes), random.integers(classes, size=150)]
    X = random.normal(size=(len(y), 3)) + random.normal(size=(classes, 3))[y]
    weights = np.r_[np.ones(classes), random.choice([0, 0.5, 2], 150)]
    if loss == "per row":
        loss = fs.Loss("max(0, m - y*t)", m=random.uniform(0.5, 2, len(y)))
    problem = fs.Problem(fs.L2(0.5), fs.Affine(fs.RBF(0.3)), loss)
    model = fs.solve(problem, X, y, weights, tol=1e-8)
    assert model.status == "optimal" and "batches" in model.reason
    svc = SVC(C=2.0, gamma=0.3, tol=1e-8, decision_function_shape="ovo")
    if classes > 10:  # too many pairs to fit each alone
        used = weights > 0
        peer = svc.fit(X[used], y[used], weights[used])
        assert np.mean(model.predict(X) == peer.predict(X)) > 0.99
        return
    alone = fs.solve(problem, X, y, weights, tol=1e-8, solver="smo")
    assert model.certificate.dual <= alone.certificate.primal
    assert alone.certificate.dual <= model.certificate.primal
    np.testing.assert_allclose(model.alpha, alone.alpha, atol=1e-5)
    np.testing.assert_allclose(model.bias, alone.bias, atol=1e-5)
    np.testing.assert_allclose(model.kkt().gap.sum(), model.certificate.gap, atol=1e-9)


@pytest.mark.parametrize("layout", ["dense", "far off", "sparse"])
def test_linear_pairs_in_batches_are_those_that_are_fitted_alone(layout):
    random, y = np.random.default_rng(0), np.arange(200) % 5
    X = random.normal(size=(len(y), 8)) + random.normal(size=(5, 8))[y]
    X = {"dense": X, "far off": X + 1e4, "sparse": sparse.csr_array(X.clip(0))}[layout]
    problem = svc(fs.Linear(), 2.0)
    model = fs.solve(problem, X, y, tol=1e-8)
    alone = fs.solve(problem, X, y, tol=1e-10, solver="linear")
    assert model.status == "optimal" and "batches" in model.reason
    found, slack = model.certificate, alone.certificate
    assert found.dual <= slack.primal and slack.dual <= found.primal
    assert np.linalg.norm(model.w - alone.w) <= found.distance + slack.distance
    np.testing.assert_allclose(
        model.decision_function(X), alone.decision_function(X), atol=1e-5
    )


@pytest.mark.parametrize("kernel", [fs.Linear(), fs.RBF(0.1)])
def test_pairs_in_batches_start_warm_from_fewer_or_other_weights(kernel):
    random, y = np.random.default_rng(0), np.arange(200) % 5
    X = random.normal(size=(len(y), 4)) + random.normal(size=(5, 4))[y]
    problem, weights = svc(kernel, 2.0), random.choice([0, 0.5, 2], len(y))
    cold = fs.solve(problem, X, y, weights)
    for warm in fs.solve(problem, X[:150], y[:150]), cold:
        model = fs.solve(problem, X, y, weights, warm_start=warm)
        assert model.status == "optimal" and "batches" in model.reason
        assert model.certificate.primal == pytest.approx(cold.certificate.primal, 1e-5)
    assert np.allclose(model.alpha, cold.alpha, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("sizes", "gamma", "C"),
    [
        ([400, 350, 600, 20, 1, 450], 0.3, 10),  # rows are computed as they are needed
        ([2600, 500, 30, 40], 0.3, 1),  # one pair is too large
        ([1400, 1400, 10], 30, 1),  # one runs out of room
        ([150, 150, 150, 5], 0.05, 1e5),  # some run out of work
    ],
)
def test_each_pair_is_optimal_whichever_way_it_is_solved(sizes, gamma, C):
    random, tol = np.random.default_rng(0), 1e-4
    y = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = random.normal(size=(len(y), 3)) + random.normal(size=(len(sizes), 3))[y]
    problem = svc(fs.RBF(gamma), 1 / C)
    model, other = (fs.solve(problem, X, y, tol=tol, n_jobs=n) for n in (1, 3))
    assert model.status == "optimal" and np.array_equal(model.alpha, other.alpha)
    primal = dual = 0.0
    for (a, b), bias in zip(
        combinations(range(len(sizes)), 2), model.bias, strict=True
    ):
        rows = np.flatnonzero((y == a) | (y == b))
        signs, alpha = np.where(y[rows] == b, 1, -1), model.alpha[rows, a + b - y[rows]]
        scores = C * rbf_kernel(X[rows], gamma=gamma) @ alpha
        slack, share = 1 - signs * (scores + bias), signs * alpha
        assert share.min() >= 0 and share.max() <= 1 and abs(alpha.sum()) < 1e-9
        assert slack[share < 1].max(initial=0) < tol > -slack[share > 0].min()
        primal += alpha @ scores / 2 + slack.clip(0).sum()
        dual += share.sum() - alpha @ scores / 2
    assert model.certificate.primal == pytest.approx(primal, 1e-6)
    assert model.certificate.dual == pytest.approx(dual, 1e-6)


@pytest.mark.parametrize("kernel", [fs.Linear(), fs.RBF(0.3)])
@pytest.mark.parametrize(("equality", "lam"), [(True, 1), (False, 30), (False, 0.3)])
def test_a_budget_in_batches_is_that_of_each_pair_alone(kernel, equality, lam):
    random, y = np.random.default_rng(1), np.arange(200) % 5
    X = random.normal(size=(len(y), 6)) + random.normal(size=(5, 6))[y]
    regularizer = fs.L2(lam) + fs.NuBudget(0.4, equality=equality)
    problem = fs.Problem(regularizer, fs.Affine(kernel), fs.Hinge())
    given = problem, X, y, random.choice([0, 0.5, 2], len(y))
    alone = fs.solve(*given, tol=1e-9, solver="smo")
    for warm in None, fs.solve(problem, X[:150], y[:150]):
        model = fs.solve(*given, tol=1e-8, warm_start=warm)
        assert model.status == "optimal"
        assert "batches" in model.reason or not equality
        assert model.certificate.dual <= alone.certificate.primal
        assert alone.certificate.dual <= model.certificate.primal
        np.testing.assert_allclose(model.rho, alone.rho, atol=1e-5)
        np.testing.assert_allclose(model.bias, alone.bias, atol=1e-5)
        assert model.kkt().gap.sum() == pytest.approx(alone.kkt().gap.sum(), abs=1e-5)


@pytest.mark.parametrize("nu", [0.05, 0.5])
def test_nu_svc_meets_tol_after_the_division_by_each_margin(nu):
    random, y = np.random.default_rng(2), np.arange(300) % 8
    X = random.normal(size=(len(y), 5)) + random.normal(size=(8, 5))[y]
    options = {"nu": nu, "gamma": 0.2, "decision_function_shape": "ovo"}
    ours, peer = svm.NuSVC(tol=1e-5, **options), NuSVC(tol=1e-10, **options)
    decisions = [each.fit(X, y).decision_function(X) for each in (ours, peer)]
    assert ours.certificate_.violation <= 1e-5
    np.testing.assert_allclose(*decisions, atol=1e-3)


def test_pairs_under_an_indefinite_kernel_are_stationary_in_their_batch():
    random, y = np.random.default_rng(3), np.arange(200) % 4
    X = random.normal(size=(len(y), 3)) + random.normal(size=(4, 3))[y]
    model = fs.solve(svc(fs.Sigmoid(0.5, 0.1), 1.0), X, y)
    assert model.status == "stationary" and "batches" in model.reason
    assert model.certificate.dual == -np.inf
    for (a, b), bias in zip(combinations(range(4), 2), model.bias, strict=True):
        rows = np.flatnonzero((y == a) | (y == b))
        signs, alpha = np.where(y[rows] == b, 1, -1), model.alpha[rows, a + b - y[rows]]
        scores = np.tanh(0.5 * X[rows] @ X[rows].T + 0.1) @ alpha
        slack, share = 1 - signs * (scores + bias), signs * alpha
        assert slack[share < 1].max(initial=0) < 1e-6 > -slack[share > 0].min()


def test_pairs_under_a_weak_ridge_close_their_gaps_in_the_batch():
    random, y = np.random.default_rng(0), np.arange(600) % 6
    X = random.normal(size=(600, 3)) + 3 * random.normal(size=(6, 3))[y]
    model = fs.solve(svc(fs.RBF(0.3), 1e-3), X, y, tol=1e-3)
    assert model.status == "optimal" and "batches" in model.reason
    assert model.certificate.gap <= 1e-3**0.5 * model.certificate.dual


@pytest.mark.filterwarnings("ignore::fenchelsvm.ConvergenceWarning")
def test_a_problem_of_terms_ends_in_time_too(tmp_path):
    (X, y), solver, f = blobs(25), Counting(), fs.Function(fs.RBF(0.1))
    t = f(fs.Data("X")) + fs.Variable()
    problem = fs.minimize(fs.L2(0.3)(f) + fs.Hinge()(t, fs.Data("y")))
    begun = fs.solve(problem, X, y, solver=solver, time_limit=1e-9)
    assert (solver.calls, begun.status) == (256, "time_limit")  # of 300
    begun.save(tmp_path / "model", training=True)
    assert (fs.load(tmp_path / "model").predict(X) == begun.predict(X)).all()
    whole = fs.solve(problem, X, y, warm_start=begun)
    again = fs.solve(problem, X, y, warm_start=whole, time_limit=1e-9)
    assert (whole.status, again.status) == ("optimal", "time_limit")
    np.testing.assert_allclose(
        again.decision_function(X), whole.decision_function(X), atol=1e-4
    )


def test_a_strong_ridge_keeps_unequal_classes_in_their_batches():
    X, y = (each[:-7] for each in blobs(20))
    model = fs.solve(svc(fs.RBF(0.1), lam=1e3), X, y)
    reference = SVC(C=1e-3, gamma=0.1, tol=1e-9).fit(X, y)
    assert model.status == "optimal" and "batches" in model.reason
    assert np.abs(model.alpha).sum() == pytest.approx(
        1e3 * np.abs(reference.dual_coef_).sum(), rel=1e-6
    )


@pytest.mark.parametrize("shape", [(150, 6), (90, 400)])
@pytest.mark.parametrize(
    ("regularizer", "loss"),
    [
        (fs.L2(0.5), fs.Hinge()),
        (fs.L2(50.0) + fs.BiasPenalty(2.0), fs.SquaredHinge()),
        (fs.L2(1.0) + fs.Box(lower=-0.1), fs.Logistic()),
        (fs.L1(2.0), fs.SquaredHinge()),
    ],
)
def test_classes_against_the_rest_are_those_fitted_alone(regularizer, loss, shape):
    random, y = np.random.default_rng(0), np.arange(shape[0]) % 5
    X = random.normal(size=shape) + random.normal(size=(5, shape[1]))[y] / 2
    weights = random.integers(0, 4, len(y))
    problem = fs.Problem(regularizer, fs.Affine(fs.Linear(), multiclass="ovr"), loss)
    model = fs.solve(problem, X, y, weights, tol=1e-8)
    alone = [fs.solve(problem, X, y == k, weights, tol=1e-9) for k in range(5)]
    assert model.status == "optimal"
    for name in "w", "bias":
        expected = np.stack([getattr(each, name) for each in alone], axis=-1)
        np.testing.assert_allclose(getattr(model, name), expected, atol=1e-4)
    assert model.certificate.dual <= sum(each.certificate.primal for each in alone)
    assert model.certificate.primal >= sum(each.certificate.dual for each in alone)
    errors = [abs(b - each.bias) for b, each in zip(model.bias, alone, strict=True)]
    assert max(errors) <= model.certificate.bias_distance + 1e-7
    assert abs(model.kkt()["gap"].sum()) < 1e-5
    again = fs.solve(problem, X, y, weights, tol=1e-8, warm_start=model)
    np.testing.assert_allclose(again.w, model.w, atol=1e-5)
