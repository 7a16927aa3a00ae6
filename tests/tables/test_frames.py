import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fenchelsvm as fs

RNG = np.random.default_rng(0)
ROWS = 120
Y = np.arange(ROWS) % 2
WORDS = [f"word{k}" for k in range(150)]
FRAME = pd.DataFrame(
    {
        "mass": np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(500, 90, ROWS)),
        "town": RNG.choice(["Bonn", "Rome", "Zoë"], ROWS),
        "review": [" ".join([*RNG.choice(WORDS, 5), ["awful", "fine"][k]]) for k in Y],
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROWS) * 3, "D"),
        "paid": RNG.random(ROWS) < 0.5,
        "code": pd.Categorical(RNG.choice([3, 10], ROWS)),
    }
)
LINEAR = fs.problems.svc(fs.Linear())


def in_library(frame, library):
    table = pa.Table.from_pandas(frame)
    if library == "polars":
        polars = pytest.importorskip("polars")
        return polars.from_arrow(pa.Table.from_pandas(frame, preserve_index=False))
    return {"pandas": frame, "pyarrow": table, "batch": table.to_batches()[0]}[library]


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


@pytest.fixture(scope="module")
def model():
    return fs.solve(LINEAR, FRAME[:80], Y[:80], preprocess=True)


def test_the_features_are_those_of_a_scikit_learn_pipeline(model):
    def numbers():
        return make_pipeline(SimpleImputer(strategy="median"), StandardScaler())

    peer = make_column_transformer(
        (numbers(), ["mass"]),
        (OneHotEncoder(), ["town"]),
        (TfidfVectorizer(), "review"),
        (numbers(), ["day", "paid"]),
        (OneHotEncoder(), ["code"]),
    )
    plain = FRAME.assign(day=np.arange(ROWS), paid=1 * FRAME.paid)
    plain["code"] = plain.code.astype(str)
    expected = peer.fit(plain[:80]).transform(plain[80:])
    assert_allclose(dense(model.transform(FRAME[80:])), dense(expected), atol=1e-9)
    assert model.feature_names[np.argmax(model.w)] == "review:fine"
    assert model.score(FRAME[80:], Y[80:]) == 1


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "batch"])
@pytest.mark.filterwarnings("ignore:.*names the rows")
def test_every_library_gives_the_same_model(library, model, tmp_path):
    frame = FRAME.astype({"code": str}).astype({"code": "category"})
    frame.index = frame.index[::-1].to_numpy() ** 2
    trained = fs.solve(LINEAR, in_library(frame[:80], library), Y[:80], preprocess=True)
    trained.save(tmp_path / "model")
    shuffled = in_library(frame.iloc[80:, ::-1].assign(more="x"), library)
    found = fs.load(tmp_path / "model").decision_function(shuffled)
    assert_allclose(found, model.decision_function(FRAME[80:]), atol=1e-9)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "batch"])
def test_a_model_of_numbers_reads_every_frame_by_name(library, tmp_path):
    X = pd.DataFrame(RNG.normal(size=(40, 3)), columns=list("abc"))
    trained = fs.solve(LINEAR, in_library(X, library), X.a > 0)
    trained.save(tmp_path / "model")
    loaded = fs.load(tmp_path / "model")
    assert loaded.feature_names == ("a", "b", "c")
    found = loaded.decision_function(
        in_library(X[["c", "a", "b"]].assign(d="x"), library)
    )
    assert_allclose(found, X.to_numpy() @ trained.w + trained.bias)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        loaded.predict(in_library(X[["c", "a"]], library))


def test_one_row_may_have_gaps_and_new_categories(model):
    row = pd.DataFrame([dict.fromkeys(FRAME.columns)]).assign(town="Oslo")
    with pytest.warns(UserWarning, match="'town' has categories"):
        found = dense(model.transform(row))[0]
    assert {model.feature_names[k] for k in np.flatnonzero(found)} <= {
        "mass",
        "day",
        "paid",
    }
    as_text = FRAME[:3].astype(str).replace("nan", None)
    assert_allclose(
        model.decision_function(as_text), model.decision_function(FRAME[:3])
    )
    assert_array_equal(model.predict(FRAME.to_numpy()), model.predict(FRAME))


def test_rows_of_no_weight_teach_the_encoder_nothing(model):
    weights = 1.0 * (np.arange(ROWS) < 80)
    weighted = fs.solve(LINEAR, FRAME, Y, weights, preprocess=True)
    assert_allclose(weighted.w, model.w, atol=1e-5)


def test_a_table_that_has_grown_new_words_takes_a_warm_start(model):
    warm, cold = (
        fs.solve(LINEAR, FRAME, Y, preprocess=True, warm_start=m) for m in (model, None)
    )
    assert warm.n_features > model.n_features
    assert_allclose(warm.w, cold.w, atol=1e-4)


def test_arrays_are_scaled_and_filled_on_request():
    X = RNG.normal(size=(ROWS, 2)) * [1e6, 1e-6]
    scaled = fs.solve(LINEAR, X, Y, preprocess=True)
    assert_allclose(scaled.transform(X), StandardScaler().fit_transform(X), atol=1e-9)
    X[0, 0] = np.nan
    filled = fs.solve(LINEAR, X, Y, preprocess="none")
    assert filled.transform(X)[0, 0] == np.nanmedian(X[:, 0])
    with pytest.raises(ValueError, match="did you mean 'minmax'"):
        fs.solve(LINEAR, X, Y, preprocess="min-max")
    with pytest.raises(ValueError, match="preprocess=True"):
        fs.solve(LINEAR, FRAME, Y)


def test_numbers_give_the_same_features_in_any_container():
    X = pd.DataFrame(RNG.normal(9, 5, size=(ROWS, 2)), columns=["a", "b"])
    model, before = fs.solve(LINEAR, X, Y, preprocess=True), X.copy()
    for rows in X, X[["b", "a"]], X.to_numpy(), X.astype(object), X.to_numpy().tolist():
        assert_allclose(model.transform(rows), StandardScaler().fit_transform(X))
    assert X.equals(before)


def test_intervals_are_categories():
    frame = pd.DataFrame({"age": pd.cut(np.arange(ROWS), [-1, 59, 200])})
    model = fs.solve(LINEAR, frame, np.arange(ROWS) > 59, preprocess=True)
    assert model.predict(frame[58:62]).tolist() == [False, False, True, True]


def test_a_column_that_is_left_out_is_named():
    frame = FRAME[["mass"]].assign(user=[f"u{k}" for k in range(ROWS)])
    with pytest.warns(UserWarning, match="'user' has 120 different texts"):
        assert fs.solve(LINEAR, frame, Y, preprocess=True).feature_names == ("mass",)


def test_a_plain_fit_imports_no_library_of_tables():
    script = """
import sys, fenchelsvm as fs
fs.solve(fs.problems.svc(), [[0.0], [1.0]], [0, 1]).predict([[2.0]])
assert not {"pandas", "sklearn", "pyarrow", "narwhals"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
