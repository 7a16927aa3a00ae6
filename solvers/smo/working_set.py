"""Shrinking, and the choice of the terms that a round works on."""

from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index

KEPT_SHARE = 2 / 3  # at most this much of a working set is carried into the next


@jit
def survey(
    active: Any, state: Any, ends: Any, urges: Any, shrink: bool
) -> tuple[int, int]:
    """Find each group's max b⁻ and min b⁺ (`ends`), and how far each term violates.

    urges[0] is what a term gains by rising and urges[1] by falling. With `shrink`,
    terms that are in no violating pair are dropped from the front of `active`.
    Returns how many stay, and how many of those are free.
    """
    scores, low, high, labels = state
    for group in range(ends.shape[1]):
        top, bottom = -np.inf, np.inf
        for p in range(len(active)):
            j = np.uintp(active[p])
            if ends.shape[1] == 1 or labels[j] == group:
                top, bottom = (
                    max(top, low[j] - scores[j]),
                    min(bottom, high[j] - scores[j]),
                )
        ends[0, group], ends[1, group] = top, bottom
    kept, free = np.uintp(0), 0
    for p in range(len(active)):
        j = np.uintp(active[p])
        group = np.uintp(labels[j])
        rise = low[j] - scores[j] - ends[1, group]
        fall = ends[0, group] - (high[j] - scores[j])
        active[kept], urges[0, kept], urges[1, kept] = j, rise, fall
        stays = (rise >= 0) | (fall >= 0) | (not shrink)
        kept += np.uintp(stays)
        free += stays & (high[j] - low[j] < 1e-9 * (ends[0, group] - ends[1, group]))
    return np.intp(kept), free


def choose(active: Index, urges: Array, veterans: Index, size: int) -> Index:
    """The first free members of the last round, topped up with the worst violators.

    Keeping them stops the rounds from undoing each other, and is worth up to a
    hundredfold. `active` is sorted, and `urges` is overwritten.
    """
    if size >= len(active):
        return active.copy()
    places = np.searchsorted(active, veterans[: int(KEPT_SHARE * size)])
    places = places[places < len(active)]
    urges[:, places] = -np.inf
    risers = _largest(urges[0], (size - len(places)) // 2)
    urges[1, risers] = -np.inf
    fallers = _largest(urges[1], size - len(places) - len(risers))
    return active[np.unique(np.concatenate([places, risers, fallers]))]


def _largest(values: Array, count: int) -> Index:
    """The positions of at most `count` largest values, all of them positive."""
    sample, rank = values[::16], count // 8 + 4
    cut = 0.0
    if len(sample) > 4 * rank:  # a cheap cut, which about 2·count values pass
        cut = max(cut, np.partition(sample, -rank)[-rank] * (1 - 1e-15))
    found = np.flatnonzero(values > cut)
    if len(found) > 4 * count:  # ties, as at the start: spread the choice over the rows
        best = values[found].argmax()
        found = np.append(found[best % 2 :: len(found) // (2 * count)], found[best])
    if len(found) > count:
        found = found[np.argpartition(values[found], -count)[-count:]]
    return found
