"""Files from elsewhere, with the results that their publishers give."""

import json

import pytest


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ("--scale none -C 1 --gamma 0.25", {2677}),
        # One test row is so near the boundary that LIBSVM's tolerance decides it.
        ("--scale minmax -C 1 --gamma 0.25", {3845, 3846}),
        ("--scale minmax -C 2 --gamma 2", {3875}),
    ],
)
def test_the_accuracies_of_the_libsvm_guide(options, right, run, shared):
    run(f"train '{shared}/data/svmguide1.svm.gz' {options} -o model")
    found = run(f"predict model '{shared}/data/svmguide1.test.svm.gz' --json")
    assert round(4000 * json.loads(found.stdout)["accuracy"]) in right


@pytest.mark.parametrize(
    ("name", "rows", "least"),
    [
        ("csv/penguins.csv", 344, 0.98),
        ("csv/house_votes.csv", 435, 0.95),
        ("csv/sonar.csv", 208, 0.95),
        ("formats/agaricus_one_based.txt", 1611, 0.99),
        ("formats/agaricus_zero_based.txt", 1611, 0.99),
        ("formats/svmlight_classification.txt", 6, 0.3),
        ("formats/svmlight_classification_qid.txt", 3, 0.3),
        ("formats/svmrank_example.txt", 12, 0.3),
    ],
)
def test_files_that_train(name, rows, least, run, shared):
    run(f"train '{shared}/data/{name}' -o model")
    found = json.loads(run(f"predict model '{shared}/data/{name}' --json").stdout)
    assert len(found["predictions"]) == rows
    assert found["accuracy"] >= least


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("svmlight_invalid.txt", "line 1"),
        ("svmlight_invalid_order.txt", "sort each row's indices"),
        ("ranking_unsorted_indices.txt", "sort each row's indices"),
        ("svmlight_multilabel.txt", "multi-label"),
        ("svmguide3_test_crlf.txt", "only one class"),
        ("w8a_empty_rows.txt", "only one class"),
    ],
)
def test_files_that_cannot(name, cause, run, shared):
    assert cause in run(f"train '{shared}/data/formats/{name}' -o model", 1).stderr


def test_a_test_file_with_crlf_and_signed_labels(run, shared):
    options = "--scale minmax -C 128 --gamma 0.125"
    run(f"train '{shared}/data/svmguide3.svm.gz' {options} -o model")
    found = run(f"predict model '{shared}/data/formats/svmguide3_test_crlf.txt'")
    assert "(36/41)" in found.stderr
