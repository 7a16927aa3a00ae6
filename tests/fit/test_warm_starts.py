import numpy as np
import pytest
from small_data import sample

import fenchelsvm as fs
from fenchelsvm import problems
from fenchelsvm.solvers import SMO

RBF = fs.RBF(0.5)
SMOOTH = fs.Problem(fs.L2(0.5), fs.Affine(RBF), fs.SquaredHinge())
SOLVERS = ["smo", SMO("mdp"), "newton", "smo+newton", "gradient"]


def steps(model):
    return model.history["step"][-1]


@pytest.mark.parametrize(
    ("problem", "kind", "solver"),
    [
        *((SMOOTH, "binary", solver) for solver in SOLVERS),
        (problems.svc(RBF), "classes", "auto"),
        (problems.nu_svr(RBF), "real", "auto"),
        (problems.ranking(RBF), "classes", "auto"),
        (problems.one_class(RBF), "none", "auto"),
        (fs.Problem(fs.L2(), fs.Affine(RBF, False), fs.Softmax()), "classes", "auto"),
    ],
)
def test_a_start_at_the_optimum_leaves_nothing_to_do(problem, kind, solver):
    given = sample(kind)
    cold = fs.solve(problem, *given, solver=solver, tol=1e-9)
    warm = fs.solve(problem, *given, solver=solver, warm_start=cold)
    assert steps(warm) <= 1 < steps(cold)
    np.testing.assert_allclose(warm.alpha, cold.alpha, atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "other",
    [
        problems.svc(fs.Linear(), 1e-3),
        problems.ls_svm(fs.RBF(0.1), 1e-3),
        problems.kernel_logistic(RBF, 100.0),
    ],
)
def test_a_model_of_another_problem_is_only_a_hint(other, solver):
    X, y, weights = sample("binary")
    hint = fs.solve(other, X, -y)
    warm = fs.solve(SMOOTH, X, y, weights, solver=solver, warm_start=hint, tol=1e-8)
    cold = fs.solve(SMOOTH, X, y, weights, tol=1e-8)
    np.testing.assert_allclose(warm.alpha, cold.alpha, atol=1e-6)


def test_a_ranking_may_start_from_one_with_more_pairs():
    X, y, _ = sample("classes")
    ranking, weights = problems.ranking(RBF), np.arange(len(y)) % 2
    warm = fs.solve(ranking, X, y, weights, warm_start=fs.solve(ranking, X, y))
    cold = fs.solve(ranking, X, y, weights)
    np.testing.assert_allclose(warm.predict(X), cold.predict(X), atol=1e-4)


def test_an_interrupted_fit_goes_on_where_it_stopped():
    given, solver = (SMOOTH, *sample("binary")), SMO("mvp", shrinking=False)
    whole = fs.solve(*given, solver=solver)
    with pytest.warns(fs.ConvergenceWarning):
        first = fs.solve(*given, solver=solver, max_steps=100)
    second = fs.solve(*given, solver=solver, warm_start=first)
    assert steps(first) + steps(second) == pytest.approx(steps(whole), rel=0.1)


def test_a_start_from_other_rows_is_refused():
    X, y, _ = sample("binary")
    with pytest.raises(ValueError, match="same rows"):
        fs.solve(SMOOTH, X[:20], y[:20], warm_start=fs.solve(SMOOTH, X, y))
    with pytest.raises(TypeError, match="must be a Model"):
        fs.solve(SMOOTH, X, y, warm_start=np.zeros(len(y)))
