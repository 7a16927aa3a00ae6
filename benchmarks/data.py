"""The data sets of the benchmarks, read from a folder of svmlight files."""

import os
import sys
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from fenchelsvm.problems import checkerboard

FOLDER = Path(
    os.environ.get("FENCHELSVM_DATA")
    or Path(__file__).resolve().parents[2] / "shared" / "data"
)


def available(name):
    return name == "checkerboard" or (FOLDER / f"{name}.svm.gz").exists()


@cache
def _read(name):
    if not available(name):
        sys.exit(
            f"{FOLDER / name}.svm.gz is missing; set FENCHELSVM_DATA to a folder of "
            "the data sets that docs/evidence/benchmarks.md lists"
        )
    X, y = load_svmlight_file(FOLDER / f"{name}.svm.gz")
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def load(name, rows=None, scaling=None, keep_sparse=False):
    """Shuffled (X, y) for training, and the held-out rows: at most the last fifth.

    `scaling` is None, "standard", "unit" ([0, 1]), "symmetric" ([−1, 1]) or "pixels".
    """
    if name == "checkerboard":
        X, y = checkerboard(rows + rows // 4)
    else:
        X, y = _read(name)
    if sparse.issparse(X) and not keep_sparse:
        X = X.toarray()
    if scaling == "standard":
        X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    elif scaling in ("unit", "symmetric"):
        X = (X - X.min(axis=0)) / np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
        X = X if scaling == "unit" else 2 * X - 1
    elif scaling == "pixels":
        X = X / 255
    rows = rows or len(y)
    held_out = max(rows, len(y) - len(y) // 5)
    return (X[:rows], y[:rows]), (X[held_out:], y[held_out:])
