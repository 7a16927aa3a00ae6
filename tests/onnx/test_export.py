"""Exported models give in onnxruntime what they give here."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm import problems

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(2, 120, 3))
TARGET = X @ [1, -1, 0.5] + 0.3 * RANDOM.normal(size=120)
RBF = fs.RBF(0.3)


def labels(classes):
    return np.argsort(np.argsort(TARGET)) * classes // len(TARGET)


def fit(loss, y, kernel=RBF, rows=X, **operator):
    problem = fs.Problem(fs.L2(0.5), fs.Affine(kernel, **operator), loss)
    return fs.solve(problem, rows, y, tol=1e-3)


@pytest.fixture
def served(tmp_path):
    def serve(model, **options):
        path = tmp_path / "model.onnx"
        model.to_onnx(path, **options)
        onnx.checker.check_model(path, full_check=True)
        assert {o.domain for o in onnx.load(path).opset_import} <= {"", "ai.onnx.ml"}
        return runtime.InferenceSession(path)

    return serve


@pytest.fixture
def agrees(served):
    def check(model, rows=NEW, feed=None):
        session = served(model)
        names = [output.name for output in session.get_outputs()]
        found = dict(zip(names, session.run(None, feed or {"X": rows}), strict=True))
        wanted = {"decision": model.decision_function(rows)}
        if model.has_probabilities:
            wanted["probabilities"] = model.predict_proba(rows)
        if (prediction := model.predict(rows)).dtype.kind == "f":
            wanted["prediction"] = prediction
        else:
            assert found.pop("prediction").tolist() == prediction.tolist()
        assert found.keys() == wanted.keys()
        for name, values in wanted.items():
            assert_allclose(found[name], values, rtol=1e-7, atol=1e-8, strict=True)
        return session

    return check


KERNELS = [
    fs.Linear(),
    fs.RBF(),
    fs.RBF([0.1, 0.0, 2.0]),
    fs.Laplacian([0.1, 0.5, 1.0]),
    fs.Polynomial(3, 0.2, 0.5),
    fs.Sigmoid(0.05, -0.3),
    2 * RBF * fs.Polynomial(2) + fs.Linear() + fs.Laplacian(0.2) + 1,
]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_each_kernel(kernel, agrees):
    agrees(fit(fs.Hinge(), labels(2), kernel))
    if not isinstance(kernel, fs.Sigmoid):
        agrees(fs.solve(problems.enclosing_ball(kernel), X))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "loss",
    [
        *(fs.Hinge(), fs.Logistic(), fs.Exponential(), fs.Loss("log(1 + exp(-3*y*t))")),
        *(fs.Softmax(), fs.Simplex(), fs.CrammerSinger(), fs.WestonWatkins()),
    ],
    ids=repr,
)
def test_each_kind_of_classifier(loss, classes, agrees):
    agrees(fit(loss, labels(classes)))


def test_other_kinds_of_model(agrees):
    agrees(fit(fs.Logistic(), labels(3), fs.Linear(), multiclass="ovr"))
    agrees(fit(fs.Hinge(), labels(3), fs.Linear(), bias=False))
    agrees(fit(fs.Softmax(), labels(3), bias=False))
    agrees(fit(fs.EpsilonInsensitive(0.1), TARGET))
    agrees(fit(fs.EpsilonInsensitive(100.0), TARGET))  # without a support vector
    agrees(fit(fs.Poisson(), labels(5)))
    agrees(fs.solve(problems.one_class(RBF), X), np.r_[X, NEW])
    agrees(fs.solve(problems.ranking(RBF), X[:30], TARGET[:30]))
    agrees(fit(fs.Hinge(), labels(3), rows=sparse.csr_array(X * (X > 0))))
    agrees(fit(fs.Hinge(), labels(3), fs.Precomputed(), RBF(X)), RBF(NEW, X))
    subspace = fs.Problem(fs.L2(1) + fs.Subspace(20), fs.Affine(RBF), fs.Hinge())
    agrees(fs.solve(subspace, X, labels(3)))


def test_many_classes_with_tied_votes_after_a_save(agrees, tmp_path):
    model = fit(fs.Hinge(), RANDOM.permutation(labels(12)))
    model.save(tmp_path / "model")
    best = np.sort(model.decision_function(NEW))[:, -2:]
    assert (best[:, 0] == best[:, 1]).any()
    agrees(fs.load(tmp_path / "model"))


@pytest.mark.parametrize(
    "names", [["né", "yes"], [False, True], [-7, 2**40], [1.0, 2.0]]
)
def test_labels_come_back_as_they_were_given(names, agrees):
    session = agrees(fit(fs.Hinge(), np.array(names)[labels(2)]))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == names


@pytest.mark.parametrize("classes", [2, 3])
def test_a_tuned_model_keeps_its_calibration(classes, agrees):
    y = np.minimum(labels(5), classes - 1)
    y[::4], scoring = 1, "balanced_accuracy"
    model = fs.tune(
        problems.svc(), X, y, cv=3, scoring=scoring, max_evaluations=2
    ).model
    assert model.has_probabilities
    assert classes > 2 or model.threshold != 0
    agrees(model)


@pytest.mark.parametrize("spread", [1.0, 1e7])
def test_raw_units_lose_no_digits(spread, agrees):
    raw = X * [spread, 1, 1] + [1.7e9, 5e4, 0]
    agrees(fit(fs.Hinge(), labels(2), rows=raw), raw + 0.3 * NEW)


@pytest.mark.parametrize("rows", [0, 1, 1093, 5000])
def test_any_number_of_rows(rows, served):
    model, new = fit(fs.Squared(), TARGET), RANDOM.normal(size=(5000, 3))
    (found,) = served(model).run(["prediction"], {"X": new[:rows]})
    assert_allclose(found, model.predict(new)[:rows], atol=1e-10, strict=True)


def test_float32_in_and_out(served):
    model, new = fit(fs.Logistic(), labels(2)), NEW.astype(np.float32)
    label, _, p = served(model, dtype="float32").run(None, {"X": new})
    assert_array_equal(label, model.predict(new))
    assert_allclose(p, model.predict_proba(new).astype(np.float32), 1e-6, strict=True)


def test_numbers_with_gaps_and_scaling_are_one_input(agrees):
    raw = np.where(NEW > 1.5, np.nan, X * [1e4, 1, 1e-3] + 7)
    for rows in raw, np.nan_to_num(raw), np.c_[np.full(120, np.nan), raw]:
        agrees(fs.solve(problems.svc(), rows, labels(2), preprocess=True), rows)


@pytest.mark.filterwarnings("ignore:Column")
def test_a_table_has_an_input_for_each_column(agrees):
    table = pd.DataFrame(
        {
            "mass": np.where(NEW[:, 0] > 1, np.nan, 4000 + 500 * X[:, 0]),
            "decision": np.array(["Dream", "Biscoe", "Torgersen", None])[labels(4)],
            "day": pd.to_datetime(19_000 + (50 * X[:, 1]).round(), unit="D"),
        }
    )
    model = fs.solve(problems.svc(), table, labels(3), preprocess=True)
    table.loc[:2, "decision"] = "DREAM", "Atlantis", "N/A"
    feed = {
        "mass": table[["mass"]].to_numpy(),
        "decision_": table[["decision"]].fillna("").to_numpy(object),
        "day": 19_000 + (50 * X[:, 1:2]).round(),
    }
    agrees(model, table, feed)


def test_problems_of_terms(agrees, tmp_path):
    rows, y = fs.Data("X"), fs.Data("y")
    f, g, h = fs.Function(RBF), fs.Function(), fs.Function(RBF, outputs=3)
    b, v, ridge = fs.Variable(), fs.Variable(3), fs.L2(1.0)
    t = f(rows[:, :2]) + g(rows**2) * rows[:, 2] + rows @ v / 2 - b
    for loss, target in (fs.Logistic(), labels(2)), (fs.Hinge(), labels(3)):
        problem = fs.minimize(ridge(f) + ridge(g) + loss(t, y))
        agrees(fs.solve(problem, X, target, tol=1e-3))
    agrees(fs.solve(fs.minimize(ridge(h) + fs.Softmax()(h(rows) + v, y)), X, labels(3)))
    several = ridge(h) + fs.Squared()(h(rows).mean(1), y)
    agrees(fs.solve(fs.minimize(several, decision=h(rows) + 1), X, TARGET))

    refused = {
        "the data 'z'": f(rows) + b * fs.Data("z"),
        "the expression": f(rows - rows.mean(0)),
    }
    for name, t in refused.items():
        problem = fs.minimize(ridge(f) + fs.Squared()(t, y))
        model = fs.solve(
            problem, X, TARGET, data={"z": NEW[:, 0]} if "z" in name else None
        )
        with pytest.raises(ValueError, match=f"{name}.* cannot be exported"):
            model.to_onnx(tmp_path / "refused.onnx")


def test_what_cannot_be_exported_is_named(tmp_path):
    def dots(A, B):
        return A @ B.T

    class Rounded(fs.Pairwise):
        def predict(self, scores, bias):
            return scores.round()

    words = RANDOM.choice(["good", "bad", "plot", "was", "dull", "the"], (120, 9))
    reviews = pd.DataFrame({"review": list(map(" ".join, words))})
    refused = {
        "kernel dots": fit(fs.Hinge(), labels(2), RBF + dots),
        "operator Rounded": fs.solve(fs.Problem(operator=Rounded()), X[:9], TARGET[:9]),
        "column 'review'": fs.solve(
            problems.svc(), reviews, labels(2), preprocess=True
        ),
        "counting the zeros": fit(
            fs.Hinge(), labels(2), rows=sparse.eye(120, 3 * 10**6)
        ),
    }
    for name, model in refused.items():
        with pytest.raises(ValueError, match=f"{name}.* cannot be exported"):
            model.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
