"""Explicit features whose rows stay on the workers of a Dask cluster.

Every block and every result is a Dask task, and nothing is scattered. So Dask itself
places the work, spills blocks to disk, and makes anew what a lost worker held.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from typing import Any

import numpy as np

from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, Matrix, as_matrix
from fenchelsvm.kernels.streamed import RowBlocks, by_block, joined
from fenchelsvm.kernels.threads import raise_if_abandoned, using_threads

SENT_VALUES = 2**19  # of a block of local data; Dask warns about tasks above 10 MB
FAN_IN = 8  # partial sums that one task adds up
TASK_NS, SENT_ROW_NS = 3e6, 40  # to schedule a task, and to send one row's number
SAMPLE_ROWS = 127

Recipe = Callable[[Matrix], Features]
"""Makes the features of a block of the data. It travels to the workers."""


@dataclass(frozen=True, eq=False)
class ClusterMatrix:
    """A matrix in `blocks` of rows, which are futures of arrays or sparse matrices.

    Of block k, only the rows in the future `picks[k]` count, unless that is None.
    `size` counts the stored values, as it does for a local matrix.
    """

    client: Any
    blocks: list[Any]
    picks: list[Any]
    heights: list[int]
    width: int
    size: int

    @classmethod
    def of(cls, client: Any, X: Matrix) -> ClusterMatrix:
        """X itself if it is on the cluster; else a copy, with work for every thread."""
        if isinstance(X, ClusterMatrix):
            return X
        rows, threads = X.shape[0], max(sum(client.nthreads().values()), 1)
        count = min(rows, threads * (1 + X.size // (threads * SENT_VALUES)))
        ends = np.arange(count + 1) * rows // count
        blocks = [held(client, X[ends[k] : ends[k + 1]]) for k in range(count)]
        return cls(client, blocks, [None] * count, [*np.diff(ends)], X.shape[1], X.size)

    @cached_property
    def starts(self) -> Index:
        return np.cumsum([0, *self.heights])

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), self.width

    def submit(self, function: Callable[..., Any], k: int, *arguments: Any) -> Any:
        """The future of function(block k, *arguments)."""
        given = function, self.blocks[k], self.picks[k], *arguments
        return self.client.submit(_on_block, *given, pure=False)

    def summed(self, parts: list[Any]) -> Any:
        """The workers add up the futures, in an order that is the same every time."""
        while len(parts) > 2:
            parts = [
                self.client.submit(_sum, parts[k : k + FAN_IN], pure=False)
                for k in range(0, len(parts), FAN_IN)
            ]
        return _sum(self.client.gather(parts))

    def __getitem__(self, index: Index) -> Matrix:
        """Some rows, fetched from the workers."""
        picks, order = by_block(self.starts, index)
        futures = [self.submit(_picked, k, own) for k, own in picks]
        return joined([*map(as_matrix, self.client.gather(futures))], order)

    @cached_property
    def sample(self) -> Matrix:
        """A few evenly spaced rows."""
        rows = self.shape[0]
        return self[np.arange(0, rows, -(-rows // SAMPLE_ROWS))]

    def on_rows(self, picks: list[tuple[int, Index]]) -> ClusterMatrix:
        """Some rows of some blocks, which stay where they are."""
        submit = partial(self.client.submit, _narrowed, pure=False)
        heights = [len(own) for _, own in picks]
        return replace(
            self,
            blocks=[self.blocks[k] for k, _ in picks],
            picks=[submit(self.picks[k], own) for k, own in picks],
            heights=heights,
            size=self.size * sum(heights) // self.shape[0],
        )


class ClusterBlocks(RowBlocks):
    """The features that the future `recipe` makes of X, anew in each task.

    `example` holds those of a few rows, from which costs are estimated.
    """

    def __init__(self, X: ClusterMatrix, recipe: Any, example: Features) -> None:
        super().__init__(X.heights, lambda _: example, 0)
        self.X, self.recipe, self._ways = X, recipe, cycle((-1, 1))
        self.can_mix = False  # the sums would travel

    @classmethod
    def of(cls, X: ClusterMatrix, rows: Index, recipe: Recipe) -> ClusterBlocks:
        """The features of some rows, which must be in rising order."""
        whole = cls(X, held(X.client, recipe), recipe(X.sample))
        is_whole = len(rows) == len(whole)
        return whole if is_whole else whole.on_rows(by_block(X.starts, rows)[0])

    def _started(
        self, task: Callable[..., Any], method: str, jobs: Iterable[tuple[Any, ...]]
    ) -> list[Any]:
        """Passes go to and fro, so each starts on blocks that are not yet spilled."""
        raise_if_abandoned()
        way, submit = next(self._ways), self.X.submit
        futures = [submit(task, k, self.recipe, method, *a) for k, *a in [*jobs][::way]]
        return futures[::way]

    def each(self, method: str, jobs: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        return iter(self.X.client.gather(self._started(_apply, method, jobs)))

    def total(self, method: str, jobs: Iterable[tuple[Any, ...]]) -> Any:
        return self.X.summed(self._started(_weighted, method, jobs))

    def on_rows(self, picks: list[tuple[int, Index]]) -> ClusterBlocks:
        return ClusterBlocks(self.X.on_rows(picks), self.recipe, self.first)

    @property
    def _travel_ns(self) -> float:
        return SENT_ROW_NS + TASK_NS * len(self.X.blocks) / len(self)

    @property
    def row_ns(self) -> float:
        return self.first.row_ns + self._travel_ns

    @property
    def outer_ns(self) -> float:
        return self.first.outer_ns + self._travel_ns


def held(client: Any, value: Any) -> Any:
    """A future of the value, which outlives the loss of a worker."""
    return client.submit(_same, value, pure=False)


def _sum(parts: list[Any]) -> Any:
    """Tuples are added entry by entry."""
    if parts and isinstance(parts[0], tuple):
        return tuple(map(sum, zip(*parts, strict=True)))
    return sum(parts)


def _same(value: Any) -> Any:
    return value


def _picked(block: Matrix, rows: Index | None) -> Matrix:
    if not isinstance(block, np.ndarray):
        block = as_matrix(block)  # not every sparse layout can be cut into rows
    return block if rows is None else block[rows]


def _narrowed(rows: Index | None, some: Index) -> Index:
    return some if rows is None else rows[some]


def _on_block(
    function: Callable[..., Any], block: Matrix, rows: Index | None, *arguments: Any
) -> Any:
    with using_threads(1):  # the worker has a thread for each of its cores
        return function(_picked(block, rows), *arguments)


def _apply(block: Matrix, recipe: Recipe, method: str, *arguments: Any) -> Array:
    return getattr(recipe(block), method)(*arguments)


def _weighted(block: Matrix, recipe: Recipe, method: str, *by_row: Array) -> Array:
    """Rows that are zero in the last array do not count, and need no features."""
    used = np.flatnonzero(by_row[-1].reshape(block.shape[0], -1).any(axis=1))
    if len(used) < block.shape[0] / 2:
        block, by_row = block[used], tuple(each[used] for each in by_row)
    return _apply(block, recipe, method, *by_row)
