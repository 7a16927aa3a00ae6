"""`Subspace`: its optimum, its landmarks, and streamed rows against stored ones."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import fenchelsvm as fs
from fenchelsvm.kernels.resources import assuming

GAMMA = 1.5
RBF = fs.Affine(fs.RBF(GAMMA))


def sample(rows, width=3):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (rows, width))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=rows)


def declared(landmarks, loss=None, operator=RBF):
    return fs.Problem(fs.L2(0.5) + fs.Subspace(landmarks), operator, loss or fs.Hinge())


def streaming(kept_bytes=0, streamed_entries=8000):
    """Make a few thousand rows count as too many to store."""
    return assuming(
        stored_entries=10_000,
        block_entries=10_000,
        streamed_entries=streamed_entries,
        kept_bytes=kept_bytes,
    )


def test_the_optimum_is_that_of_the_primal_in_the_landmarks_coefficients():
    X, t = sample(200)
    model = fs.solve(declared(list(range(20)), fs.Pinball(0.8)), X, t, tol=1e-8)
    beta, b = cp.Variable(20), cp.Variable()
    r = t - rbf_kernel(X, X[:20], GAMMA) @ beta - b
    ridge = 0.25 * cp.quad_form(beta, rbf_kernel(X[:20], gamma=GAMMA))
    objective = cp.Minimize(ridge + cp.sum(cp.maximum(0.8 * r, -0.2 * r)))
    value = cp.Problem(objective).solve(cp.CLARABEL)
    assert model.certificate.primal == pytest.approx(value, rel=1e-6)
    np.testing.assert_allclose(model.predict(X), t - r.value, atol=1e-4)


@pytest.mark.parametrize("given", ["rows", "points", "repeated", "precomputed"])
def test_it_is_a_linear_svm_on_nystroem_features(given):
    X, t = sample(300)
    F = Nystroem(gamma=GAMMA, n_components=25).fit(X[:25]).transform(X)
    expected = SVC(kernel="linear", C=2, tol=1e-8).fit(F, t > 0).decision_function(F)
    rows = list(range(25))
    problem = declared({"points": X[:25], "repeated": 2 * rows}.get(given, rows))
    if given == "precomputed":
        X = rbf_kernel(X, gamma=GAMMA)
        problem = declared(rows, operator=fs.Affine(fs.Precomputed()))
    model = fs.solve(problem, X, t > 0, tol=1e-8)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


def test_as_many_landmarks_as_rows_change_nothing():
    X, t = sample(60)
    model = fs.solve(declared(100), X, t > 0, tol=1e-8)
    peer = SVC(C=2, gamma=GAMMA, tol=1e-8).fit(X, t > 0)
    np.testing.assert_allclose(
        model.decision_function(X), peer.decision_function(X), atol=1e-5
    )


def test_chosen_landmarks_beat_random_rows_and_are_repeatable():
    X, t = sample(2000)
    chosen, again, *drawn = (
        fs.solve(declared(landmarks, fs.Squared()), X, t).certificate.primal
        for landmarks in (25, 25, X[:25], X[25:50], X[50:75])
    )
    assert chosen == again and chosen < np.mean(drawn)


STREAMED = {
    "hinge": (fs.Hinge(), RBF, 2),
    "squared hinge": (fs.SquaredHinge(), RBF, 2),
    "logistic": (fs.Logistic(), RBF, 2),
    "formula": (fs.Loss("abs(y - t)**1.5"), RBF, 0),
    "one against one": (fs.SquaredHinge(), RBF, 3),
    "softmax": (fs.Softmax(), RBF, 3),
    "ranking": (fs.SquaredHinge(), fs.Pairwise(fs.RBF(GAMMA)), 3),
    "flat kernel": (fs.Hinge(), fs.Affine(fs.RBF(0.01)), 2),
    "callable": (fs.Hinge(), fs.Affine(lambda A, B: rbf_kernel(A, B, GAMMA)), 2),
}


@pytest.mark.parametrize("name", STREAMED)
def test_streamed_rows_give_the_optimum_of_stored_ones(name):
    (loss, operator, classes), (X, t) = STREAMED[name], sample(2500)
    y = np.digitize(t, [0.0, 0.7][: classes - 1]) if classes else t
    weights = np.arange(len(y)) % 10 / 5  # a tenth of the rows are dropped
    group = np.arange(len(y)) // 4 if name == "ranking" else None
    given = declared(30, loss, operator), X, y, weights, group
    stored = fs.solve(*given)
    with streaming(kept_bytes=300_000):  # about half of the blocks
        streamed = fs.solve(*given)
    assert streamed.status == "optimal"
    assert streamed.certificate.primal == pytest.approx(stored.certificate.primal)
    np.testing.assert_allclose(
        streamed.decision_function(X), stored.decision_function(X), atol=1e-3
    )


KINKED = {
    "hinge": (declared(90), np.sign),
    "quantile": (declared(90, fs.Pinball(0.9)), np.asarray),
    "tube": (declared(90, fs.EpsilonInsensitive(0.2)), np.asarray),
    "rare class": (declared(90), lambda t: t > 1.7),
    "one class": (
        fs.Problem(fs.L2(1) + fs.BiasCost(0.2) + fs.Subspace(90), RBF, fs.OneClass()),
        lambda t: None,
    ),
}


@pytest.mark.parametrize("name", KINKED)
def test_a_loss_with_kinks_on_many_streamed_rows(name):
    (problem, target), (X, t) = KINKED[name], sample(12_000)
    stored = fs.solve(problem, X, target(t))
    with streaming(kept_bytes=10**8):
        streamed = fs.solve(problem, X, target(t))
    assert streamed.status == "optimal"
    assert streamed.certificate.primal == pytest.approx(stored.certificate.primal)
    for steps in 2, 20, 45:  # in the sample, on all rows, and near the kinks
        with (
            streaming(kept_bytes=10**8),
            pytest.warns(fs.ConvergenceWarning, match="limit on steps"),
        ):
            cut = fs.solve(problem, X, target(t), max_steps=steps).certificate
        assert cut.dual <= stored.certificate.primal <= cut.primal


LOSSES = {  # and minus their slopes, for targets of ±1
    "squared": (fs.Squared(), lambda y, t: y - t),
    "squared hinge": (fs.SquaredHinge(), lambda y, t: y * np.maximum(1 - y * t, 0)),
    "logistic": (fs.Logistic(), lambda y, t: y / (1 + np.exp(y * t))),
}
SHAPES = {  # rows, landmarks, gamma
    "rows that reach few landmarks": (8000, 1600, 150.0),
    "many rows for each landmark": (60_000, 400, 10.0),
    "nearly dependent landmarks": (60_000, 400, 1.5),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", SHAPES)
def test_the_gradient_vanishes_under_many_landmarks(shape, loss):
    (rows, count, gamma), (loss, pull) = SHAPES[shape], LOSSES[loss]
    X, t = sample(rows)
    X[::500] *= 30  # some rows reach none
    problem = declared(X[1 : count + 1], loss, fs.Affine(fs.RBF(gamma)))
    with assuming(stored_entries=10**6):
        model = fs.solve(problem, X, y := np.sign(t), tol=1e-6)
    decide = model.predict if isinstance(loss, fs.Squared) else model.decision_function
    alpha, landmarks = pull(y, decide(X)), X[1 : count + 1]
    expected = rbf_kernel(landmarks, X, gamma) @ alpha / 0.5 + model.bias
    np.testing.assert_allclose(decide(landmarks), expected, atol=2e-3)
    assert abs(alpha.sum()) < 1e-2


def test_sparse_rows_are_streamed_too():
    X, t = sample(2500, 20)
    X[np.abs(X) < 0.8] = 0
    expected = fs.solve(declared(X[:30]), X, t > 0).decision_function(X)
    X = sparse.csr_array(X)
    with streaming():
        model = fs.solve(declared(list(range(30))), X, t > 0)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)


def test_a_memory_map_is_read_in_blocks_and_never_copied(tmp_path):
    X, t = sample(12_000, 400)
    np.save(tmp_path / "X.npy", X := X.astype(np.float32))
    problem = declared(X[:20], fs.SquaredHinge(), fs.Affine(fs.RBF(0.005)))
    expected = fs.solve(problem, X.astype(float), t > 0)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    with streaming(streamed_entries=100_000):
        fs.solve(problem, X, t > 0, n_jobs=1)  # compiling would count as memory too
        tracemalloc.start()
        model = fs.solve(problem, mapped, t > 0, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert model.certificate.primal == pytest.approx(expected.certificate.primal)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (declared([0, 50]), "name row 50, but X has 50 rows"),
        (declared(np.ones((4, 2))), "need the 3 features of X"),
        (declared(9, operator=fs.Affine(fs.Sigmoid(1.0, -1.0))), "semidefinite"),
    ],
)
def test_bad_landmarks_and_kernels_are_refused(problem, message):
    X, t = sample(50)
    with pytest.raises(ValueError, match=message):
        fs.solve(problem, X, t > 0)


def test_landmarks_of_unequal_length_are_refused_at_once():
    with pytest.raises(ValueError, match="same number of features"):
        fs.Subspace([[1.0, 2.0], [3.0]])
