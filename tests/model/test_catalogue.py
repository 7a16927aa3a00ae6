"""Every built-in part trains on "auto", and agrees with the cvxpy reference."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from agreement import verified_model
from sklearn.metrics import pairwise
from small_data import sample

import fenchelsvm as fs

RBF, LINEAR, RIDGE = fs.RBF(0.3), fs.Linear(), fs.L2(0.3)
QUERY = sample("none", rows=7, seed=1)[0]
EACH = np.linspace(0.1, 0.8, 30)  # one value for each sample

LOSSES = [
    ("binary", fs.Hinge()),
    ("binary", fs.SquaredHinge()),
    ("separable", fs.HardMargin()),
    ("binary", fs.Perceptron()),
    ("binary", fs.Logistic()),
    ("binary", fs.Exponential()),
    ("real", fs.Squared()),
    ("real", fs.EpsilonInsensitive(0.2)),
    ("real", fs.SquaredEpsilonInsensitive(0.2)),
    ("real", fs.HardEpsilon(1.5)),
    ("real", fs.Huber(0.5)),
    ("real", fs.Pinball(0.8)),
    ("real", fs.Expectile(0.8)),
    ("counts", fs.Poisson()),
    ("classes", fs.Softmax()),
    ("classes", fs.Simplex()),
    ("classes", fs.CrammerSinger()),
    ("classes", fs.WestonWatkins()),
]
PER_SAMPLE = [
    fs.EpsilonInsensitive,
    fs.SquaredEpsilonInsensitive,
    fs.HardEpsilon,
    fs.Huber,
    fs.Pinball,
    fs.Expectile,
    lambda eps: fs.Loss("max(0, abs(y - t) - eps)**1.5", eps=eps),
    lambda delta: fs.EpsilonInsensitive(0.4).smoothed(delta),
]
KINKED = [
    ("binary", fs.Hinge()),
    ("real", fs.EpsilonInsensitive(0.3)),
    ("real", fs.Pinball(0.8)),
    ("binary", fs.Loss("max(0, 1 - y*t, 1 - 4*y*t)")),
]
ON_ANY_KERNEL = [
    RIDGE + fs.BiasPenalty(0.5),
    RIDGE + fs.NuBudget(0.3),
    RIDGE + fs.NuBudget(0.3, equality=True),
    RIDGE + fs.BiasCost(0.1),
    RIDGE + fs.Subspace(6),
    RIDGE + fs.Subspace([0, 3, 7]),
    RIDGE + fs.Subspace(QUERY[:5]),
    fs.Radial("s**2/2", 0.3),
    fs.Radial("exp(s)", 0.3) + fs.NuBudget(0.4) + fs.Subspace(8) + fs.BiasPenalty(2),
]
ON_COORDINATES = [
    fs.L1(2.0),
    fs.L1([1, 2, 3, 4]) + RIDGE,
    fs.GroupLasso(2.0, [[0, 1], [2, 3]]),
    fs.GroupLasso(2.0, [[0, 2]]) + fs.L1(0.5) + RIDGE,
    fs.Box(-0.2, 0.4),
    fs.Box(lower=0) + RIDGE,
    fs.Box(upper=0.1) + fs.L1(1.0),
    fs.Box([0, 0, -np.inf, -np.inf], [0.5, np.inf, -0.1, np.inf]),
    fs.Regularizer("abs(w)**1.5"),
    fs.Regularizer("c*w*log(w)", c=0.5) + fs.BiasPenalty(1.0),
]


def assert_works(problem, X, *rest, query=QUERY):
    """As `verified_model`, and new points get cvxpy's decisions up to the bias."""
    model = verified_model(problem, X, *rest)
    reference = fs.solve(problem, X, *rest, solver="cvxpy", tol=1e-8)
    assert reference.solver == "cvxpy"
    difference = model.decision_function(query) - reference.decision_function(query)
    np.testing.assert_allclose(difference - difference[0], 0, atol=1e-5)
    return model


def test_every_loss_is_listed():
    exported = (getattr(fs, name) for name in fs._EXPORTS["model.losses"].split())
    listed = {type(loss) for _, loss in LOSSES} | {fs.OneClass, fs.Ball}
    assert listed >= set(exported)


