"""Every estimator saves a model that predicts as it does."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import fenchelsvm as fs
from fenchelsvm import svm

ESTIMATORS = [
    svm.SVC(probability=True, random_state=0),
    svm.NuSVC(nu=0.3, kernel="linear"),
    svm.SVR(),
    svm.NuSVR(kernel="linear"),
    svm.OneClassSVM(),
    svm.LinearSVC(penalty="l1"),
    svm.LinearSVC(multi_class="crammer_singer"),
    svm.LinearSVR(fit_intercept=False),
    fs.Classifier(fs.problems.kernel_logistic()),
    fs.TunedClassifier(params={"C": [1]}),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize(("classes", "layout"), [(2, "frame"), (3, "sparse")])
def test_a_saved_estimator_predicts_alike(estimator, classes, layout, clouds, tmp_path):
    (X, y), (new, _) = clouds(60, 4, classes), clouds(100, 4, classes, seed=1)
    X, new = (
        pd.DataFrame(A, columns=list("abcd"))
        if layout == "frame"
        else sparse.csr_array(A)
        for A in (X, new)
    )
    fitted = clone(estimator).fit(X, 5 + 2 * y)
    fitted.save(tmp_path / "model")
    model = fs.load(tmp_path / "model")
    shuffled = new[list("dcba")] if layout == "frame" else new
    np.testing.assert_allclose(model.predict(shuffled), fitted.predict(new))
    if hasattr(fitted, "predict_proba"):
        want = fitted.predict_proba(new)
        np.testing.assert_allclose(model.predict_proba(shuffled), want, atol=1e-9)
