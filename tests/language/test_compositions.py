"""Random sums of terms, against the same text in plain numpy and cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from naive_terms import Case, standard
from numpy.testing import assert_allclose

import fenchelsvm as fs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("seed", range(30))
def test_a_random_composition_matches_plain_cvxpy(seed):
    case = Case(seed)
    print(case.made)
    case.solve()
    if not case.status.startswith("optimal"):
        with pytest.raises(fs.NoSolutionError, match=case.status.split("_")[0]):
            fs.solve(case.problem, **case.given, time_limit=20)
        return
    if np.abs(case.x).max() > 25:
        pytest.skip("the optimum is far away, or not attained")
    model = fs.solve(case.problem, **case.given, tol=1e-8, time_limit=20)
    assert model.status == "optimal" and "cvxpy" not in model.solver
    size = 1 + abs(case.optimum)
    assert model.certificate.primal == pytest.approx(case.optimum, abs=2e-6 * size)
    assert model.certificate.dual == pytest.approx(case.optimum, abs=2e-6 * size)
    x = trained_point(case, model)
    check_values(case, model, x)
    check_multipliers(case, model, x)
    rough = fs.solve(case.problem, **case.given, tol=1e-2, time_limit=20).certificate
    assert -np.inf < rough.dual <= case.optimum + 1e-6 * size
    assert rough.gap < np.inf
    if not (case.made.constraints or "Box" in str(case.made)):
        assert rough.primal >= case.optimum - 1e-6 * size


def trained_point(case, model):
    """cvxpy's weights where a ridge makes them unique, and else the model's."""
    x = case.x.copy()
    for name, places in case.places.items():
        if name not in case.features or not case.ridges[places].any():
            x[places] = model.value(name)
    return x


def check_values(case, model, x):
    made = case.made
    texts = [term["argument"] for term in made.terms] + made.costs
    for text in texts + [standard(each)[0] for each in made.constraints]:
        found = model.value(case.declared(text))
        assert_allclose(found, case.numbers(text, x), 1e-3, 3e-3, err_msg=text)
    found = model.decision_function(case.new["X"], data=case.new)
    assert_allclose(found, case.numbers(made.decision, x, case.new), 1e-3, 3e-3)
    if made.task == "classification":
        found = np.array(["a", "b"])[1 * (found > 0)]
    elif made.task == "multiclass":
        found = np.array(["a", "b", "c"])[found.argmax(axis=1)]
    assert (model.predict(case.new["X"], data=case.new) == found).all()


def check_multipliers(case, model, x):
    """They meet the optimality conditions, which holds even where they are many."""
    made, rng = case.made, np.random.default_rng(0)
    pull = case.ridges * x + case.cost
    maps = iter(case.maps)
    for term, declared, A in zip(made.terms, case.terms, maps, strict=False):
        if term["part"] == "L2(0.7)" and term["argument"].endswith(".w"):
            pull += 0.7 * term["factor"] * A.T @ A @ x  # it joins the ridge
            continue
        alpha, t = model.value(declared), model.value(case.declared(term["argument"]))
        assert np.shape(alpha) == np.shape(t)
        pull -= A.T @ np.ravel(alpha)
        if np.size(t) and not term["part"].startswith("Box"):
            step = rng.normal(size=np.shape(t)) / 100
            here, there = (case.term_value(term, cp.Constant(u)) for u in (t, t + step))
            assert there.value >= here.value - np.sum(alpha * step) - 1e-5
    for each, declared, A in zip(made.constraints, case.constraints, maps, strict=True):
        (text, relation), alpha = standard(each), model.value(declared)
        pull -= A.T @ np.ravel(alpha)
        if relation == ">=":
            assert np.min(alpha) >= -1e-9
            assert np.abs(alpha * model.value(case.declared(text))).max() < 1e-4
    assert np.abs(pull).max() < 5e-3
