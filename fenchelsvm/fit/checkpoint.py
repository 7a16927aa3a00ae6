"""Writing a long fit's multipliers now and then, and resuming from them.

A checkpoint is only a starting point: the certificate is computed as in any other
fit. The file is an uncompressed .npz archive; see docs/training/large-data.md.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Any
from zipfile import ZIP_STORED, ZipFile

import numpy as np
from scipy import sparse

from fenchelsvm.atomic import replacing
from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.stop import Progress, Stop
from fenchelsvm.fit.data import Data
from fenchelsvm.fit.defaults import with_defaults
from fenchelsvm.fit.training import FormKey, Run, Trainer
from fenchelsvm.kernels.cluster_rows import ClusterMatrix
from fenchelsvm.kernels.matrices import Array, Matrix
from fenchelsvm.model.kernels import Precomputed
from fenchelsvm.model.problem import Problem

VERSION = 1
FIELDS = "alpha", "offsets", "weights"
BLOCK_VALUES = 2**22
SAMPLE_ROWS = 8  # their kernel values tell apart kernels that are Python code


class Checkpoint:
    """The latest solution of each convex problem of one fit, and its file.

    `problem` and `data` are those to be fitted, with the unset values filled in.
    """

    def __init__(
        self, path: str | PathLike[str], seconds: float, problem: Problem, data: Data
    ) -> None:
        self.path, self.seconds, self.lock = Path(path), seconds, Lock()
        stored = _read(self.path) if self.path.exists() else None
        # In version 1 of problems, a value that is left out does not depend on data.
        digest = _problem_digest(problem._filled(), version=1)
        if stored and np.array_equal(stored.get("problem", ""), digest):
            problem = problem._filled()
        else:
            problem = with_defaults(problem, data)
            digest = _problem_digest(problem)
        self.problem, self.data = problem, data
        self.arrays: dict[str, Any] = {
            "version": np.array(VERSION),
            "problem": np.array(digest),
            "data": np.array(_data_digest(data, [_rows_digest(data.X)])),
            "kernel": _kernel_sample(problem, data),
        }
        if stored is not None:
            self.arrays = self._matching(stored, data)
        self.write()  # a path that cannot be written shows before any work is done

    def _matching(self, stored: dict[str, Array], data: Data) -> dict[str, Array]:
        own, remedy = self.arrays, "name another file, or delete it to start afresh"
        if not own.keys() <= stored.keys():
            raise ValueError(f"{self.path} is not a checkpoint of fenchelsvm; {remedy}")
        if not np.array_equal(stored["version"], VERSION):
            raise ValueError(
                f"the checkpoint {self.path} has the format version "
                f"{stored['version']}, and this release reads {VERSION}; upgrade "
                f"fenchelsvm, or {remedy}"
            )
        digest = str(stored["data"])
        if digest != own["data"] and digest != _digest_by_blocks(data):
            raise ValueError(f"the checkpoint {self.path} is of other data; {remedy}")
        sample = stored["kernel"]
        same_kernel = sample.shape == own["kernel"].shape and np.allclose(
            sample, own["kernel"], rtol=1e-6, atol=1e-9 * np.abs(sample).max(initial=0)
        )
        if not (same_kernel and np.array_equal(stored["problem"], own["problem"])):
            raise ValueError(
                f"the checkpoint {self.path} is of another problem; {remedy}"
            )
        return {**stored, "data": own["data"]}

    def solution(self, key: FormKey, size: int) -> Solution | None:
        alpha, offsets, weights = (
            self.arrays.get(_entry(key, name)) for name in FIELDS
        )
        if alpha is None or alpha.shape != (size,) or not np.isfinite(alpha).all():
            return None
        return Solution(alpha, offsets, weights)

    def note(self, key: FormKey, solution: Solution) -> None:
        with self.lock:
            for name in FIELDS:
                self.arrays.pop(_entry(key, name), None)
                if (values := getattr(solution, name)) is not None:
                    self.arrays[_entry(key, name)] = np.array(values, np.float64)

    @property
    def is_due(self) -> bool:
        return monotonic() - self.written >= self.seconds

    def write(self) -> None:
        with self.lock, replacing(self.path) as stream:
            np.savez(stream, **self.arrays)
            self.written = monotonic()


@dataclass(frozen=True, eq=False)
class CheckpointTrainer(Trainer):
    checkpoint: Checkpoint
    begun: set[FormKey] = field(default_factory=set)

    def run_solver(
        self, key: FormKey, form: DualForm, stop: Stop, start: Solution | None
    ) -> Solution:
        run = partial(super().run_solver, key, form)
        return self.resumed(key, len(form), run, stop, start)

    def has_begun(self, key: FormKey) -> bool:
        return _entry(key, "alpha") in self.checkpoint.arrays

    def resumed(
        self, key: FormKey, size: int, run: Run, stop: Stop, start: Solution | None
    ) -> Solution:
        """Start from the checkpoint, and keep it up to date."""
        checkpoint = self.checkpoint
        if key not in self.begun:
            start = checkpoint.solution(key, size) or start
            self.begun.add(key)
        latest: list[Progress] = []

        def watch(seen: Progress) -> bool:
            latest[:] = [seen]
            if checkpoint.is_due:
                checkpoint.note(key, seen.solution())
                checkpoint.write()
            return bool(stop.watch and stop.watch(seen))

        try:
            found = run(replace(stop, watch=watch), start)
        except KeyboardInterrupt:
            for seen in latest:
                checkpoint.note(key, seen.solution())
            raise
        checkpoint.note(key, found)
        return found


def _entry(key: FormKey, name: str) -> str:
    return "{}-{}-{}.{}".format(*key, name)


def _read(path: Path) -> dict[str, Array]:
    with path.open("rb") as stream:
        try:
            with ZipFile(stream) as listing:
                if any(each.compress_type != ZIP_STORED for each in listing.infolist()):
                    raise ValueError("it is compressed")
                if name := listing.testzip():
                    raise ValueError(f"the checksum of {name} is wrong")
            stream.seek(0)
            with np.load(stream, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except Exception as error:  # zipfile and numpy raise a dozen kinds on bad bytes
            raise ValueError(
                f"{path} is damaged, or is not a checkpoint of fenchelsvm ({error}); "
                "name another file, or delete it to start afresh"
            ) from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _problem_digest(problem: Problem, **changes: Any) -> str:
    return _digest(json.dumps(problem._as_data() | changes).encode())


def _data_digest(data: Data, of_rows: list[str]) -> str:
    parts = [*of_rows]
    for values in data.rows, data.y, data.weights, data.group:
        parts.append(
            _digest(np.asarray([] if values is None else values, "<f8").tobytes())
        )
    for _, given in sorted(data.inputs.items()):
        is_sparse = sparse.issparse(given)
        parts.append(_rows_digest(given) if is_sparse else _digest(given.tobytes()))
    return _digest(" ".join([*parts, str(data.X.shape[1])]).encode())


def _digest_by_blocks(data: Data) -> str | None:
    """What older files hold of data on a cluster. It depends on the blocks."""
    if not isinstance(X := data.X, ClusterMatrix):
        return None
    futures = [X.submit(_rows_digest, k) for k in range(len(X.blocks))]
    return _data_digest(data, X.client.gather(futures))


def _rows_digest(X: Matrix) -> str:
    """The same for every layout of the same values, here or on a cluster."""
    digests = [hashlib.sha256() for _ in range(3)]
    step = max(1, BLOCK_VALUES * X.shape[0] // max(X.size, 1))
    for top in range(0, X.shape[0], step):
        rows = np.arange(top, min(top + step, X.shape[0]))
        block = sparse.csr_array(X[rows], dtype=np.float64, copy=True)
        block.eliminate_zeros()
        pieces = np.diff(block.indptr), block.indices, block.data
        for digest, piece in zip(digests, pieces, strict=True):
            digest.update(piece.astype("<f8"))
    return "".join(digest.hexdigest() for digest in digests)


def _kernel_sample(problem: Problem, data: Data) -> Array:
    """Of the first function that is taken on the training rows."""
    kernels = (s.kernel for s in problem.primal.spaces if s.is_on_training_rows)
    if (kernel := next(kernels, None)) is None or isinstance(kernel, Precomputed):
        return np.zeros((0, 0))
    return np.asarray(kernel(data.X[data.rows[:SAMPLE_ROWS]]), np.float64)
