"""`fenchelsvm.verify`: check a problem's derived dual and its solvers against cvxpy."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.decomposition import class_pairs, strategy
from fenchelsvm.fit.defaults import with_defaults
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.model.problem import Problem
from fenchelsvm.verification.compare import Comparison
from fenchelsvm.verification.report import Report, Result
from fenchelsvm.verification.sample import (
    MAX_PAIRS,
    check_size,
    pairs_of,
    sample_for,
    sampled,
)

_NOT_CONVEX = (
    "the kernel is not positive semidefinite, so the problem is not convex and has no "
    "dual to verify; choose a kernel such as RBF."
)


def verify(
    problem: Problem,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    group: Any = None,
    *,
    data: Any = None,
) -> Report:
    """Solve `problem` in independent ways, and report whether they agree.

    The ways are cvxpy on the primal as it is declared, cvxpy on the derived dual, and
    each fast solver that accepts the problem, plug-ins included. The data are given as
    to `solve`. Of more than 200 rows a seeded sample is used.

    The report prints, and has `ok`, `failures`, `notes`, `results` and `rows`. A
    problem that has no solution raises `NoSolutionError`.
    """
    whole = Data.checked(problem, X, y, sample_weight, group, data=data)
    problem = with_defaults(problem, whole)
    data = sampled(problem, whole)
    report = Report(repr(problem), len(data.rows), (), (), ())
    notes = []
    if len(data.rows) < len(whole.rows):
        notes.append(
            f"cvxpy is slow, so this is a seeded sample of {len(data.rows):,} of the "
            f"{len(whole.rows):,} rows."
        )
    pairs: list[tuple[int, int]] = [(0, 1)]
    if (by_pairs := strategy(problem, data.classes)) == "ovo":
        pairs, note = _pairs(int(data.y.max()) + 1)
        notes.append(note)
    elif by_pairs:
        pairs = class_pairs(problem, data.classes)[:MAX_PAIRS]
        notes.append(
            f"each class is trained against the rest; {len(pairs)} are checked."
        )
    results: list[Result] = []
    failures: list[str] = []
    with using_threads(1), np.errstate(all="ignore"):
        for pair in pairs:
            check_size(sample := sample_for(problem, data, pair))
            if not sample.is_convex:
                return replace(report, failures=(_NOT_CONVEX,))
            comparison = Comparison(problem, sample)
            comparison.run()
            labels = tuple(data.classes[list(pair)].tolist()) if by_pairs else ()
            prefix = "classes {} and {}: ".format(*labels) if labels else ""
            prefix = f"class {labels[0]}: " if by_pairs == "ovr" else prefix
            results += [replace(each, pair=labels) for each in comparison.results]
            failures += [prefix + text for text in comparison.failures]
            notes += [prefix + text for text in comparison.notes]
    remarks = tuple(failures), tuple(dict.fromkeys(notes))
    return Report(report.problem, report.rows, tuple(results), *remarks)


def _pairs(classes: int) -> tuple[list[tuple[int, int]], str]:
    pairs, total = pairs_of(classes), classes * (classes - 1) // 2
    share = f"all {total}" if len(pairs) == total else f"{len(pairs)} of the {total:,}"
    return pairs, f"the classes are trained one against one; {share} pairs are checked."
