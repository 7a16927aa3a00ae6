"""What users do with any problem also works with a random sum of terms."""

import pickle
import warnings

import pytest
from naive_terms import Case
from numpy.testing import assert_allclose

import fenchelsvm as fs

pytestmark = pytest.mark.filterwarnings("error")


def fitted(seed):
    case = Case(seed)
    print(case.made)
    case.model = fs.solve(case.problem, **case.given, time_limit=20)
    case.value = pytest.approx(case.model.certificate.primal, rel=1e-4, abs=1e-5)
    case.decide = lambda model: model.decision_function(case.new["X"], case.new)
    return case


def steps(model):
    return model.history["step"][-1]


@pytest.fixture(scope="module", params=[30, 31, 32, 45])
def case(request):
    return fitted(request.param)


def test_it_prints(case):
    dual = fs.dualize(case.problem)
    texts = [str(dual), dual.latex(), str(dual.explain()), repr(case.problem)]
    for text in [*texts, repr(case.model), case.model._repr_html_()]:
        assert text and " at 0x" not in text
    assert all(name in texts[-1] for name in case.made.variables)


def test_it_verifies(case):
    report = fs.verify(case.problem, **case.given)
    assert report.ok, report
    assert report.results[0].primal == case.value


def test_it_pickles(case):
    problem, model = pickle.loads(pickle.dumps((case.problem, case.model)))
    assert problem == case.problem
    assert_allclose(case.decide(model), case.decide(case.model))
    assert_allclose(model.value(case.terms[-1]), case.model.value(case.terms[-1]))
    assert fs.solve(problem, **case.given).certificate.primal == case.value


def test_it_goes_into_files(case, tmp_path):
    (tmp_path / "problem.toml").write_text(case.problem.to_toml(), encoding="utf-8")
    problem = fs.Problem.from_file(tmp_path / "problem.toml")
    assert problem == case.problem
    assert fs.solve(problem, **case.given).certificate.primal == case.value
    case.model.save(tmp_path / "model")
    assert_allclose(case.decide(fs.load(tmp_path / "model")), case.decide(case.model))


def test_a_warm_start_keeps_the_optimum(case):
    again = fs.solve(case.problem, **case.given, warm_start=case.model, tol=1e-5)
    assert again.certificate.primal == case.value
    assert steps(again) <= max(steps(case.model), 1)


def test_a_checkpoint_resumes(case, tmp_path):
    given = {**case.given, "checkpoint": tmp_path / "state"}
    with warnings.catch_warnings(action="ignore", category=fs.ConvergenceWarning):
        fs.solve(case.problem, **given, max_steps=1)
    assert fs.solve(case.problem, **given).certificate.primal == case.value


def test_the_optimality_conditions_add_up_to_the_gap(case):
    table, certificate = case.model.kkt(), case.model.certificate
    slack = 1e-4 * (1 + abs(certificate.primal))
    assert table["gap"].min() > -slack and table["gap"].sum() < certificate.gap + slack
    assert not table[["decision", "alpha"]][table["alpha"] != 0].isna().any(axis=None)
