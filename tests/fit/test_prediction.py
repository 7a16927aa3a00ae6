import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

import fenchelsvm as fs
from fenchelsvm import svm
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.fit.voting import standings, votes


def test_a_sparse_batch_with_many_outputs_is_shared_among_threads():
    X = sparse.random_array((3000, 500), density=0.05, rng=0, format="csr")
    w = np.asfortranarray(np.random.default_rng(0).normal(size=(500, 20)))
    assert np.allclose(Hyperplane(w).scores(X), X.toarray() @ w)


def test_a_tied_vote_goes_to_the_first_class():
    decisions = np.random.default_rng(0).normal(size=(500, 10))
    won = votes(decisions, 5)
    assert ((won == won.max(axis=1, keepdims=True)).sum(axis=1) > 1).any()
    assert np.array_equal(standings(decisions, 5).argmax(axis=1), won.argmax(axis=1))


@pytest.mark.parametrize("classes", [2, 3, 6])
def test_a_large_batch_gets_the_labels_of_its_exact_decisions(classes):
    random, y = np.random.default_rng(0), np.arange(1500) % classes
    X = random.normal(size=(1500, 80)) + 0.2 * random.normal(size=(classes, 80))[y]
    model = fs.solve(fs.problems.svc(fs.RBF(0.01)), X, y, tol=1e-3)
    estimator = svm.SVC(gamma=0.01).fit(X, y)

    def by_model(Z):
        t = model.decision_function(Z)
        return 1 * (t > 0) if classes == 2 else t.argmax(axis=1)

    def by_estimator(Z):
        t = estimator.decision_function(Z)
        return 1 * (t > 0) if classes == 2 else np.rint(t).argmax(axis=1)

    for predict, exact in (model.predict, by_model), (estimator.predict, by_estimator):
        low, high = X[:40], X[41:81]
        for _ in range(30):  # onto the boundary, closer than float32 resolves
            middle = (low + high) / 2
            stays = (exact(middle) == exact(low))[:, None]
            low, high = np.where(stays, middle, low), np.where(stays, high, middle)
        batch = np.vstack([low, high, X, -X])
        assert np.array_equal(predict(batch), exact(batch))


def test_the_votes_of_many_classes_are_counted_in_bounded_memory():
    random, y = np.random.default_rng(0), np.arange(300) % 100
    X = 3 * random.normal(size=(100, 5))[y] + 0.1 * random.normal(size=(300, 5))
    batch = np.tile(X, (20, 1))
    for model in svm.SVC(gamma=0.5).fit(X, y), fs.solve(fs.problems.svc(), X, y):
        expected = np.tile(model.decision_function(X).argmax(axis=1), 20)
        model.predict(batch[:1000])
        tracemalloc.start()
        labels, peak = model.predict(batch), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.array_equal(labels, expected)
        assert peak < 0.5 * len(batch) * 4950 * 8


@pytest.mark.parametrize("classes", [5, 8])
@pytest.mark.parametrize("width", [64, 3000])
def test_many_classes_under_a_sum_with_the_linear_kernel(classes, width):
    random = np.random.default_rng(0)
    X = random.normal(size=(2400, width)) * (random.random((2400, width)) < 64 / width)
    y, given = np.arange(2400) % classes, X if width == 64 else sparse.csr_array(X)
    K = linear_kernel(X) + rbf_kernel(X, gamma=0.01)
    model = fs.solve(fs.problems.svc(fs.Linear() + fs.RBF(0.01), lam=1e3), given, y)
    expected = fs.solve(fs.problems.svc(fs.Precomputed(), lam=1e3), K, y)
    for _ in range(2):
        found = model.decision_function(given)
        np.testing.assert_allclose(found, expected.decision_function(K), atol=1e-4)
