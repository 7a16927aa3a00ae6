"""Bad input gets an error with its cause and a remedy, before any solver runs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm import problems

X = np.random.default_rng(0).normal(size=(20, 3))
LABELS, ONES = np.arange(20) % 2, np.ones(20)
SVC, SVR = problems.svc(), problems.svr()


class Unreached:
    name = "unreached"

    def declines(self, dual):
        pytest.fail("the input reached a solver")

    def solve(self, dual, stop, start):
        pytest.fail("the input reached a solver")


def spoilt(values, place, value, dtype=float):
    values = np.array(values, dtype)
    values[place] = value
    return values


WITH_NAN = spoilt(X, (4, 1), np.nan)
CASES = {
    "NaN": ({"X": WITH_NAN}, "NaN.* row 4, column 1; remove or impute"),
    "infinity": ({"X": spoilt(X, (5, 0), -np.inf)}, "infinity in row 5, column 0"),
    "sparse NaN": ({"X": sparse.csc_matrix(WITH_NAN)}, "NaN.* row 4, column 1"),
    "pandas NA": ({"X": pd.DataFrame(WITH_NAN, dtype="Float64")}, "NaN.* row 4"),
    "text": ({"X": spoilt(X, (0, 0), "red", object)}, "real numbers.*encode text"),
    "complex": ({"X": X * 1j}, "complex"),
    "sparse complex": ({"X": sparse.csr_array(X * 1j)}, "complex"),
    "ragged": ({"X": [[1, 2], [3]], "y": [0, 1]}, "X must hold real numbers"),
    "no X": ({"X": None}, "X is None; pass a table"),
    "no rows": ({"X": X[:0], "y": LABELS[:0]}, "no rows; pass at least one"),
    "no columns": ({"X": X[:, :0]}, "no columns; pass at least one"),
    "vector": ({"X": X[:, 0]}, r"2D.*reshape\(-1, 1\)"),
    "cube": ({"X": X[:, :, None]}, "2D"),
    "no y": ({"y": None}, "y is None.*Hinge needs a target"),
    "short y": ({"y": LABELS[1:]}, "X has 20 rows but y has 19"),
    "table of y": ({"y": X}, "one value for each row.*single column"),
    "one class": ({"y": ONES}, "only one class.*one_class"),
    "one weighted class": ({"sample_weight": LABELS}, "one class among the rows"),
    "NaN label": ({"y": spoilt(LABELS, 3, np.nan)}, "y holds NaN.* row 3"),
    "missing label": ({"y": spoilt(["a", "b"] * 10, 3, None, object)}, "missing.* 3"),
    "mixed labels": ({"y": spoilt(LABELS, 3, "a", object)}, "mixes text and numbers"),
    "targets as labels": ({"y": X[:, 0]}, "continuous.*regression loss"),
    "labels as targets": ({"problem": SVR, "y": ["a", "b"] * 10}, "classification"),
    "infinite target": ({"problem": SVR, "y": ONES * np.inf}, "y holds infinity"),
    "short weights": ({"sample_weight": ONES[1:]}, "sample_weight has 19"),
    "negative weight": ({"sample_weight": spoilt(ONES, 6, -1)}, "negative in row 6"),
    "NaN weight": ({"sample_weight": spoilt(ONES, 6, np.nan)}, "weight holds NaN"),
    "no weight": ({"sample_weight": 0 * ONES}, "zero; give some row a positive"),
    "weights overflow": ({"sample_weight": 1e308 * ONES}, "sum.*divide"),
    "group": ({"group": LABELS}, "no meaning for this problem; use Pairwise"),
    "oblong kernel": ({"problem": problems.svc(fs.Precomputed())}, "must be square"),
    "zero tol": ({"tol": 0}, "tol must be a positive number"),
    "NaN tol": ({"tol": np.nan}, "tol must be a positive number"),
    "time limit": ({"time_limit": -1}, "time_limit must be a positive number"),
    "threads": ({"n_jobs": 0}, "n_jobs must be a number of threads"),
    "solver": ({"solver": "fastest"}, "unknown solver.*choose from: auto"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
def test_the_cause_is_named_before_any_work(case):
    changes, message = CASES[case]
    good = {"problem": SVC, "X": X, "y": LABELS, "solver": Unreached()}
    with pytest.raises(ValueError, match=message):
        fs.solve(**good | changes)


def test_the_problem_comes_first():
    with pytest.raises(TypeError, match="first argument must be a Problem"):
        fs.solve(X, LABELS)


@pytest.mark.parametrize("lam", [-1, np.nan, np.inf])
def test_lam_must_be_finite_and_not_negative(lam):
    with pytest.raises(ValueError, match="lam"):
        fs.L2(lam)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[:, :2], "2 features but the model expects 3"),
        (sparse.csr_array(X[:, :2]), "2 features but the model expects 3"),
        (X[0], r"reshape\(1, -1\)"),
        (WITH_NAN, "NaN.* row 4"),
        (X[:0], "no rows"),
    ],
)
def test_bad_rows_at_prediction(rows, message):
    with pytest.raises(ValueError, match=message):
        fs.solve(SVC, X, LABELS).predict(rows)


@pytest.mark.parametrize("kernel", [fs.RBF(0.5), fs.Linear()], ids=repr)
@pytest.mark.parametrize("recipe", [problems.svc, problems.svr])
def test_the_callers_arrays_are_never_changed(recipe, kernel):
    A = sparse.csr_array(X + 1e3)
    twice = sparse.csr_array((A.data.repeat(2), A.indices.repeat(2), 2 * A.indptr))
    table, y, weights = X + 1e3, LABELS * 1.0, np.arange(20.0)
    given = table, y, weights, twice.data, twice.indices, twice.indptr
    copies = [array.copy() for array in given]
    for data in table, twice:
        fs.solve(recipe(kernel), data, y, weights).predict(data)
    after = table, y, weights, twice.data, twice.indices, twice.indptr
    for array, copy in zip(after, copies, strict=True):
        assert_array_equal(array, copy)
        assert array.flags.writeable


def test_a_formula_that_forgets_y_gets_a_warning():
    X, y = problems.checkerboard(30)
    problem = fs.Problem(fs.L2(1), fs.Affine(fs.RBF()), fs.Loss("max(0, 1 - t)"))
    with pytest.warns(UserWarning, match="y is ignored"):
        fs.solve(problem, X, y)
