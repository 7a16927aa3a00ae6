"""The test of a kernel that may not be positive semidefinite."""

import warnings

import numpy as np

from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.model.kernels import Kernel

CHECKED_ROWS = 1500  # a given kernel is checked on this many rows
BAND = 64  # rows that are compared with their columns at a time
TINY = 1e-14  # is added to all values, since subnormal ones are very slow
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
    K /= max(K.max(), -K.min()) or 1.0
    tops = range(0, len(K), BAND)
    bands = (K[top : top + BAND, top:] - K[top:, top : top + BAND].T for top in tops)
    if any(np.abs(band).max() > 10 * KERNEL_ROUNDING for band in bands):
        raise ValueError(
            "the kernel matrix is not symmetric, so it is no kernel; if it is a "
            "similarity that was normalised by rows, use (K + K.T) / 2"
        )
    if not (_is_definite(K, np.float32) or _is_definite(K, np.float64)):
        warnings.warn(
            "the kernel matrix is not positive semidefinite: it has a negative "
            "eigenvalue. The problem is not convex, and the fit finds a stationary "
            "point at best. If it holds distances, pass exp(-gamma * D**2) instead",
            stacklevel=2,
        )
        return False
    return True


def _is_definite(K: Array, dtype: type) -> bool:
    """After a shift by its rounding. float32 is quicker, but may fail by its own."""
    from scipy.linalg import get_lapack_funcs

    shifted = np.add(K, TINY, out=np.empty(K.shape, dtype), casting="same_kind")
    shifted.flat[:: len(K) + 1] += KERNEL_ROUNDING * len(K) ** 0.5
    factor = get_lapack_funcs("potrf", dtype=dtype)
    with blas_for(len(K) ** 3):
        return bool(
            factor(shifted.T, lower=True, overwrite_a=True, clean=False)[1] == 0
        )
