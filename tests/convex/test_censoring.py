"""The normal distribution in formulas, and parameters that may be infinite."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import norm

import fenchelsvm as fs

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
LATENT = X @ [1, -1, 0.5] + 0.5 * RANDOM.normal(size=60)
LABELS, KIND = np.where(LATENT > 0, 1.0, -1.0), np.arange(60) % 4
LOWER = np.where(KIND % 2 == 0, -np.inf, LATENT - RANDOM.random(60))
UPPER = np.where(KIND < 2, np.inf, LATENT + RANDOM.random(60))


def optimum(losses):
    def objective(v):
        return 0.25 * v[1:] @ v[1:] + losses(X @ v[1:] + v[0]).sum()

    return minimize(objective, np.zeros(4), tol=1e-10).fun


def fitted(loss, y, rows=X, **options):
    model = fs.solve(fs.Problem(fs.L2(0.5), fs.Affine(), loss), rows, y, **options)
    assert model.status == "optimal"
    return model


@pytest.mark.parametrize(
    "formula",
    [
        "-log_ndtr(y*t)",
        "-log(ndtr(y*t))",
        "-log(1 - ndtr(-y*t))",
        "-log((1 + erf(y*t/sqrt(2)))/2)",
        "-log(0.5*erfc(-y*t/sqrt(2)))",
    ],
)
def test_probit_however_it_is_written(formula):
    loss, t = fs.Loss(formula), np.array([-1e6, -50, -20.01, -19.99, -1, 0, 3, 30])
    assert_allclose(loss(t), -norm.logcdf(t), rtol=1e-12, atol=1e-15)
    wanted = optimum(lambda t: -norm.logcdf(LABELS * t))
    assert fitted(loss, LABELS).certificate.primal == pytest.approx(wanted, 1e-7)


def test_the_conjugate_of_probit_meets_its_tangents_far_out():
    t = np.array([-300, -25, -20.01, -19.99, -2, 0, 1, 6])
    slope = -np.exp(norm.logpdf(t) - norm.logcdf(t))
    found = fs.Loss("-log_ndtr(y*t)").conjugate()(slope, y=1)
    assert_allclose(found, slope * t + norm.logcdf(t), rtol=1e-8)


@pytest.mark.parametrize("solver", ["smo", "newton", "linear", "gradient"])
def test_tobit_with_a_row_far_in_the_tail(solver):
    y = np.maximum(LATENT, 0)
    y[np.argmin(LATENT)] = -40
    loss = fs.Loss("(y - t)**2/2 if y > 0 else -log_ndtr(y - t)")
    wanted = optimum(lambda t: np.where(y > 0, (y - t) ** 2 / 2, -norm.logcdf(y - t)))
    found = fitted(loss, y, solver=solver).certificate.primal
    assert found == pytest.approx(wanted, 1e-7)


def test_probit_prints_and_is_verified():
    problem = fs.Problem(fs.L2(0.5), fs.Affine(fs.RBF(0.3)), fs.Loss("-log_ndtr(y*t)"))
    assert "log(Φ(" in str(fs.dualize(problem).explain())
    assert r"\Phi'" in problem.loss.subdifferential().latex()
    assert fs.verify(problem, X[:30], LABELS[:30]).ok


@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_intervals_that_are_open_at_either_end_or_both(power, tmp_path):
    formula = f"max(0, lo - t)**{power} + max(0, (t - hi)/s)**{power}"
    loss = fs.Loss(formula, lo=LOWER, hi=UPPER, s=2)
    w, b = cp.Variable(3), cp.Variable()
    t, low, high = X @ w + b, np.isfinite(LOWER), np.isfinite(UPPER)
    misses = cp.hstack([LOWER[low] - t[low], (t[high] - UPPER[high]) / 2])
    cost = cp.sum_squares(w) / 4 + cp.sum(cp.pos(misses) ** power)
    model = fitted(loss, None)
    wanted = cp.Problem(cp.Minimize(cost)).solve()
    assert model.certificate.primal == pytest.approx(wanted, 1e-5)
    assert fs.verify(model.problem, X).ok
    assert "nan" not in str(fs.dualize(model.problem))
    (tmp_path / "problem.json").write_text(model.problem.to_json())
    assert fs.Problem.from_file(tmp_path / "problem.json") == model.problem


def test_infinite_bounds_of_a_constraint_and_of_a_likelihood():
    loss = fs.Loss("(y - t)**2", subject_to="t <= hi", hi=UPPER)
    assert (fitted(loss, LATENT + 1).predict(X) <= UPPER + 1e-5).all()
    loss = fs.Loss("-log_ndtr(t - lo) - log(ndtr(hi - t))", lo=LOWER, hi=UPPER)
    wanted = optimum(lambda t: -norm.logcdf(t - LOWER) - norm.logcdf(UPPER - t))
    assert fitted(loss, None).certificate.primal == pytest.approx(wanted, 1e-7)


def test_the_likelihood_of_exact_and_censored_targets():
    is_exact = np.arange(60) % 3 == 0
    lo, hi = np.where(is_exact, LATENT, [LOWER, UPPER])
    formula = "(lo - t)**2/2 if lo == hi else -log(ndtr(hi - t) - ndtr(lo - t))"
    loss = fs.Loss(formula, task="regression", lo=lo, hi=hi)

    def losses(t):
        mass = norm.cdf(hi - t) - norm.cdf(lo - t) + is_exact
        return np.where(is_exact, (lo - t) ** 2 / 2, -np.log(mass))

    model = fitted(loss, np.zeros(60))
    assert model.certificate.primal == pytest.approx(optimum(losses), 1e-7)
    assert_allclose(model.predict(X), X @ model.w + model.bias)
    rounded = fs.Loss("-log(ndtr(y + 0.5 - t) - ndtr(y - 0.5 - t))")
    assert_allclose(rounded([-100, 100], y=0), -norm.logcdf(-99.5))


def test_what_has_no_value_is_named():
    with pytest.raises(fs.FormulaError, match="no value for a = inf"):
        fs.Loss("max(0, a*t)", a=[1, np.inf])
    with pytest.raises(fs.FormulaError, match="finite for no t"):
        fs.Loss("max(0, a - t)", a=[1, np.inf])
    with pytest.raises(ValueError, match="a holds NaN"):
        fs.Loss("max(0, a - t)", a=[1, np.nan])
