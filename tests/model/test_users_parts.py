"""Parts that are written outside the package, through the documented interfaces."""

import runpy
import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from agreement import verified_model
from scipy import sparse
from small_data import sample

import fenchelsvm as fs
from fenchelsvm.solvers import Solution, register, registry

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
RIDGE, RBF = fs.L2(0.3), fs.RBF(0.3)


@pytest.fixture(scope="module")
def ordinal():
    return runpy.run_path(str(EXAMPLES / "ordinal_regression.py"))


def test_the_ordinal_example(ordinal):
    model, X, stage = ordinal["model"], ordinal["X"][350:], ordinal["stage"][350:]
    assert ordinal["report"].ok and model.status == "optimal"
    assert model.solver.startswith("smo")
    assert model.bias.shape == (3,) and (np.diff(model.bias) > 0).all()
    constant = np.abs(np.median(stage) - stage).mean()
    assert np.abs(model.predict(X) - stage).mean() < 0.8 * constant


def test_ordinal_regression_is_the_problem_as_written_by_hand(ordinal):
    X, y, weights = sample("classes")
    problem = fs.Problem(RIDGE, ordinal["Thresholds"](), fs.Hinge())
    model = verified_model(problem, X, np.array(list("abc"))[y], weights)
    w, b = cp.Variable(4), cp.Variable(2)
    margins = (cp.multiply(np.where(y > k, 1, -1), X @ w - b[k]) for k in range(2))
    cost = 0.15 * cp.sum_squares(w) + sum(weights @ cp.pos(1 - m) for m in margins)
    assert model.certificate.primal == pytest.approx(
        cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL)
    )
    np.testing.assert_allclose(model.w, w.value, atol=1e-5)
    np.testing.assert_allclose(model.bias, b.value, atol=1e-5)
    assert {*model.predict(X)} == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("regularizer", "kernel", "loss"),
    [
        (RIDGE, RBF, fs.Loss("max(0, 1 - y*t)**1.5")),
        (RIDGE + fs.NuBudget(0.3), RBF, fs.Hinge()),
        (RIDGE + fs.Subspace(5), RBF, fs.Logistic()),
        (fs.Radial("s**2"), RBF, fs.SquaredHinge()),
        (fs.L1(1.0), fs.Linear(), fs.Hinge()),
    ],
    ids=repr,
)
def test_an_operator_combines_with_other_parts(ordinal, regularizer, kernel, loss):
    problem = fs.Problem(regularizer, ordinal["Thresholds"](kernel), loss)
    assert "Eᵀα" in str(fs.dualize(problem))
    verified_model(problem, *sample("classes"))


class Steps(fs.Operator):
    """The change from each row to the next, with a polynomial trend."""

    degree: int = 1
    layout: str = "dense"

    def design(self, y, weights, group):
        A = np.diff(np.eye(len(y)), axis=0)
        E = np.vander(np.linspace(0, 1, len(A)), self.degree + 1)
        convert = sparse.coo_matrix if self.layout == "sparse" else np.ndarray.tolist
        return fs.Design(np.diff(y), weights[1:], convert(A), convert(E))


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_an_operator_with_fields_and_general_matrices(layout):
    X, y, c = sample("real")
    model = verified_model(
        fs.Problem(RIDGE, Steps(RBF, 2, layout), fs.Squared()), X, y, c
    )
    A, E = np.diff(np.eye(30), axis=0), np.vander(np.linspace(0, 1, 29), 3)
    top = A @ RBF(X) @ A.T / 0.3 + np.diag(1 / c[1:])
    system = np.block([[top, E], [E.T, np.zeros((3, 3))]])
    exact = np.linalg.solve(system, np.r_[np.diff(y), 0, 0, 0])
    np.testing.assert_allclose(np.r_[model.alpha, model.bias], exact, atol=1e-7)
    np.testing.assert_allclose(
        model.decision_function(X), RBF(X) @ A.T @ model.alpha / 0.3
    )
    with pytest.raises(ValueError, match="define predict"):
        model.predict(X)


