"""Models as files. docs/model-files.md describes the format, which is a promise."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field, ValidationError

from fenchelsvm.fit.certificate import Certificate
from fenchelsvm.fit.model import Model, Record
from fenchelsvm.fit.predictor import Expansion, Hyperplane, Predictor
from fenchelsvm.io import archive
from fenchelsvm.io.model_arrays import Arrays, flattened
from fenchelsvm.io.prepared import PreparedModel
from fenchelsvm.io.problem_data import problem_from_data, problem_to_data
from fenchelsvm.io.stored import Stored
from fenchelsvm.io.text import FileError, FilePath
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.model.formulas import trusted
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem

MAX_FEATURES = 2**31 - 1
# The seconds are left out, so that the same data give the same file.
_HISTORY = "step", "violation", "primal", "dual", "active"
_SCALING = "columns", "centre", "spread"
_ONE_OR_TWO_AXES = (None,), (None, None)


class _Header(Stored):
    model_config = ConfigDict(allow_inf_nan=True)

    problem: dict[str, Any]
    n_features: int = Field(ge=1, le=MAX_FEATURES)
    feature_names: tuple[str, ...] | None
    classes: list[str | bool | int | float] | None
    solver: str
    reason: str
    status: str
    certificate: Certificate
    preprocessing: dict[str, Any] | None


def save(model: Model, path: FilePath) -> None:
    code: dict[str, Any] = {}
    record, predictor = model._record, model._predictor
    listed_classes = _listed(model.classes)
    header = {
        "problem": problem_to_data(model.problem, code),
        "n_features": int(model.n_features),
        "feature_names": model.feature_names,
        "classes": listed_classes,
        "solver": model.solver,
        "reason": model.reason,
        "status": model.status,
        "certificate": {
            name: float(value) if math.isfinite(value) else str(float(value))
            for name, value in asdict(model.certificate).items()
        },
        "preprocessing": None,
    }
    values = {
        "classes": None if listed_classes else model.classes,
        "bias": model.bias,
        "rho": model.rho,
        "alpha": model.alpha,
        "support": model.support,
        **{f"history/{name}": model.history[name] for name in _HISTORY},
        "training/y": record.y,
        "training/weights": record.weights,
        "training/group": record.group,
        "training/decisions": record.decisions,
        "training/lam": record.lam,
        "training/squared_norm": record.squared_norm,
    }
    if isinstance(predictor, Hyperplane):
        values["w"] = predictor.w
    else:
        values["vectors"] = predictor.vectors
        values["coefficients"] = predictor.coefficients
        values["kernel_sample"] = _kernel_sample(predictor) if code else None
    if isinstance(model, PreparedModel):
        header["preprocessing"] = learnt = model._preprocessing.to_data()
        values |= {f"scaling/{key}": learnt["scaling"].pop(key) for key in _SCALING}
    arrays = flattened(values)
    try:
        _built(_Header.model_validate(header), model.problem, Arrays(arrays), path)
    except ValueError as error:
        raise ValueError(f"this model could not be loaded again: {error}") from None
    archive.write_archive(path, header, arrays)


def _listed(classes: Array | None) -> list[Any] | None:
    """Labels as JSON values, if an .npy array cannot hold them."""
    if classes is None or (
        classes.dtype.kind in archive.PLAIN_KINDS
        and classes.itemsize <= archive.MAX_ITEM_BYTES
    ):
        return None
    labels = [each.item() if isinstance(each, np.generic) else each for each in classes]
    for label in labels:
        if type(label) not in (str, bool, int, float):
            raise ValueError(
                f"a model file cannot hold a label of type {type(label).__name__}; "
                "train on labels that are text or numbers"
            )
    return labels


def _kernel_sample(predictor: Expansion) -> Array | None:
    """A few kernel values, by which Python code is known when it is given again."""
    if isinstance(predictor.kernel, Precomputed) or not predictor.vectors.shape[0]:
        return None
    return predictor.kernel(predictor.vectors[:8])


def load(path: FilePath, code: Mapping[str, Any] | None = None) -> Model:
    """The model that `model.save` or the command line wrote.

    No file can run code, so parts that were Python code must be supplied again, by
    their place: `load(path, code={"operator.kernel": my_kernel})`.

    A model from the command line takes rows as its training file had them, and
    encodes and scales them itself. A file that is damaged, altered or of a newer
    format raises a ValueError.
    """
    if not isinstance(code, Mapping | None):
        raise TypeError("code must be a dict, such as {'operator.kernel': my_kernel}")
    fields, stored = archive.read_archive(path)
    try:
        header = _Header.model_validate(fields)
        with trusted():
            problem = problem_from_data(header.problem, path, code)
        model = _built(header, problem, Arrays(stored), path)
    except FileError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise archive.damaged(f"{place}: {first['msg']}", path) from None
    except ValueError as error:
        raise archive.damaged(error, path) from None
    if code and "kernel_sample" in stored and isinstance(model._predictor, Expansion):
        _check_kernel(_kernel_sample(model._predictor), stored["kernel_sample"], path)
    return model


def _check_kernel(found: Array | None, sample: Array, path: FilePath) -> None:
    alike = found is not None and (found.shape, "f") == (
        sample.shape,
        sample.dtype.kind,
    )
    # The tolerance allows for a kernel in float32 on another machine.
    if not (alike and np.abs(found - sample).max() <= 1e-5 * np.abs(sample).max()):
        cause = "the kernel in code= gives other values than the one used in training"
        raise FileError.at(f"{cause}; supply that one, with the same parameters", path)


def _built(header: _Header, problem: Problem, arrays: Arrays, path: FilePath) -> Model:
    if header.feature_names and len(header.feature_names) != header.n_features:
        raise ValueError("there must be a name for each feature")
    classes = _classes(header, problem, arrays)
    count, is_affine = 0 if classes is None else len(classes), _is_affine(problem)
    is_joint = problem.loss._purpose() == "multiclass"
    pairs = count * (count - 1) // 2 if is_affine and count and not is_joint else 1
    outputs = (count,) if is_joint else (pairs,) if pairs > 1 else ()
    bias = arrays.finite("bias", *([outputs] if is_affine else [(), (None,)]))
    record = _record(arrays, pairs)
    model = Model(
        problem=problem,
        alpha=arrays.get("alpha", "f", *_ONE_OR_TWO_AXES),
        bias=_unwrapped(bias),
        rho=_unwrapped(arrays.get("rho", "fi", (), (pairs,))),
        support=arrays.indices("support", len(record.y)),
        classes=classes,
        n_features=header.n_features,
        feature_names=header.feature_names,
        solver=header.solver,
        reason=header.reason,
        status=header.status,
        certificate=header.certificate,
        history=_history(arrays),
        _predictor=_predictor(arrays, problem, header.n_features, outputs),
        _record=record,
    )
    if header.preprocessing is None:
        return model
    return _prepared(model, header.preprocessing, arrays, path)


def _is_affine(problem: Problem) -> bool:
    return isinstance(problem.operator, Affine)


def _unwrapped(array: Array) -> Any:
    return array if array.ndim else float(array)


def _classes(header: _Header, problem: Problem, arrays: Arrays) -> Array | None:
    classes = None
    if header.classes is not None:
        classes = np.array(header.classes, object)
    elif "classes" in arrays:
        classes = arrays.get("classes", archive.PLAIN_KINDS, (None,))
    needed = problem.loss._purpose() in ("classification", "multiclass")
    if _is_affine(problem) and needed != (classes is not None):
        raise ValueError("classes go with a classification loss, and only with it")
    if classes is not None and len(classes) < 2:
        raise ValueError("there must be at least two classes")
    return classes


def _record(arrays: Arrays, pairs: int) -> Record:
    y = arrays.get("training/y", "fiu", (None,))
    has_groups = "training/group" in arrays
    return Record(
        y=y,
        weights=arrays.get("training/weights", "f", y.shape),
        group=arrays.get("training/group", "fiu", y.shape) if has_groups else None,
        decisions=arrays.get("training/decisions", "f", *_ONE_OR_TWO_AXES),
        lam=arrays.get("training/lam", "fi", (pairs,)),
        squared_norm=arrays.get("training/squared_norm", "f", (pairs,)),
    )


def _history(arrays: Arrays) -> Array:
    from fenchelsvm.fit.monitor import HISTORY

    history = np.zeros(arrays.get("history/step", "i", (None,)).shape, HISTORY)
    history["seconds"] = np.nan
    for name in _HISTORY:
        kind = HISTORY[name].kind
        history[name] = arrays.get(f"history/{name}", kind, history.shape)
    return history


def _predictor(
    arrays: Arrays, problem: Problem, width: int, outputs: tuple[int, ...]
) -> Predictor:
    if "w" in arrays:
        return Hyperplane(arrays.finite("w", (width, *outputs)))
    kernel = problem.operator.kernel
    if isinstance(kernel, Precomputed):
        vectors = arrays.indices("vectors", width)
    else:
        vectors = arrays.matrix("vectors", None, width)
    count = vectors.shape[0]
    if not outputs:
        return Expansion(kernel, vectors, arrays.finite("coefficients", (count,)))
    return Expansion(kernel, vectors, arrays.matrix("coefficients", count, *outputs))


def _prepared(
    model: Model, learnt: dict[str, Any], arrays: Arrays, path: FilePath
) -> PreparedModel:
    from fenchelsvm.io.preprocessing import Preprocessing

    if not isinstance(scaling := learnt.get("scaling"), dict):
        raise ValueError("the preprocessing has no scaling")
    vectors = {key: arrays.get(f"scaling/{key}", "if", (None,)) for key in _SCALING}
    whole = {**learnt, "scaling": scaling | vectors}
    return PreparedModel.of(model, Preprocessing.from_data(whole, path))
