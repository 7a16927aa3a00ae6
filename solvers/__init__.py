"""The solvers, and the interface for adding one.

A solver has a `name`, `declines(dual) -> str | None` and
`solve(dual, stop, start) -> Solution`. It sees a `DualForm` and nothing else.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "DualForm": "fenchelsvm.duality.form",
    "Solution": "fenchelsvm.duality.form",
    "Stop": "fenchelsvm.duality.stop",
    "Solver": "fenchelsvm.solvers.registry",
    "register": "fenchelsvm.solvers.registry",
    "SMO": "fenchelsvm.solvers.smo.solver",
    "Newton": "fenchelsvm.solvers.newton.solver",
    "Gradient": "fenchelsvm.solvers.gradient.solver",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
