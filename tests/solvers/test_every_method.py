"""Each method reaches the cvxpy optimum of each kind of form, or declines it."""

from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pytest

import fenchelsvm as fs
from fenchelsvm import problems
from fenchelsvm.solvers import SMO, Gradient, Newton, register

pytestmark = pytest.mark.filterwarnings("error::fenchelsvm.errors.ConvergenceWarning")

_rng = np.random.default_rng(4)
X = _rng.normal(size=(30, 3))
X[-2:] = X[:2]  # duplicates make the kernel matrix singular
WEIGHTS = _rng.uniform(0.5, 2, len(X))
_signal = np.sin(2 * X[:, 0]) + X[:, 1]
REAL = _signal + 0.3 * _rng.normal(size=len(X))
BINARY, SEPARABLE = np.sign(REAL), np.sign(X[:, 1])
COUNTS, THREE = np.round(np.exp(REAL / 2)), np.digitize(REAL, [-0.6, 0.6])
RBF, LINEAR, RIDGE = fs.RBF(0.5), fs.Linear(), fs.L2(0.5)


class Form(NamedTuple):
    """`not_smo` and `not_gradient` are words of the reason for declining."""

    problem: fs.Problem
    y: Any
    not_gradient: str | None = "kink"
    not_smo: str | None = None


def _problem(loss, regularizer=RIDGE, kernel=RBF, bias=True):
    return fs.Problem(regularizer, fs.Affine(kernel, bias), loss)


FORMS = {
    "hinge": Form(_problem(fs.Hinge()), BINARY),
    "linear hinge": Form(_problem(fs.Hinge(), kernel=LINEAR), BINARY),
    "tube": Form(_problem(fs.EpsilonInsensitive(0.2)), REAL),
    "pinball": Form(_problem(fs.Pinball(0.8)), REAL),
    "squared": Form(_problem(fs.Squared()), REAL, None),
    "huber": Form(_problem(fs.Huber(0.3)), REAL, None),
    "squared tube": Form(_problem(fs.SquaredEpsilonInsensitive(0.2)), REAL, None),
    "linear squared hinge": Form(
        _problem(fs.SquaredHinge(), kernel=LINEAR), BINARY, None
    ),
    "smoothed hinge": Form(
        _problem(fs.Hinge().smoothed(0.25, "quadratic")), BINARY, None
    ),
    "cubic hinge": Form(_problem(fs.Hinge().smoothed(0.25, "cubic")), BINARY, None),
    "barrier hinge": Form(_problem(fs.Hinge().smoothed(0.1, "barrier")), BINARY, None),
    "logistic": Form(_problem(fs.Logistic()), BINARY, None),
    "exponential": Form(_problem(fs.Exponential()), BINARY, None),
    "poisson": Form(_problem(fs.Poisson()), COUNTS, None),
    "formula": Form(_problem(fs.Loss("max(0, 1 - y*t)**1.5")), BINARY, None),
    "hard margin": Form(_problem(fs.HardMargin()), SEPARABLE, "constraints"),
    "hard tube": Form(_problem(fs.HardEpsilon(0.3)), _signal, "constraints"),
    "no bias": Form(_problem(fs.Hinge(), bias=False), BINARY),
    "smooth, no bias": Form(_problem(fs.Logistic(), bias=False), BINARY, None),
    "penalised bias": Form(
        _problem(fs.SquaredHinge(), RIDGE + fs.BiasPenalty(2.0)), BINARY, None
    ),
    "nu classifier": Form(problems.nu_svc(RBF, 0.4), BINARY),
    "nu regression": Form(problems.nu_svr(RBF, 0.4), REAL),
    "slack budget": Form(_problem(fs.Hinge(), RIDGE + fs.NuBudget(0.95)), BINARY),
    "smooth budget": Form(
        _problem(fs.Huber(0.5), RIDGE + fs.NuBudget(0.1)), REAL, None
    ),
    "one class": Form(problems.one_class(RBF, 0.3), None),
    "ball": Form(problems.enclosing_ball(RBF), None, "constraints"),
    "ranking": Form(problems.ranking(RBF, 20.0), THREE),
    "radial": Form(_problem(fs.Squared(), fs.Radial("s**2/2", 0.5)), REAL, None),
    "subspace": Form(_problem(fs.Huber(0.5), RIDGE + fs.Subspace(6)), REAL, None),
    "elastic net": Form(problems.elastic_net(3.0, 2.0), REAL),
    "box": Form(
        _problem(fs.Squared(), RIDGE + fs.Box(0, 0.5), LINEAR), REAL, "constraints"
    ),
    "lasso": Form(problems.lasso(3.0), REAL, "without an L2", "without an L2"),
    "group lasso": Form(
        _problem(fs.Squared(), RIDGE + fs.GroupLasso(3.0, [[0, 2], [1]]), LINEAR),
        REAL,
        "blocks",
        "blocks",
    ),
    "one against one": Form(_problem(fs.Hinge()), THREE),
    "softmax": Form(_problem(fs.Softmax()), THREE, "blocks", "blocks"),
}
RULES, STEPS = ("mvp", "bamvp", "mudp", "mdp", "tmdp"), ("exact", "armijo")
METHODS = {
    **{f"{rule} {step}": SMO(rule, step) for rule, step in product(RULES, STEPS)},
    "mdp without shrinking": SMO("mdp", shrinking=False),
    "tuned smo": SMO(),
    "tuned smo without shrinking": SMO(shrinking=False),
    "smo+newton": "smo+newton",
    "newton": Newton(),
    "gradient": Gradient(),
    "gradient without shrinking": Gradient(shrinking=False),
}


