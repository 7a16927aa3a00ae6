"""scikit-learn's checks of its own conventions."""

import re
from pathlib import Path

import numpy as np
import pytest
import sklearn.svm
from sklearn.base import clone
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import fenchelsvm as fs
from fenchelsvm import problems, svm

DROP_INS = [
    svm.SVC(),
    svm.SVC(probability=True),
    svm.SVC(kernel="precomputed"),
    svm.NuSVC(),
    svm.SVR(),
    svm.NuSVR(),
    svm.OneClassSVM(),
    svm.LinearSVC(),
    svm.LinearSVR(),
]
GENERAL = [
    pytest.param(fs.Classifier(problems.svc()), id="Classifier"),
    pytest.param(fs.Regressor(problems.svr()), id="Regressor"),
]

# These draw weights under which the default nu is infeasible, and expect a model.
EXPECTED_FAILURES = {
    "NuSVC": {
        "check_class_weight_classifiers",
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    }
}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("model", DROP_INS + GENERAL, ids=repr)
def test_every_check_passes(model):
    results = check_estimator(model, on_fail=None)
    failures = {
        each["check_name"]: each["exception"]
        for each in results
        if each["status"] not in ("passed", "skipped")
    }
    expected = EXPECTED_FAILURES.get(type(model).__name__, set())
    assert set(failures) == expected
    assert all("nu is infeasible" in str(error) for error in failures.values())
    passed = {each["check_name"] for each in results if each["status"] == "passed"}
    if not model.__sklearn_tags__().input_tags.pairwise:
        assert "check_sample_weight_equivalence_on_sparse_data" in passed | expected
        check_dataframe_column_names_consistency(type(model).__name__, model)


def refusal(estimator, name, value):
    """X is refused too, but only once the parameters have passed."""
    with pytest.raises((ValueError, TypeError)) as caught:
        clone(estimator).set_params(**{name: value}).fit([[np.nan]], [0])
    named = f"The {name!r} parameter of {type(estimator).__name__} must be"
    return named in str(caught.value)


def test_the_parameters_that_scikit_learn_refuses_are_refused(estimator):
    theirs = getattr(sklearn.svm, type(estimator).__name__)()
    values = [-2, -1, 0, 1, 0.5, 1.5, np.inf, np.nan, True, None, "auto", "x", {}, len]
    stricter = {"NuSVR": "C", "LinearSVR": "epsilon"}.get(type(estimator).__name__)
    for name in theirs.get_params():
        for value in values:
            wanted, got = refusal(theirs, name, value), refusal(estimator, name, value)
            assert got == wanted or (got and name == stricter), (name, value)


def test_no_private_name_of_scikit_learn_is_imported():
    for path in Path(fs.__file__).parent.rglob("*.py"):
        text = path.read_text("utf-8")
        for line in re.findall(r"(?:from|import) sklearn(?:.*\([^)]*|.*)", text):
            assert not re.search(r"\b_", line), path
