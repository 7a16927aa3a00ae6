"""The solver for explicit features, against cvxpy and scikit-learn."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, svm

import fenchelsvm as fs
from fenchelsvm.solvers.newton.weight_updates import RunningNormal

LINEAR = fs.Affine(fs.Linear())
NO_BIAS = fs.Affine(fs.Linear(), bias=False)
SHAPES = {"tall": (2500, 6, 1.0), "square": (150, 120, 1.0), "text": (300, 3000, 0.01)}
LOSSES = {
    "hinge": (fs.Hinge(), lambda t, y: cp.pos(1 - cp.multiply(y, t))),
    "squared hinge": (
        fs.SquaredHinge(),
        lambda t, y: cp.pos(1 - cp.multiply(y, t)) ** 2 / 2,
    ),
    "logistic": (fs.Logistic(), lambda t, y: cp.logistic(-cp.multiply(y, t))),
    "tube": (fs.EpsilonInsensitive(0.3), lambda t, y: cp.pos(cp.abs(y - t) - 0.3)),
    "formula": (
        fs.Loss("max(0, 1 - y*t)**1.5"),
        lambda t, y: cp.pos(1 - cp.multiply(y, t)) ** 1.5,
    ),
}


def sample(rows, width, density=1.0, seed=0):
    """Features, and noisy targets that depend on a few of them."""
    random = np.random.default_rng(seed)
    if density < 1:
        X = sparse.random_array((rows, width), density=density, rng=random).tocsr()
    else:
        X = random.normal(size=(rows, width))
    t = X @ (random.normal(size=width) * (np.arange(width) < 5 / density))
    return X, (t - t.mean()) / t.std() + 0.3 + 0.5 * random.normal(size=rows)


def optimum(X, y, loss, penalty):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    objective = cp.Minimize(penalty(w) + cp.sum(loss(X @ w + b, y)))
    return cp.Problem(objective).solve(cp.CLARABEL), w.value


def assert_optimal(model, value):
    assert (model.solver, model.status) == ("linear", "optimal")
    assert model.certificate.primal == pytest.approx(value, rel=5e-6)
    assert model.certificate.dual == pytest.approx(value, rel=5e-6)


# A fit that counts its steps takes the methods for large data, whatever its size.
BOTH_ROUTES = pytest.mark.parametrize("max_steps", [None, 10**6])


@BOTH_ROUTES
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_reaches_the_optimum(name, shape, max_steps):
    (X, t), (loss, atom) = sample(*SHAPES[shape]), LOSSES[name]
    y = t if name == "tube" else np.sign(t)
    problem = fs.Problem(fs.L2(2.0), LINEAR, loss)
    model = fs.solve(problem, X, y, tol=1e-7, max_steps=max_steps)
    value, w = optimum(X, y, atom, cp.sum_squares)
    assert_optimal(model, value)
    np.testing.assert_allclose(model.w, w, atol=2e-3)


@BOTH_ROUTES
@pytest.mark.parametrize("shape", [(300, 20), (80, 400), (200, 1500, 0.02)])
@pytest.mark.parametrize("ridge", [0.0, 0.5])
@pytest.mark.parametrize("name", ["hinge", "squared hinge", "formula"])
def test_l1_and_elastic_net_end_with_exact_zeros(name, ridge, shape, max_steps):
    (X, t), (loss, atom) = sample(*shape), LOSSES[name]
    lam = 1.0 if sparse.issparse(X) else 8.0
    regularizer = fs.L1(lam) + fs.L2(ridge) if ridge else fs.L1(lam)
    problem = fs.Problem(regularizer, LINEAR, loss)
    model = fs.solve(problem, X, np.sign(t), tol=1e-7, max_steps=max_steps)
    value, w = optimum(
        X, np.sign(t), atom, lambda w: lam * cp.norm1(w) + ridge / 2 * cp.sum_squares(w)
    )
    assert_optimal(model, value)
    assert 0 < np.count_nonzero(model.w) <= np.count_nonzero(np.abs(w) > 1e-7) < len(w)


@pytest.mark.parametrize("name", ["hinge", "tube"])
def test_a_weak_l1_under_a_kink_ends_at_the_vertex_on_wide_data(name):
    (X, t), (loss, atom) = sample(40, 300), LOSSES[name]
    y = t if name == "tube" else np.sign(t)
    model = fs.solve(fs.Problem(fs.L1(1e-3), LINEAR, loss), X, y, max_steps=500)
    value, _ = optimum(X, y, lambda t, y: 1e3 * atom(t, y), cp.norm1)
    assert model.status == "optimal" and np.count_nonzero(model.w) < len(X)
    assert model.certificate.primal == pytest.approx(value / 1e3, rel=1e-3)


def test_lasso_on_wide_data_is_that_of_scikit_learn():
    X, y = sample(60, 1000)
    model = fs.solve(fs.Problem(fs.L1(6.0), LINEAR, fs.Squared()), X, y, tol=1e-9)
    peer = linear_model.Lasso(0.1, tol=1e-12, max_iter=10**5).fit(X, y)
    np.testing.assert_allclose(model.w, peer.coef_, atol=1e-7)
    np.testing.assert_array_equal(model.w != 0, peer.coef_ != 0)


def test_group_lasso_on_wide_data_keeps_or_drops_whole_groups():
    X, y = sample(60, 300)
    groups = np.arange(300).reshape(-1, 3)
    problem = fs.Problem(fs.GroupLasso(10.0, groups.tolist()), LINEAR, fs.Squared())
    model = fs.solve(problem, X, y, tol=1e-8)
    value, _ = optimum(
        X,
        y,
        lambda t, y: (y - t) ** 2 / 2,
        lambda w: 10 * cp.sum(cp.norm(w[groups], axis=1)),
    )
    assert_optimal(model, value)
    assert set(np.count_nonzero(model.w[groups], axis=1)) == {0, 3}


@pytest.mark.parametrize("shape", ["tall", "text"])
def test_weights_and_a_penalised_bias_are_as_in_liblinear(shape):
    X, t = sample(*SHAPES[shape])
    weights = np.random.default_rng(1).uniform(0.2, 3, len(t))
    problem = fs.Problem(fs.L2(2.0) + fs.BiasPenalty(2.0), LINEAR, fs.Hinge())
    model = fs.solve(problem, X, t > 0, weights, tol=1e-8)
    peer = svm.LinearSVC(loss="hinge", C=0.5, tol=1e-7, max_iter=10**6, random_state=0)
    peer.fit(X, t > 0, weights)
    np.testing.assert_allclose(model.w, peer.coef_[0], atol=1e-5)
    assert model.bias == pytest.approx(peer.intercept_[0], abs=1e-5)


@pytest.mark.parametrize("shape", [(400, 10), (200, 2000, 0.01)])
def test_softmax_is_that_of_scikit_learn(shape):
    X, t = sample(*shape)
    y = np.digitize(t, [-0.5, 0.3, 1.0])
    model = fs.solve(fs.Problem(fs.L2(1.0), LINEAR, fs.Softmax()), X, y, tol=1e-8)
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("name", ["hinge", "squared hinge"])
def test_unscaled_and_repeated_features_do_no_harm(name):
    (X, t), (loss, atom) = sample(2500, 6), LOSSES[name]
    sizes = np.array([1e-2, 1, 1e2, 1e4, 1, 1])
    X[:, 5] = X[:, 4]
    X[1200:1500], t[1200:1500] = X[:300], t[:300]
    model = fs.solve(fs.Problem(fs.L2(0.02), LINEAR, loss), X * sizes, np.sign(t))
    value, _ = optimum(X, np.sign(t), atom, lambda w: cp.sum_squares(w / sizes) / 100)
    assert_optimal(model, value)


def test_a_slightly_penalised_bias_on_features_far_from_zero_stays_finite():
    X, y = sample(100, 2)
    regularizer = fs.L2(1.0) + fs.BiasPenalty(1.0)
    model = fs.solve(fs.Problem(regularizer, LINEAR, fs.Pinball(0.5)), X + 100, y)
    w, D = cp.Variable(3), np.column_stack([X + 100, np.ones(100)])
    objective = cp.Minimize((cp.sum_squares(w) + cp.norm1(D @ w - y)) / 2)
    assert_optimal(model, cp.Problem(objective).solve(cp.CLARABEL))


@pytest.mark.parametrize("lam", [300.0, 3000.0, 1e5])
def test_a_ridge_that_sends_every_term_to_a_bound_does_not_lose_the_bias(lam):
    (X, t), (loss, atom) = sample(2500, 6), LOSSES["hinge"]
    y = np.sign(t - 1)
    model = fs.solve(fs.Problem(fs.L2(lam), LINEAR, loss), X, y)
    assert_optimal(model, optimum(X, y, atom, lambda w: lam / 2 * cp.sum_squares(w))[0])
    assert model._record.steps[0] < 5000


def test_the_updated_hessian_is_the_one_made_anew():
    random = np.random.default_rng(0)
    D, running, added = random.normal(size=(200, 5)), RunningNormal(), []
    D[0] *= 1e7  # taking this row off again would cancel all the others

    def normal(bend):
        added.append(np.count_nonzero(bend))
        return D.T @ (bend[:, None] * D)

    for first, size in (0, 1.0), (1, 1.0), (10, 1.0), (4, 30.0):
        bend = size * (np.arange(200) >= first)
        found = running.updated(bend, normal, np.ones(5))
        np.testing.assert_allclose(found, D.T @ (bend[:, None] * D), atol=1e-9)
    assert added[-2:] == [9, 6]


@pytest.mark.parametrize(
    ("regularizer", "loss"),
    [(fs.L2(1.0), fs.Hinge()), (fs.L2(1.0), fs.Logistic()), (fs.L1(3.0), fs.Hinge())],
)
def test_memory_is_linear_in_the_non_zeros(regularizer, loss):
    """K would take 3 GB, and a dense X 16 GB."""
    X, t = sample(20_000, 100_000, 1e-4)
    problem = fs.Problem(regularizer, LINEAR, loss)
    fs.solve(problem, X[:300], t[:300] > 0)
    tracemalloc.start()
    model = fs.solve(problem, X, t > 0, tol=1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.status == "optimal" and peak < 100e6


@pytest.mark.parametrize("shape", ["tall", "text"])
def test_a_fit_that_is_cut_short_says_so_and_can_be_continued(shape):
    X, t = sample(*SHAPES[shape])
    problem = fs.Problem(fs.L2(0.1), LINEAR, fs.Hinge())
    with pytest.warns(fs.ConvergenceWarning, match="limit on steps"):
        short = fs.solve(problem, X, t > 0, max_steps=2)
    whole = fs.solve(problem, X, t > 0, warm_start=short)
    assert whole.status == "optimal"
    assert short.certificate.dual <= whole.certificate.primal < short.certificate.primal


def test_threads_change_nothing_but_rounding():
    X, t = sample(30_000, 300, 0.1)
    problem = fs.Problem(fs.L2(1.0), NO_BIAS, fs.Logistic())
    one, two = (fs.solve(problem, X, t > 0, tol=1e-9, n_jobs=k) for k in (1, 2))
    np.testing.assert_allclose(one.w, two.w, atol=1e-8)


def test_another_kernel_is_declined():
    X, t = sample(20, 3)
    problem = fs.Problem(fs.L2(1.0), fs.Affine(fs.RBF(1.0)), fs.Hinge())
    with pytest.raises(fs.DeclinedError, match="no explicit features"):
        fs.solve(problem, X, t > 0, solver="linear")


@pytest.mark.parametrize("unit", [1e-30, 1e12, 1e18])
@pytest.mark.parametrize("loss", [fs.Squared(), fs.Logistic()], ids=repr)
def test_an_l1_fit_is_the_same_in_any_unit_of_the_features(loss, unit):
    X, t = sample(200, 1500, 0.02)
    y = t if isinstance(loss, fs.Squared) else t > 0
    plain = fs.solve(fs.Problem(fs.L1(0.1), NO_BIAS, loss), X, y)
    model = fs.solve(fs.Problem(fs.L1(0.1 * unit), NO_BIAS, loss), X * unit, y)
    assert model.status == "optimal"
    np.testing.assert_allclose(model.w * unit, plain.w, atol=1e-3)
