"""From decisions to votes, labels and probabilities, as `fit/voting.py` has them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fenchelsvm.kernels.matrices import Array
from fenchelsvm.onnx.graph import Graph, Value


def _pair_numbers(classes: int) -> Array:
    numbers = np.zeros((classes, classes), int)
    numbers[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    return numbers + numbers.T


def by_class(graph: Graph, of_pairs: Value, classes: int) -> Value:
    """Rows × classes × rivals: each pair's value, with its sign for that class."""
    others, ranks = ~np.eye(classes, dtype=bool), np.arange(classes)
    numbers = _pair_numbers(classes)[others].reshape(classes, -1)
    signs = np.sign(ranks[:, None] - ranks)[others].reshape(classes, -1)
    return graph("Mul", graph("Gather", of_pairs, numbers, axis=1), 1.0 * signs)


def _totals(graph: Graph, of_pairs: Value, classes: int) -> Value:
    return graph.reduce("Sum", by_class(graph, of_pairs, classes), 2, keep=False)


def votes(graph: Graph, decisions: Value, classes: int) -> Value:
    """A first class has all its pairs, less those that go to the second."""
    for_second = graph.cast(graph("Greater", decisions, 0.0))
    return graph(
        "Add", _totals(graph, for_second, classes), np.arange(classes)[::-1] * 1.0
    )


def tally(graph: Graph, decisions: Value, won: Value, classes: int) -> Value:
    confidence = _totals(graph, decisions, classes)
    divisor = graph("Mul", graph("Add", graph("Abs", confidence), 1.0), 3.0)
    return graph("Add", won, graph("Div", confidence, divisor))


def standings(graph: Graph, decisions: Value, classes: int) -> Value:
    won = votes(graph, decisions, classes)
    scores = tally(graph, decisions, won, classes)
    is_behind = graph("Less", won, graph.reduce("Max", won))
    return graph("Where", is_behind, scores, graph.reduce("Max", scores))


def ranks_above(graph: Graph, decision: Value, threshold: float = 0.0) -> Value:
    """1 where the one column of decisions exceeds the threshold, and else 0."""
    return graph.cast(graph("Greater", graph.reshape(decision), threshold), np.int64)


def plain_labels(classes: Any) -> Array:
    """Labels as ONNX holds them: int64, float64, bool, or else their text."""
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    kind = labels.dtype.kind
    if kind in "iu" and labels.max() < 2**63:
        return labels.astype(np.int64)
    return labels.astype({"f": np.float64, "b": bool}.get(kind, str))


def two_sided(graph: Graph, decision: Value, factor: float = 1.0) -> Value:
    return graph("Mul", decision, [-factor, factor])


def softmax(graph: Graph, scores: Value) -> Value:
    return graph("Softmax", scores, axis=1)


def on_simplex(graph: Graph, scores: Value, classes: int) -> Value:
    """The nearest probability vector."""
    ordered, places = next(graph.names), next(graph.names)
    graph.node("TopK", [scores, [classes]], [ordered, places], axis=1)
    sums = graph("Sub", graph("CumSum", ordered, 1), 1.0)
    cut = graph.reduce("Max", graph("Div", sums, np.arange(1.0, classes + 1)))
    return graph("Max", graph("Sub", scores, cut), 0.0)


def coupled(graph: Graph, log_odds: Value, classes: int) -> Value:
    """Class probabilities from the log-odds of each pair's second class.

    The system of Wu, Lin and Weng (2004) is positive definite, so Gauss-Jordan
    elimination needs no pivoting. ONNX has no operator that solves one.
    """
    ranks, unit = np.arange(classes), np.eye(classes)
    spread = graph("Gather", log_odds, _pair_numbers(classes), axis=1)
    signed = graph("Mul", spread, 1.0 * np.sign(ranks[:, None] - ranks))
    wins = graph("Min", graph("Max", graph("Sigmoid", signed), 1e-9), 1 - 1e-9)
    wins = graph("Mul", wins, 1 - unit)
    products = graph("Mul", wins, graph("Transpose", wins, perm=[0, 2, 1]))
    squares = graph("Mul", graph.reduce("SumSquare", wins), unit)
    system = graph("Add", graph("Sub", squares, products), 1.0)
    system = graph("Pad", system, [0, 0, 0, 0, 0, 1], 1.0)
    for k in range(classes):
        row = graph("Gather", system, [k], axis=1)
        row = graph("Div", row, graph("Gather", row, [k], axis=2))
        column = graph("Sub", graph("Gather", system, [k], axis=2), unit[:, [k]])
        system = graph("Sub", system, graph("Mul", column, row))
    p = graph("Max", graph("Gather", system, classes, axis=2), 0.0)
    return graph("Div", p, graph.reduce("Sum", p))
