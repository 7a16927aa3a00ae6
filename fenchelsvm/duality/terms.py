"""The functions f_j of the dual form, as solvers see them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fenchelsvm.kernels.matrices import Array, Index


@dataclass(frozen=True, eq=False)
class GeneralizedHessian:
    """H = BBᵀ, the derivative of −α with respect to the decisions.

    B = mixing·diag(√diagonal) lives on the entries where `diagonal` is not zero.
    `mixing` is a square sparse matrix on those entries, or None for the identity.
    """

    diagonal: Array
    mixing: Any = None

    @cached_property
    def index(self) -> Index:
        return np.flatnonzero(self.diagonal != 0)  # ten times as fast as on floats

    @cached_property
    def root(self) -> Array:
        return np.sqrt(self.diagonal[self.index])

    def gather(self, on_index: Array) -> Array:
        """Bᵀ·t, given the rows `index` of a vector or matrix t."""
        mixed = on_index if self.mixing is None else self.mixing.T @ on_index
        return (mixed.T * self.root).T

    def spread(self, x: Array) -> Array:
        """B·x on all entries."""
        out, scaled = np.zeros(len(self.diagonal)), self.root * x
        out[self.index] = scaled if self.mixing is None else self.mixing @ scaled
        return out

    def times(self, t: Array) -> Array:
        if self.mixing is None:
            return self.diagonal * t
        return self.spread(self.gather(t[self.index]))

    @cached_property
    def entries(self) -> Array:
        """The diagonal of H."""
        if self.mixing is None:
            return self.diagonal
        entries = np.zeros(len(self.diagonal))
        entries[self.index] = self.mixing.power(2) @ self.diagonal[self.index]
        return entries

    @property
    def is_diagonal(self) -> bool:
        return self.mixing is None


@dataclass(frozen=True, eq=False, init=False)
class ImplicitHessian(GeneralizedHessian):
    """One that is known by its products. `mixing` is formed only if it is read."""

    def __init__(self, diagonal: Array) -> None:
        vars(self).update(diagonal=diagonal)

    @cached_property  # type: ignore[misc]
    def mixing(self) -> Any:
        return sparse.csr_array(self.gather(np.eye(len(self.index))).T / self.root)

    def times(self, t: Array) -> Array:
        return self.spread(self.gather(t[self.index]))

    @property
    def is_diagonal(self) -> bool:
        return False


class BlockDiagonal(ImplicitHessian):
    """Several Hessians, one after the other."""

    def __init__(self, parts: Sequence[GeneralizedHessian]) -> None:
        super().__init__(np.concatenate([H.diagonal for H in parts]))
        self.parts = parts

    def _split(self, on_index: Array) -> Iterator[tuple[GeneralizedHessian, Array]]:
        cuts = np.cumsum([len(H.index) for H in self.parts[:-1]])
        return zip(self.parts, np.split(on_index, cuts), strict=True)

    @cached_property
    def mixing(self) -> Any:
        blocks = [
            sparse.eye_array(len(H.index)) if H.is_diagonal else H.mixing
            for H in self.parts
        ]
        return sparse.block_diag(blocks, format="csr")

    @cached_property
    def entries(self) -> Array:
        return np.concatenate([H.entries for H in self.parts])

    def gather(self, on_index: Array) -> Array:
        return np.concatenate([H.gather(own) for H, own in self._split(on_index)])

    def spread(self, x: Array) -> Array:
        return np.concatenate([H.spread(own) for H, own in self._split(x)])


class DualFunction(ABC):
    """A convex function f of a flat vector α, with f(α) = L*(−α) for a loss L."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def values(self, alpha: Array) -> Array:
        """Numbers, one for each entry, that sum to f(α); +∞ outside the domain."""

    @abstractmethod
    def distances(self, alpha: Array, t: Array) -> Array:
        """How far each decision is from −∂f(α)."""

    @abstractmethod
    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        """The α that minimises α·t + f(α) + Σ q·(α − centre)²/2, and its derivative.

        Terms that couple entries may expect q to be equal on them.
        """

    @abstractmethod
    def project(self, alpha: Array) -> Array:
        """A nearby point of the domain. Points of the domain are left as they are."""

    @abstractmethod
    def magnitudes(self, reach: float) -> Array:
        """The size of each α when decisions are off by `reach`; 0 for a constraint."""

    @property
    @abstractmethod
    def is_smooth(self) -> bool:
        """Whether the loss is differentiable."""

    @property
    def summands(self) -> Sequence[DualFunction]:
        """The functions of which this is the separable sum."""
        return [self]

    def is_pointwise(self, outputs: int) -> bool:
        """Whether it couples no entries but the `outputs` of one point."""
        return False

    @property
    def has_constraints(self) -> bool:
        """Whether the loss is infinite at some decisions."""
        return False

    @cached_property
    def decision_range(self) -> tuple[Array, Array]:
        """The least and the greatest value that each decision may take."""
        return np.full(len(self), -np.inf), np.full(len(self), np.inf)

    def misses(self, t: Array) -> Array:
        """How far each decision is from meeting its constraints."""
        return np.abs(np.clip(t, *self.decision_range) - t)

    def snap(self, alpha: Array, t: Array) -> Array:
        """t, with exact values wherever α pins the decision to one number."""
        return t

    def recession(self, direction: Array) -> tuple[Array, float]:
        """The part of a direction along which f grows only linearly, and that slope."""
        return np.zeros(len(self)), 0.0


