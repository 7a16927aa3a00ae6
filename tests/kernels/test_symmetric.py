"""Products of a kernel matrix that compute each pair of points once."""

import numpy as np
import pytest
from newton_cases import RBF, sample
from scipy.spatial.distance import cdist

from fenchelsvm.kernels import symmetric
from fenchelsvm.kernels.threads import using_threads


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("zeros", [0, 25])
def test_the_symmetric_product_is_the_plain_one(threads, zeros):
    X, v = sample("real", 3 * symmetric.BLOCK + 500)
    v = np.where(np.arange(len(v)) % 200 < zeros, 0.0, v)
    expected, points = np.exp(-0.5 * cdist(X, X, "sqeuclidean")) @ v, RBF._points(X)
    with using_threads(threads):
        assert symmetric.own_product(points, v) == pytest.approx(expected, abs=1e-12)
        rough = symmetric.own_product(points.single(), 1e40 * v) / 1e40
    assert rough == pytest.approx(expected, abs=1e-4)


def test_the_symmetric_product_takes_many_columns():
    X, _ = sample("real", symmetric.BLOCK + 100)
    V = np.random.default_rng(0).normal(size=(len(X), 5))
    expected = np.exp(-0.5 * cdist(X, X, "sqeuclidean")) @ V
    assert symmetric.own_product(RBF._points(X), V) == pytest.approx(
        expected, abs=1e-12
    )