@pytest.mark.parametrize("kernel", [RBF, LINEAR], ids=repr)
@pytest.mark.parametrize(("kind", "loss"), LOSSES, ids=repr)
def test_losses(kind, loss, kernel):
    assert_works(fs.Problem(RIDGE, fs.Affine(kernel), loss), *sample(kind))


@pytest.mark.parametrize("make", PER_SAMPLE)
def test_a_parameter_for_each_sample(make):
    X, y, weights = sample("real")
    weights[4] = 0  # the dropped row must take its parameter along
    problem = fs.Problem(RIDGE, fs.Affine(RBF), make(EACH))
    model = verified_model(problem, X, y, weights)
    t = model.decision_function(X)
    ridge = model.alpha @ RBF(X) @ model.alpha / (2 * RIDGE.lam)
    t += 1e-7 * np.sign(y - t)  # into a hard tube
    losses = [weights[i] * make(EACH[i])(t[i], y[i]) for i in np.flatnonzero(weights)]
    assert model.certificate.primal == pytest.approx(ridge + sum(losses), rel=1e-5)
    with pytest.raises(ValueError, match="30 values"):
        fs.solve(problem, X[:20], y[:20])


@pytest.mark.parametrize("shape", ["quadratic", "cubic", "degree6", "barrier"])
@pytest.mark.parametrize(("kind", "loss"), KINKED, ids=repr)
def test_smoothing(kind, loss, shape):
    smoothed = loss.smoothed(0.2, shape)
    verified_model(fs.Problem(RIDGE, fs.Affine(RBF), smoothed), *sample(kind))


@pytest.mark.parametrize(
    ("kind", "loss"), [("binary", fs.Hinge()), ("real", fs.Huber(0.5))], ids=repr
)
@pytest.mark.parametrize("regularizer", ON_ANY_KERNEL, ids=repr)
def test_regularizers_under_a_kernel(regularizer, kind, loss):
    assert_works(fs.Problem(regularizer, fs.Affine(RBF), loss), *sample(kind))


@pytest.mark.parametrize(
    ("kind", "loss"),
    [("binary", fs.Hinge()), ("real", fs.Squared()), ("classes", fs.Softmax())],
    ids=repr,
)
@pytest.mark.parametrize("regularizer", ON_COORDINATES, ids=repr)
def test_regularizers_on_coordinates(regularizer, kind, loss):
    verified_model(fs.Problem(regularizer, fs.Affine(LINEAR), loss), *sample(kind))


@pytest.mark.parametrize("regularizer", ON_COORDINATES, ids=repr)
def test_what_cannot_be_kernelised_says_so(regularizer):
    with pytest.raises(ValueError, match=r"cannot be kernelised; use the Linear"):
        fs.Problem(regularizer, fs.Affine(RBF), fs.Hinge())


@pytest.mark.parametrize("kernel", [RBF, LINEAR], ids=repr)
@pytest.mark.parametrize(
    ("kind", "loss"), [("binary", fs.Hinge()), ("classes", fs.Softmax())], ids=repr
)
def test_no_bias(kind, loss, kernel):
    problem = fs.Problem(RIDGE, fs.Affine(kernel, bias=False), loss)
    assert not np.any(assert_works(problem, *sample(kind)).bias)


@pytest.mark.parametrize("loss", [fs.Hinge(), fs.Logistic()], ids=repr)
def test_ranking_is_classification_of_differences_within_groups(loss):
    X, y, weights = sample("classes")
    group = np.array(list("abc") * 10)
    assert_works(fs.Problem(RIDGE, fs.Pairwise(RBF), loss), X, y, weights, group)
    model = verified_model(
        fs.Problem(RIDGE, fs.Pairwise(LINEAR), loss), X, y, weights, group
    )
    i, j = np.nonzero((y[:, None] != y) & (group[:, None] == group))
    differences = fs.solve(
        fs.Problem(RIDGE, fs.Affine(LINEAR, bias=False), loss),
        X[i] - X[j],
        np.sign(y[i] - y[j]),
        weights[i] * weights[j] / 2,
        tol=1e-8,
    )
    np.testing.assert_allclose(model.w, differences.w, atol=1e-6)


