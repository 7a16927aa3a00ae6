"""Keeping BLAS to one thread while a fit runs its own.

Idle BLAS threads spin, and numpy and scipy each bring a pool of them, so small calls
between our own threads' work slow both. The setting belongs to the whole process;
it is restored when the last of the fits that run at the same time ends.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any


@cache
def _pools(with_scipy: bool) -> list[Any]:
    """The pools that are loaded; the argument renews the list when scipy's arrives."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().lib_controllers


class _Hold:
    def __init__(self) -> None:
        self.lock, self.fits = RLock(), 0
        self.before: dict[str, tuple[Any, int]] = {}

    def set_all(self, threads: int) -> None:
        for pool in _pools("scipy.linalg" in sys.modules):
            if pool.user_api == "blas":
                self.before.setdefault(pool.filepath, (pool, pool.num_threads))
                pool.set_num_threads(threads)

    def restore(self) -> None:
        for pool, threads in self.before.values():
            pool.set_num_threads(threads)
        self.before = {}

    def after_fork(self) -> None:
        self.lock, self.fits = RLock(), 0
        self.restore()


_hold = _Hold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.after_fork)


def allowed_threads() -> int | None:
    """The least limit on BLAS and OpenMP: what threadpoolctl or joblib has set."""
    with _hold.lock:
        limits = [
            _hold.before[pool.filepath][1]
            if pool.filepath in _hold.before
            else pool.num_threads
            for pool in _pools("scipy.linalg" in sys.modules)
        ]
    return min(filter(None, limits), default=None)


@contextmanager
def serial_blas() -> Iterator[None]:
    with _hold.lock:
        _hold.fits += 1
        _hold.set_all(1)
    try:
        yield
    finally:
        with _hold.lock:
            _hold.fits = max(_hold.fits - 1, 0)
            if not _hold.fits:
                _hold.restore()


@contextmanager
def parallel_blas(threads: int) -> Iterator[None]:
    """Lift the hold for one large call, unless other fits are running too."""
    with _hold.lock:
        lifted = threads > 1 and _hold.fits == 1
        if lifted:
            _hold.set_all(threads)
    try:
        yield
    finally:
        if lifted:
            with _hold.lock:
                _hold.set_all(1)
