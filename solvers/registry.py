"""Solvers by name: the built-in ones, and plug-ins."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

if TYPE_CHECKING:
    from fenchelsvm.duality.form import DualForm, Solution
    from fenchelsvm.duality.stop import Stop

ENTRY_POINTS = "fenchelsvm.solvers"
T = TypeVar("T")


@runtime_checkable
class Solver(Protocol):
    """What `fenchelsvm.solve` needs of a solver."""

    @property
    def name(self) -> str: ...

    def declines(self, dual: DualForm) -> str | None:
        """Why this solver cannot take the form, or None if it can."""

    def solve(self, dual: DualForm, stop: Stop, start: Solution | None) -> Solution:
        """Minimise the form. A `start` is a hint, and need not be feasible."""


_BUILT_IN = {
    "auto": ("auto", "Auto"),
    "smo": ("smo.solver", "SMO"),
    "newton": ("newton.solver", "Newton"),
    "smo+newton": ("handover", "SMOThenNewton"),
    "linear": ("linear.solver", "LinearSolver"),
    "gradient": ("gradient.solver", "Gradient"),
    "cvxpy": ("reference.solver", "Cvxpy"),
}
_registered: dict[str, Solver] = {}


def register(solver: T) -> T:
    """Offer a solver under its name. A class is instantiated; it may be decorated."""
    instance = _instance(solver)
    if _is_built_in(instance.name):
        raise ValueError(f"'{instance.name}' is a built-in solver; choose another name")
    _registered[instance.name] = instance
    return solver


def _is_built_in(name: str) -> bool:
    return str(name).lower() in _BUILT_IN


def _instance(solver: Any) -> Solver:
    instance = solver() if isinstance(solver, type) else solver
    if not isinstance(instance, Solver):
        raise TypeError(
            f"{solver!r} is not a solver: it needs a name, declines(dual) and "
            "solve(dual, stop, start)"
        )
    return instance


@cache
def _installed() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}


def plug_in_names() -> list[str]:
    return [name for name in {**_registered, **_installed()} if not _is_built_in(name)]


def find(solver: Any) -> Solver:
    """The solver that a name stands for; a solver object stands for itself."""
    if not isinstance(solver, str):
        return _instance(solver)
    if _is_built_in(solver):
        module, name = _BUILT_IN[solver.lower()]
        return getattr(import_module(f"fenchelsvm.solvers.{module}"), name)()
    if solver in _registered:
        return _registered[solver]
    if solver not in _installed():
        _installed.cache_clear()  # it may have been installed since
    if solver in _installed():
        return _instance(_installed()[solver].load())
    names = ", ".join([*_BUILT_IN, *plug_in_names()])
    raise ValueError(f"unknown solver {solver!r}; choose from: {names}")
