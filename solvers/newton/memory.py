"""What the Newton solver may hold in memory."""

from __future__ import annotations

from collections.abc import Iterator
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
MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
    for limit_file in _limit_files():
        with suppress(OSError, ValueError):  # no such group, or the word "max"
            limit = int(limit_file.read_text())
            used = _unreclaimable(limit_file.parent) or process.memory_info().rss
            free = min(free, limit - used)
    return float(max(free, 0))


def _limit_files() -> Iterator[Path]:
    """Those of this process's control group and of all above it, in v2 and v1.

    A container may see its own group at the root, whatever the path is.
    """
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for each in group, *group.parents:
                if not controllers:
                    yield CGROUPS / each / "memory.max"
                elif "memory" in controllers.split(","):
                    yield CGROUPS / controllers / each / "memory.limit_in_bytes"


def _unreclaimable(group: Path) -> int:
    """The bytes that all the group's processes hold, without the cache of files."""
    with suppress(OSError):
        counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
        return int(counts.get("anon", counts.get("total_rss", 0)))
    return 0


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