@pytest.mark.parametrize("call", [fs.solve, fs.verify])
@pytest.mark.parametrize(
    ("design", "message"),
    [
        (lambda y, c: (y, c), "must return a fenchelsvm.Design"),
        (lambda y, c: fs.Design(y + 1, c), "targets of ±1"),
        (lambda y, c: fs.Design(2 * y - 1, c[1:]), "one value for each term"),
        (lambda y, c: fs.Design(2 * y - 1, c, A=y + 99), "row number"),
        (lambda y, c: fs.Design(2 * y - 1, -c), "positive weights"),
    ],
)
def test_a_faulty_design_is_named(call, design, message):
    class Faulty(fs.Operator):
        def design(self, y, weights, group):
            return design(y, weights)

    with pytest.raises((TypeError, ValueError), match=f"Faulty.design.*{message}"):
        call(fs.Problem(RIDGE, Faulty(), fs.Hinge()), *sample("binary"))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda A, B: A @ B[0], "shape"),
        (lambda A, B: np.nan * A @ B.T, "NaN"),
        (lambda A, B: A @ (B + 1).T, "not symmetric"),
    ],
)
def test_a_faulty_kernel_is_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        fs.solve(fs.problems.svc(kernel), *sample("binary"))


def test_a_regularizer_is_the_problem_as_written_by_hand():
    X, y, c = sample("real")
    bridge = fs.Regularizer("k*abs(w)**1.5", "w <= 0.5", k=[1, 2, 3, 4])
    model = verified_model(fs.Problem(bridge, fs.Affine(), fs.Squared()), X, y, c)
    w, b = cp.Variable(4), cp.Variable()
    cost = np.arange(1, 5) @ cp.abs(w) ** 1.5 + c @ (y - X @ w - b) ** 2 / 2
    cp.Problem(cp.Minimize(cost), [w <= 0.5]).solve(cp.CLARABEL)
    np.testing.assert_allclose(model.w, w.value, atol=1e-4)


PLUG_IN = """
import numpy as np
from fenchelsvm.solvers import Solution

class Proximal:
    name = "proximal"

    def declines(self, dual):
        return "it has equalities" if dual.E.size else None

    def solve(self, dual, stop, start):
        alpha = np.zeros(len(dual))
        largest = np.linalg.norm(dual.points.block(dual.points), 2)
        stiffness = np.full(len(dual), largest / dual.lam)
        for _ in range(400):
            alpha, _ = dual.terms.respond(dual.times(alpha), alpha, stiffness)
        return Solution(alpha)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A folder with a plug-in that is installed as pip would install it."""
    (tmp_path / "my_solver.py").write_text(PLUG_IN)
    (info := tmp_path / "my_solver-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-solver\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[fenchelsvm.solvers]\nproximal = my_solver:Proximal\n"
    )
    monkeypatch.setattr(registry, "_registered", {})
    yield tmp_path
    sys.modules.pop("my_solver", None)
    registry._installed.cache_clear()


@pytest.mark.parametrize("route", ["register", "entry point"])
def test_a_solver_comes_in_by_name(route, package, monkeypatch):
    problem = fs.Problem(fs.L2(1.0), fs.Affine(RBF, bias=False), fs.Huber(0.5))
    data = sample("real")
    with pytest.raises(ValueError, match="unknown solver 'proximal'"):
        fs.solve(problem, *data, solver="proximal")
    if route == "register":
        register(runpy.run_path(str(package / "my_solver.py"))["Proximal"])
    else:
        monkeypatch.syspath_prepend(package)
    model = fs.solve(problem, *data, solver="proximal")
    assert (model.solver, model.status) == ("proximal", "optimal")
    np.testing.assert_allclose(model.alpha, fs.solve(problem, *data).alpha, atol=1e-5)
    report = fs.verify(problem, *data)
    assert report.ok and report.results[-1].method == "proximal"
    with pytest.raises(fs.DeclinedError, match="it has equalities"):
        fs.solve(fs.problems.svr(), *data, solver="proximal")


class Idle:
    name = "smo"

    def declines(self, dual):
        return None

    def solve(self, dual, stop, start):
        return Solution(np.zeros(len(dual)), status="optimal")


def test_the_certificate_does_not_take_a_solver_at_its_word():
    X, y, _ = sample("binary")
    with pytest.warns(fs.ConvergenceWarning):
        model = fs.solve(fs.problems.svc(), X, y, solver=Idle())
    assert model.status != "optimal" and model.certificate.gap == pytest.approx(len(y))


def test_what_cannot_be_registered():
    with pytest.raises(ValueError, match="built-in"):
        register(Idle)
    with pytest.raises(TypeError, match="declines"):
        register(object())
