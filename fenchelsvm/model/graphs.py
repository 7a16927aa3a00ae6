"""Difference matrices: each row is 1 at one row of the data and −1 at another."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Index

MAX_PAIRS = 20_000_000


def differences(first: Index, second: Index, rows: int) -> Any:
    count = len(first)
    entries = np.tile([1.0, -1.0], count), np.stack([first, second], 1).ravel()
    starts = np.arange(0, 2 * count + 1, 2)
    return sparse.csr_array((*entries, starts), shape=(count, rows))


def neighbour_edges(X: Any, neighbours: float) -> Any:
    """One row for each edge of the symmetrised nearest-neighbour graph."""
    from sklearn.neighbors import kneighbors_graph

    graph = kneighbors_graph(X, min(round(neighbours), X.shape[0] - 1))
    edges = sparse.triu(graph + graph.T, format="csr").sorted_indices().tocoo()
    return differences(edges.row, edges.col, X.shape[0])


def comparable_pairs(y: Array, group: Any, observed: Any) -> Any:
    group = np.unique(np.broadcast_to(group, len(y)), return_inverse=True)[1]
    upper, lower = ordered_pairs(y, group)
    kept = np.broadcast_to(observed, len(y))[lower].astype(bool)
    return differences(upper[kept], lower[kept], len(y))


