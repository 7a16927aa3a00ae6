"""What the library assumes of the memory and of a cluster, to choose its course."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

LARGEST_REUSED = 31 * 2**20  # bytes; glibc takes no notice of 32 MB


@dataclass(frozen=True)
class Resources:
    block_entries: int = 2**21
    """Of a temporary block: 16 MB."""
    stored_entries: int = 2**24
    """Features that are not stored may be formed up to this size."""
    streamed_entries: int = 2**22
    """Of a block that streams by: its data, or its kernel values if those are kept."""
    kept_bytes: int = 2**29
    """Of streamed blocks that stay in memory from one pass to the next."""
    round_trip_ns: float = 6e6
    """Of a kernel product, through a cluster's scheduler."""
    worker_ns: float = 1.5e6
    """What each worker adds to that."""


_assumed = [Resources()]


def resources() -> Resources:
    return _assumed[-1]


@cache
def reuse_temporaries() -> None:
    """glibc gives freed blocks back to the system unless it has freed a larger one.

    To fetch them again costs a linear fit on many rows up to a quarter of its time.
    """
    np.empty(LARGEST_REUSED, np.uint8)


@contextmanager
def assuming(**changes: Any) -> Iterator[None]:
    """Other resources, for all threads of this process."""
    _assumed.append(replace(resources(), **changes))
    try:
        yield
    finally:
        _assumed.pop()
