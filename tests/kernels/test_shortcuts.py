"""Skipped cells, float32 estimates and cached rows, against plain distances."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import fenchelsvm as fs
from fenchelsvm.kernels import cached as cache
from fenchelsvm.kernels.matrices import as_matrix
from fenchelsvm.kernels.mixed_precision import MixedPrecisionPoints


def categories(rows, seed=0):
    """Three numbers, and one of twenty categories that hold the rows far apart."""
    rng = np.random.default_rng(seed)
    return np.hstack([rng.random((rows, 3)), np.eye(20)[rng.integers(20, size=rows)]])


@pytest.mark.parametrize(
    "kernel, metric", [(fs.RBF(30.0), "sqeuclidean"), (fs.Laplacian(30.0), "cityblock")]
)
@pytest.mark.parametrize("columns", [slice(None), slice(0, 12)])
def test_skipping_distant_cells_changes_nothing(kernel, metric, columns):
    X, new = categories(9000)[:, columns], categories(2500, 1)[:, columns]
    points, v = kernel._points(X), np.random.default_rng(2).normal(size=300)
    assert points.embedded.near_share < 0.9
    some = points.take(np.arange(0, 9000, 30))
    for targets, rows in (points, X), (points.like(new), new):
        K = np.exp(-30 * cdist(rows, X[::30], metric))
        assert np.abs(targets.product(some, v) - K @ v).max() < 1e-12
        assert np.abs(targets.block(some) - K).max() < 1e-12
        assert np.abs(targets.single().product(some.single(), v) - K @ v).max() < 1e-3


def test_points_that_all_see_each_other_get_no_cells():
    assert fs.RBF(0.1)._points(categories(9000)).embedded.cells is None


@pytest.mark.parametrize("gamma", [1e-3, 0.3, 10.0])
@pytest.mark.parametrize("width, density", [(2, 1.0), (40, 1.0), (200, 0.1)])
def test_the_bound_on_a_float32_product_holds_and_is_useful(gamma, width, density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, width)) * (rng.random((500, width)) < density)
    X /= (width * density) ** 0.5
    X[:3] *= 4  # outliers
    a = rng.normal(size=500) * 10.0 ** rng.integers(-3, 3, 500)
    points, K = fs.RBF(gamma)._points(X), np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    values, errors = points.estimate(points, a)
    assert (np.abs(values - K @ a) <= errors).all()
    assert np.median(errors) < 1e-3 * np.abs(a).sum()
    A = np.roll(a, 1)[:, None] * (rng.random((500, 4)) < 0.5) * [1, -1e-44, 1e20, 0]
    values, errors = points.estimate(points, sparse.csr_array(A))
    assert (np.abs(values - K @ A) <= errors).all()
    assert (np.median(errors, axis=0) < 1e-3 * np.abs(A).sum(axis=0) + 1e-30).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_holds_where_equal_errors_add_up(seed):
    rng = np.random.default_rng(seed)
    far = rng.normal(size=30) * rng.choice([0.3, 1, 3])
    X = np.vstack([0.01 * rng.normal(size=(400, 30)), np.tile(far, (300, 1))])
    Z = far * rng.uniform(0.3, 1.2, (400, 1)) + 0.1 * rng.normal(size=(400, 30))
    points, a = fs.RBF(0.2)._points(X), np.r_[np.full(400, 1e-3), np.full(300, 0.7)]
    values, errors = points.like(Z).estimate(points, a)
    exact = np.exp(-0.2 * cdist(Z, X, "sqeuclidean")) @ a
    assert (np.abs(values - exact) <= errors).all()


def test_the_bound_holds_for_sums_and_multiples_of_kernels():
    X, a = categories(500), np.random.default_rng(0).normal(size=500)
    points = (300 * fs.RBF(0.3) + fs.Laplacian(0.5))._points(X)
    K = 300 * np.exp(-0.3 * cdist(X, X, "sqeuclidean"))
    K += np.exp(-0.5 * cdist(X, X, "cityblock"))
    values, errors = points.estimate(points, a)
    assert (np.abs(values - K @ a) <= errors).all()
    assert errors.max() < 1e-3 * (K @ np.abs(a)).min()


@pytest.mark.parametrize("kernel", [fs.RBF(0.3), fs.Polynomial(3), fs.Sigmoid(0.1)])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_one_row_gives_what_it_gives_in_a_batch(kernel, layout):
    X, V = layout(categories(50)), np.random.default_rng(0).normal(size=(50, 2))
    points = kernel._points(as_matrix(X))
    for coefficients in V[:, 0], V, sparse.csr_array(V):
        batch = points.applied_to(X, coefficients)
        assert np.allclose(points.applied_to(X[:1], coefficients), batch[:1], 1e-12)


@pytest.mark.parametrize("kernel", [fs.RBF(0.3), fs.Laplacian(0.3)])
def test_a_few_rows_beside_an_outlier_give_what_differences_give(kernel):
    rng = np.random.default_rng(0)
    X, v = rng.normal(size=(50, 4)), rng.normal(size=50)
    X[0] = 1e5
    metric = "sqeuclidean" if isinstance(kernel, fs.RBF) else "cityblock"
    expected = np.exp(-0.3 * cdist(X[:3] + 0.5, X, metric)) @ v
    assert np.allclose(kernel._points(X).applied_to(X[:3] + 0.5, v), expected, 1e-9)


@pytest.mark.parametrize("capacity", [520, 800])
def test_cached_rows_stay_right_as_they_are_replaced(capacity):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 300))
    points = cache.cached(fs.RBF(0.002)._points(X), capacity * 800 * 8)
    K = np.exp(-0.002 * cdist(X, X, "sqeuclidean"))
    for _ in range(20):
        targets = rng.integers(800, size=rng.integers(200, 800))
        sources, v = rng.integers(800, size=150), rng.normal(size=150)
        found = points.take(targets).product(points.take(sources), v)
        assert np.allclose(found, K[targets][:, sources] @ v)
        members = points.take(targets)
        block = members.padded_block(members, np.empty(900**2))[:, : len(targets)]
        assert np.allclose(block, K[targets][:, targets])
    assert (points.store.slots >= 0).sum() >= 520


@pytest.mark.parametrize("density", [1.0, 0.2])
def test_a_certificate_from_cached_rows_is_that_of_float64(density):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 300)) * (rng.random((2500, 300)) < density)
    X[:, 0] += 2 * density**0.3 * (y := np.sign(rng.normal(size=len(X))))
    gamma = 0.002 / density
    model = fs.solve(fs.problems.svc(fs.RBF(gamma), 0.2), X, y, tol=1e-3)
    scores = np.exp(-gamma * cdist(X, X, "sqeuclidean")) @ model.alpha / 0.2
    losses = np.maximum(1 - y * (scores + model.bias), 0)
    assert 600 < len(model.support) < 2000 and losses[model.alpha == 0].max() < 1e-3
    primal = model.alpha @ scores / 2 + losses.sum()
    assert model.certificate.primal == pytest.approx(primal, rel=1e-9)


@pytest.mark.parametrize("order", "CF")
def test_a_matrix_with_rounding_is_certified_as_it_predicts(order):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 5))
    y = np.sign(X[:, 0] * X[:, 1] + 0.2 * rng.normal(size=len(X)))
    K = np.exp(-0.3 * cdist(X, X, "sqeuclidean"))
    K = np.asarray(K + 1e-7 * rng.normal(size=K.shape), order=order)
    model = fs.solve(fs.problems.svc(fs.Precomputed(), 0.1), K, y, tol=1e-7)
    slack, share = 1 - y * (K @ model.alpha / 0.1 + model.bias), y * model.alpha
    assert model.status == "optimal"
    assert slack[share < 1].max() < 1e-7 > -slack[share > 0].min()


@pytest.mark.parametrize("gamma", [0.01, 0.1, 3.0])
def test_rough_products_stay_within_their_error(gamma):
    rng = np.random.default_rng(0)
    X, v = rng.normal(size=(1200, 10)), rng.normal(size=300)
    points, K = (
        MixedPrecisionPoints.of(fs.RBF(gamma)._points(X)),
        cdist(X, X[::4], "sqeuclidean"),
    )
    K, sources = np.exp(-gamma * K), points.take(np.arange(0, 1200, 4))
    assert 0 < np.abs(points.product(sources, v) - K @ v).max() < points.error(v) < 1e-3
    assert np.abs(points.block(sources) - K).max() < 1e-12
