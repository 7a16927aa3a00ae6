import pytest
from reference_cases import assert_meets, declared, every_case

import fenchelsvm as fs

pytestmark = pytest.mark.filterwarnings("error::fenchelsvm.errors.ConvergenceWarning")


@pytest.mark.parametrize("solver", ["auto", "newton", "smo", "smo+newton", "cvxpy"])
@pytest.mark.parametrize("case", every_case())
def test_every_solver_that_accepts_a_case_meets_its_optimum(case, solver):
    given, query = declared(case)
    try:
        model = fs.solve(*given, solver=solver, tol=1e-10)
    except fs.DeclinedError:
        coupled = case["dataset"] == "multiclass" or "lam" not in case["params"]
        assert solver.startswith("smo") and coupled
        return
    assert model.status == "optimal"
    assert (model.solver == "cvxpy") == (solver == "cvxpy")
    assert_meets(case, model, query)
