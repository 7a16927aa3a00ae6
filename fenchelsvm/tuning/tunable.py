"""Which problems and parameters have a gradient, and why the others have none."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.parameters import (
    CLASS_WEIGHT,
    Slot,
    called,
    class_weight_slot,
    slots_of,
)
from fenchelsvm.model.formulas import Regularizer
from fenchelsvm.model.kernels import RBF, Laplacian
from fenchelsvm.model.loss import ScalarLoss
from fenchelsvm.model.multiclass import Softmax
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import Box
from fenchelsvm.tuning.kernel_slopes import DIFFERENTIABLE
from fenchelsvm.tuning.losses import is_constraint

PER_FEATURE = "gamma_per_feature"
_GRID = "search with fenchelsvm.grid instead"


def check_supervised(problem: Problem) -> None:
    if problem.loss._purpose() == "unsupervised":
        raise ValueError(
            f"{problem.loss!r} has no targets, so held-out rows cannot judge it; only "
            "classification, regression and ranking can be tuned"
        )


def check_differentiable(problem: Problem, data: Data) -> None:
    loss = problem.loss
    if problem._penalties.radial:
        raise ValueError(
            "Radial cannot be tuned by gradient. Tune L2 in its place, which gives the "
            f"same models as lam varies, or {_GRID}"
        )
    if problem.operator.kernel._is_semidefinite() is False:
        raise ValueError(
            f"{problem.operator.kernel!r} is indefinite, so the solution need not move "
            f"smoothly with the parameters; {_GRID}"
        )
    if isinstance(loss, ScalarLoss) and is_constraint(loss, data):
        raise ValueError(
            f"{loss!r} holds a constraint, which no smoothing rounds off; tune a soft "
            f"loss such as Hinge() or EpsilonInsensitive(), or {_GRID}"
        )
    if not isinstance(loss, ScalarLoss | Softmax):
        raise ValueError(
            f"{loss!r} has no smooth twin; tune Softmax(), or Hinge() one against one, "
            f"or {_GRID}"
        )


def chosen_slots(problem: Problem, data: Data, names: Any) -> list[Slot]:
    """The slots that the names stand for; by default each lam and gamma."""
    slots = slots_of(problem)
    if data.classes is not None and isinstance(problem.operator, Affine):
        slots.append(class_weight_slot(np.ones(len(data.classes))))
    tunable = [slot for slot in slots if _obstacle(slot, problem) is None]
    if names is None:
        names = [name for name in ("lam", "gamma") if called(tunable, name)]
    names = [names] if isinstance(names, str) else names
    if isinstance(names, dict) or not np.iterable(names) or not (names := list(names)):
        raise ValueError(
            "params must be a list of names (lists of values are for fenchelsvm.grid); "
            + _offer(tunable)
        )
    chosen: dict[str, Slot] = {}
    for name in sorted(names, key=lambda name: name == PER_FEATURE):
        found = (
            _per_feature(slots, data) if name == PER_FEATURE else called(slots, name)
        )
        if not found:
            raise ValueError(
                f"the problem has no parameter {name!r}; {_offer(tunable)}"
            )
        for slot in found:
            if reason := _obstacle(slot, problem):
                raise ValueError(
                    f"{slot.name!r} cannot be tuned by gradient: {reason}. Of this "
                    f"problem, {_offer(tunable)}"
                )
            chosen[slot.name] = slot
    return list(chosen.values())


def is_bandwidth(slot: Slot) -> bool:
    return isinstance(slot.owner, RBF | Laplacian)


def _per_feature(slots: list[Slot], data: Data) -> list[Slot]:
    return [
        replace(slot, value=np.resize(slot.value, data.X.shape[1]))
        for slot in filter(is_bandwidth, slots)
    ]


def _offer(tunable: list[Slot]) -> str:
    names = [slot.name for slot in tunable]
    names += [PER_FEATURE] * any(map(is_bandwidth, tunable))
    return (
        f"these can be tuned: {', '.join(names)}" if names else "nothing can be tuned"
    )


def _obstacle(slot: Slot, problem: Problem) -> str | None:
    owner = slot.owner
    if slot.role == CLASS_WEIGHT:
        return None
    if slot.role == "operator":
        if isinstance(slot.value, int):
            return f"it is a whole number; {_GRID}"
        if not isinstance(owner, DIFFERENTIABLE):
            return f"{type(owner).__name__} is code with no known derivative; {_GRID}"
        if problem._penalties.subspace:
            return f"under Subspace it changes the landmarks' span; {_GRID}"
    if slot.role == "loss" and np.ndim(slot.value):
        return "it has one value per sample, and held-out rows cannot judge those"
    constraint = owner._parsed[1] if isinstance(owner, Regularizer) else None
    if isinstance(owner, Box) or (constraint and slot.symbol in constraint.symbols):
        return f"it is part of a constraint; {_GRID}"
    return None
