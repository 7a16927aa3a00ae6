"""Smooth losses on explicit features: every penalty, and the hard corners."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import LassoLars, LogisticRegression, Ridge

import fenchelsvm as fs

pytestmark = pytest.mark.filterwarnings("error::fenchelsvm.errors.ConvergenceWarning")

LINEAR, NO_BIAS = fs.Affine(fs.Linear()), fs.Affine(fs.Linear(), bias=False)
LAYOUTS = {"rows": np.array, "columns": np.asfortranarray, "sparse": sparse.csr_array}
GROUPS = np.random.default_rng(0).permutation(60).reshape(-1, 4)[2:]
FREE = np.arange(60) > 2


def norms(w):
    return sum(cp.sum(cp.norm(w[group], axis=0)) for group in GROUPS)


PENALTIES = {
    "weighted": (
        fs.L1(2.0 * FREE) + fs.L2(0.1),
        lambda w: (2 * cp.sum(cp.abs(w[FREE])) + cp.sum_squares(w) / 20, []),
    ),
    "box": (
        fs.L1(1) + fs.Box(-0.1, 0.3),
        lambda w: (cp.sum(cp.abs(w)), [w >= -0.1, w <= 0.3]),
    ),
    "box off zero": (
        fs.L2(1) + fs.Box(lower=0.02),
        lambda w: (cp.sum_squares(w) / 2, [w >= 0.02]),
    ),
    "sparse groups": (
        fs.GroupLasso(3, GROUPS.tolist()) + fs.L1(0.5),
        lambda w: (3 * norms(w) + cp.sum(cp.abs(w)) / 2, []),
    ),
    "formula": (
        fs.Regularizer("max(0, abs(w) - 0.1) + max(0, w)**2"),
        lambda w: (cp.sum(cp.pos(cp.abs(w) - 0.1) + cp.pos(w) ** 2), []),
    ),
}

# A fit that counts its steps takes the methods for large data, whatever its size.
solve = partial(fs.solve, max_steps=10**6)


def sample(rows, width, noise=0.3, seed=0):
    """Correlated columns, of which five matter."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, width)) + 0.7 * random.normal(size=(rows, 1))
    return X, X[:, :5] @ [2, -1, 1.5, 0.7, -1.2] + noise * random.normal(size=rows)


def least(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", PENALTIES)
def test_each_penalty_reaches_the_optimum_in_a_few_steps(name, layout):
    (X, y), (regularizer, atom) = sample(50, 60), PENALTIES[name]
    model = solve(
        fs.Problem(regularizer, LINEAR, fs.Logistic()),
        LAYOUTS[layout](X),
        y > 0,
        max_steps=25,
    )
    w, b = cp.Variable(60), cp.Variable()
    penalty, constraints = atom(w)
    loss = cp.sum(cp.logistic(-cp.multiply(np.sign(y), X @ w + b)))
    assert model.certificate.primal == pytest.approx(least(loss + penalty, constraints))


@pytest.mark.parametrize("name", ["weighted", "sparse groups"])
def test_softmax_under_a_penalty_and_a_penalised_bias(name):
    (X, t), (regularizer, atom) = sample(50, 60), PENALTIES[name]
    y = np.digitize(t, [-1, 1])
    problem = fs.Problem(regularizer + fs.BiasPenalty(2), LINEAR, fs.Softmax())
    w, b = cp.Variable((60, 3)), cp.Variable((1, 3))
    scores = X @ w + np.ones((50, 1)) @ b
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(scores[np.arange(50), y])
    value = least(loss + atom(w)[0] + cp.sum_squares(b))
    assert solve(problem, X, y, max_steps=25).certificate.primal == pytest.approx(value)


@pytest.mark.parametrize(("rows", "width", "size"), [(40, 80, 1e5), (100, 700, 1e3)])
def test_a_weak_l1_on_wide_data_is_the_end_of_the_lars_path(rows, width, size):
    X, y = sample(rows, width)
    model = solve(fs.problems.lasso(1.0), X, size * y, tol=1e-10, max_steps=60)
    exact = LassoLars(alpha=1 / rows, max_iter=5000).fit(X, size * y)
    np.testing.assert_allclose(model.w, exact.coef_, atol=1e-5 * size)


def test_a_huge_c_on_wide_data_separates_the_classes():
    X, y = sample(40, 80, noise=0)
    model = solve(fs.Problem(fs.L1(5e-5), LINEAR, fs.SquaredHinge()), X, y > 0)
    w, b = cp.Variable(80), cp.Variable()
    slack = cp.pos(1 - cp.multiply(np.sign(y), X @ w + b))
    value = least(cp.norm1(w) + 1e4 * cp.sum_squares(slack))
    assert model.certificate.primal / 5e-5 == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("spread", [1.0, 1e-4])
def test_non_negative_least_squares_on_tall_and_nearly_collinear_columns(spread):
    X, y = sample(6000, 130)
    X[:, 1:] = X[:, :1] + spread * X[:, 1:]
    model = solve(fs.Problem(fs.Box(lower=0), NO_BIAS, fs.Squared()), X, y, tol=1e-10)
    residual = optimize.nnls(X, y)[1]
    assert model.certificate.primal == pytest.approx(residual**2 / 2, rel=1e-9)


@pytest.mark.parametrize("unit", [1.0, 1e-25, 1e25])
def test_a_tall_ridge_takes_a_few_steps_beyond_the_range_of_float32(unit):
    X, y = sample(4000, 120)
    problem = fs.Problem(fs.L2(unit**2), LINEAR, fs.Squared())
    model = solve(problem, X * unit, y, max_steps=5)
    np.testing.assert_allclose(model.w * unit, Ridge().fit(X, y).coef_, atol=1e-6)


def test_a_sample_of_rows_preconditions_tall_logistic_regression():
    X, y = sample(8000, 100, noise=2)
    X *= np.geomspace(0.1, 10, 100)
    model = solve(fs.Problem(fs.L2(1), LINEAR, fs.Logistic()), X, y > 0, max_steps=20)
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y > 0)
    np.testing.assert_allclose(model.w, peer.coef_[0], atol=1e-6)


