"""skl2onnx converts a pipeline of ours as it converts one of scikit-learn's."""

from functools import partial

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fenchelsvm as fs
from fenchelsvm import problems, svm

skl2onnx = pytest.importorskip("skl2onnx")
runtime = pytest.importorskip("onnxruntime")
pytest.importorskip("fenchelsvm.onnx")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

X, NEW = np.random.default_rng(0).normal(5, 3, (2, 90, 3)).astype(np.float32)
RANKS = np.argsort(np.argsort(X[:, 0] + X[:, 1] + NEW[:, 0] / 2))
PLAIN = {"zipmap": False}


def converted(estimator, y, options=None, rows=NEW, **settings):
    pipeline = make_pipeline(StandardScaler(), estimator).fit(X, y)
    options = options and {id(estimator): options}
    written = skl2onnx.to_onnx(pipeline, rows[:1], options=options, **settings)
    session = runtime.InferenceSession(written.SerializeToString())
    kinds = [(output.name, output.type) for output in session.get_outputs()]
    return pipeline, kinds, session.run(None, {"X": rows})


def as_array(values):
    return np.array([[*v.values()] for v in values]) if type(values) is list else values


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("name", "parameters", "options"),
    [
        ("SVC", {}, None),
        ("SVC", {"probability": False, "kernel": "poly"}, None),
        ("SVC", {"decision_function_shape": "ovo", "kernel": "linear"}, PLAIN),
        ("NuSVC", {"nu": 0.413}, PLAIN),
        ("LinearSVC", {}, {"raw_scores": False}),
        ("SVR", {}, None),
        ("NuSVR", {"nu": 0.413}, None),
        ("LinearSVR", {"loss": "squared_epsilon_insensitive"}, None),
        ("OneClassSVM", {"nu": 0.413}, None),
    ],
)
def test_the_change_of_import_changes_no_output(name, parameters, options, classes):
    (_, our_kinds, ours), (_, kinds, theirs) = (
        converted(
            getattr(module, name)(tol=1e-7, **parameters),
            RANKS * classes // 90,
            options,
        )
        for module in (svm, sklearn.svm)
    )
    assert our_kinds == kinds
    for found, wanted in zip(ours, theirs, strict=True):
        assert_allclose(as_array(found), as_array(wanted), atol=2e-3, strict=True)


@pytest.mark.parametrize("opset", [12, None])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        svm.SVC(probability=True, random_state=0),
        fs.Classifier(problems.kernel_logistic()),
        fs.TunedClassifier(params={"lam": [0.1, 1.0]}, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_labels_of_text_and_probabilities(estimator, classes, opset):
    y = np.array(["a", "b", "c"])[RANKS * classes // 90]
    pipeline, _, (labels, maps) = converted(clone(estimator), y, target_opset=opset)
    assert_array_equal(labels, pipeline.predict(NEW))
    assert_allclose(as_array(maps), pipeline.predict_proba(NEW), atol=1e-5)


def test_a_regressor_in_float64():
    rows, estimator = NEW.astype(float), fs.Regressor(problems.svr())
    pipeline, _, (found,) = converted(estimator, RANKS / 90, rows=rows)
    assert_allclose(found[:, 0], pipeline.predict(rows), atol=1e-10)


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
@pytest.mark.parametrize(
    ("wrap", "classes"),
    [
        (partial(GridSearchCV, param_grid={"C": [0.1, 1.0]}, cv=2), 2),
        (partial(CalibratedClassifierCV, cv=2), 2),
        (partial(CalibratedClassifierCV, cv=2), 3),
        (OneVsRestClassifier, 3),
    ],
)
def test_inside_a_meta_estimator(wrap, name, classes):
    estimator = wrap(getattr(svm, name)())
    pipeline, _, (labels, _) = converted(estimator, RANKS * classes // 90)
    assert_array_equal(labels.ravel(), pipeline.predict(NEW))
