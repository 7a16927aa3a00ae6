"""Late binding, for the methods that call into a higher layer.

`loss.conjugate()`, `problem.to_toml()` and `model.save()` are conveniences on objects
that the layers of printing and of files are built on. They name what they call, so that
no import leads upwards.
"""

from functools import cache
from pkgutil import resolve_name
from typing import Any


@cache
def late(name: str) -> Any:
    """The object at "module:attribute" within the package."""
    return resolve_name(f"fenchelsvm.{name}")
