"""The coordinates in which parameters are searched: their scale, start and bounds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, logit

from fenchelsvm.fit.parameters import Slot, called
from fenchelsvm.kernels.matrices import Array, root_of

ENTRY_STEPS = 2.0  # coordinates for a change of 1 in an entry of a matrix's factor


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
    unit: Any = 1.0
    """Of a linear scale."""

    @property
    def along(self) -> Array:
        """The direction of the coordinates in which the whole value grows."""
        return np.ones(np.size(self.slot.value))

    def ends(self) -> tuple[Array, Array, Array]:
        """The coordinates of the lower and the upper bound, and of the start."""
        return (
            self._coordinate(self.low),
            self._coordinate(self.high),
            self._coordinate(self.start),
        )

    def _coordinate(self, value: Any) -> Array:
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

    def slope(self, x: Array, by_value: Any) -> Array:
        """The gradient in the coordinates, from that in the value."""
        if self.scale == "linear":
            return by_value * self.unit
        value = self.value(x)
        return by_value * (value if self.scale == "log" else value * (1 - value))


class MatrixAxis(Axis):
    """gamma = eˢ·ΓᵀΓ, where Γ is any square matrix with its columns times `unit`.

    The coordinates are s, which `low` and `high` bound, and the entries of that matrix.
    A row of zeros has no gradient, so the rank never rises above that of the start.
    """

    @property
    def along(self) -> Array:
        return np.eye(1, 1 + np.size(self.slot.value))[0]

    def ends(self) -> tuple[Array, Array, Array]:
        root = root_of(self.start).T / self.unit
        size = np.square(root).sum() / len(self.unit) or 1.0
        start = np.zeros(self.start.shape)
        start[: len(root)] = root / np.sqrt(size) * ENTRY_STEPS
        far = np.full(start.size, 100 * ENTRY_STEPS)
        low, high, s = np.log([self.low, self.high, size])
        return (
            np.append(min(low, s), -far),
            np.append(max(high, s), far),
            np.append(s, start),
        )

    def _factor(self, x: Array) -> Array:
        return x[1:].reshape(self.start.shape) * self._rate(x)

    def _rate(self, x: Array) -> Array:
        return np.exp(x[0] / 2) * self.unit / ENTRY_STEPS

    def value(self, x: Array) -> Any:
        factor = self._factor(x)
        return factor.T @ factor

    def slope(self, x: Array, by_value: Any) -> Array:
        by_factor = 2 * self._factor(x) @ by_value * self._rate(x)
        return np.append(np.vdot(by_value, self.value(x)), by_factor)


class Space:
    """All tuned parameters, as one vector of coordinates."""

    def __init__(self, axes: list[Axis]) -> None:
        self.axes, ends = axes, zip(*(axis.ends() for axis in axes), strict=True)
        self.low, self.high, start = map(np.concatenate, ends)
        self.start = start.clip(self.low, self.high)
        self.directions = block_diag(*(axis.along for axis in axes))

    def parts(self, x: Array) -> list[tuple[Axis, Array]]:
        cuts = np.cumsum([len(axis.along) for axis in self.axes])[:-1]
        return list(zip(self.axes, np.split(x, cuts), strict=True))

    def setting(self, x: Array) -> dict[Any, Any]:
        return {axis.slot.path: axis.value(part) for axis, part in self.parts(x)}

    def gradient(self, x: Array, slopes: Mapping[Any, Any]) -> Array:
        return np.hstack(
            [a.slope(part, slopes[a.slot.path]) for a, part in self.parts(x)]
        )

    def direction(self, belongs: Any) -> Array:
        """The one in which the slots that `belongs` accepts grow, and no others."""
        return [
            a.scale == "log" and belongs(a.slot) for a in self.axes
        ] @ self.directions


def with_bounds(axes: list[Axis], bounds: Any) -> list[Axis]:
    """The axes with a user's {name: (low, high)}; None keeps one end as it is."""
    found = []
    for axis, given in _matched(axes, bounds, "bounds"):
        if given is not None:
            if isinstance(axis, MatrixAxis):
                raise ValueError(f"{axis.slot.name} is a matrix, which takes no bounds")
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
        if given is not None and isinstance(axis, MatrixAxis):
            start = as_gamma_matrix(
                axis.slot.owner.replace(gamma=given).gamma, len(axis.unit)
            )
            axis = replace(axis, start=start)
        elif given is not None:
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


def as_gamma_matrix(gamma: Any, width: int) -> Array:
    if np.ndim(gamma) and len(gamma) != width:
        raise ValueError(f"gamma is for {len(gamma)} features, but X has {width}")
    return np.array(gamma, float) if np.ndim(gamma) == 2 else np.eye(width) * gamma


def _matched(axes: list[Axis], given: Any, option: str) -> list[tuple[Axis, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"{option} must be a dict by parameter name; got {given!r}")
    slots = [axis.slot for axis in axes]
    found: dict[str, Any] = {}
    for name, value in (given or {}).items():
        named = called(
            slots, str(name).removesuffix("_per_feature").removesuffix("_matrix")
        )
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
