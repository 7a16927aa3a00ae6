"""The test of a kernel that may not be positive semidefinite."""

import warnings

import numpy as np

from fenchelsvm.kernels.points import Gram
from fenchelsvm.model.kernels import Kernel

CHECKED_ROWS = 1500  # a given kernel is checked on this many rows
KERNEL_ROUNDING = 1e-6  # it may have been computed in float32


def is_convex(kernel: Kernel, points: Gram) -> bool:
    """Whether the kernel is positive semidefinite. One that the user gave is tested."""
    known = kernel._is_semidefinite()
    if known is not None:
        return known
    some = points.take(
        np.sort(np.random.default_rng(0).permutation(len(points))[:CHECKED_ROWS])
    )
    K = some.block(some)
    rounding = KERNEL_ROUNDING * np.abs(K).max()
    if np.abs(K - K.T).max() > 10 * rounding:
        raise ValueError(
            "the kernel matrix is not symmetric, so it is no kernel; if it is a "
            "similarity that was normalised by rows, use (K + K.T) / 2"
        )
    try:
        np.linalg.cholesky(K + (rounding * len(K) ** 0.5 + 1e-300) * np.eye(len(K)))
    except np.linalg.LinAlgError:
        warnings.warn(
            "the kernel matrix is not positive semidefinite: it has a negative "
            "eigenvalue. The problem is not convex, and the fit finds a stationary "
            "point at best. If it holds distances, pass exp(-gamma * D**2) instead",
            stacklevel=2,
        )
        return False
    return True
