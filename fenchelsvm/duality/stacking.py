"""The feature vectors of the form's rows: Q = Σₘ (λ/λₘ)·AₘKₘAₘᵀ.

With one function these are the kernel's own points, so nothing is lost in speed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.combined import SumPoints
from fenchelsvm.kernels.extended import WithCoordinates, WithOrigin
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.mapped import mapped
from fenchelsvm.kernels.matrices import Array, Matrix, as_matrix, dense
from fenchelsvm.kernels.matrix_features import MatrixFeatures
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.stacked import with_channels
from fenchelsvm.model.affine import LinearMap
from fenchelsvm.model.binding import COORDINATES

DENSE_FROM = 0.3  # the share of non-zeros from which a matrix is stored in full

Maps = dict[Any, LinearMap]


@dataclass(frozen=True, eq=False)
class Weights:
    """The weights w of one function, as the form sees them.

    `points` are those of its space, in which each of its sites has a first row in
    `starts`. It has `channels` outputs, unless the form itself has several.
    """

    key: int
    points: Gram
    starts: tuple[int, ...]
    channels: int
    ridge: float

    @property
    def size(self) -> int:
        assert isinstance(self.points, Features)
        return self.points.width * self.channels

    def on_points(self, maps: Maps) -> LinearMap | None:
        """The map of its values on all sites, with a column for each output of each."""
        total, columns = None, len(self.points) * self.channels
        for site, start in enumerate(self.starts):
            if (each := maps.get((self.key, site))) is not None:
                each = each.placed(start * self.channels, columns)
                total = each if total is None else total + each
        return total

    def on_coordinates(self, maps: Maps) -> LinearMap | None:
        return maps.get((self.key, COORDINATES))

    def explicit(self, maps: Maps, rows: int) -> Matrix:
        """The matrix that takes explicit weights to these rows' decisions."""
        A, W = self.on_points(maps), self.on_coordinates(maps)
        found = sparse.csr_array((rows, self.size)) if W is None else W.csr()
        if A is None:
            return found
        assert isinstance(self.points, Features)
        F = self.points.rows(np.arange(len(self.points)))
        if self.channels > 1:
            F = sparse.kron(sparse.csr_array(F), sparse.eye_array(self.channels), "csr")
        return A.csr() @ F + found


def is_on_coordinates(maps: Maps) -> bool:
    """Whether each row is one coordinate of one function's w."""
    sites = [(key[1], each) for key, each in maps.items() if isinstance(key, tuple)]
    return len(sites) == len(maps) == 1 and (
        sites[0][0] == COORDINATES and sites[0][1].is_selection
    )


def stacked_points(
    functions: Sequence[Weights], blocks: Sequence[tuple[int, Maps]], lam: float
) -> Gram:
    """`blocks` are runs of rows, each with its length and its maps."""
    stretch = {f.key: math.sqrt(lam / f.ridge) if lam else 1.0 for f in functions}
    if all(isinstance(f.points, Features) for f in functions):
        return _features(functions, blocks, stretch)
    parts: list[Gram] = []
    functions = [f for f in functions if stretch[f.key]]  # a kernel may have no weight
    explicit = [f for f in functions if isinstance(f.points, Features)]
    kernels = [f for f in functions if not isinstance(f.points, Features)]
    for points in {id(f.points): f.points for f in kernels}.values():
        sharing = [f for f in kernels if f.points is points]
        parts.append(_kernel_points(sharing, blocks, stretch))
    if explicit:
        parts.append(MatrixFeatures(_matrix(explicit, blocks, stretch)))
    return parts[0] if len(parts) == 1 else SumPoints(parts)


def on_points(f: Weights, blocks: Sequence[tuple[int, Maps]]) -> LinearMap:
    columns = len(f.points) * f.channels
    return LinearMap.stacked([(n, f.on_points(maps)) for n, maps in blocks], columns)


def _kernel_points(
    sharing: Sequence[Weights], blocks: Sequence[tuple[int, Maps]], stretch: Any
) -> Gram:
    first = sharing[0]
    is_plain = len(sharing) == first.channels == 1 and stretch[first.key] == 1
    if is_plain and (A := on_points(first, blocks)).is_selection:
        return mapped(first.points, A.index)
    maps = [(stretch[f.key] * on_points(f, blocks).csr(), f.channels) for f in sharing]
    return with_channels(first.points, maps)


def _features(
    functions: Sequence[Weights], blocks: Sequence[tuple[int, Maps]], stretch: Any
) -> Features:
    """Rows on single coordinates come last, and stay apart for the solvers to see."""
    head = list(blocks)
    coordinates: list[Array] = []
    ends = np.cumsum([0, *(f.size for f in functions)])
    firsts = {f.key: first for f, first in zip(functions, ends, strict=False)}
    while len(head) > 1 and is_on_coordinates(head[-1][1]):
        [((key, _), each)] = head[-1][1].items()
        if stretch.get(key) != 1:
            break
        coordinates.insert(0, firsts[key] + each.places)
        head.pop()
    features: Any
    f = functions[0] if len(functions) == 1 else None
    if f and f.channels == 1 and not any(f.on_coordinates(maps) for _, maps in head):
        idle = 0
        while len(head) > 1 and f.on_points(head[-1][1]) is None:
            idle += head.pop()[0]
        A = on_points(f, head)
        features = mapped(f.points, A.index if A.is_selection else A.csr())
        features = WithOrigin(features, idle) if idle else features
    else:
        features = MatrixFeatures(_matrix(functions, head, stretch))
    if not coordinates:
        return features
    return WithCoordinates(features, np.concatenate(coordinates))


def _matrix(
    functions: Sequence[Weights], blocks: Sequence[tuple[int, Maps]], stretch: Any
) -> Matrix:
    if not functions:
        return np.zeros((sum(count for count, _ in blocks), 1))
    cells = [
        [stretch[f.key] * f.explicit(maps, count) for f in functions]
        for count, maps in blocks
    ]
    entries = sum(count for count, _ in blocks) * sum(f.size for f in functions)
    if sum(cell.size for row in cells for cell in row) >= DENSE_FROM * entries:
        return np.block([[dense(cell) for cell in row] for row in cells])
    rows = [[sparse.csr_array(cell) for cell in row] for row in cells]
    return as_matrix(sparse.block_array(rows, format="csr"))


def expansion(f: Weights, blocks: Sequence[tuple[int, Maps]], alpha: Array) -> Array:
    """Aᵀα: the multiple of each point's feature vector in λw, for each output."""
    blocks = list(blocks)
    while len(blocks) > 1 and f.on_points(blocks[-1][1]) is None:
        alpha = alpha[: len(alpha) - blocks.pop()[0]]
    A = on_points(f, blocks)
    sums = A.adjoint(alpha) if alpha.ndim == 1 else A.csr().T @ alpha
    return sums.reshape(len(f.points), -1)
