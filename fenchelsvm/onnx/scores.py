"""The scores ⟨w, φ(x)⟩ of a predictor, as a graph with a column for each output."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from scipy import sparse

from fenchelsvm.fit.predictor import Hyperplane, Predictor
from fenchelsvm.kernels.matrices import Array, dense
from fenchelsvm.model import kernels
from fenchelsvm.onnx.graph import Graph, Value, check_size, refusal

BLOCK_VALUES, LEAST_ROWS = 2**17, 32  # of the kernel matrix: in cache, yet worth a GEMM
# Beyond this squared norm ‖a‖² + ‖b‖² − 2⟨a, b⟩ loses more than 1e-10.
MOST_SQUARED_NORM = 1e5
MOST_DENSE_PAIRS = 28

_COMBINATIONS = {kernels.KernelSum: "Add", kernels.KernelProduct: "Mul"}
_OF_DISTANCE = kernels.RBF, kernels.Laplacian
_OF_PRODUCT = kernels.Linear, kernels.Polynomial, kernels.Sigmoid


def scores(graph: Graph, predictor: Predictor, X: Value) -> Value:
    if isinstance(predictor, Hyperplane):
        return graph("MatMul", X, predictor.w.reshape(len(predictor.w), -1))
    kernel, vectors = predictor.kernel, predictor.vectors
    leaves, coefficients = _leaves(kernel), predictor.coefficients
    check_size(len(leaves) * int(np.prod(vectors.shape, dtype=np.int64)))
    if not vectors.shape[0]:
        vectors = np.zeros((1, *vectors.shape[1:]), vectors.dtype)
        coefficients = np.zeros((1, *coefficients.shape[1:]))
    order, combine = _combination(coefficients)
    vectors = dense(vectors[order])
    if isinstance(kernel, kernels.Precomputed):
        return combine(graph, graph("Gather", X, vectors, axis=1))
    rows = max(BLOCK_VALUES // len(vectors), LEAST_ROWS)
    if any(_takes_differences(leaf, vectors) for leaf in leaves):
        rows = max(BLOCK_VALUES // vectors.size, 1)

    def of_block(inner: Graph, block: Value) -> Value:
        K = _combined(inner, kernel, partial(_matrix, inner, block, vectors))
        return combine(inner, K)

    return graph.in_blocks(of_block, X, rows)


def diagonal(graph: Graph, kernel: kernels.Kernel, X: Value) -> Value:
    """k(x, x), as one column."""
    squares = graph.reduce("SumSquare", X)

    def of_leaf(leaf: kernels.Kernel) -> Value:
        if isinstance(leaf, _OF_PRODUCT):
            return _of_products(graph, leaf, squares)
        return graph("Identity", float(getattr(leaf, "value", 1.0)))

    return _combined(graph, kernel, of_leaf)


def _leaves(kernel: kernels.Kernel) -> list[kernels.Kernel]:
    if isinstance(kernel, kernels.KernelSum | kernels.KernelProduct):
        return [leaf for part in kernel.parts for leaf in _leaves(part)]
    known = *_OF_DISTANCE, *_OF_PRODUCT, kernels.Constant, kernels.Precomputed
    if type(kernel) not in known:
        code = getattr(kernel, "function", kernel)
        name = getattr(code, "__name__", type(code).__name__)
        raise refusal(f"the kernel {name}, which is Python code,", "use a built-in one")
    return [kernel]


def _combined(
    graph: Graph, kernel: kernels.Kernel, of_leaf: Callable[[kernels.Kernel], Value]
) -> Value:
    if not isinstance(kernel, kernels.KernelSum | kernels.KernelProduct):
        return of_leaf(kernel)
    parts = [_combined(graph, part, of_leaf) for part in kernel.parts]
    return reduce(partial(graph, _COMBINATIONS[type(kernel)]), parts)


def _matrix(graph: Graph, X: Value, vectors: Array, kernel: kernels.Kernel) -> Value:
    if isinstance(kernel, _OF_PRODUCT):
        return _of_products(graph, kernel, graph("MatMul", X, vectors.T))
    if isinstance(kernel, kernels.Constant):
        zeros = graph("MatMul", graph.reduce("Max", X), np.zeros((1, len(vectors))))
        return graph("Add", zeros, kernel.value)
    centre, scale, b = _frame(kernel, vectors)
    a = graph("MatMul" if scale.ndim == 2 else "Mul", graph("Sub", X, centre), scale)
    if _takes_differences(kernel, vectors):
        differences = graph("Sub", graph.reshape(a, b.shape[1], 1), b.T)
        if isinstance(kernel, kernels.RBF):
            terms = graph("Mul", differences, differences)
        else:
            terms = graph("Abs", differences)
        return graph("Exp", graph("Neg", graph.reduce("Sum", terms, keep=False)))
    extended = graph("Concat", a, graph.reduce("SumSquare", a), axis=1)
    factors = np.vstack([2 * b.T, -np.ones(len(b))])
    return graph("Exp", graph("Gemm", extended, factors, -np.square(b).sum(axis=1)))


def _frame(kernel: kernels.Kernel, vectors: Array) -> tuple[Array, Array, Array]:
    """The origin and the units in which gamma is 1, and the vectors in these.

    Raw data lose no digits there.
    """
    scale = np.asarray(
        kernel._scale() if isinstance(kernel, kernels.RBF) else kernel._value("gamma")
    )
    centre = np.median(vectors, axis=0)
    times = np.matmul if scale.ndim == 2 else np.multiply
    return centre, scale, times(vectors - centre, scale)


def _takes_differences(kernel: kernels.Kernel, vectors: Array) -> bool:
    if not isinstance(kernel, kernels.RBF):
        return isinstance(kernel, kernels.Laplacian)
    return np.square(_frame(kernel, vectors)[2]).sum(axis=1).max() > MOST_SQUARED_NORM


def _of_products(graph: Graph, kernel: kernels.Kernel, products: Value) -> Value:
    if not isinstance(kernel, kernels.Polynomial | kernels.Sigmoid):
        return products
    z = graph("Add", graph("Mul", products, kernel._value("gamma")), kernel.coef0)
    if isinstance(kernel, kernels.Sigmoid):
        return graph("Tanh", z)
    return graph("Pow", z, float(kernel.degree))


def _combination(coefficients: Array) -> tuple[Array, Callable[[Graph, Value], Value]]:
    """An order of the vectors, and the product of their kernel values with these.

    One against one, a vector has coefficients only in the pairs of its own class, so
    many classes are taken one at a time, as in LIBSVM's layout.
    """
    count = coefficients.shape[0]
    if not sparse.issparse(coefficients) or coefficients.shape[1] <= MOST_DENSE_PAIRS:
        matrix = dense(coefficients).reshape(count, -1)
        return np.arange(count), lambda graph, K: graph("MatMul", K, matrix)
    by_row = sparse.csr_array(coefficients)
    pairs = by_row.shape[1]
    first, second = np.triu_indices(round((1 + (1 + 8 * pairs) ** 0.5) / 2), 1)
    classes, numbers = second[-1] + 1, np.tile(np.arange(pairs), 2)
    incidence = sparse.csr_array((np.ones(2 * pairs), (numbers, np.r_[first, second])))
    owners = dense(abs(by_row).sign() @ incidence).argmax(axis=1)
    order = np.argsort(owners, kind="stable")
    starts = np.searchsorted(owners[order], np.arange(classes + 1))

    def combine(graph: Graph, K: Value) -> Value:
        parts = []
        for k in range(classes):
            # A class without vectors borrows a column, which counts for nothing.
            low = min(starts[k], count - 1)
            rows = order[low : max(starts[k + 1], low + 1)]
            block = dense(by_row[rows][:, np.flatnonzero((first == k) | (second == k))])
            own = graph("Slice", K, [low], [low + len(rows)], [1])
            parts.append(graph("MatMul", own, block * (owners[rows, None] == k)))
        halves = graph("Concat", *parts, axis=1)
        places = first * (classes - 1) + second - 1, second * (classes - 1) + first
        return graph("Add", *(graph("Gather", halves, at, axis=1) for at in places))

    return order, combine