class SeparableSum(DualFunction):
    """Terms of different kinds, one after the other."""

    def __init__(self, parts: Sequence[DualFunction]) -> None:
        self.parts = parts
        self._ends = np.cumsum([len(part) for part in parts])

    def __len__(self) -> int:
        return int(self._ends[-1])

    @property
    def summands(self) -> Sequence[DualFunction]:
        return [each for part in self.parts for each in part.summands]

    def is_pointwise(self, outputs: int) -> bool:
        return all(part.is_pointwise(outputs) for part in self.parts)

    def _each(self, method: str, *arrays: Array) -> Iterator[Any]:
        for part, end in zip(self.parts, self._ends, strict=True):
            yield getattr(part, method)(*(a[end - len(part) : end] for a in arrays))

    def values(self, alpha: Array) -> Array:
        return np.concatenate([*self._each("values", alpha)])

    def distances(self, alpha: Array, t: Array) -> Array:
        return np.concatenate([*self._each("distances", alpha, t)])

    def project(self, alpha: Array) -> Array:
        return np.concatenate([*self._each("project", alpha)])

    def snap(self, alpha: Array, t: Array) -> Array:
        return np.concatenate([*self._each("snap", alpha, t)])

    def misses(self, t: Array) -> Array:
        return np.concatenate([*self._each("misses", t)])

    @cached_property
    def decision_range(self) -> tuple[Array, Array]:
        low, high = np.hstack([part.decision_range for part in self.parts])
        return low, high

    def magnitudes(self, reach: float) -> Array:
        return np.concatenate([part.magnitudes(reach) for part in self.parts])

    @property
    def is_smooth(self) -> bool:
        return all(part.is_smooth for part in self.parts)

    @property
    def has_constraints(self) -> bool:
        return any(part.has_constraints for part in self.parts)

    def recession(self, direction: Array) -> tuple[Array, float]:
        rays, slopes = zip(*self._each("recession", direction), strict=True)
        return np.concatenate(rays), sum(slopes)

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        alphas, curvatures = zip(*self._each("respond", t, centre, q), strict=True)
        H: GeneralizedHessian = BlockDiagonal(curvatures)
        if all(each.is_diagonal for each in curvatures):
            H = GeneralizedHessian(H.diagonal)
        return np.concatenate(alphas), H
