"""Losses that are not built in go from the formula alone to a verified model."""

import numpy as np
import pytest
from agreement import verified_model
from literature import LITERATURE, POSITIVE_TARGETS, UNIT_TARGETS
from small_data import sample

import fenchelsvm as fs


def kind_of_targets(name, loss):
    if loss._purpose() == "classification":
        return "binary"
    if name in POSITIVE_TARGETS:
        return "positive"
    return "shares" if name in UNIT_TARGETS else "real"


@pytest.mark.parametrize(
    ("name", "formula", "params"), LITERATURE, ids=[row[0] for row in LITERATURE]
)
def test_from_the_formula_to_a_verified_model(name, formula, params):
    loss, kernel, lam = fs.Loss(formula, **params), fs.RBF(0.3), 0.3
    X, y, weights = sample(kind_of_targets(name, loss))
    problem = fs.Problem(fs.L2(lam), fs.Affine(kernel), loss)
    model = verified_model(problem, X, y, weights)
    ridge = model.alpha @ kernel(X) @ model.alpha / (2 * lam)
    value = ridge + weights @ loss(model.decision_function(X), y)
    np.testing.assert_allclose(model.certificate.primal, value, rtol=1e-9)


@pytest.mark.parametrize("formula", ["max(0, 1 - y*t)**1.01", "abs(y - t)**1.01"])
def test_a_power_whose_slope_is_nearly_a_jump(formula):
    problem = fs.Problem(fs.L2(0.3), fs.Affine(fs.RBF(0.3)), fs.Loss(formula))
    X, y, _ = sample("binary")
    assert fs.verify(problem, X, y).ok
    assert fs.solve(problem, X, y, solver="newton").status == "optimal"
