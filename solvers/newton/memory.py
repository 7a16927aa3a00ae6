"""What the Newton solver may hold in memory."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from time import monotonic

from fenchelsvm.duality.form import DualForm

WORKSPACE = 256e6  # bytes of a stored kernel block, and of a preconditioner
MAX_MATRIX = 800e6  # bytes of a system that is factored: 10,000 unknowns
VECTORS = 60  # arrays of one number for each entry that are alive at the peak
ALWAYS_THERE = 100e6  # a need below this is not worth asking the system about
FRESH_SECONDS = 0.2  # asking takes a tenth of a small fit, and a grid has hundreds
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available() -> float:
    """Free bytes, within the limits of this process and of its container."""
    return _available_at(int(monotonic() / FRESH_SECONDS))


@lru_cache(maxsize=1)
def _available_at(_moment: int) -> float:
    import psutil

    process, free = psutil.Process(), psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            free = min(free, limit - process.memory_info().vms)
    with suppress(OSError, ValueError):  # no container, or the word "max"
        free = min(free, int(CONTAINER_LIMIT.read_text()) - process.memory_info().rss)
    return float(max(free, 0))


def can_factor(order: int) -> bool:
    size = 8.0 * order**2
    return size <= MAX_MATRIX and (size < ALWAYS_THERE or 3 * size < available())


def shortage(form: DualForm) -> str | None:
    """Why even the leanest way through, which never forms Q, would not fit."""
    entries, offsets = len(form), len(form.h)
    need = 8.0 * (VECTORS * entries + 6 * offsets**2 + 4 * form.E.size)
    need += min(2 * WORKSPACE, 16.0 * entries**2)
    if need < ALWAYS_THERE or need < (free := available()):
        return None
    return (
        f"its {entries:,} multipliers would need about {need / 1e9:.2g} GB of memory, "
        f"and {free / 1e9:.2g} GB are free. Train on fewer rows, or free some memory. "
        "A binary loss needs less than a joint multi-class one, and small groups make "
        "fewer pairs for ranking"
    )
