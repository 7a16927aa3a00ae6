"""Files that could lose, shift or misread a row or a column."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import fenchelsvm as fs

Y = np.arange(60) % 2
X = (np.random.default_rng(0).normal(size=(60, 2)) + 4 * Y[:, None]).round(3)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(["no", "sí"])[Y]})


def trained(run, line):
    """The summary of a fit, and its model."""
    return json.loads(run(f"train {line} -o model --json").stdout), fs.load("model")


@pytest.mark.parametrize(
    ("columns", "text", "rows"),
    [
        ("ab", "a,b\n,\n5,5\n\n , \n0,0\n,\n\n", [None, 5, None, 0, None]),
        ("ab", "a\tb\n5\t5\n\t\n0\t0\n", [5, None, 0]),
        ("ab", ",\n5,5\n,\n0,0\n", [None, 5, None, 0]),
        ("a", 'a\n5\n\n""\n0\n\n\n', [5, None, None, 0]),
    ],
)
def test_each_row_gets_a_line(columns, text, rows, run):
    TABLE[[*columns, "kind"]].to_csv("d.csv", index=False)
    model = trained(run, "d.csv")[1]
    Path("new.csv").write_text(text)
    found = np.array(run("predict model new.csv --decisions").stdout.split(), float)
    assert_allclose(
        found, model.decision_function(pd.DataFrame(dict.fromkeys(columns, rows)))
    )


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(60) // 2),
        pd.Index([f"site {k % 3}" for k in range(60)]),
        pd.date_range("2020-01-01", periods=60),
        pd.MultiIndex.from_arrays([Y, np.arange(60) / 7]),
    ],
    ids=["repeated", "text", "dates", "two levels"],
)
def test_an_index_is_neither_a_feature_nor_the_target(index, run):
    table = TABLE.set_axis(index)
    table.to_csv("d.csv")
    table.to_parquet("d.parquet")
    table.rename_axis(["p", "q"][: index.nlevels]).to_parquet("named.parquet")
    if index.nlevels == 1:  # read and saved again, it has pandas' names for an index
        pd.read_csv("d.csv").to_csv("d.csv")
    for name in "d.csv", "d.parquet", "named.parquet":
        model = trained(run, name)[1]
        assert (model.feature_names, list(model.classes)) == (("a", "b"), ["no", "sí"])
        assert run(f"predict model {name}").stdout.split() == TABLE.kind.tolist()


@pytest.mark.parametrize("separator", " ,\t")
def test_row_names_as_r_writes_them(separator, run):
    table = TABLE.set_axis([str(k) for k in range(1, 61)])
    table.to_csv("d.txt", sep=separator, index_label=False, quoting=2)
    assert trained(run, "d.txt")[1].feature_names == ("a", "b")
    assert run("predict model d.txt").stdout.split() == TABLE.kind.tolist()


def test_na_among_labels_is_asked_about(run):
    region = np.array(["EU", "NA", "APAC"])[np.digitize(X[:, 0], [1, 4])]
    table = TABLE.assign(kind=region)
    table.to_csv("d.csv", index=False)
    table.to_parquet("d.parquet")
    assert "--keep-na or --drop-na" in run("train d.csv -o model", 1).stderr
    assert trained(run, "d.csv --drop-na")[0]["classes"] == ["APAC", "EU"]
    for line in "d.csv --keep-na", "d.parquet":
        assert trained(run, line)[0]["classes"] == ["APAC", "EU", "NA"]
        found = json.loads(run("predict model d.csv --json").stdout)
        assert found["scored"] == 60
        assert found["accuracy"] == np.mean(found["predictions"] == region) > 0.9


def test_na_among_categories_is_not_an_empty_cell(run):
    Path("d.csv").write_text("region,label\n" + "NA,x\n,z\nEU,z\n" * 5)
    assert len(trained(run, "d.csv")[1].feature_names) == 3
    assert run("predict model d.csv").stdout.split() == list("xzz" * 5)


@pytest.mark.parametrize(
    ("name", "values", "is_clear"),
    [
        ("visits", np.arange(60) % 10, False),
        ("target", np.random.default_rng(0).poisson(3, 60), False),
        ("target", np.arange(60) % 10, True),
        ("label", np.random.default_rng(0).poisson(3, 60), True),
    ],
)
def test_counts_are_not_taken_for_classes(name, values, is_clear, run):
    TABLE[["a", "b"]].assign(**{name: values}).to_csv("d.csv", index=False)
    if is_clear:
        assert trained(run, "d.csv")[0]["task"] == "classification"
    else:
        assert "--task regression" in run("train d.csv -o model", 1).stderr
    assert trained(run, "d.csv --task regression")[0]["classes"] is None


def test_a_class_in_the_middle_is_not_taken_for_the_target(run):
    Path("d.csv").write_text("age,class,fare,survived\n" + "9,1,80,1\n40,3,7,0\n" * 3)
    message = run("train d.csv -o model", 1).stderr
    assert all(word in message for word in ("'class'", "'survived'", "--target"))


DAYS = pd.date_range("2021-01-01", periods=300)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d-%b-%Y",
        "%B %d, %Y",
        None,
    ],
)
def test_dates_are_numbers(form, run):
    table = pd.DataFrame({"day": DAYS, "sales": 2.5 * np.arange(300)})
    save = (
        (lambda rows, name: rows.to_csv(name, index=False, date_format=form))
        if form
        else pd.DataFrame.to_parquet
    )
    save(pd.concat([table[:200]] * 3), "old")
    save(table[273:285], "new")  # the first twelve days of a month
    run("train old --kernel linear --loss squared --lam 1e-6 -o model")
    assert_allclose(
        np.array(run("predict model new").stdout.split(), float),
        table.sales[273:285],
        atol=1e-2,
    )
    assert fs.load("model").score(table, table.sales) == pytest.approx(1)


def test_dates_in_doubt_or_in_error_are_refused(run):
    Path("d.csv").write_text(
        "day,price\n01/02/2024,1.5\n01/03/2024,2.5\n01/04/2024,4\n"
    )
    assert "--day-first or --month-first" in run("train d.csv -o model", 1).stderr
    for option, gaps in ("--day-first", [29, 31]), ("--month-first", [1, 1]):
        model = trained(run, f"d.csv {option} --scale none")[1]
        assert np.diff(model.transform(pd.read_csv("d.csv"))[:, 0]).tolist() == gaps
    for cell in "25/01/2024", "02/30/2024", "soon", "45000":
        Path("new.csv").write_text(f"day,price\n01/02/2024,1\n{cell},1\n")
        message = run("predict model new.csv", 1).stderr
        assert f"line 3, column 'day': '{cell}' is not a date" in message


def test_free_text_is_learnt_from(run):
    words = np.random.default_rng(0).choice([f"w{k}" for k in range(40)], (60, 3))
    reviews = [
        f"{' '.join(w)}, {['bad', 'good'][k]}" for w, k in zip(words, Y, strict=True)
    ]
    table = pd.DataFrame({"review": reviews, "label": Y})
    table[:40].to_csv("old.csv", index=False)
    table[40:].to_csv("new.csv", index=False)
    assert "free text" in run("train old.csv -C 99 --kernel linear -o model").stderr
    assert "(20/20)" in run("predict model new.csv").stderr


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(encoding, run):
    TABLE.to_csv("d.csv", index=False, encoding=encoding)
    assert "--encoding" in run("train d.csv -o model", 1).stderr
    assert "unknown" in run("train d.csv -o model --encoding ansii", 1).stderr
    run(f"train d.csv -o model --encoding {encoding}")
    found = run(f"predict model d.csv --encoding {encoding}")
    assert found.stdout.split() == TABLE.kind.tolist()


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize("size", [1.0, 1e9])
def test_a_column_that_is_constant_up_to_rounding(scale, size, run):
    total = size * (1 + np.finfo(float).eps * (np.arange(60) % 3 - 1))
    TABLE.assign(total=total).to_csv("d.csv", index=False)
    TABLE.assign(total=size * 0.9999999).to_csv("new.csv", index=False)
    run(f"train d.csv --target kind --scale {scale} -o model")
    assert run("predict model new.csv").stdout.split() == TABLE.kind.tolist()


@pytest.mark.parametrize(
    "used", [np.arange(40), np.arange(40)[::-3]], ids=["all", "some"]
)
def test_kernel_files_of_libsvm(used, run):
    K = rbf_kernel(X, X[:40], 0.3)
    lines = np.array(
        [
            f"{Y[i]} 0:{i + 1} " + " ".join(f"{j}:{v}" for j, v in enumerate(K[i], 1))
            for i in range(60)
        ]
    )
    Path("old").write_text("\n".join(lines[used]))
    Path("new").write_text("\n".join(lines[40:]))
    peer = SVC(kernel="precomputed", tol=1e-9).fit(K[used][:, used], Y[used])
    run("train old --kernel precomputed -o model")
    names = ["model"]
    if len(used) == 40:
        assert "--kernel precomputed" in run("train old -o other", 1).stderr
        fs.solve(fs.problems.svc(fs.Precomputed(), lam=1), K[:40], Y[:40]).save(
            "python"
        )
        names.append("python")
    for name in names:
        found = np.array(run(f"predict {name} new --decisions").stdout.split(), float)
        assert_allclose(found, peer.decision_function(K[40:, used]), atol=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0, 5 1:1 7:1\n1, 5 2:1 7:1\n" * 9, "multi-label"),
        ("0 1:1\n1, 2, 5 2:1\n" * 9, "multi-label"),
        ("% plots\n@RELATION p\n@attribute a numeric\n@data\n1,no\n2,yes\n", "ARFF"),
    ],
)
def test_other_formats_are_refused_by_name(text, cause, run):
    Path("d.txt").write_text(text)
    assert cause in run("train d.txt -o model", 1).stderr


@pytest.mark.skipif(sys.platform == "win32", reason="a socket is no file there")
def test_standard_input_may_be_a_socket(run):
    TABLE.to_csv("d.csv", index=False)
    run("train d.csv -o model")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(Path("d.csv").read_bytes())
        ours.shutdown(socket.SHUT_WR)
        words = [sys.executable, "-m", "fenchelsvm", "predict", "model", "-"]
        done = subprocess.run(words, stdin=theirs, capture_output=True, check=True)
    assert done.stdout.decode().split() == TABLE.kind.tolist()
