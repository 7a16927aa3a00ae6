"""A problem without a solution is explained, and its solvable neighbour is solved."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fenchelsvm as fs

pytestmark = [
    pytest.mark.filterwarnings("error::fenchelsvm.errors.ConvergenceWarning"),
    pytest.mark.parametrize("solver", ["auto", "newton"]),
]
LINEAR, RBF, QUADRATIC = fs.Linear(), fs.RBF(0.5), fs.Polynomial(2, 1, 1)
RIDGE = fs.L2(1)
every_kernel = pytest.mark.parametrize("kernel", [LINEAR, RBF, QUADRATIC], ids=repr)


def classes(rows, width, apart=1.0, count=2):
    rng = np.random.default_rng(0)
    y = np.arange(rows) % count
    return rng.normal(size=(rows, width)) + apart * y[:, None], y


def noisy_line(rows):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, 1))
    return X, X[:, 0] + 0.3 * rng.normal(size=rows)


def fit(loss, data, solver, kernel=LINEAR, regularizer=RIDGE, bias=True):
    problem = fs.Problem(regularizer, fs.Affine(kernel, bias=bias), loss)
    return fs.solve(problem, *data, solver=solver)


@every_kernel
@pytest.mark.parametrize("bias", [True, False])
def test_a_hard_margin_on_mingled_classes(kernel, bias, solver):
    with pytest.raises(fs.NoSolutionError, match=r"infeasible.*Hinge"):
        fit(fs.HardMargin(), classes(300, 1), solver, kernel, bias=bias)


@every_kernel
def test_a_hard_margin_with_one_contradictory_duplicate(kernel, solver):
    X, y = classes(40, 2, apart=8)
    assert (fit(fs.HardMargin(), (X, y), solver, kernel).predict(X) == y).all()
    with pytest.raises(fs.NoSolutionError, match="separated"):
        fit(fs.HardMargin(), (np.r_[X, X[:1]], np.r_[y, 1 - y[:1]]), solver, kernel)


def test_a_thin_margin_is_still_a_margin(solver):
    X, y = np.array([[0, 0], [1, 0], [0, 1e-5], [1, 1e-5]]), [0, 0, 1, 1]
    model = fit(fs.HardMargin(), (X, y), solver)
    assert model.certificate.primal == pytest.approx((2 / 1e-5) ** 2 / 2, rel=1e-5)


@every_kernel
def test_a_tube_that_is_too_narrow(kernel, solver):
    with pytest.raises(fs.NoSolutionError, match="too narrow"):
        fit(fs.HardEpsilon(0.01), noisy_line(100), solver, kernel)


def test_the_narrowest_tube_is_that_of_the_linear_program(solver):
    X, y = noisy_line(50)
    D, ones = np.c_[X, np.ones(50)], np.ones((50, 1))
    bounds = np.block([[D, -ones], [-D, -ones]]), np.r_[y, -y]
    least = linprog([0, 0, 1], *bounds, bounds=(None, None)).fun
    model = fit(fs.HardEpsilon(1.001 * least), (X, y), solver)
    assert np.abs(model.predict(X) - y).max() <= 1.002 * least
    with pytest.raises(fs.NoSolutionError, match="too narrow"):
        fit(fs.HardEpsilon(0.999 * least), (X, y), solver)


def test_constraints_that_clash_with_the_regularizer(solver):
    small = RIDGE + fs.Box(-1e-3, 1e-3)
    with pytest.raises(fs.NoSolutionError, match="infeasible"):
        fit(fs.HardMargin(), classes(40, 2, apart=8), solver, regularizer=small)


def test_decisions_that_cannot_all_be_distributions(solver):
    with pytest.raises(fs.NoSolutionError, match="infeasible"):
        fit(fs.Simplex(), classes(60, 3, count=3), solver, bias=False)


@every_kernel
@pytest.mark.filterwarnings("ignore:y is ignored")
def test_a_loss_that_falls_with_the_bias(kernel, solver):
    with pytest.raises(fs.NoSolutionError, match="unbounded below"):
        fit(fs.Loss("t"), noisy_line(30), solver, kernel)
    held = fit(fs.Loss("t"), noisy_line(30), solver, kernel, RIDGE + fs.BiasPenalty(1))
    assert held.bias == pytest.approx(-30, rel=1e-5)


def test_a_loss_that_falls_faster_than_the_regularizer_rises(solver):
    X, y = classes(40, 2)
    pull = np.abs((2 * y - 1) @ X).max()
    gain = fs.Loss("-y*t")
    with pytest.raises(fs.NoSolutionError, match="unbounded below"):
        fit(gain, (X, y), solver, regularizer=fs.L1(0.9 * pull), bias=False)
    model = fit(gain, (X, y), solver, regularizer=fs.L1(1.1 * pull), bias=False)
    assert not model.decision_function(X).any()


@every_kernel
@pytest.mark.filterwarnings("ignore:y is ignored")
def test_an_optimum_at_an_infinite_bias(kernel, solver):
    X, y = noisy_line(30)
    for loss in fs.Poisson(), fs.Loss("log(1 + exp(t))"):
        with pytest.raises(fs.NoSolutionError, match="not attained"):
            fit(loss, (X, 0 * y), solver, kernel)


def test_an_optimum_at_infinite_weights(solver):
    free = fs.Box(lower=0)
    with pytest.raises(fs.NoSolutionError, match="not attained"):
        fit(fs.Logistic(), classes(60, 2, apart=20), solver, regularizer=free)
    assert fit(fs.Logistic(), classes(60, 2), solver, LINEAR, free).status == "optimal"
