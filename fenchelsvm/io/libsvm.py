"""Models in LIBSVM's text format.

That format lists each vector under one class, with a coefficient for each of the
other classes. A pair's decision is Σ coefficient·k(vector, x) − rho over the vectors
of its two classes, and is positive for the class that is listed first.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.atomic import replacing
from fenchelsvm.fit.model import Model
from fenchelsvm.fit.predictor import Hyperplane
from fenchelsvm.io.text import FilePath
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.model.kernels import RBF, Linear, Polynomial, Precomputed, Sigmoid
from fenchelsvm.model.losses import Ball, Poisson
from fenchelsvm.model.operators import Affine, Pairwise
from fenchelsvm.tables.messages import quoted

_KERNELS = {
    Linear: "linear",
    Polynomial: "polynomial",
    RBF: "rbf",
    Sigmoid: "sigmoid",
    Precomputed: "precomputed",
}
_TIE_BREAK = -1e-300  # as rho, it gives a decision of exactly 0 to the first class

Layout = tuple[dict[str, Any], Array, Any]
"""The header's values, the numbers of the listed vectors, and their coefficients."""


def write_libsvm(model: Model, path: FilePath) -> None:
    kernel, base = _kernel_lines(model), _index_base(model)
    vectors, coefficients = _expansion(model)
    if model.classes is None:
        kind, (header, rows, table) = _single_output(model, coefficients)
    else:
        kind, (header, rows, table) = "c_svc", _classifier(model, coefficients)
    top = {"svm_type": kind, **kernel, **header}
    lines = chain(
        (" ".join(map(str, [key, *np.ravel(v).tolist()])) for key, v in top.items()),
        ["SV"],
        _vector_lines(table, vectors[rows], base),
    )
    with replacing(path) as stream:
        stream.writelines(f"{line}\n".encode() for line in lines)


def _refusal(what: str, remedy: str = "use model.save") -> ValueError:
    return ValueError(f"LIBSVM's format cannot hold {what}; {remedy}")


def _kernel_lines(model: Model) -> dict[str, Any]:
    operator, kernel = model.problem.operator, model.problem.operator.kernel
    if type(operator) not in (Affine, Pairwise):
        raise _refusal(f"the operator {type(operator).__name__}, which is Python code")
    if type(kernel) not in _KERNELS:
        known = ", ".join(kind.__name__ for kind in _KERNELS)
        raise _refusal(f"the kernel {kernel!r}", f"use model.save, or one of {known}")
    if np.ndim(getattr(kernel, "gamma", 1.0)):
        remedy = "multiply the features by the root of gamma, and train with 1"
        raise _refusal("a gamma for each feature, or a matrix", remedy)
    return {"kernel_type": _KERNELS[type(kernel)], **dict(kernel)}


def _index_base(model: Model) -> int:
    if (learnt := model._encoder) is None:
        return 1
    if len(learnt.scaling.columns) or any(c.kind != "number" for c in learnt.columns):
        remedy = "train on numeric columns with --scale none, or with preprocess=False"
        raise _refusal("this model's scaling or encoding of columns", remedy)
    return 1 if learnt.index_base is None else learnt.index_base


def _expansion(model: Model) -> tuple[Matrix, Any]:
    """Vectors, and vectors × outputs of coefficients. An explicit w is a vector too."""
    predictor = model._predictor
    if isinstance(predictor, Hyperplane):
        vectors = np.atleast_2d(predictor.w.T)
        return vectors, sparse.eye_array(len(vectors), format="coo")
    given, vectors = predictor.coefficients, predictor.vectors
    if model._encoder and model._encoder.serial_numbers:
        vectors = np.array(model._encoder.serial_numbers)[vectors] - 1
    return vectors, sparse.coo_array(given if given.ndim > 1 else given[:, None])


def _single_output(model: Model, coefficients: Any) -> tuple[str, Layout]:
    problem, table = model.problem, coefficients.tocsr()
    kind, bias = "epsilon_svr", 0.0
    if isinstance(problem.operator, Affine):
        bias = model.bias
        if isinstance(problem.loss, Poisson):
            raise _refusal("the exponential in a Poisson model's predictions")
        if isinstance(problem.loss, Ball):
            if not isinstance(problem.operator.kernel, RBF):
                raise _refusal("a ball, unless its kernel is RBF")
            table, bias = 2 * table, 2 * bias - 1
        if problem.loss._purpose() == "unsupervised":
            kind, bias = "one_class", bias + model._boundary_slack - _TIE_BREAK
    header = {"nr_class": 2, "total_sv": table.shape[0], "rho": -bias}
    return kind, (header, np.arange(table.shape[0]), table)


