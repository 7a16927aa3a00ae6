"""How every hot loop of the library is compiled."""

import logging
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import event

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit(
    function: Callable[..., Any], variant: object = None, allocates: bool = True
) -> Any:
    """Compile at the first call, and keep the code on disk where that is possible.

    Closures that share their source must each name a `variant`: numba derives both
    the cache file and the symbol from the qualified name. Its cache does not notice
    an edit to a callee in another file; delete the `__pycache__` folders then.
    A function that `allocates` no array is spared the counting of references.
    """
    options = {**_OPTIONS, "_nrt": allocates}
    if variant is not None:
        function.__qualname__ = f"{function.__name__}_{variant}"
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable
        return njit(**options)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A short helper of compiled functions, which LLVM folds into its callers."""
    return njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(
        function
    )


def helper(function: Callable[..., Any]) -> Any:
    """A longer helper of compiled functions. It may not allocate arrays."""
    return njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


class _FirstCompilation(event.Listener):
    """Explains the pause of a first fit, once in a process."""

    announced = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if not self.announced and module.startswith("fenchelsvm."):
            self.announced = True
            logging.getLogger("fenchelsvm").warning(
                "fenchelsvm is compiling code for this machine. That takes some "
                "seconds, and later runs reuse it."
            )

    def on_end(self, compilation: Any) -> None:
        """The end of the pause speaks for itself."""


event.register("numba:compile", _FirstCompilation())
