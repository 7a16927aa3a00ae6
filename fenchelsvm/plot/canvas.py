"""What the plots share: axes, colours, legends, and text that stays text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.ticker import LogLocator, NullFormatter

from fenchelsvm.kernels.matrices import Array

INK, FAINT = "#222222", "#9a9a9a"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7f7f7f"
LONGEST_LEGEND = 16
_RINGS = {
    "free": {"marker": "o", "label": "free support vector"},
    "bound": {"marker": "s", "label": "bound support vector"},
}


def axes(ax: Any, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}")
    return ax


def grid(ax: Axes) -> None:
    ax.grid(True, color="#e6e6e6")
    ax.set_axisbelow(True)


def logarithmic(ax: Axes, axis: str, values: Array) -> None:
    """A logarithmic axis, whose labels do not collide over a narrow range."""
    ax.set(**{f"{axis}scale": "log"})
    if values.max() < 300 * values.min():
        own = getattr(ax, f"{axis}axis")
        own.set_major_locator(LogLocator(subs=(1, 2, 5)))
        own.set_major_formatter("{x:g}")
        own.set_minor_formatter(NullFormatter())


def colours(count: int) -> Array:
    """That many distinct colours, as rows of RGB."""
    if count <= len(PALETTE):
        return np.array([to_rgb(each) for each in PALETTE[:count]])
    if count <= 10:
        return colormaps["tab10"](np.arange(count))[:, :3]
    return colormaps["turbo"](np.linspace(0.05, 0.95, count))[:, :3]


def literal(text: object, longest: int = 48) -> str:
    """A user's text, such that matplotlib neither typesets nor hides it."""
    shown = "".join(c if c.isprintable() else " " for c in str(text))
    shown = shown if len(shown) <= longest else shown[: longest - 1] + "…"
    return " " * shown.startswith("_") + shown.replace("$", r"\$")


def legend(ax: Axes, below: bool = False) -> None:
    """List what has a label; `below` the axes where it would hide the data."""
    labels = ax.get_legend_handles_labels()[1]
    if not labels:
        return
    if not below:
        ax.legend(fontsize="small", framealpha=0.9)
        return
    inches = ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi
    columns = max(int(inches[0] / (0.45 + 0.05 * max(map(len, labels)))), 1)
    rows = -(-len(labels) // columns)
    breaks = max((t.get_text().count("\n") for t in ax.get_xticklabels()), default=0)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, -(0.45 + 0.25 * breaks) / inches[1]),
        ncols=-(-len(labels) // rows),
        fontsize="small",
        frameon=False,
        columnspacing=1.2,
    )


def dot_size(count: int) -> float:
    return float(np.clip(5000 / count, 2, 18))


def ring_support(ax: Axes, points: Array, states: Sequence[str] | Array | None) -> None:
    """Mark the support vectors among the points, by their kind."""
    if states is None or (np.asarray(states) == "free").all():  # nothing to tell apart
        return
    size = dot_size(len(points))
    for state, style in _RINGS.items():
        own = points[np.asarray(states) == state]
        if len(own):
            ax.scatter(
                own[:, 0],
                own[:, 1],
                s=(4.5 if state == "free" else 3.2) * size,
                facecolors="none",
                edgecolors=INK if state == "free" else "#555555",
                linewidths=(1.1 if state == "free" else 0.6) * (size / 18) ** 0.5,
                marker=style["marker"],
                label=f"{style['label']} ({len(own):,})",
                zorder=4,
            )


def spanning(values: Array, count: int, pad: float) -> Array:
    """Evenly spaced numbers over the range of the values, and a share beyond it."""
    low, high = values.min(), values.max()
    extra = pad * (high - low) if high > low else max(1.0, 0.01 * abs(high))
    return np.linspace(low - extra, high + extra, count)
