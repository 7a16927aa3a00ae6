"""`fenchelsvm compile`: short fits of every kind, which fill the cache of code."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

import fenchelsvm as fs
from fenchelsvm.cli.commands import Compile
from fenchelsvm.cli.console import note, show
from fenchelsvm.kernels.code_cache import folders
from fenchelsvm.model.part import nearest

KERNELS = {
    "rbf": fs.RBF,
    "linear": fs.Linear,
    "polynomial": fs.Polynomial,
    "laplacian": fs.Laplacian,
    "sigmoid": fs.Sigmoid,
}
Shape = tuple[int, int, float]
"""Rows, features and the share that is filled. Large data take paths of their own."""
SHAPES = [
    *((150, 4, 1.0), (6000, 4, 1.0), (2500, 250, 1.0)),
    *((2500, 3000, 0.02), (5000, 50, 0.1)),
]
TOLS = 1e-3, 1e-6  # with float32, and without
QUIET: dict[str, Any] = {"progress": False, "time_limit": 60}
FEW_ROWS = 400  # for the losses whose fits are slow


def compile_all(given: Compile, shapes: Sequence[Shape] = SHAPES) -> None:
    names = given.kernel or KERNELS
    for name in set(names) - KERNELS.keys():
        raise ValueError(f"unknown kernel {name!r}; {nearest(name, KERNELS)}")
    for name in names:
        note(f"Compiling for the {name} kernel.")
        with warnings.catch_warnings(action="ignore"):
            for X, target in _samples(shapes):
                _exercise(KERNELS[name](), X, target)
            if name in ("rbf", "laplacian"):  # where distant rows are skipped
                narrow = fs.problems.svc(KERNELS[name](300.0))
                for tol in TOLS:
                    fs.solve(narrow, *fs.problems.checkerboard(9000), tol=tol, **QUIET)
    kept = [str(folder) for folder in folders() if any(folder.glob("*.nbc"))]
    if not kept:
        raise ValueError(
            "the compiled code could not be kept; set NUMBA_CACHE_DIR to a folder that "
            "may be written to"
        )
    text = f"The compiled code is in {' and '.join(kept)}."
    show(text, {"folders": kept}, given.as_json)


def _samples(shapes: Sequence[Shape]) -> Iterator[tuple[Any, Any]]:
    random = np.random.default_rng(0)
    for rows, features, filled in shapes:
        X = random.normal(size=(rows, features))
        if filled < 1:
            X = sparse.csr_array(X * (random.random(X.shape) < filled))
        target = X @ random.normal(size=features)
        yield X, target / target.std() + 0.3 * random.normal(size=rows)


def _exercise(kernel: Any, X: Any, target: Any) -> None:
    two, three = target > 0, np.digitize(target, [-0.5, 0.5])
    fits = [(fs.Hinge(), two), (fs.Hinge(), three), (fs.EpsilonInsensitive(), target)]
    if not isinstance(kernel, fs.Sigmoid):  # these are slow where it is not convex
        fits += [(fs.SquaredHinge(), two), (fs.Logistic(), two), (fs.Squared(), target)]
        joint = fs.Softmax(), fs.CrammerSinger()
        fits += [(loss, three[:FEW_ROWS]) for loss in joint]
    for (loss, y), tol in product(fits, TOLS):
        problem = fs.Problem(fs.L2(), fs.Affine(kernel), loss)
        model = fs.solve(problem, X[: len(y)], y, tol=tol, **QUIET)
        for rows in X[:1], X:
            model.predict(rows)
            model.decision_function(rows)
    search = fs.problems.svc(kernel), X[:FEW_ROWS], two[:FEW_ROWS]
    fs.tune(*search, cv=2, max_evaluations=2, progress=False)
    if isinstance(kernel, fs.Linear):
        for loss, y in (fs.Squared(), target), (fs.Logistic(), two):
            problem = fs.Problem(fs.L1(), fs.Affine(kernel, bias=y is target), loss)
            for rows in FEW_ROWS, None:
                fs.solve(problem, X[:rows], y[:rows], **QUIET)
