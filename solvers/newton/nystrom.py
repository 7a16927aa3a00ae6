"""The Nyström preconditioner: the system of a Newton step with a kernel of low rank.

I + BᵀQB/λ ≈ D + BᵀFᵀFB,   with a diagonal D for what F misses
"""

from __future__ import annotations

import numpy as np

from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.newton.low_rank import LowRank
from fenchelsvm.solvers.newton.system import CurvedSystem

LEAST_OVERLAP = 0.4  # of the curvature for which landmarks were drawn, with today's
SIMILAR, SAME = 1.0, 1e-2  # changes in the logarithm of a curvature
ROUNDS = 6  # in which the landmarks are drawn


class Landmarks(LowRank):
    """Of a given rank, on the rows of a system and for its stiffness."""

    def __init__(self, system: CurvedSystem, rank: int, deadline: float) -> None:
        super().__init__(system.form, system.points, system.rows, rank, deadline)
        self.asked, self.shares = rank, _shares(system)
        for goal in np.unique(np.linspace(0, rank, ROUNDS + 1).astype(int))[1:]:
            if not self.extend(self.shares, int(goal) - self.rank):
                break

    def suits(self, system: CurvedSystem, rank: int) -> bool:
        """Whether the landmarks still lie where the curvature does."""
        return bool(
            rank < 1.5 * self.asked
            and system.points.dtype == self.points.dtype
            and np.array_equal(system.rows, self.rows)
            and np.minimum(_shares(system), self.shares).sum() > LEAST_OVERLAP
        )


class Nystrom:
    """The system's inverse with a `LowRank` kernel, and a diagonal for the rest.

    By Woodbury's identity that leaves the Newton step of a linear model, whose order
    does not grow with the rows.
    """

    def __init__(self, system: CurvedSystem, kernel: LowRank) -> None:
        self.system, self.kernel, outputs = system, kernel, system.outputs
        soft = 1 / (1 + system.stiffness * kernel.missed / min(outputs, 2))
        self.soft = soft[system.H.index // outputs]
        self.rescaling: Array | float = 1.0
        H, factors = system.H, soft.repeat(outputs)
        if outputs == 1:  # what couples points is left to the iterations
            H = GeneralizedHessian(H.entries)
        self.inverse = kernel.inverse(kernel.normal(lambda t: H.times(factors * t)))

    def adapts_to(self, system: CurvedSystem) -> bool:
        """Serve a system on the same rows instead, if its curvature is much the same.

        With B = B₀D its matrix is D(D⁻² + B₀ᵀQB₀/λ)D, which is near to D times ours
        times D. Coupled entries may not change at all, beyond `SAME`.
        """
        old, new = self.system.H, system.H
        if not np.array_equal(old.index, new.index):
            return False
        self.rescaling = old.root / new.root
        changes = 2 * np.abs(np.log(self.rescaling))
        is_smooth = system.form.terms.is_smooth
        return is_smooth and changes.max() < (SIMILAR if new.is_diagonal else SAME)

    def __call__(self, residual: Array) -> Array:
        system, residual = self.system, residual * self.rescaling
        pull = self.kernel.adjoint(system.spread(self.soft * residual))
        fitted = self.kernel.forward(self.inverse(pull))
        return self.rescaling * self.soft * (residual - system.gather(fitted))


def _shares(system: CurvedSystem) -> Array:
    return system.stiffness / (system.stiffness.sum() + 1e-300)
