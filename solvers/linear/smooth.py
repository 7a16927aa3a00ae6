"""Smooth losses on the rows of a form: their slopes, curvature and a line search."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.multiclass import BalancedTerms, EntropyTerms
from fenchelsvm.duality.scalar import ScalarTerms
from fenchelsvm.duality.smooth_terms import SmoothTerms
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array


@dataclass(frozen=True, eq=False)
class SmoothLosses:
    """On each row, the Hessian is diag(curvature) − shared·sharedᵀ over the outputs."""

    form: DualForm
    proximal: tuple[Array, Array] | None = None
    """The centre and the weights of a term on α that rounds the losses' kinks."""
    _last: list[Any] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, form: DualForm) -> SmoothLosses | None:
        """None if a loss has a kink or a constraint, or couples its rows."""
        terms = form.terms
        known = all(isinstance(p, ScalarTerms | EntropyTerms) for p in terms.summands)
        suits = known and terms.is_smooth and not terms.has_constraints
        return cls(form) if suits else None

    @cached_property
    def _zero(self) -> Array:
        return np.zeros(len(self.form))

    def respond(self, t: Array) -> tuple[Array, GeneralizedHessian]:
        """α, which is minus the slopes, and the curvature. Checks repeat the last t."""
        if not (self._last and t[0] == self._last[0][0] and (t == self._last[0]).all()):
            self._last[:] = t, self._response(t)
        return self._last[1]

    @cached_property
    def scalar(self) -> SmoothTerms | None:
        terms = self.form.terms
        return SmoothTerms(terms) if isinstance(terms, ScalarTerms) else None

    def _response(self, t: Array) -> tuple[Array, GeneralizedHessian]:
        if self.proximal:
            return self.form.terms.respond(t, *self.proximal)
        if not (self.scalar and self.scalar.count):
            return self.form.terms.respond(t, self._zero, self._zero)
        alpha, curvature = np.empty(len(t)), np.empty(len(t))
        self.scalar.respond(np.ascontiguousarray(t), alpha, curvature)
        return alpha, GeneralizedHessian(curvature)

    @cached_property
    def typical(self) -> Array:
        """The curvature of each term, if its slope changed over one unit."""
        own = self.form.terms.magnitudes(self.form.scale) / self.form.scale
        return np.minimum(own, 1 / self.proximal[1]) if self.proximal else own

    def curvatures(self, H: GeneralizedHessian, damping: float) -> Array:
        """Rows × outputs, and at least `damping` times the typical curvature."""
        least = damping * self.typical
        return np.maximum(H.diagonal, least).reshape(-1, self.form.outputs)

    @cached_property
    def _is_coupled(self) -> Array:
        parts = self.form.terms.summands
        kinds = [np.full(len(part), isinstance(part, BalancedTerms)) for part in parts]
        return np.concatenate(kinds)[:: self.form.outputs, None]

    def shared(self, curvature: Array) -> Array | None:
        if self.form.outputs == 1 or not self._is_coupled.any():
            return None
        return curvature * (
            self._is_coupled / np.sqrt(np.einsum("ik->i", curvature)[:, None] + 1e-300)
        )

    @cached_property
    def is_quadratic(self) -> bool:
        terms = self.form.terms
        if not isinstance(terms, ScalarTerms) or terms.is_curved or self.proximal:
            return False
        return bool(
            np.isinf(terms.lower).all() and np.isinf(terms.table[:, 0, 1]).all()
        )
