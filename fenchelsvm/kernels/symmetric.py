"""K·v on one list of points, using each kernel value on both sides of the diagonal."""

from __future__ import annotations

from functools import reduce

import numpy as np

from fenchelsvm.kernels.combined import SumPoints
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.kernels.points import Gram
from fenchelsvm.kernels.simd import PANEL_BYTES, aligned
from fenchelsvm.kernels.threads import raise_if_abandoned, side_by_side, using_threads
from fenchelsvm.kernels.tiles import TilePoints

BLOCK = 1024  # points; their sums by lane stay in the second-level cache
FEWEST_BLOCKS, SMALLEST_BLOCK = 6, 192
WORTH_HALVING_NS = 3e6  # for less, the gain does not pay for compiling another loop
DENSE = 0.9  # with fewer non-zero coefficients, it is quicker to set the zeros apart


def halves_work(points: Gram, count: int | None = None) -> bool:
    """Whether `own_product` gains on these points, given `count` coefficients."""
    count = len(points) if count is None else count
    if not isinstance(points, TilePoints) or count < 3 * SMALLEST_BLOCK:
        return False
    is_large = count >= 3 * BLOCK or count**2 * points.entry_ns > WORTH_HALVING_NS
    return is_large and not points.is_on_device


def own_product(points: Gram, coefficients: Array) -> Array:
    """`points.combination(coefficients)`, in about half the time if those are dense."""
    if isinstance(points, SumPoints):
        return reduce(
            np.add, (own_product(each, coefficients) for each in points.parts)
        )
    if coefficients.ndim == 2 and isinstance(points, TilePoints):
        is_full = np.count_nonzero(coefficients) > DENSE * coefficients.size
        if is_full and len(points) > BLOCK and points.embedded.cells is None:
            return _by_blocks(points, coefficients)
    used = np.flatnonzero(coefficients)
    if not (halves_work(points, len(used)) and coefficients.ndim == 1):
        return points.combination(coefficients)
    if len(used) < DENSE * len(points):
        found, idle = np.empty(len(points)), np.flatnonzero(coefficients == 0)
        found[used] = own_product(points.take(used), coefficients[used])
        found[idle] = points.combination(coefficients, points.take(idle))
        return found
    assert isinstance(points, TilePoints)
    if (order := points.order()) is not None:  # far cells are skipped in this order
        return own_product(points.take(order), coefficients[order])[np.argsort(order)]
    count, size = len(points), 2.0 ** np.frexp(np.abs(coefficients).max())[1]
    side = min(max(-(-count // (64 * FEWEST_BLOCKS)) * 64, SMALLEST_BLOCK), BLOCK)
    cuts = range(0, count, side)
    blocks = [points.take(np.arange(k, min(k + side, count))) for k in cuts]
    scaled = aligned(len(blocks) * side, points.dtype)
    scaled[:count], scaled[count:] = coefficients / size, 0.0
    if points.dtype == np.float32:
        scaled[np.abs(scaled) < 1e-25] = 0.0  # subnormal products are very slow
    parts, out = scaled.reshape(-1, side), np.zeros((len(blocks), side))

    def against_earlier(k: int) -> Array:
        """What the pairs of block k with itself and those before add to each block."""
        sums, sources = np.zeros((k + 1, side)), blocks[k]
        lanes = PANEL_BYTES // scaled.itemsize
        back = aligned(side * lanes, points.dtype)
        with using_threads(1):  # `back` cannot be shared
            for j in range(k + 1):
                raise_if_abandoned()
                back[:] = 0.0
                by = parts[k], parts[j], back
                blocks[j]._sweep(sources, "mirror", by, sums[j : j + 1])
                if j < k:
                    sums[k] += back.reshape(side, lanes) @ np.ones(lanes, back.dtype)
        return sums

    # In batches, to bound the memory, and added in a fixed order, to be reproducible.
    for last in range(len(blocks), 0, -64):
        for sums in side_by_side(against_earlier, range(last)[::-1][:64]):
            out[: len(sums)] += sums
    return out.ravel()[:count] * size


def _by_blocks(points: TilePoints, coefficients: Array) -> Array:
    """The same for many columns, which BLAS multiplies by each block both ways."""
    size, side = 2.0 ** np.frexp(np.abs(coefficients).max())[1], BLOCK // 2
    scaled = (coefficients / size).astype(points.dtype)
    if points.dtype == np.float32:
        scaled[np.abs(scaled) < 1e-25] = 0.0
    runs = [slice(k, k + side) for k in range(0, len(points), side)]
    blocks = [points.take(np.arange(len(points))[run]) for run in runs]

    def against_earlier(k: int) -> Array:
        sums, buffer = (
            np.zeros(scaled[: runs[k].stop].shape),
            aligned(side**2, scaled.dtype),
        )
        for j in range(k + 1):
            raise_if_abandoned()
            K = blocks[k].padded_block(blocks[j], buffer)[:, : len(blocks[j])]
            sums[runs[k]] += K @ scaled[runs[j]]
            if j < k:
                sums[runs[j]] += K.T @ scaled[runs[k]]
        return sums

    out = np.zeros(scaled.shape)
    for last in range(len(blocks), 0, -8):
        for sums in side_by_side(against_earlier, range(last)[::-1][:8]):
            out[: len(sums)] += sums
    return out * size
