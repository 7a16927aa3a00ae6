"""The arrays that only the model of a `minimize` problem has in its file."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import numpy as np

from fenchelsvm.fit.terms_model import TermRecord, TermsModel
from fenchelsvm.io.model_arrays import (
    Arrays,
    flattened,
    predictor_arrays,
    read_predictor,
)
from fenchelsvm.model.expressions import Function
from fenchelsvm.model.problem import Problem

_OF_A_TERM = [field.name for field in fields(TermRecord)]


def terms_arrays(model: TermsModel, training: bool, has_code: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair, unknowns in enumerate(model._unknowns):
        for k, found in enumerate(unknowns):
            name = f"unknowns/{pair}/{k}"
            if isinstance(found, np.ndarray):
                values[name] = found
            else:
                values |= predictor_arrays(found, has_code, f"{name}/")
    for k, name in enumerate(model.problem.primal.decision_inputs):
        values[f"constants/{k}"] = model._constants.get(name)
    if training:
        for pair, records in enumerate(model._terms):
            for k, record in records.items():
                values |= {f"terms/{pair}/{k}/{n}": v for n, v in vars(record).items()}
    return flattened(values, widths=True)


def terms_fields(arrays: Arrays, problem: Problem, pairs: int, width: int) -> Any:
    """The fields that a `TermsModel` has beside those of any model."""
    primal = problem.primal

    def unknown(u: Any, name: str) -> Any:
        if isinstance(u, Function):
            return read_predictor(arrays, u.kernel, width, None, f"{name}/")
        return arrays.finite(name)

    def records(pair: int) -> dict[int, TermRecord]:
        names = {k: f"terms/{pair}/{k}" for k in range(len(primal.terms))}
        return {
            k: _record(arrays, n) for k, n in names.items() if f"{n}/alpha" in arrays
        }

    constants = {}
    for k, (name, data) in enumerate(primal.decision_inputs.items()):
        if (own := f"constants/{k}") in arrays and not data.per_row:
            constants[name] = arrays.get(own, "biufU")
        elif f"{own}/data" in arrays and not data.per_row:
            constants[name] = arrays.matrix(own, None, None)
    unknowns = tuple(
        tuple(unknown(u, f"unknowns/{pair}/{k}") for k, u in enumerate(primal.unknowns))
        for pair in range(pairs)
    )
    terms = tuple(map(records, range(pairs))) if "training/y" in arrays else ()
    return {"_unknowns": unknowns, "_constants": constants, "_terms": terms}


def _record(arrays: Arrays, name: str) -> TermRecord:
    found = {key: arrays.get(f"{name}/{key}", "fi") for key in _OF_A_TERM}
    if not np.isin(found["state"], (0, 1, 2)).all():
        raise ValueError(f"the array '{name}/state' must hold 0, 1 or 2")
    return TermRecord(**found)
