"""Smooth losses by a model of low rank, against Newton steps and closed forms."""

import numpy as np
import pytest
from newton_cases import as_solver, assert_same, plain_newton, problem_of, sample
from scipy.spatial.distance import cdist

import fenchelsvm as fs
from fenchelsvm.solvers.newton.defect_correction import DefectCorrection

SMOOTH = [
    ("binary", fs.Logistic()),
    ("binary", fs.Loss("exp(-y*t)")),
    ("real", fs.Loss("sqrt(1 + (t - y)**2)")),
    ("classes", fs.Softmax()),
]


@pytest.mark.parametrize(("kind", "loss"), SMOOTH, ids=repr)
@pytest.mark.parametrize("route", ["bias", "no bias", "bias penalty", "warm", "stiff"])
def test_a_model_of_low_rank_leads_to_the_optimum_of_newton_steps(kind, loss, route):
    X, y = sample(kind, 300 if kind == "classes" else 700)
    problem = problem_of(
        loss, 1e-3 if route == "stiff" else 0.1, bias=route != "no bias"
    )
    if route == "bias penalty":
        problem = problem.replace(regularizer=fs.L2(0.1) + fs.BiasPenalty(3.0))
    given = X, y, np.linspace(0.5, 2, len(y))
    near = fs.solve(problem_of(loss, 0.3), *given) if route == "warm" else None
    corrected = as_solver(lambda *given: DefectCorrection(*given).run())
    model = fs.solve(problem, *given, solver=corrected, tol=1e-8, warm_start=near)
    assert model.history["step"][-1] < 60
    assert_same(
        model, fs.solve(problem, *given, solver=as_solver(plain_newton), tol=1e-8), X
    )


@pytest.mark.parametrize("gamma", [1e-6, 0.5, 1e4])
def test_a_model_of_low_rank_serves_any_width_of_the_kernel(gamma):
    X, y = sample("binary", 1500)
    problem = problem_of(fs.Logistic(), kernel=fs.RBF(gamma))
    model = fs.solve(problem.replace(regularizer=fs.L2(0.1) + fs.BiasPenalty()), X, y)
    assert model.status == "optimal" and "low rank" in model.reason
    assert model.history["step"][-1] < 20


@pytest.mark.parametrize("rows", [40, 500])
def test_many_targets_share_one_model_of_low_rank(rows):
    X, _ = sample("real", rows)
    Y = np.sin(X @ np.random.default_rng(1).normal(size=(3, 60)))
    model = fs.solve(problem_of(fs.Squared(), bias=False), X, Y, tol=1e-8)
    assert "low rank" in model.reason and model.history["step"][-1] < 20
    K = np.exp(-0.5 * cdist(X, X, "sqeuclidean"))
    expected = K @ np.linalg.solve(K + 0.1 * np.eye(rows), Y)
    assert model.predict(X) == pytest.approx(expected, abs=1e-6)


def test_an_early_end_of_the_corrections_brackets_the_optimum():
    given = problem_of(fs.Logistic()), *sample("binary", 700)
    best = fs.solve(*given).certificate
    for limit in {"max_steps": 1}, {"time_limit": 1e-9}:
        with pytest.warns(fs.ConvergenceWarning):
            early = fs.solve(*given, **limit).certificate
        assert -np.inf < early.dual <= best.primal and best.dual <= early.primal
