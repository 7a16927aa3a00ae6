"""Shrinking, and the choice of the terms that a round works on."""

from typing import Any

import numpy as np

from fenchelsvm.kernels.jit import jit
from fenchelsvm.kernels.matrices import Array, Index

TOP, BOTTOM, BIAS = range(3)  # the rows of `ends`
NARROW = 1e-9  # a term is free if its interval is this small beside the violation


@jit
def survey(
    active: Any, state: Any, ends: Any, urges: Any, shrinking: bool
) -> tuple[Any, int, int]:
    """Find each group's max b⁻, min b⁺ and likely bias, and how far each term violates.

    urges[0] is what a term gains by rising and urges[1] by falling. With `shrinking`,
    terms that are in no violating pair are dropped from the front of `active`. Returns
    how many stay, how many are free, and how many want to leave a bound.
    """
    scores, low, high, labels = state
    group: Any
    for group in range(ends.shape[1]):
        top, bottom, total, count = -np.inf, np.inf, 0.0, 0
        for p in range(len(active)):
            j = np.uintp(active[p])
            if ends.shape[1] == 1 or labels[j] == group:
                below, above = low[j] - scores[j], high[j] - scores[j]
                top, bottom = max(top, below), min(bottom, above)
                total += below if below >= above else 0.0
                count += below >= above
        bias = total / count if count else (top + bottom) / 2
        if not abs(bias) < np.inf:
            bias = min(max(0.0, top), bottom)
        ends[TOP, group], ends[BOTTOM, group], ends[BIAS, group] = top, bottom, bias
    kept, free, restless = np.uintp(0), 0, 0
    for p in range(len(active)):
        j = np.uintp(active[p])
        group = np.uintp(labels[j])
        top, bottom, bias = ends[TOP, group], ends[BOTTOM, group], ends[BIAS, group]
        below, above = low[j] - scores[j], high[j] - scores[j]
        active[kept], urges[0, kept], urges[1, kept] = j, below - bottom, top - above
        stays = (below >= bottom) | (above <= top) | (not shrinking)
        is_free = above - below < NARROW * (top - bottom)
        kept += np.uintp(stays)
        free += stays & is_free
        restless += ((below > bias) | (above < bias)) & (not is_free)
    return np.intp(kept), free, restless


def choose(urges: Array, veterans: Index, size: int) -> Index:
    """The places of the veterans, topped up with those of the worst violators.

    Keeping the free members of the last round stops the rounds from undoing each
    other, and is worth up to a hundredfold. `urges` is overwritten.
    """
    urges[:, veterans] = -np.inf
    risers = _largest(urges[0], (size - len(veterans)) // 2)
    urges[1, risers] = -np.inf
    fallers = _largest(urges[1], size - len(veterans) - len(risers))
    places = np.sort(np.concatenate([veterans, risers, fallers]))
    return places[np.diff(places, prepend=-1) > 0]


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
