"""The conjugates of norms: α lies in a ball of the dual norm."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fenchelsvm.duality.blocks import orthogonal_to
from fenchelsvm.duality.proximal import ON_BOUNDARY, BlockTerms
from fenchelsvm.duality.table import EPS
from fenchelsvm.duality.terms import GeneralizedHessian, ImplicitHessian
from fenchelsvm.kernels.jit import helper, jit
from fenchelsvm.kernels.matrices import Array


def dual_exponent(p: float) -> float:
    return math.inf if p == 1 else 1.0 if p == math.inf else p / (p - 1)


def row_norms(rows: Array, p: float) -> Array:
    """Safe from overflow for any p."""
    largest = np.abs(rows).max(axis=1)
    unit = np.where((largest > 0) & (largest < np.inf), largest, 1.0)
    return unit * np.linalg.norm(rows / unit[:, None], p, axis=1)


class PNormTerms(BlockTerms):
    """f = ι[‖α_b‖_e ≤ radii_b], for the loss Σ radii_b·‖t_b‖_p with 1/p + 1/e = 1.

    α is a flattened matrix with a row of `width` entries for each block, and p > 1.
    """

    def __init__(self, radii: Array, width: int, p: float) -> None:
        super().__init__(np.arange(len(radii)).repeat(width))
        self.radii, self.outputs, self.p = np.array(radii, np.float64), width, p
        self.e = dual_exponent(p)

    def is_pointwise(self, outputs: int) -> bool:
        return outputs == self.outputs

    def magnitudes(self, reach: float) -> Array:
        return self.radii[self.blocks] / self.outputs ** (1 / self.e)

    def losses(self, t: Array, slack: float) -> Array:
        return self.shared(self.radii * row_norms(t.reshape(-1, self.outputs), self.p))

    def project(self, alpha: Array) -> Array:
        excess = row_norms(alpha.reshape(-1, self.outputs), self.e) / self.radii
        return alpha / np.where(excess > 1 + ON_BOUNDARY, excess, 1.0)[self.blocks]

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        alpha, curvature, normal = np.zeros((3, len(self)))
        arrays = q * centre - t, np.array(q), alpha, curvature, normal
        rows = (each.reshape(-1, self.outputs) for each in arrays)
        _fill(self.radii, float(self.e), *rows)
        return alpha, orthogonal_to(normal, curvature, self.blocks)


@helper
def _shrunk(pull: float, stiffness: float, nu: float, e: float) -> tuple[float, float]:
    """The x ≥ 0 with stiffness·x + ν·x^(e−1) = pull, and its derivative by the pull.

    The logarithm of the left side is convex in log x, so Newton steps there descend.
    """
    if e == 1:
        return ((pull - nu) / stiffness, 1 / stiffness) if pull > nu else (0.0, 0.0)
    if e == 2 or (pull == 0 and e > 2):
        slope = stiffness + nu * (e == 2)
        return pull / slope, 1 / slope
    x = min(pull / stiffness, (pull / nu) ** (1 / (e - 1)))
    if not x > 1e-150:
        return 0.0, 0.0
    slope = 1.0
    for _ in range(100):
        own, power = stiffness * x, nu * x ** (e - 1)
        slope = own + (e - 1) * power
        step = math.log((own + power) / pull) * (own + power) / slope
        x *= math.exp(-step)
        if step < 1e-9:
            break
    return x, x / slope


@jit
def _fill(
    radii: Any, e: float, pull: Any, q: Any, alpha: Any, curvature: Any, normal: Any
) -> None:
    """Newton steps in a bracket on the multiplier ν of the ball, for x = |α|/radius."""
    width = pull.shape[1]
    for b in range(len(radii)):
        radius, total, low, high = radii[b], 0.0, 0.0, 0.0
        for j in range(width):
            alpha[b, j], curvature[b, j] = pull[b, j] / q[b, j], 1 / q[b, j]
            total += (abs(alpha[b, j]) / radius) ** e
            high += abs(pull[b, j])
            low = max(low, abs(pull[b, j]) - q[b, j] * radius)
        if total <= 1:
            continue
        nu, norm = max(low, 1e-20 * high), 1.0
        for _ in range(200):
            total, slope = 0.0, 0.0
            for j in range(width):
                x, rate = _shrunk(abs(pull[b, j]), q[b, j] * radius, nu, e)
                along = x ** (e - 1) if x > 0 else 0.0
                alpha[b, j], curvature[b, j], normal[b, j] = x, rate * radius, along
                total, slope = total + along * x, slope + along * along * rate
            norm = total ** (1 / e)
            low, high = (nu, high) if norm > 1 else (low, nu)
            new = nu + (norm - 1) * total / slope / (norm if e == 1 else 1.0)
            if abs(norm - 1) <= 4 * EPS or abs(new - nu) <= 2 * EPS * nu:
                break
            nu = new if low < new < high else 0.5 * (low + high)
            if not low < nu < high:
                break
        if not norm > 0:  # q is so small that ν has no digit left for x
            largest = np.argmax(np.abs(pull[b]))
            alpha[b, largest], norm = 1.0, 1.0
        used = np.count_nonzero(curvature[b])
        for j in range(width):
            alpha[b, j] = math.copysign(alpha[b, j] * radius / norm, pull[b, j])
            normal[b, j] = math.copysign(normal[b, j], pull[b, j])
            curvature[b, j] *= used > 1


class NuclearTerms(BlockTerms):
    """f = ι[‖α‖₂ ≤ radius] for one matrix α, whose loss is radius times ‖t‖_*.

    The proximal map clips the singular values. Its derivative is diagonal in the
    symmetric and the skew parts of Uᵀ·Δ·V (Candès, Sing-Long and Trzasko, 2013).
    """

    def __init__(self, radius: float, shape: tuple[int, ...]) -> None:
        super().__init__(np.zeros(math.prod(shape), np.intp))
        self.radius, self.shape = radius, shape

    def magnitudes(self, reach: float) -> Array:
        return np.full(len(self), self.radius / math.sqrt(max(self.shape)))

    def losses(self, t: Array, slack: float) -> Array:
        is_finite = np.isfinite(t).all()
        norm = np.linalg.norm(t.reshape(self.shape), "nuc") if is_finite else np.inf
        return np.full(len(self), self.radius * norm / len(self))

    def project(self, alpha: Array) -> Array:
        U, s, Vt = self._decomposed(alpha)
        if s[0] <= self.radius * (1 + ON_BOUNDARY):
            return alpha.copy()
        return ((U * np.minimum(s, self.radius)) @ Vt).ravel()

    def _decomposed(self, flat: Array) -> Any:
        finite = flat if np.isfinite(flat).all() else np.zeros(len(flat))
        return np.linalg.svd(finite.reshape(self.shape), full_matrices=False)

    def respond(
        self, t: Array, centre: Array, q: Array
    ) -> tuple[Array, GeneralizedHessian]:
        [even] = self.evened(q)
        free, curvature = centre - t / even, np.full(len(self), 1 / even)
        U, s, Vt = self._decomposed(free)
        if s[0] <= self.radius:
            return free, GeneralizedHessian(curvature)
        clipped = np.minimum(s, self.radius)
        return ((U * clipped) @ Vt).ravel(), _Spectral(curvature, U, s, clipped, Vt)


class _Spectral(ImplicitHessian):
    """Its mixing is the square root of the derivative of s ↦ `clipped` on matrices."""

    def __init__(self, curvature: Array, U: Array, s: Array, clipped: Array, Vt: Array):
        super().__init__(curvature)
        self.U, self.Vt, inside = U, Vt, clipped == s
        both = inside & inside[:, None]
        with np.errstate(all="ignore"):
            apart = (clipped - clipped[:, None]) / (s - s[:, None])
            summed = (clipped + clipped[:, None]) / (s + s[:, None])
            self.beyond = np.sqrt(np.where(inside, 1.0, clipped / s))
        symmetric = np.sqrt(np.where(inside != inside[:, None], apart, both))
        skew = np.sqrt(np.where(both, 1.0, summed))
        self.same, self.crossed = (symmetric + skew) / 2, (symmetric - skew) / 2

    @property
    def entries(self) -> Array:
        """A bound on the diagonal of H."""
        return self.diagonal

    def gather(self, on_index: Array) -> Array:
        U, Vt = self.U, self.Vt
        given = on_index.T.reshape(-1, len(U), Vt.shape[1])
        core = U.T @ given @ Vt.T
        out = U @ (self.same * core + self.crossed * core.swapaxes(1, 2)) @ Vt
        if len(U) > Vt.shape[1]:
            out += (given @ Vt.T - U @ core) * self.beyond @ Vt
        elif len(U) < Vt.shape[1]:
            out += U * self.beyond @ (U.T @ given - core @ Vt)
        return out.reshape(on_index.T.shape).T * self.root[0]

    def spread(self, x: Array) -> Array:
        return self.gather(x)
