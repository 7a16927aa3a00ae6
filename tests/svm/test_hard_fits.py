"""Badly scaled problems end at the optimum, and keep their accuracy."""

import runpy
import warnings

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from fenchelsvm import svm

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def least_hinge_objective(F, y, C, bias=True):
    """The minimum of ‖w‖²/2 + C·Σ hinge on explicit features, in whitened terms."""
    U, lengths, _ = np.linalg.svd(F - bias * F.mean(axis=0), full_matrices=False)
    U, lengths = (
        U[:, lengths > 1e-13 * lengths[0]],
        lengths[lengths > 1e-13 * lengths[0]],
    )
    v, b = cp.Variable(len(lengths)), bias * cp.Variable()
    hinge = cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, U @ v + b)))
    ridge = cp.sum_squares(v / (lengths * (2 * C) ** 0.5))
    return C * cp.Problem(cp.Minimize(ridge + hinge)).solve(cp.CLARABEL)


def assert_optimal(model, X, y, F):
    """The rows of F have the model's kernel as their inner products."""
    t = model.fit(X, y).decision_function(X)
    is_linear = model.kernel == "linear"
    w = model.coef_[0] if is_linear else model.dual_coef_[0] @ F[model.support_]
    value = w @ w / 2 + model.C * np.maximum(0, 1 - (2 * y - 1) * t).sum()
    assert value == pytest.approx(least_hinge_objective(F, y, model.C), rel=0.01)


def test_unscaled_columns(clouds):
    X, y = clouds(150, 4)
    X = (X + 2) * [0.1, 2e5, 7, 3e3]
    assert_optimal(svm.SVC(kernel="linear"), X, y, X)


def test_unscaled_columns_under_a_penalised_intercept(clouds):
    X, y = clouds(150, 4)
    X = (X + 20) * [500, 1, 30, 2e3]
    model = svm.LinearSVC(loss="hinge").fit(X, y)
    w, F = np.append(model.coef_, model.intercept_), np.c_[X, np.ones(len(X))]
    value = w @ w / 2 + np.maximum(0, 1 - (2 * y - 1) * (F @ w)).sum()
    assert value == pytest.approx(least_hinge_objective(F, y, 1, False), rel=0.01)


def test_huge_c_on_overlapping_classes(clouds):
    X, y = clouds(130)
    assert_optimal(svm.SVC(kernel="linear", C=1e10), X, y, X)


def test_huge_c_where_the_fit_is_exact(clouds):
    """A violation of tol, times C, would be most of the objective."""
    X, y = clouds(120, 6)
    model = svm.SVR(C=1e7, gamma=0.3).fit(X, y)
    a, rows = model.dual_coef_[0], model.support_
    ridge = a @ rbf_kernel(X[rows], gamma=0.3) @ a / 2
    primal = ridge + 1e7 * np.maximum(0, np.abs(y - model.predict(X)) - 0.1).sum()
    dual = a @ y[rows] - 0.1 * np.abs(a).sum() - ridge
    assert primal == pytest.approx(dual, rel=0.01)


def test_polynomial_kernel_on_raw_data(clouds):
    X, y = clouds(130, 2)
    X = 3 * X + 60
    F = np.einsum("ni,nj,nk->nijk", X, X, X).reshape(len(X), -1) * 0.1**1.5
    assert_optimal(svm.SVC(kernel="poly", gamma=0.1), X, y, F)


def test_contradictory_duplicates(clouds):
    """Where the rest is separable, each contradiction costs exactly 2·C."""
    X, y = clouds(80)
    X, y = np.r_[X, X[:15]], np.r_[y, 1 - y[:15]]
    t = svm.SVC(C=1e10, gamma=2).fit(X, y).decision_function(X)
    assert np.maximum(0, 1 - (2 * y - 1) * t).sum() == pytest.approx(30, rel=0.01)


def test_tol_below_rounding(clouds):
    X, y = clouds()
    with pytest.warns(ConvergenceWarning, match="rounding"):
        model = svm.SVC(C=5, tol=1e-25).fit(X, y)
    assert model.certificate_.violation < 1e-11


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("kind", [svm.SVC, svm.SVR, svm.NuSVR])
def test_timestamps(kind, kernel, clouds, scores):
    X, y = clouds()
    far = 8 * X + [1.8e9, 0, -4e7]
    near = far - [1.8e9, 0, -4e7]
    model = kind(kernel=kernel, gamma=0.005, tol=1e-8)
    wanted = scores(model.fit(near, y), near)
    assert_allclose(scores(model.fit(far, y), far), wanted, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-11, 1e16])
def test_targets_in_any_unit(unit, clouds):
    X, _ = clouds()
    y = np.sin(X[:, 0]) + X[:, 1]
    for model in svm.SVR(epsilon=0.1), svm.LinearSVR(epsilon=0.1):
        wanted = model.fit(X, y).predict(X)
        model.set_params(C=unit, epsilon=0.1 * unit).fit(X, unit * y)
        assert_allclose(model.predict(X) / unit, wanted, atol=0.01)


def test_a_tiny_nu_only_rescales_one_class_decisions(clouds):
    X, _ = clouds()
    usual, tiny = (
        svm.OneClassSVM(nu=nu, gamma=0.1).fit(X).decision_function(X) / (nu * len(X))
        for nu in (1e-3, 1e-9)
    )
    assert_allclose(tiny, usual, atol=0.003)


def test_one_class_leaves_out_at_most_nu(clouds):
    X, _ = clouds(200)
    for nu in 0.01, 0.1, 0.5:
        assert np.mean(svm.OneClassSVM(nu=nu).fit(X).predict(X) < 0) <= nu


def test_without_free_support_vectors_the_bias_is_a_midpoint():
    X = np.array([[-1.0], [3.0]])
    model = svm.SVC(kernel="linear", C=0.01).fit(X, [0, 1])
    assert_allclose(model.decision_function([[1.0]]), 0, atol=1e-12)
    for kernel in "rbf", "linear":
        tube = svm.SVR(kernel=kernel, epsilon=5).fit(X, [1.0, 2.0])
        assert_allclose(tube.predict(X), 1.5)
        assert not len(tube.support_)


def test_the_sigmoid_kernel_claims_no_lower_bound(clouds):
    X, y = clouds(120, apart=3)
    model = svm.SVC(kernel="sigmoid").fit(X - 1, y)
    assert model.score(X - 1, y) > 0.85
    assert model.certificate_.dual == -np.inf
    assert model.certificate_.violation <= model.tol


@pytest.mark.parametrize("model", [svm.SVC(max_iter=2), svm.LinearSVC(max_iter=1)])
def test_max_iter_gives_a_model_and_a_warning(model, clouds):
    X, y = clouds()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X, y)
    assert model.certificate_.violation > model.tol
    assert np.isfinite(model.decision_function(X)).all()


def test_the_reference_collection_of_hard_inputs(shared):
    cases = runpy.run_path(str(shared / "hard_inputs.py"))
    del cases["case_ctrl_c"]  # it is timed, and sends signals
    with warnings.catch_warnings():
        verdicts = {
            name: cases["verdict"](case, "fenchelsvm.svm")
            for name, case in cases.items()
            if name.startswith("case_")
        }
    assert verdicts
    assert {name: said for name, said in verdicts.items() if said != "ok"} == {}
