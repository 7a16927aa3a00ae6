"""The checkerboard, a standard test of training methods."""

import numpy as np
from numpy.typing import NDArray


def checkerboard(
    n: int = 1000, seed: int | None = 0, cells: int = 4
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """n points uniform on the unit square, labelled ±1 by a board of cells × cells."""
    X = np.random.default_rng(seed).random((n, 2))
    return X, np.where(np.sin(cells * np.pi * X).prod(axis=1) >= 0, 1.0, -1.0)
