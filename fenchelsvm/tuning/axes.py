"""The coordinates in which parameters are searched: their scale, start and bounds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import expit, logit

from fenchelsvm.fit.parameters import Slot, called
from fenchelsvm.kernels.matrices import Array


@dataclass(frozen=True, eq=False)
class Axis:
    """A parameter on a logarithmic, logit or linear scale. Values may be vectors.

    A whole number moves as on a logarithmic scale, and is then rounded.
    """

    slot: Slot
    scale: Literal["log", "logit", "linear", "whole"]
    start: Any
    low: Any
    high: Any
    unit: float = 1.0
    """Of a linear scale."""

    def coordinate(self, value: Any) -> Array:
        value = np.broadcast_to(value, np.shape(self.slot.value)).ravel()
        if self.scale == "linear":
            return value / self.unit
        return logit(value) if self.scale == "logit" else np.log(value)

    def value(self, x: Array) -> Any:
        if self.scale == "whole":
            return round(float(np.clip(np.exp(x[0]), self.low, self.high)))
        scales = {"log": np.exp, "logit": expit, "linear": lambda x: x * self.unit}
        value = np.clip(scales[self.scale](x), self.low, self.high)
        return value if np.ndim(self.slot.value) else float(value[0])

    def rate(self, value: Any) -> Any:
        """d value / d coordinate."""
        if self.scale == "linear":
            return self.unit
        return value if self.scale == "log" else value * (1 - value)


class Space:
    """All tuned parameters, as one vector of coordinates."""

    def __init__(self, axes: list[Axis]) -> None:
        self.axes = axes
        self.sizes = [np.size(axis.slot.value) for axis in axes]
        self.low, self.high, start = (
            np.concatenate([axis.coordinate(getattr(axis, end)) for axis in axes])
            for end in ("low", "high", "start")
        )
        self.start = start.clip(self.low, self.high)

    def setting(self, x: Array) -> dict[Any, Any]:
        parts = zip(self.axes, np.split(x, np.cumsum(self.sizes)[:-1]), strict=True)
        return {axis.slot.path: axis.value(part) for axis, part in parts}

    def gradient(self, setting: Mapping[Any, Any], slopes: Mapping[Any, Any]) -> Array:
        paths = [(axis, axis.slot.path) for axis in self.axes]
        return np.hstack([slopes[p] * axis.rate(setting[p]) for axis, p in paths])

    def direction(self, belongs: Any) -> Array:
        """1 on the coordinates of the slots that `belongs` accepts, and 0 elsewhere."""
        chosen = [a.scale == "log" and belongs(a.slot) for a in self.axes]
        return np.repeat(chosen, self.sizes).astype(float)


def with_bounds(axes: list[Axis], bounds: Any) -> list[Axis]:
    """The axes with a user's {name: (low, high)}; None keeps one end as it is."""
    found = []
    for axis, given in _matched(axes, bounds, "bounds"):
        if given is not None:
            if not (isinstance(given, list | tuple | np.ndarray) and len(given) == 2):
                raise ValueError(f"the bounds of {axis.slot.name} must be (low, high)")
            axis = _bounded(axis, *given)
        found.append(axis)
    return found


def _bounded(axis: Axis, low: Any, high: Any) -> Axis:
    low, high = (
        end if end is None else _numbers(axis, end, "bounds") for end in (low, high)
    )
    if low is None:
        low = axis.low if high is None else np.minimum(axis.low, high)
    high = np.maximum(axis.high, low) if high is None else high
    if np.any(low > high):
        raise ValueError(
            f"the bounds of {axis.slot.name} must be (low, high), in order"
        )
    if axis.scale == "log" and np.any(low <= 0):  # a formula's parameter
        unit = float(np.max(high - low)) / 10 or 1.0
        axis = replace(axis, scale="linear", unit=unit)
    return replace(axis, low=low, high=high)


def with_start(axes: list[Axis], start: Any, bounds: Any) -> list[Axis]:
    """The axes with a user's {name: value}. Default bounds widen to hold it."""
    found, bounded = [], [given for _, given in _matched(axes, bounds, "bounds")]
    for (axis, given), own in zip(_matched(axes, start, "start"), bounded, strict=True):
        if given is not None:
            value = _numbers(axis, given, "start")
            if axis.scale == "log" and np.any(value <= 0):
                raise ValueError(
                    f"the start of {axis.slot.name} must be positive, unless its lower "
                    "bound is not"
                )
            axis = replace(axis, start=value)
            if own is None:
                ends = np.minimum(axis.low, value), np.maximum(axis.high, value)
                axis = replace(axis, low=ends[0], high=ends[1])
        found.append(axis)
    return found


def _matched(axes: list[Axis], given: Any, option: str) -> list[tuple[Axis, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"{option} must be a dict by parameter name; got {given!r}")
    slots = [axis.slot for axis in axes]
    found: dict[str, Any] = {}
    for name, value in (given or {}).items():
        named = called(slots, str(name).removesuffix("_per_feature"))
        if not named:
            raise ValueError(
                f"{option} names {name!r}, which is not being tuned; the tuned "
                f"parameters are: {', '.join(slot.name for slot in slots)}"
            )
        found |= {slot.name: value for slot in named}
    return [(axis, found.get(axis.slot.name)) for axis in axes]


def _numbers(axis: Axis, given: Any, option: str) -> Array:
    name, shape = axis.slot.name, np.shape(axis.slot.value)
    try:
        value = np.broadcast_to(np.asarray(given, float), shape)
    except (TypeError, ValueError):
        many = f", or {shape[0]} of them" if shape else ""
        raise ValueError(
            f"{option} needs a number{many} for {name}; got {given!r}"
        ) from None
    least = -np.inf if is_free(axis.slot) else 0.0
    most = 1.0 if axis.scale == "logit" else np.inf
    if not ((value > least) & (value < most)).all():
        raise ValueError(
            f"{option} for {name} must lie strictly between {least:g} and {most:g}; "
            f"got {given!r}"
        )
    return value


def is_free(slot: Slot) -> bool:
    """Whether it is a number of a user's formula or terms, whose range is unknown."""
    return slot.path[-2:-1] in (("params",), ("numbers",))