def gaussian(A, B):
    return pairwise.rbf_kernel(A, B, gamma=0.3)


def dot(A, B):
    return A @ B.T


WIDTHS = np.array([0.1, 0.2, 0.0, 0.9])
KERNELS = {
    "linear": (LINEAR, dot),
    "rbf": (RBF, gaussian),
    "gamma per feature": (
        fs.RBF(WIDTHS),
        lambda A, B: np.exp(-((A[:, None] - B) ** 2) @ WIDTHS),
    ),
    "polynomial": (fs.Polynomial(3, 0.5, 1.0), lambda A, B: (dot(A, B) / 2 + 1) ** 3),
    "laplacian": (fs.Laplacian(0.4), lambda A, B: pairwise.laplacian_kernel(A, B, 0.4)),
    "callable": (gaussian, gaussian),
    "sum": (RBF + LINEAR, lambda A, B: gaussian(A, B) + dot(A, B)),
    "product": (RBF * LINEAR, lambda A, B: gaussian(A, B) * dot(A, B)),
    "mixed": (
        dot + 2 * RBF * (LINEAR + 1),
        lambda A, B: dot(A, B) + 2 * gaussian(A, B) * (dot(A, B) + 1),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_train_as_their_precomputed_matrices(name):
    kernel, matrix = KERNELS[name]
    X, y, weights = sample("binary")
    model = verified_model(fs.problems.svc(kernel, 0.3), X, y, weights)
    given = verified_model(
        fs.problems.svc(fs.Precomputed(), 0.3), matrix(X, X), y, weights
    )
    np.testing.assert_allclose(
        model.decision_function(QUERY),
        given.decision_function(matrix(QUERY, X)),
        atol=1e-5,
    )


def test_the_sigmoid_kernel_reaches_a_stationary_point_and_has_no_dual():
    X, y, _ = sample("binary")
    problem = fs.problems.svc(fs.Sigmoid(0.1, -0.2))
    model = fs.solve(problem, X, y, tol=1e-8)
    assert model.status == "stationary" and model.certificate.dual == -np.inf
    t = np.tanh(0.1 * X @ X.T - 0.2) @ model.alpha + model.bias
    np.testing.assert_allclose(model.decision_function(X), t, atol=1e-12)
    assert (y * t)[model.alpha == 0].min() > 1 - 1e-6
    assert (y * t)[model.alpha != 0].max() < 1 + 1e-6
    assert "not positive semidefinite" in fs.verify(problem, X, y).failures[0]


RECIPES = {
    "svc": "binary",
    "nu_svc": "binary",
    "hard_margin": "binary",
    "kernel_logistic": "binary",
    "svr": "real",
    "nu_svr": "real",
    "ls_svm": "real",
    "quantile_regression": "real",
    "lasso": "real",
    "elastic_net": "real",
    "ranking": "classes",
    "one_class": "none",
    "svdd": "none",
    "enclosing_ball": "none",
}


@pytest.mark.parametrize("name", RECIPES)
def test_recipes(name, tmp_path):
    recipe = getattr(fs.problems, name)
    problem = (
        recipe(RBF) if "kernel" in inspect.signature(recipe).parameters else recipe()
    )
    assert_works(problem, *sample(RECIPES[name], rows=24))
    (file := tmp_path / "problem.toml").write_text(problem.to_toml())
    assert fs.Problem.from_file(file) == problem


def test_the_checkerboard_is_learnt():
    X, y = fs.problems.checkerboard(1000)
    assert np.array_equal(y > 0, (X * 4).astype(int).sum(axis=1) % 2 == 0)
    model = fs.solve(fs.problems.svc(fs.RBF(30), lam=1e-3), X, y)
    X, y = fs.problems.checkerboard(1000, seed=1)
    assert np.mean(model.predict(X) == y) > 0.93


@pytest.mark.parametrize("recipe", [fs.problems.one_class, fs.problems.svdd])
def test_nu_lies_between_the_outliers_and_the_support(recipe):
    X = sample("none", rows=100)[0]
    model = fs.solve(recipe(RBF, 0.3), X, None)
    assert np.mean(model.predict(X) < 0) <= 0.3 <= len(model.support) / len(X)


def test_the_enclosing_ball_of_a_square():
    X = np.array([[0, 0], [2, 0], [0, 2], [2, 2], [1, 1.5]])
    model = fs.solve(fs.problems.enclosing_ball(LINEAR), X, None)
    assert model.certificate.primal == pytest.approx(2.0)
    np.testing.assert_allclose(model.decision_function([[1, 1], [3, 1]]), [2, -2], 1e-5)


@pytest.mark.parametrize(
    "loss", [fs.Hinge(), fs.Logistic(), fs.Loss("max(0, 1 - y*t)**1.5")], ids=repr
)
def test_binary_losses_train_one_against_one(loss):
    X, ranks, weights = sample("classes")
    y = np.array(["ash", "beech", "cedar"])[ranks]
    problem = fs.Problem(RIDGE, fs.Affine(RBF), loss)
    model, winners = verified_model(problem, X, y, weights), []
    for left_out in range(3):
        rows = ranks != left_out
        winners.append(
            fs.solve(problem, X[rows], y[rows], weights[rows]).predict(QUERY)
        )
    for found, votes in zip(model.predict(QUERY), np.transpose(winners), strict=True):
        assert list(votes).count(found) == max(map(list(votes).count, votes))


@pytest.mark.parametrize(
    ("kind", "loss"),
    [
        ("binary", fs.Logistic()),
        ("binary", fs.Loss("log(1 + exp(-y*t))")),
        ("classes", fs.Softmax()),
    ],
    ids=repr,
)
def test_probabilities_are_those_of_logistic_regression(kind, loss):
    from sklearn.linear_model import LogisticRegression

    X, y, weights = sample(kind)
    model = fs.solve(fs.Problem(fs.L2(0.5), fs.Affine(LINEAR), loss), X, y, weights)
    peer = LogisticRegression(C=2, tol=1e-10, solver="newton-cg").fit(X, y, weights)
    np.testing.assert_allclose(
        model.predict_proba(QUERY), peer.predict_proba(QUERY), atol=1e-5
    )


@pytest.mark.parametrize("loss", [fs.Logistic(), fs.Exponential()], ids=repr)
def test_probabilities_one_against_one(loss):
    X, y, _ = sample("classes")
    model = fs.solve(fs.Problem(RIDGE, fs.Affine(RBF), loss), X, y)
    p = model.predict_proba(X)
    assert p.min() >= 0 and np.allclose(p.sum(axis=1), 1)
    assert np.array_equal(p.argmax(axis=1), model.predict(X))


def test_the_simplex_loss_gives_its_outputs_as_probabilities():
    X, y, _ = sample("classes")
    model = fs.solve(fs.Problem(RIDGE, fs.Affine(LINEAR), fs.Simplex()), X, y)
    t = model.decision_function(X)
    np.testing.assert_allclose(model.predict_proba(X), t, atol=1e-5)
    assert model.decision_function(9 * X).min() < 0
    p = model.predict_proba(9 * X)
    assert p.min() == 0 and np.allclose(p.sum(axis=1), 1)
    assert np.array_equal(p.argmax(axis=1), model.predict(9 * X))


def test_a_loss_without_probabilities_says_so():
    X, y, _ = sample("binary")
    with pytest.raises(ValueError, match="no probabilities"):
        fs.solve(fs.problems.svc(), X, y).predict_proba(X)


def test_built_in_parts_train_without_cvxpy_and_sympy():
    script = """
import sys
sys.modules["cvxpy"] = sys.modules["sympy"] = None
import fenchelsvm as fs
X, y = fs.problems.checkerboard(30)
for regularizer in fs.L2(), fs.L1(), fs.L2() + fs.GroupLasso(1, [[0, 1]]):
    for loss in fs.Hinge(), fs.Logistic(), fs.Softmax(), fs.Hinge().smoothed(1):
        problem = fs.Problem(regularizer, fs.Affine(fs.Linear()), loss)
        assert fs.solve(problem, X, y).status == "optimal"
for recipe in fs.problems.nu_svr, fs.problems.svdd, fs.problems.ranking:
    assert fs.solve(recipe(), X, y).status == "optimal"
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)
