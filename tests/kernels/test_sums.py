"""Gram matrices of explicit features, narrow and wide, against plain numpy."""

import numpy as np
import pytest

from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.streamed import InBasis


@pytest.mark.parametrize("shape", [(50, 7), (3001, 37), (2100, 1600)])
@pytest.mark.parametrize("order", "CF")
def test_the_normal_matrix(shape, order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=shape), order=order)
    features, signed = MatrixFeatures(X), rng.normal(size=len(X)).round(1)
    for weights in signed, np.full(len(X), 2.0):
        expected = X.T * weights @ X
        np.testing.assert_allclose(features.normal(weights), expected, atol=1e-9)
    found, expected = features.single_normal(abs(signed)), X.T * abs(signed) @ X
    np.testing.assert_allclose(found, expected, atol=1e-2)
    D = np.column_stack([X, rng.normal(size=(len(X), 2))])
    for single, error in (False, 1e-9), (True, 1e-2):
        found = features.bordered(D[:, -2:], abs(signed), single)
        np.testing.assert_allclose(found, D.T * abs(signed) @ D, atol=error)


@pytest.mark.parametrize("by_rows", [True, False])
def test_the_normal_matrix_in_a_basis(by_rows):
    rng = np.random.default_rng(0)
    X, basis = rng.normal(size=(700, 600)), np.triu(rng.normal(size=(600, 600)))
    weights, D = rng.uniform(size=700), np.column_stack([X @ basis, X[:, 0]])
    found = InBasis(MatrixFeatures(X), basis, by_rows).bordered(D[:, -1:], weights)
    np.testing.assert_allclose(found, D.T * weights @ D, atol=1e-7)
