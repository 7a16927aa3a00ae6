"""Refusing, before it starts, a fit that cannot fit in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.errors import TooLargeError
from fenchelsvm.fit.decomposition import strategy
from fenchelsvm.kernels.device import on_gpu
from fenchelsvm.kernels.embeddings import SPARSE_DENSITY_ON_GPU
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.expressions import walk
from fenchelsvm.model.graphs import MAX_PAIRS
from fenchelsvm.model.kernels import Linear, Precomputed
from fenchelsvm.model.primal import Space
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L1, Box, GroupLasso
from fenchelsvm.solvers.newton.memory import ALWAYS_THERE, available

# Bytes at the peak of the leanest solver that could take the problem.
PER_ROW = 300  # the multipliers, scores, table of terms and their temporaries
PER_VALUE = 20  # of the data, for an embedding in two precisions
PER_CLASS_AND_ROW, PER_WEIGHT, PER_LANDMARK_PAIR = 32, 48, 40
PER_EMPTY_WEIGHT = 13  # its place in w, and the search for the columns in use
PER_KEPT_WEIGHT = 24  # of a class that is done
PER_PENALISED_WEIGHT = 400  # for each term on the coordinates


def check_memory(problem: Problem, X: Any, classes: int = 0) -> None:
    """Needs only the shape of X, so it can run before X is read."""
    shape = getattr(X, "shape", ())
    if len(shape) != 2 or not all(size >= 0 for size in shape):  # Dask may not know
        return
    _check(_needs(problem, X, classes))
    if on_gpu():
        from fenchelsvm.kernels.cuda import runtime

        needs: dict[str, float] = {}
        for space in problem.primal.spaces:
            if space.is_on_training_rows:
                needs |= _on_device(space, X)
        if needs:
            _refuse_beyond(runtime.available(), needs, "GPU memory")


def check_pairs(y: Array, group: Array | None) -> None:
    """Ranking has a term for each two rows of one group that differ in y."""
    group = np.zeros(len(y)) if group is None else group
    sizes = np.unique(group, return_counts=True)[1]
    ties = np.unique(group + 1j * y, return_counts=True)[1]
    if (pairs := (sizes @ sizes - ties @ ties) // 2) <= MAX_PAIRS:
        advice = f"Most is for the {pairs:,} pairs; pass group=, or train on fewer rows"
        _check({advice: PER_ROW * float(pairs)})


def _on_weights(problem: Problem) -> list[Any]:
    terms = problem.primal.terms
    return [t.function for t in terms if getattr(t.argument, "op", "") == "weights"]


def may_drop_columns(problem: Problem) -> bool:
    """Whether w is explicit, and only terms that favour zero see an empty column."""
    primal = problem.primal
    space = primal.only_space
    if not (space and space.is_linear and space.is_on_training_rows):
        return False
    for term in primal.terms:
        part, argument = term.function, term.argument
        if term.is_on_function or all(e.op != "weights" for e in walk(argument)):
            continue
        is_plain = argument.op == "weights" and term.weights is None and not term.within
        if not (is_plain and type(part) in (L1, Box, GroupLasso)):
            return False
        if isinstance(part, Box) and np.ndim(held := excludes_zero(part)) == 0 and held:
            return False
    return True


def excludes_zero(box: Box) -> Any:
    """For all columns, or for each."""
    ends = {"lower": 0.0, "upper": 0.0, **box._parameters()}
    return (np.asarray(ends["lower"]) > 0) | (np.asarray(ends["upper"]) < 0)


def _check(needs: dict[str, float]) -> None:
    if sum(needs.values()) > ALWAYS_THERE:
        _refuse_beyond(available(), needs, "memory")


def _refuse_beyond(free: float, needs: dict[str, float], kind: str) -> None:
    if (total := sum(needs.values())) > free:
        raise TooLargeError(
            f"this fit would need about {total / 1e9:,.1f} GB of {kind}, and "
            f"{free / 1e9:,.1f} GB are free. {max(needs, key=needs.__getitem__)}"
        )


def _on_device(space: Space, X: Any) -> dict[str, float]:
    """Under `Subspace` the rows are streamed, so only the landmarks count."""
    from fenchelsvm.kernels.cuda.runtime import WORKING_SHARE, capacity

    if isinstance(space.kernel, Linear | Precomputed):
        return {}
    if space.subspace is not None:
        needs = _of_landmarks(space, X)
    else:
        advice = "Add Subspace(1000) to the regularizer, or leave device out"
        needs = {advice: PER_VALUE * _values(X)}
    return needs | {"End other programs that use the GPU": WORKING_SHARE * capacity()}


def _of_landmarks(space: Space, X: Any) -> dict[str, float]:
    given = space.subspace.landmarks or X.shape[0]
    count = min(given, X.shape[0]) if isinstance(given, int) else len(given)
    advice = f"Most is for the {count:,.0f} landmarks of Subspace; use fewer"
    return {advice: PER_LANDMARK_PAIR * float(count) ** 2}


def _values(X: Any) -> float:
    """Of an embedding. A GPU gets all but the sparsest data in dense form."""
    rows, width = map(float, X.shape)
    if not sparse.issparse(X):
        return rows * width
    is_filled = on_gpu() and X.nnz >= SPARSE_DENSITY_ON_GPU * rows * width
    return rows * width if is_filled else X.nnz + width


def _needs(problem: Problem, X: Any, classes: int) -> dict[str, float]:
    """Bytes, by the advice that would lower them."""
    rows = float(X.shape[0])
    needs = {f"Most is for the {rows:,.0f} rows; train on fewer": PER_ROW * rows}
    if classes > 2:
        advice = f"Most is for the {classes} classes; merge some, or use fewer rows"
        needs[advice] = PER_CLASS_AND_ROW * rows * classes
    for space in problem.primal.spaces:
        if space.is_on_training_rows:
            needs |= _of_space(problem, space, X, classes)
    return needs


def _of_space(problem: Problem, space: Space, X: Any, classes: int) -> dict[str, float]:
    width, needs = float(X.shape[1]), {}
    kernel, subspace = space.kernel, space.subspace
    if subspace is not None:
        needs = {} if on_gpu() else _of_landmarks(space, X)
    elif isinstance(kernel, Linear):
        advice = (
            f"Most is for the weights of {width:,.0f} features; drop the unused ones, "
            "or hash them into fewer"
        )
        skips = sparse.issparse(X) and may_drop_columns(problem)
        used = min(width, 2 * X.nnz) if skips else width
        each = PER_WEIGHT + PER_PENALISED_WEIGHT * len(_on_weights(problem))
        columns = classes * (classes - 1) / 6
        if problem.primal.task == "multiclass":
            columns = classes
        elif strategy(problem, np.arange(classes)) == "ovr":  # solved one by one
            each, columns = PER_KEPT_WEIGHT + each // classes, classes
        size = each * used + PER_EMPTY_WEIGHT * (width - used)
        needs[advice] = size * max(columns, 1)
    elif not isinstance(kernel, Precomputed):
        advice = (
            "An exact kernel holds all rows in memory. Add Subspace(1000) to the "
            "regularizer, which streams them from a memory-mapped array or, with "
            "client=, from a Dask cluster; or train on fewer rows"
        )
        needs[advice] = PER_VALUE * _values(X)
    return needs
