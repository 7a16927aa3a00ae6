"""Running folds on a Dask cluster, whose workers are sent the data once.

A task keeps nothing on its worker, so Dask may run it anywhere, and again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any

from fenchelsvm.fit.data import Data
from fenchelsvm.kernels.threads import using_threads
from fenchelsvm.solvers.newton.space import OutOfTimeError
from fenchelsvm.tuning.splits import Split

Task = Callable[[Data, list[Split], float], Any]
"""Takes the data, all splits and a deadline. It must survive pickling."""


@dataclass(frozen=True, eq=False)
class _Table:
    """Dask would take a tuple apart, and scatter each of its arrays."""

    data: Data
    splits: list[Split]


@dataclass(frozen=True, eq=False)
class Cluster:
    client: Any
    table: Any

    def finished(
        self, tasks: Sequence[Task], deadline: float
    ) -> Iterator[tuple[int, Any]]:
        """The number and the result of each task, as it ends."""
        from distributed import as_completed

        seconds = deadline - monotonic()  # the workers have other clocks
        if seconds <= 0:
            raise OutOfTimeError
        sizes = list(self.client.nthreads().values()) or [1]
        threads = max(1, min(*sizes, sum(sizes) // len(tasks)))
        numbers = {
            self.client.submit(_fold, task, self.table, threads, seconds, pure=False): k
            for k, task in enumerate(tasks)
        }
        timeout = seconds if seconds < math.inf else None
        try:
            for future in as_completed(numbers, self.client.loop, timeout=timeout):
                yield numbers[future], future.result()
        except TimeoutError:
            raise OutOfTimeError from None
        finally:
            self.client.cancel([future for future in numbers if not future.done()])


@contextmanager
def cluster_of(
    client: Any, data: Data, splits: list[Split]
) -> Iterator[Cluster | None]:
    """The workers hold the data until the block ends. No client gives no cluster."""
    if client is None:
        yield None
        return
    table = client.scatter(_Table(data, splits), broadcast=True, hash=False)
    try:
        yield Cluster(client, table)
    finally:
        table.release()


def _fold(task: Task, table: _Table, threads: int, seconds: float) -> Any:
    with using_threads(threads):
        return task(table.data, table.splits, monotonic() + seconds)