def _classifier(model: Model, coefficients: Any) -> Layout:
    labels = _whole_labels(model.classes)
    count = len(labels)
    first, second = np.triu_indices(count, 1)
    if np.ndim(model.bias) and not model._votes:  # a score for each class
        rho = model.bias[second] - model.bias[first] - model.threshold
        vector, owner, rival, values = _joint_entries(coefficients, count)
    else:
        rho = np.atleast_1d(model.bias - model.threshold)
        vector, owner, rival, values = _pair_entries(coefficients, first, second)
    # Each value so far counts in favour of the class that owns its vector.
    if count == 2:  # LIBSVM lists the positive class first, so the signs agree too
        labels, owner, rival, rho = labels[::-1], 1 - owner, 1 - rival, -rho
    else:
        rho = np.where(rho == 0, _TIE_BREAK, rho)
    stride = max(coefficients.shape[0], 1)
    listed, row = np.unique(owner * stride + vector, return_inverse=True)
    entries = np.where(owner < rival, values, -values), (row, rival - (rival > owner))
    header = {
        "nr_class": count,
        "total_sv": len(listed),
        "rho": rho,
        "label": labels,
        "nr_sv": np.bincount(listed // stride, minlength=count),
    }
    return header, listed % stride, sparse.csr_array(entries, (len(listed), count - 1))


def _whole_labels(classes: Any) -> list[int]:
    for label in classes.tolist():
        is_number = isinstance(label, int | float | np.number)
        if not (is_number and abs(label) < 2**31 and label % 1 == 0):
            remedy = "train on labels that are whole numbers, such as their ranks"
            raise _refusal(f"the label {quoted(label)}", remedy)
    return [int(label) for label in classes]


def _pair_entries(coefficients: Any, first: Array, second: Array) -> tuple[Array, ...]:
    """An entry goes under whichever of its two classes its vector serves more often.

    That lists a training row once; a landmark serves all pairs, and is repeated.
    """
    vector, count = coefficients.row.astype(np.int64), second[-1] + 1
    a, b = first[coefficients.col], second[coefficients.col]
    keys = np.concatenate([vector * count + a, vector * count + b])
    _, place, uses = np.unique(keys, return_inverse=True, return_counts=True)
    for_a, for_b = np.split(uses[place], 2)
    under_b = np.where(for_a == for_b, coefficients.data > 0, for_b > for_a)
    values = np.where(under_b, coefficients.data, -coefficients.data)
    return vector, np.where(under_b, b, a), np.where(under_b, a, b), values


def _joint_entries(coefficients: Any, count: int) -> tuple[Array, ...]:
    """A pair compares two classes' scores, so the highest score always wins."""
    own = coefficients.row, coefficients.col.astype(np.int64), coefficients.data
    vector, owner, values = (np.repeat(each, count - 1) for each in own)
    others = np.tile(np.arange(count - 1), coefficients.nnz)
    return vector, owner, others + (others >= owner), values


def _vector_lines(table: Any, vectors: Matrix, base: int) -> Iterator[str]:
    if vectors.ndim == 1:  # a precomputed kernel's row numbers, counted from 1
        features: Iterator[list[str]] = ([f"0:{row + 1}"] for row in vectors.tolist())
    else:
        features = (
            [f"{i + base}:{value!r}" for i, value in entries]
            for entries in _entries(sparse.csr_array(vectors))
        )
    for entries, words in zip(_entries(table), features, strict=True):
        coefficients = ["0"] * table.shape[1]
        for column, value in entries:
            coefficients[column] = repr(value)
        yield " ".join([*coefficients, *words])


def _entries(matrix: Any) -> Iterator[Iterator[tuple[int, float]]]:
    for row in map(slice, matrix.indptr[:-1], matrix.indptr[1:]):
        yield zip(matrix.indices[row].tolist(), matrix.data[row].tolist(), strict=True)
