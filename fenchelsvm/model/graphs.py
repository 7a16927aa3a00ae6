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


def ordered_pairs(y: Array, group: Array) -> tuple[Index, Index]:
    """Row numbers (i, j) of all pairs in one group with y_i > y_j."""
    order = np.lexsort((y, group))
    y, group, place = y[order], group[order], np.arange(len(y))
    new_group = np.r_[True, group[1:] != group[:-1]]
    new_level = new_group | np.r_[True, y[1:] != y[:-1]]
    group_start = np.maximum.accumulate(place * new_group)
    below = np.maximum.accumulate(place * new_level) - group_start
    total = int(below.sum())
    if total == 0:
        raise ValueError(
            "ranking needs two rows with different y in one group, and there are none"
        )
    if total > MAX_PAIRS:
        raise ValueError(
            f"ranking these rows takes {total:,} pairs and the limit is {MAX_PAIRS:,}; "
            "pass group= to compare rows within groups only, or take a sample"
        )
    within = np.arange(total) - np.repeat(np.cumsum(below) - below, below)
    return order[np.repeat(place, below)], order[np.repeat(group_start, below) + within]
