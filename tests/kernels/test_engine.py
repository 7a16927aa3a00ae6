"""The vector engine against scikit-learn's pairwise kernels."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

import fenchelsvm as fs
from fenchelsvm.kernels.mapped import mapped
from fenchelsvm.kernels.matrices import as_matrix
from fenchelsvm.kernels.simd import aligned
from fenchelsvm.kernels.stacked import with_channels
from fenchelsvm.kernels.threads import using_threads

TWINS = {
    "rbf": (fs.RBF(0.3), lambda A, B: pairwise.rbf_kernel(A, B, 0.3)),
    "laplacian": (fs.Laplacian(0.2), lambda A, B: pairwise.laplacian_kernel(A, B, 0.2)),
    "polynomial": (
        fs.Polynomial(5, 0.1, 0.7),
        lambda A, B: pairwise.polynomial_kernel(A, B, 5, 0.1, 0.7),
    ),
    "sigmoid": (
        fs.Sigmoid(0.2, -0.3),
        lambda A, B: pairwise.sigmoid_kernel(A, B, 0.2, -0.3),
    ),
    "linear": (fs.Linear(), lambda A, B: A @ B.T),
    "combined": (
        2 * fs.RBF(0.3) + fs.Linear() * fs.RBF(0.1) + 0.5,
        lambda A, B: (
            2 * pairwise.rbf_kernel(A, B, 0.3)
            + A @ B.T * pairwise.rbf_kernel(A, B, 0.1)
            + 0.5
        ),
    ),
}


def data(rows, width, density, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < density)
    X[:, 0] += 1.5  # a column that centring moves
    return X


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("width, density", [(3, 1.0), (70, 0.1)])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_blocks_and_products_match_the_naive_twin(name, width, density, layout):
    kernel, twin = TWINS[name]
    A, B = data(131, width, density), data(77, width, density, 1)
    sources = kernel._points(as_matrix(layout(A)))
    targets = sources.like(as_matrix(B))
    K, v = twin(B, A), np.random.default_rng(2).normal(size=131)
    scale = np.abs(K).max()
    assert np.abs(targets.block(sources) - K).max() < 1e-13 * scale
    assert np.abs(targets.product(sources, v) - K @ v).max() < 1e-12 * scale
    assert np.allclose(sources.diagonal(), np.diag(twin(A, A)), rtol=1e-13)


@pytest.mark.parametrize("width, density", [(3, 1.0), (70, 0.1)])
@pytest.mark.parametrize("share", [0.1, 1.0])
def test_products_with_many_outputs(width, density, share):
    X, V = data(150, width, density), data(150, 13, share, 3)
    points = fs.RBF(0.3)._points(X)
    want = pairwise.rbf_kernel(X, gamma=0.3) @ V
    assert np.allclose(points.product(points, V), want, atol=1e-12)
    assert np.allclose(points.product(points, sparse.csr_array(V)), want, atol=1e-12)


@pytest.mark.parametrize("width, density", [(3, 1.0), (70, 0.1)])
def test_single_precision_is_close(width, density):
    X = data(200, width, density)
    points = fs.RBF(0.3)._points(X).single().take(np.arange(199, 0, -2))
    want = pairwise.rbf_kernel(X[199:0:-2], gamma=0.3)
    assert points.dtype == np.float32
    assert np.abs(points.block(points) - want).max() < 1e-5
    huge = np.full(100, 1e60)
    assert np.allclose(points.product(points, huge), want @ huge, rtol=1e-5)


def test_far_clusters_and_offsets_lose_no_accuracy():
    X = data(90, 2, 1.0) + 1.7e9
    X[::2] += 1e6
    want = np.exp(-0.5 * cdist(X, X, "sqeuclidean"))
    assert np.abs(fs.RBF(0.5)(X) - want).max() < 1e-9


def test_one_gamma_per_feature():
    X, gamma = data(40, 3, 1.0), np.array([0.1, 0.0, 2.0])
    want = pairwise.rbf_kernel(X * gamma**0.5, gamma=1)
    assert np.allclose(fs.RBF(gamma)(X), want, atol=1e-13)
    with pytest.raises(ValueError, match="2 values but X has 3 features"):
        fs.RBF([1, 2])(X)


def test_the_result_does_not_depend_on_the_threads():
    X = data(3000, 5, 1.0)
    points, v = fs.RBF(0.3)._points(X), X[:, 1].copy()
    results = []
    for n_jobs in 1, 3:
        with using_threads(n_jobs):
            results.append(points.product(points, v))
    assert np.array_equal(*results)


@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize("density", [0.02, 0.2])
def test_mapped_points(name, density):
    kernel, twin = TWINS[name]
    X = data(30, 3, 1.0)
    random = sparse.random_array((70, 30), density=density, rng=0, format="csr")
    points, Q = mapped(kernel._points(X), random), random @ (random @ twin(X, X)).T
    assert_is_gram(points, Q)


def assert_is_gram(points, Q):
    v, some = np.linspace(-1, 1, len(Q)), np.arange(0, len(Q), 3)
    assert np.allclose(points.block(points), Q)
    assert np.allclose(points.combination(v), Q @ v)
    assert np.allclose(points.diagonal(), np.diag(Q))
    rough = points.single().take(some)
    assert np.allclose(rough.product(points.single(), v), Q[some] @ v, atol=1e-3)
    K = rough.padded_block(rough, aligned(rough.padded**2, rough.dtype))
    assert np.allclose(K[:, : len(some)], Q[np.ix_(some, some)], atol=1e-3)


@pytest.mark.parametrize("channels", [[1], [3], [1, 10]])
@pytest.mark.parametrize("rows", ["one point", "few points", "one long row"])
def test_rows_that_combine_outputs_and_points(channels, rows):
    (kernel, twin), X, random = TWINS["rbf"], data(40, 3, 1.0), np.random.default_rng(0)
    used = np.eye(40)[random.integers(40, size=50)]
    used += (rows != "one point") * (random.random(used.shape) < 0.05)
    used[0], used[1] = 0, 1 if rows == "one long row" else used[1]
    maps = [random.normal(size=(50, 40, c)) * used[:, :, None] for c in channels]
    Q = sum(np.einsum("aic,ij,bjc->ab", A, twin(X, X), A, optimize=True) for A in maps)
    flat = [(sparse.csr_array(A.reshape(50, -1)), A.shape[2]) for A in maps]
    assert_is_gram(with_channels(kernel._points(X), flat), Q)


@pytest.mark.parametrize("width", [1, 3, 4, 7, 8, 9, 16, 21])
@pytest.mark.parametrize("count", [3, 8, 37, 64, 141])
def test_packing_keeps_each_feature_of_each_point(width, count):
    rng = np.random.default_rng(0)
    X, chosen = rng.normal(size=(200, width)), rng.integers(200, size=count)
    exact = fs.Polynomial(2, 0.1, 1.0)._points(X)
    expected = (0.1 * X[:7] @ X[chosen].T + 1) ** 2
    for points, error in (exact, 1e-12), (exact.single(), 1e-4):
        found = points.take(np.arange(7)).block(points.take(chosen))
        assert np.allclose(found, expected, error, error)
