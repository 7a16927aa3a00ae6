"""Weights, layouts and labels that must work, and bad input that must be named."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import rbf_kernel

from fenchelsvm import svm


def test_a_weight_repeats_or_drops_its_row(estimator, clouds, scores):
    X, y = clouds(classes=3)
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    if "class_weight" in estimator.get_params():
        estimator.set_params(class_weight="balanced")
    repeated = clone(estimator).fit(X.repeat(counts, axis=0), y.repeat(counts))
    weighted = estimator.fit(X, y, sample_weight=counts)
    assert_allclose(scores(weighted, X), scores(repeated, X), atol=1e-6)
    if hasattr(weighted, "support_"):
        assert counts[weighted.support_].all()
        assert_array_equal(X[weighted.support_], weighted.support_vectors_)


def test_zero_weights_under_a_precomputed_kernel(clouds):
    X, y = clouds(classes=3)
    kept = np.arange(len(y)) % 4 > 0
    K = rbf_kernel(X, gamma=0.4)
    masked = svm.SVC(kernel="precomputed", tol=1e-9).fit(K, y, 1.0 * kept)
    dropped = svm.SVC(gamma=0.4, tol=1e-9).fit(X[kept], y[kept])
    assert_array_equal(masked.support_, np.flatnonzero(kept)[dropped.support_])
    assert_allclose(masked.decision_function(K), dropped.decision_function(X), 0, 1e-6)


def test_a_class_without_weight_is_absent(clouds):
    X, y = clouds(classes=3)
    model = svm.SVC(tol=1e-9).fit(X, y, 1.0 * (y != 1))
    assert_array_equal(model.classes_, [0, 2])
    without = svm.SVC(tol=1e-9).fit(X[y != 1], y[y != 1])
    assert_array_equal(model.predict(X), without.predict(X))


def test_negative_weights_count_as_zero_with_a_warning(clouds):
    X, y = clouds()
    weights = np.where(np.arange(len(y)) < 10, -1.0, 1.0)
    with pytest.warns(UserWarning, match="negative in 10 rows"):
        model = svm.SVC().fit(X, y, weights)
    assert_array_equal(model.support_, 10 + svm.SVC().fit(X[10:], y[10:]).support_)


def test_class_weight_acts_in_nu_svc(clouds):
    X, y = clouds()
    by_class = svm.NuSVC(nu=0.3, gamma=0.5, class_weight={0: 2}).fit(X, y)
    by_row = svm.NuSVC(nu=0.3, gamma=0.5).fit(X, y, 2.0 - y)
    assert_allclose(by_class.decision_function(X), by_row.decision_function(X))


def layouts(X):
    """The same table of small whole numbers, held in many ways."""
    A = sparse.csr_array(X)
    halves = A.data.repeat(2) / 2, A.indices.repeat(2), 2 * A.indptr
    stored_zeros = sparse.csr_matrix(X + 1)
    stored_zeros.data -= 1
    mirrored = sparse.csr_array(X[:, ::-1])
    unsorted = sparse.csr_array(
        (mirrored.data, X.shape[1] - 1 - mirrored.indices, mirrored.indptr)
    )
    unsorted.data.flags.writeable = unsorted.indices.flags.writeable = False
    wide = A.copy()
    wide.indices, wide.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    yield from (sparse.csr_array(halves), stored_zeros, unsorted, wide)
    yield from (A.tocsc(), A.tocoo(), A.todok(), A.astype(np.int8))
    yield from (frozen, X.repeat(2, axis=0)[::2], X.astype(np.uint8), X.astype(">f4"))
    yield X.tolist()


def test_every_layout_gives_the_same_model(estimator, clouds, scores):
    X, y = clouds(features=4)
    X = np.round(2 * X).clip(0)
    plain = clone(estimator).fit(X, y)
    wanted = scores(plain, X)
    for data in layouts(X):
        assert_allclose(scores(plain, data), wanted, atol=1e-9)
        assert_allclose(scores(estimator.fit(data, y), X), wanted, atol=1e-6)
        assert_array_equal(data.toarray() if sparse.issparse(data) else data, X)


def test_one_row_at_a_time(estimator, clouds, scores):
    X, y = clouds(classes=3)
    estimator.fit(X, y)
    singly = np.concatenate([scores(estimator, row[None]) for row in X[:9]])
    assert_allclose(singly, scores(estimator, X[:9]), atol=1e-12)


def test_data_frames(estimator, clouds, scores):
    X, y = clouds()
    X[:, 2], index = X[:, 2].round(), np.arange(len(y))[::-1]
    frame = pd.DataFrame(X, index, ["a", "b", "c"]).astype({"c": "Int64"})
    wanted = scores(estimator.fit(X, y), X)
    estimator.fit(frame, pd.Series(y, index))
    assert list(estimator.feature_names_in_) == ["a", "b", "c"]
    assert_allclose(scores(estimator, frame), wanted, atol=1e-6)
    assert_allclose(scores(estimator, frame.astype(float)), wanted, atol=1e-6)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        estimator.predict(X.tolist())
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame[["b", "a", "c"]])
    assert not hasattr(estimator.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize(
    "names",
    [
        np.array(["no", "yes"]),
        np.array(["no", "yes"], object),
        np.array(["no", "yes"], "T"),
        np.array([b"no", b"yes"]),
        np.array([False, True]),
        np.array([-7, 2**62], object),
        np.array([-1.0, 1.0]),
    ],
    ids=lambda names: str(names.dtype),
)
@pytest.mark.parametrize("kind", [svm.SVC, svm.LinearSVC])
def test_label_types(kind, names, clouds):
    X, y = clouds()
    wanted = kind(class_weight={1: 3}).fit(X, y).predict(X)
    model = kind(class_weight={names[1]: 3}).fit(X, names[y])
    assert_array_equal(model.predict(X), names[wanted])


@pytest.mark.parametrize("classes", [2, 4])
def test_class_weights_leave_the_probabilities_calibrated(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(1, classes, 3600) * (rng.random(3600) < 0.1)
    X = rng.normal(size=(3600, 4)) + np.eye(4)[y]
    model = svm.SVC(probability=True, class_weight="balanced", random_state=0)
    p = model.fit(X[:600], y[:600]).predict_proba(X[600:])
    assert_allclose(p.sum(axis=1), 1)
    assert_allclose(p.mean(axis=0), np.bincount(y[:600]) / 600, atol=0.02)


def test_a_matrix_that_is_no_kernel(clouds):
    X, y = clouds()
    model, K = svm.SVC(kernel="precomputed"), rbf_kernel(X)
    with pytest.raises(ValueError, match="not symmetric"):
        model.fit(K / K.sum(axis=0), y)
    with pytest.raises(ValueError, match="square"):
        model.fit(K[:, :50], y)
    with pytest.warns(UserWarning, match="not positive semidefinite"):
        model.fit(pairwise_distances(X), y)
    assert model.certificate_.dual == -np.inf


@pytest.mark.filterwarnings("error")
def test_a_kernel_matrix_in_single_precision_is_a_kernel(clouds):
    X, y = clouds()
    K = X.astype(np.float32) @ X.astype(np.float32).T
    model = svm.SVC(kernel="precomputed", tol=1e-5).fit(K, y)
    wanted = svm.SVC(kernel="linear", tol=1e-5).fit(X, y).decision_function(X)
    assert_allclose(model.decision_function(K), wanted, atol=0.01)


@pytest.mark.parametrize("sizes", [(70, 20), (40, 40, 10), (38, 40, 12)])
def test_an_infeasible_nu_is_refused(sizes, clouds):
    y = np.repeat(np.arange(len(sizes)), sizes)
    for weights in None, np.full(90, 1 / 90):
        with pytest.raises(ValueError, match=r"nu is infeasible.*at most 0\.4"):
            svm.NuSVC().fit(clouds()[0], y, weights)


def test_a_nu_that_class_weight_makes_infeasible_is_refused(clouds):
    with pytest.raises(ValueError, match=r"nu is infeasible.*class_weight"):
        svm.NuSVC(class_weight={0: 9}).fit(*clouds())


def test_a_nu_that_leaves_no_margin_is_refused(clouds):
    with pytest.raises(ValueError, match="margin is zero"):
        svm.NuSVC(kernel="linear", nu=0.1).fit(*clouds(apart=0.3))


def test_an_overflowing_kernel_is_named(clouds):
    X, y = clouds()
    with pytest.raises(ValueError, match="overflows"):
        svm.SVR(kernel="poly", degree=40, gamma=1).fit(1e5 * X, y)
    with pytest.raises(ValueError, match="overflows"):
        svm.SVC(kernel="poly").fit(X, y).predict(1e120 * X)


def test_values_that_are_not_finite_are_located(estimator, clouds):
    X, y = clouds()
    bad = X.copy()
    bad[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN.* row 7, column 2"):
        estimator.fit(bad, y)
    with pytest.raises(ValueError, match=r"NaN.* row 7, column 2"):
        estimator.fit(X, y).predict(bad)
    with pytest.raises(ValueError, match=r"sample_weight holds NaN.* row 7"):
        estimator.fit(X, y, sample_weight=bad[:, 2] ** 2)