@cache
def reference(name):
    return fs.solve(FORMS[name].problem, X, FORMS[name].y, WEIGHTS, solver="cvxpy")


def assert_optimal(model, name, accuracy):
    expected = reference(name)
    assert model.status == "optimal"
    for value in model.certificate.primal, model.certificate.dual:
        assert value == pytest.approx(expected.certificate.primal, rel=accuracy)
    scores = [m._predictor.scores(X) for m in (model, expected)]
    np.testing.assert_allclose(*scores, atol=accuracy**0.5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", FORMS)
def test_a_method_meets_the_optimum_or_declines_with_a_reason(name, method):
    form, solver = FORMS[name], METHODS[method]
    reason = {Gradient: form.not_gradient, Newton: None}.get(type(solver), form.not_smo)
    given = form.problem, X, form.y, WEIGHTS
    if reason:
        with pytest.raises(fs.DeclinedError, match=reason):
            fs.solve(*given, solver=solver)
    else:
        assert_optimal(fs.solve(*given, solver=solver, tol=1e-9), name, 1e-6)


@pytest.mark.parametrize("name", [n for n in FORMS if not FORMS[n].not_gradient])
def test_plain_gradient_descent_meets_the_optimum(name):
    """It squares the kernel's condition number, so less is asked of it."""
    given = FORMS[name].problem, X, FORMS[name].y, WEIGHTS
    assert_optimal(fs.solve(*given, solver=Gradient(False), tol=1e-4), name, 1e-4)


@pytest.mark.parametrize("solver", ["newton", "smo+newton", "gradient"])
def test_primal_methods_decline_an_indefinite_kernel(solver):
    problem = _problem(fs.SquaredHinge(), kernel=fs.Sigmoid(1.0, -1.0))
    with pytest.raises(fs.DeclinedError, match="indefinite"):
        fs.solve(problem, X, BINARY, solver=solver)


@pytest.mark.parametrize("rule", RULES)
def test_smo_finds_a_stationary_point_under_an_indefinite_kernel(rule):
    problem = _problem(fs.Hinge(), kernel=fs.Sigmoid(1.0, -1.0))
    assert fs.solve(problem, X, BINARY, solver=SMO(rule)).status == "stationary"


def test_textbook_smo_ends_where_no_hard_margin_exists():
    problem, y = problems.hard_margin(LINEAR), np.sign(np.sin(3 * X[:, 0]))
    with pytest.raises(fs.NoSolutionError, match="infeasible"):
        fs.solve(problem, X, y, solver=SMO("mvp"))
    y[-1] *= -1
    with pytest.raises(fs.NoSolutionError):
        fs.solve(problem, X, y, solver=SMO("tmdp"))


@pytest.mark.parametrize("solver", [SMO("mvp"), SMO("mdp", "armijo"), Gradient()])
def test_a_tolerance_below_rounding_still_ends(solver):
    with pytest.warns(fs.ConvergenceWarning, match="rounding"):
        model = fs.solve(FORMS["huber"].problem, X, REAL, solver=solver, tol=1e-18)
    assert model.certificate.violation < 1e-12


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SMO, {"rule": "best"}),
        (SMO, {"step": "newton"}),
        (SMO, {"shrinking": "no"}),
        (Gradient, {"preconditioned": "yes"}),
        (Gradient, {"backtrack": 1.0}),
        (Gradient, {"sufficient_decrease": 0}),
    ],
)
def test_bad_options_are_named(kind, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        kind(**options)


def test_a_plug_in_cannot_hide_behind_the_case_of_a_built_in_name():
    class Mine(Newton):
        name = "Newton"

    with pytest.raises(ValueError, match="built-in"):
        register(Mine)
