"""How every hot loop of the library is compiled."""

import logging
import os
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from fenchelsvm.kernels.code_cache import CodeCache

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def jit(
    function: Callable[..., Any], variant: object = None, allocates: bool = True
) -> Any:
    """Compile at the first call, and keep the code on disk where that is possible.

    Functions that share their source must each name a `variant`: both the cache file
    and the symbol come from the qualified name. A function that `allocates` no array
    is spared the counting of references.
    """
    if variant is not None:
        function.__qualname__ = f"{function.__name__}_{variant}"
    dispatcher = njit(_nrt=allocates, **_OPTIONS)(function)
    dispatcher._cache = CodeCache(function)
    return dispatcher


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

if hasattr(os, "register_at_fork"):  # a child could not finish another thread's work
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
