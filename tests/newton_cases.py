"""Small kernel problems, on which the routes of Newton's method are compared."""

from types import SimpleNamespace

import numpy as np
import pytest

import fenchelsvm as fs
from fenchelsvm.solvers.newton.augmented_lagrangian import minimise
from fenchelsvm.solvers.newton.term_space import TermSpace

RBF = fs.RBF(0.5)


def sample(kind, rows, width=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width))
    if kind == "real":
        return X, np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=rows)
    y = np.arange(rows) % {"binary": 2, "classes": 4}[kind]
    return X + 1.5 * np.eye(4, width)[y], y


def problem_of(loss, lam=0.1, kernel=RBF, bias=True):
    return fs.Problem(fs.L2(lam), fs.Affine(kernel, bias=bias), loss)


def assert_same(model, other, X, within=1e-5):
    assert model.status == "optimal"
    assert model.certificate.primal == pytest.approx(other.certificate.primal, rel=1e-6)
    assert (
        np.abs(model.decision_function(X) - other.decision_function(X)).max() < within
    )


def as_solver(solve):
    """One route, which `Newton` itself would take only on larger data."""
    return SimpleNamespace(name="route", declines=lambda dual: None, solve=solve)


def plain_newton(dual, stop, start):
    return minimise(dual, TermSpace(dual, start, stop), stop, start)
