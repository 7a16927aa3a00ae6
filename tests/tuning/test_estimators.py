"""TunedClassifier and TunedRegressor inside scikit-learn."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fenchelsvm as fs
from fenchelsvm.problems import svc


def test_classifier_in_a_pipeline():
    iris = load_iris()
    X, X_test, y, y_test = train_test_split(
        iris.data, iris.target_names[iris.target], random_state=0
    )
    pipeline = make_pipeline(StandardScaler(), fs.TunedClassifier(cv=3))
    fitted = pickle.loads(pickle.dumps(clone(pipeline).fit(X, y)))
    assert fitted.score(X_test, y_test) > 0.9
    assert set(fitted[-1].best_params_) == {"lam", "gamma"}
    assert fitted[-1].problem_.regularizer == fs.L2(fitted[-1].best_params_["lam"])


@pytest.mark.parametrize("unit", [1, 1e-5])
def test_regressor_in_a_pipeline_needs_no_scaled_targets(unit):
    X, X_test, y, y_test = train_test_split(
        *load_diabetes(return_X_y=True), random_state=1
    )
    ours, ridge = (
        make_pipeline(StandardScaler(), last)
        .fit(X, unit * y)
        .score(X_test, unit * y_test)
        for last in (fs.TunedRegressor(cv=3), Ridge())
    )
    assert ours > ridge - 0.05


@pytest.mark.parametrize(
    ("search", "params"), [(fs.tune, ["lam"]), (fs.grid, {"lam": [0.1, 1.0]})]
)
def test_a_fit_is_the_search(wave, search, params):
    groups, weights = np.arange(120) // 10, np.where(wave.two == "yes", 3.0, 1.0)
    options = {"cv": GroupKFold(3), "groups": groups, "sample_weight": weights}
    result = search(svc(), wave.X, wave.two, params, **options)
    estimator = fs.TunedClassifier(
        svc(), params, cv=GroupKFold(3), class_weight={"yes": 3}
    )
    estimator.fit(wave.X, wave.two, groups=groups)
    assert estimator.best_params_ == pytest.approx(result.params)
    assert estimator.best_score_ == pytest.approx(result.score)
    np.testing.assert_array_equal(
        estimator.predict(wave.X), result.model.predict(wave.X)
    )


def test_an_option_of_the_other_search_is_refused(wave):
    with pytest.raises(ValueError, match="scoring applies only when params is a dict"):
        fs.TunedClassifier(scoring="f1").fit(wave.X, wave.two)


@parametrize_with_checks(
    # One check wants weights and repeated rows to agree to 1e-7.
    [
        fs.TunedClassifier(params={"lam": [0.1]}, cv=2, tol=1e-10),
        fs.TunedRegressor(params=["lam"], cv=2, tol=1e-10),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