@pytest.mark.parametrize("layout", ["rows", "sparse"])
def test_crammer_singer_with_a_penalised_bias_reaches_the_optimum(layout):
    X, t = sample(60, 50)
    y = np.digitize(t, [-2, 0, 2])
    problem = fs.Problem(fs.L2(50) + fs.BiasPenalty(50), LINEAR, fs.CrammerSinger())
    model = solve(problem, LAYOUTS[layout](X), y, tol=1e-8)
    w, own = cp.Variable((51, 4)), np.eye(4)[y]
    scores = np.column_stack([X, np.ones(60)]) @ w
    loss = cp.sum(cp.max(scores + 1 - own, axis=1)) - cp.sum(cp.multiply(own, scores))
    assert model.certificate.primal == pytest.approx(
        least(loss + 25 * cp.sum_squares(w))
    )


def test_large_weights_in_sparse_groups_get_their_multipliers():
    (X, y), (regularizer, atom) = sample(50, 60), PENALTIES["sparse groups"]
    problem = fs.Problem(regularizer, NO_BIAS, fs.Squared())
    model, w = solve(problem, X / 1e4, y, max_steps=60), cp.Variable(60)
    big = solve(problem, X / 1e4, 1e6 * y, max_steps=60)
    value = least(cp.sum_squares(X @ w - y) / 2 + 1e4 * atom(w)[0])
    assert model.certificate.primal == pytest.approx(value)
    assert big.status == "optimal" and np.abs(big.w).max() > 1e8


@pytest.mark.parametrize("unit", [1.0, 1e-45, 1e45])
def test_empty_columns_in_groups_and_any_unit_of_the_targets_take_a_few_steps(unit):
    X, y = sample(60, 400)
    X[:, 1::4], groups = 0.0, np.arange(400).reshape(-1, 4)
    penalty = fs.GroupLasso(8 * unit, groups.tolist())
    model = solve(fs.Problem(penalty, NO_BIAS, fs.Squared()), X, unit * y, max_steps=10)
    w = cp.Variable((100, 4))
    loss = cp.sum_squares(X @ cp.vec(w, "C") - y) / 2
    value = least(loss + 8 * cp.sum(cp.norm(w, axis=1)))
    assert model.certificate.primal / unit**2 == pytest.approx(value)


def test_l1_softmax_on_tall_columns_of_any_size_meets_its_conditions():
    X, t = sample(3000, 60, noise=2)
    X, y = X * np.geomspace(0.1, 1e4, 60), np.digitize(t, [-3, -1, 1, 3])
    problem = fs.Problem(fs.L1(2.0), LINEAR, fs.Softmax())
    model = solve(problem, X, y, tol=1e-10, max_steps=25)
    pull = X.T @ (np.eye(5)[y] - model.predict_proba(X))
    assert abs(pull).max() < 2.01
    np.testing.assert_allclose(pull * model.w, 2 * abs(model.w), atol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_softmax_on_a_large_table_with_an_odd_number_of_rows(layout):
    X, t = sample(403, 801)
    y = np.digitize(t, [-1, 1])
    model = solve(fs.Problem(fs.L2(30), LINEAR, fs.Softmax()), LAYOUTS[layout](X), y)
    pull = X.T @ (np.eye(3)[y] - model.predict_proba(X))
    np.testing.assert_allclose(pull, 30 * model.w, atol=1e-3)


def test_non_negative_weights_fit_wide_data_exactly_in_a_few_steps():
    X, y = np.split(np.random.default_rng(1).normal(size=(100, 1501)), [1500], axis=1)
    problem = fs.Problem(fs.Box(lower=0), LINEAR, fs.Squared())
    model = solve(problem, X, y[:, 0], max_steps=25)
    np.testing.assert_allclose(model.predict(X), y[:, 0], atol=1e-10)


def test_a_rough_fit_has_the_solver_s_own_weights_if_they_are_better():
    X, t = sample(4000, 60, noise=2.0)
    problem = fs.Problem(fs.L2(1.0), loss=fs.Logistic())
    rough, exact = (solve(problem, X, t > 0, tol=tol) for tol in (1.0, 1e-9))
    of_alpha = rough.alpha @ X
    assert np.linalg.norm(rough.w - exact.w) < np.linalg.norm(of_alpha - exact.w) / 10
    assert np.linalg.norm(rough.w - exact.w) <= rough.certificate.distance
    assert (
        rough.certificate.dual <= exact.certificate.primal <= rough.certificate.primal
    )
