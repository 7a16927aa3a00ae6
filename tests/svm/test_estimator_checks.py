"""scikit-learn's checks of its own conventions, with no expected failure."""

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    check_param_validation,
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

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("model", DROP_INS + GENERAL, ids=repr)
def test_every_check_passes(model):
    results = check_estimator(model, on_fail=None)
    failures = {
        each["check_name"]: each["exception"]
        for each in results
        if each["status"] not in ("passed", "skipped")
    }
    assert not failures
    passed = {each["check_name"] for each in results if each["status"] == "passed"}
    if not model.__sklearn_tags__().input_tags.pairwise:
        assert "check_sample_weight_equivalence_on_sparse_data" in passed
        check_dataframe_column_names_consistency(type(model).__name__, model)


def test_each_bad_parameter_is_named(estimator):
    check_param_validation(type(estimator).__name__, estimator)
