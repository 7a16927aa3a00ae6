"""How fits converged."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from fenchelsvm.fit.model import Model
from fenchelsvm.plot import canvas

FEW = 40  # up to this many records each get a dot
_DASHED: dict[str, Any] = {"lw": 1.0, "ls": "--"}


def convergence(
    models: Any, *, ax: Axes | None = None, x: Literal["step", "seconds"] = "step"
) -> Axes:
    """The duality gap and the violation during fits made with `history=True`.

    Args:
        models: a `Model`, a list of them, or a dict that names them.
        x: what the fits are compared by.
    """
    named = _named(models)
    if x not in ("step", "seconds"):
        raise ValueError(f"x must be 'step' or 'seconds'; got {x!r}")
    ax = canvas.axes(ax)
    for (name, model), colour in zip(named, canvas.colours(len(named)), strict=True):
        history = model.history
        gap = history["primal"] - history["dual"]
        label = canvas.literal(name)
        styles: list[dict[str, Any]] = [{"lw": 1.8, "label": label}, _DASHED]
        for values, style in zip((gap, history["violation"]), styles, strict=True):
            shown = np.where(np.isfinite(values) & (values > 0), values, np.nan)
            dots = "." if np.isfinite(shown).sum() <= FEW else None
            ax.plot(history[x], shown, color=colour, marker=dots, **style)
    ax.plot([], [], color=canvas.INK, lw=1.8, label="duality gap")
    ax.plot([], [], color=canvas.INK, label="violation", **_DASHED)
    if any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
        ax.set_yscale("log")
    ends = [max(model.history[x][-1], 1e-9) for _, model in named]
    if x == "step" and max(ends) > 20 * min(ends):
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.set_xlim(left=0)
    if all(len(model.history) == 1 for _, model in named):
        ax.set_title("only the last step was recorded; solve with history=True")
    ax.set(xlabel=x, ylabel="gap and violation")
    canvas.grid(ax)
    canvas.legend(ax)
    return ax


def _named(models: Any) -> list[tuple[Any, Model]]:
    if isinstance(models, Mapping):
        named = list(models.items())
    else:
        listed = models if isinstance(models, list | tuple) else [models]
        named = [(getattr(each, "solver", ""), each) for each in listed]
    if not (named and all(isinstance(each, Model) for _, each in named)):
        raise TypeError(
            "convergence needs one Model or several, as fenchelsvm.solve(..., "
            "history=True) returns them; for an estimator, solve its problem_ that way"
        )
    return named
