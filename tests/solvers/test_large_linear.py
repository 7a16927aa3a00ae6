"""The methods that only wide, long or very sparse features call for."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel

import fenchelsvm as fs
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.resources import assuming
from fenchelsvm.solvers.newton.factored import Factored

pytestmark = pytest.mark.filterwarnings("error::fenchelsvm.errors.ConvergenceWarning")

LINEAR = fs.Affine(fs.Linear())


def wide(rows=60, width=3000):
    """A few strong factors, with a repeated row and an empty one."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 4)) @ random.normal(size=(4, width))
    X += random.normal(size=X.shape)
    X[1], X[2] = X[0], 0.0
    return X, X[:, :20].sum(axis=1) + random.normal(size=rows)


def text(rows=8000, width=6000, words=30):
    random = np.random.default_rng(0)
    shares = 1 / np.arange(5, width + 5)
    columns = random.choice(width, rows * words, p=shares / shares.sum())
    entries = random.exponential(size=len(columns)) / 5
    X = sparse.csr_array((entries, (np.arange(rows).repeat(words), columns)))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, X @ random.normal(size=(X.shape[1], 11)) + random.gumbel(size=(rows, 11))


@pytest.mark.parametrize(
    "regularizer", [fs.L2(50), fs.L2(50) + fs.BiasPenalty(3)], ids=repr
)
@pytest.mark.parametrize(
    "loss", [fs.Logistic(), fs.Hinge(), fs.Softmax(), fs.CrammerSinger()], ids=repr
)
def test_wide_data_have_the_optimum_of_their_singular_vectors(loss, regularizer):
    X, t = wide()
    y = (
        np.digitize(t, [-3, 3])
        if isinstance(loss, fs.Softmax | fs.CrammerSinger)
        else t > 0
    )
    U, sizes, Vt = np.linalg.svd(X, full_matrices=False)
    problem = fs.Problem(regularizer, LINEAR, loss)
    exact = fs.solve(problem, U * sizes, y, solver="cvxpy")
    model = fs.solve(problem, X, y, tol=1e-8)
    assert model.certificate.primal == pytest.approx(exact.certificate.primal, rel=1e-5)
    np.testing.assert_allclose(model.w, Vt.T @ exact.w, atol=1e-4)


def test_a_ridge_path_on_wide_data_is_that_of_scikit_learn():
    (X, t), lams = wide(), [1e4, 100, 1, 0.01]
    models = fs.path(fs.Problem(fs.L2(1), LINEAR, fs.Squared()), X, t, lams)
    for lam, model in zip(lams, models, strict=True):
        np.testing.assert_allclose(model.w, Ridge(lam).fit(X, t).coef_, atol=1e-6)


@pytest.mark.parametrize("size", [0.0, 1e6])
def test_wide_data_may_be_zero_or_have_a_column_that_drowns_the_others(size):
    X, t = wide()
    X = X * (size > 0)
    X[:, 0] *= size
    model = fs.solve(fs.Problem(fs.L2(10), LINEAR, fs.Squared()), X, t)
    expected = Ridge(10, solver="svd").fit(X, t).predict(X)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-4)


def test_a_factor_refuses_a_correction_that_would_cancel_its_digits():
    row, ridge = np.ones((1, 3)), np.ones(3)
    for curvature, is_taken in (10.0, True), (1e12, False):
        found = Factored.of(2 * curvature * row.T @ row, ridge, None, np.inf)
        assert found.correct(row.repeat(2, axis=0), np.full(2, -curvature)) == is_taken
        assert np.allclose(found.solve(ridge), ridge) == is_taken


@pytest.mark.parametrize("classes", [3, 11])
def test_a_bias_costs_softmax_on_text_no_further_steps(classes):
    X, scores = text()
    y, steps = scores[:, :classes].argmax(axis=1), []
    for bias in False, True:
        operator = fs.Affine(fs.Linear(), bias=bias)
        model = fs.solve(fs.Problem(fs.L2(3), operator, fs.Softmax()), X, y)
        steps.append(model.history["step"][-1])
    expected = LogisticRegression(C=1 / 3, solver="newton-cg", tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.w, expected.coef_.T, atol=1e-4)
    assert steps[1] < 1.3 * steps[0]


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_the_lasso_on_text_is_that_of_scikit_learn(n_jobs):
    X, scores = text()
    model = fs.solve(fs.problems.lasso(lam=10), X, scores[:, 0], n_jobs=n_jobs)
    expected = Lasso(10 / X.shape[0], tol=1e-10).fit(X, scores[:, 0])
    np.testing.assert_allclose(model.w, expected.coef_, atol=1e-4)


def test_a_hinge_under_many_landmarks_meets_its_conditions():
    random = np.random.default_rng(0)
    X, gamma = random.uniform(-1, 1, (7000, 3)), 150.0
    y = np.sign(np.sin(3 * X[:, 0]) + 0.5 * random.normal(size=len(X)))
    regularizer = fs.L2(0.5) + fs.Subspace(X[:1800])
    with assuming(stored_entries=10**6):
        model = fs.solve(
            fs.Problem(regularizer, fs.Affine(fs.RBF(gamma)), fs.Hinge()), X, y
        )
    t, sizes = model.decision_function(X), model.alpha * y
    expected = rbf_kernel(X[:1800], X, gamma) @ model.alpha / 0.5 + model.bias
    np.testing.assert_allclose(t[:1800], expected, atol=1e-6)
    assert (y * t)[sizes < 1].min() > 1 - 1e-5 and (y * t)[sizes > 0].max() < 1 + 1e-5


@pytest.mark.parametrize("penalty", [fs.Box(lower=0), fs.L1(0.05)], ids=repr)
def test_more_weights_than_rows_meet_the_conditions_of_their_penalty(penalty):
    X, t = wide(150)
    model = fs.solve(
        fs.Problem(fs.L2(5) + penalty, LINEAR, fs.Squared()), X, t, tol=1e-4
    )
    pull = X.T @ model.alpha
    borne = pull.clip(-0.05, 0.05) if isinstance(penalty, fs.L1) else pull.clip(max=0)
    np.testing.assert_allclose(5 * model.w, pull - borne, atol=1e-8)
    np.testing.assert_allclose(model.alpha, t - model.predict(X), atol=1e-3)
    assert np.count_nonzero(model.w) > len(X)


def test_an_unfinished_fit_of_many_classes_is_certified_in_a_few_products(monkeypatch):
    random, products = np.random.default_rng(0), []
    X = random.normal(size=(6000, 100))
    y = (X @ random.normal(size=(100, 60))).argmax(axis=1)
    forward = MatrixFeatures.forward
    monkeypatch.setattr(
        MatrixFeatures, "forward", lambda *a: products.append(1) or forward(*a)
    )
    with pytest.warns(fs.ConvergenceWarning):
        model = fs.solve(
            fs.Problem(fs.L1(0.01), LINEAR, fs.Softmax()), X, y, max_steps=1
        )
    assert 0 < model.certificate.dual < model.certificate.primal and len(products) < 40
