import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC

import fenchelsvm as fs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2)).round(3)
RARE = np.where(X[:, 0] + RNG.normal(size=300) > 1.8, "+1", "-1")


@pytest.fixture
def table(run):
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": RARE})
    table.to_csv("d.csv", index=False)
    return table


def facts(run, line):
    return json.loads(run(f"{line} --json").stdout)


@pytest.mark.parametrize(
    ("option", "weights"), [("balanced", "balanced"), ("1=7", {1: 7}), ("none", None)]
)
def test_class_weights_are_those_of_scikit_learn(option, weights, run, table):
    run(f"train d.csv --scale none --C 2 --gamma 1 --class-weight {option} -o model")
    y = RARE.astype(int)
    peer = SVC(C=2, gamma=1, class_weight=weights, tol=1e-9).fit(X, y)
    found = facts(run, "predict model d.csv --decisions")
    assert_allclose(found["decisions"], peer.decision_function(X), atol=1e-4)
    expected = balanced_accuracy_score(y, peer.predict(X))
    assert found["balanced_accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("scoring", [None, "f1"])
def test_tuning_gives_the_model_that_python_gives(scoring, run, table):
    table["b"] *= 1000
    table["note"] = [f"seen on day{k % 40} by nurse{k % 7}" for k in range(300)]
    table.to_csv("d.csv", index=False)
    found = facts(
        run, f"tune d.csv -o model {f'--scoring {scoring}' if scoring else ''}"
    )
    rows = table.drop(columns="label")
    result = fs.tune(fs.problems.svc(), rows, RARE.astype(int), scoring=scoring)
    assert found["params"] == pytest.approx(result.params)
    assert found["cross_validation"]["roc_auc"] == pytest.approx(
        result.scores["roc_auc"]
    )
    printed = facts(run, "predict model d.csv --probabilities")
    assert printed["classes"] == ["-1", "+1"]
    assert_allclose(
        printed["probabilities"], result.model.predict_proba(rows), atol=1e-6
    )
    labels = run("predict model d.csv").stdout.split()
    assert np.array(labels, int).tolist() == result.model.predict(rows).tolist()
    assert "+1" in labels


@pytest.mark.parametrize("scoring", ["f1", "average_precision"])
def test_of_two_words_the_second_is_the_positive_class(scoring, run, table):
    table.assign(label=np.where(RARE == "+1", "yes", "no")).to_csv("words.csv")
    line = f"--grid C=1 --scoring {scoring}"
    words, signs = (
        facts(run, f"tune {name} {line}") for name in ("words.csv", "d.csv")
    )
    assert words["cross_validation"] == signs["cross_validation"]


def test_intervals_hold_their_share_of_new_targets(run):
    for name, rows in ("old.csv", 300), ("new.csv", 1000):
        x = RNG.uniform(0, 6, rows)
        price = 50 * np.sin(x) + RNG.normal(0, 5, rows)
        pd.DataFrame({"x": x, "price": price}).to_csv(name, index=False)
    assert "R² 0.9" in run("tune old.csv -o model").stdout
    for option, level in ("--intervals", 0.9), ("--intervals --level 0.5", 0.5):
        found = facts(run, f"predict model new.csv {option}")
        low, high = np.transpose(found["intervals"])
        assert found["coverage"] == np.mean((low <= price) & (price <= high))
        assert found["coverage"] == pytest.approx(level, abs=0.07)


def test_a_python_model_of_a_table_is_served(run, plants):
    rows = plants[["size", "soil"]]
    model = fs.solve(fs.problems.svc(), rows, plants.kind, preprocess=True)
    model.save("model")
    rows.to_csv("bare.csv", index=False, header=False)
    expected = model.predict(rows).tolist()
    found = facts(run, "predict model plants.csv --target kind")
    assert found["predictions"] == expected
    assert found["accuracy"] == model.score(rows, plants.kind)
    assert facts(run, "predict model bare.csv --no-header")["predictions"] == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train d.csv -o m --class-weight 3=2", "the classes are '-1', '+1'"),
        ("train d.csv -o m --class-weight 1=0", "positive"),
        ("train d.csv -o m --class-weight balanced --target a", "only to classif"),
        ("tune d.csv --scoring f2", "scikit-learn scorer"),
        ("predict model d.csv --intervals", "fenchelsvm tune"),
        ("predict model d.csv --probabilities", "fenchelsvm tune"),
        ("predict model d.csv --decisions --intervals", "not both"),
    ],
)
def test_a_mistake_is_named(line, cause, run, table):
    run("train d.csv -o model")
    assert cause in run(line, 1).stderr.splitlines()[-1]
