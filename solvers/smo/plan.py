"""How many terms a round works on, and how far it takes them."""

from __future__ import annotations

from dataclasses import dataclass

from fenchelsvm.solvers.smo.iterate import MAX_SET, Iterate
from fenchelsvm.solvers.smo.work import ROUND_NS, step_ns

MIN_SET, BASE_SET = 128, 512  # the least set lies between these, by the kernel's cost
USUAL_SET = 2048  # its block still fits the last cache
FEWEST_KEPT, MOST_KEPT = 1 / 8, 2 / 3  # of a working set, from the last one
CROWDED = 1.5  # free terms for each member
NEARLY_ALL = 1.25  # a block of all active terms serves several rounds
WHOLE_NS = 1e6  # a kernel matrix this cheap is one working set
BLOCK_SHARE = 0.06  # of the cost of updating the scores, spent on newcomers' block
ACTIVE_NS = 40  # of checking one active term, and packing it for the kernel
# A round ends at GAIN times the violation that it began with, since the next one
# undoes finer work. Steps that cost little beside the round itself go on to DEEP_GAIN.
GAIN, DEEP_GAIN, CHEAP_SHARE = 0.25, 0.02, 0.3
COMPLETE_GAIN = 0.2  # if all active terms are members; their number then falls
ROUNDINGS = 200  # units of rounding, the least gain that one round can be trusted with
STEPS_PER_MEMBER = 50  # so that no round takes long
MIN_PARALLEL_SET, FIRST_PARALLEL_SET, MAX_PARALLEL_SET = 3000, 32768, 49152
SPARE = 1.1  # room for the terms that are about to become restless
PARALLEL_GAIN = 0.05
FEWEST_ITERATIONS, MOST_ITERATIONS, CALM = 30, 120, 5


def set_size(state: Iterate) -> tuple[int, float]:
    """The members of a round, and the share of them that may stay from the last.

    If the free terms are far too many, those that stay must earn their places. Where
    they hardly answer the newcomers, a large block is wasted too.
    """
    size = _usual_size(state)
    if size >= len(state.active) or state.free <= CROWDED * size:
        return size, MOST_KEPT
    kept = min(max(0.9 * state.coupling, FEWEST_KEPT), MOST_KEPT)
    return int(size * max(kept / MOST_KEPT, 0.5)), kept


def _usual_size(state: Iterate) -> int:
    """Twice the free terms, or more while many are restless and a round is dear."""
    count, entry_ns = len(state.active), state.plain.entry_ns
    if count <= USUAL_SET and count**2 * entry_ns <= WHOLE_NS:
        return count
    least = min(max((ROUND_NS / entry_ns) ** 0.5, MIN_SET), BASE_SET)
    usual = min(max(2 * state.free, least), USUAL_SET)
    affordable = (BLOCK_SHARE * count * max(state.free, least)) ** 0.5
    wanted = state.free + min(state.restless, affordable)
    size = int(max(usual, min(wanted, count / 4, MAX_SET)))
    return count if count <= min(NEARLY_ALL * size, MAX_SET) else size


def parallel_set_size(state: Iterate) -> int:
    """The free terms and as many restless ones, on a GPU; 0 if they are too few."""
    if not state.plain.is_on_device or state.paired.terms.is_curved:
        return 0
    from fenchelsvm.kernels.cuda.runtime import WORKING_SHARE, capacity

    wanted = state.free + min(state.restless, max(state.free, FIRST_PARALLEL_SET))
    fitting = (WORKING_SHARE * capacity() / (4 if state.is_single else 8)) ** 0.5
    size = int(min(SPARE * wanted, len(state.active), fitting, MAX_PARALLEL_SET))
    return size if size >= MIN_PARALLEL_SET else 0


def parallel_plan(state: Iterate, aim: float) -> tuple[float, int]:
    """The gain, and the most iterations: more, the fewer terms are restless.

    The aim is halved, since blocks do not see the violations between them.
    """
    iterations = CALM * state.free / max(state.restless, 1)
    iterations = min(max(iterations, FEWEST_ITERATIONS), MOST_ITERATIONS)
    return max(PARALLEL_GAIN, aim / 2 / state.violation), int(round(iterations, -1))


@dataclass(frozen=True)
class Plan:
    """The first of `gains` holds during the `cheap_steps`, and then the second."""

    gains: tuple[float, float]
    cheap_steps: int
    most_steps: float
    fixed_ns: float

    @classmethod
    def of(cls, state: Iterate, size: int, aim: float, finish_ns: float) -> Plan:
        """A round takes no longer than an exact finish would."""
        count, gains = len(state.active), (DEEP_GAIN, GAIN)
        if size == count:
            deepest = ROUNDINGS * state.rounding
            is_small = len(state.alpha) <= USUAL_SET
            gains = deepest, deepest if is_small else COMPLETE_GAIN
        least = aim / state.violation
        fixed_ns = ROUND_NS + size**2 * state.points.entry_ns + count * ACTIVE_NS
        return cls(
            (max(gains[0], least), max(gains[1], least)),
            int(CHEAP_SHARE * fixed_ns / step_ns(size)),
            min(STEPS_PER_MEMBER * size, max(finish_ns / step_ns(size), 2 * size)),
            fixed_ns,
        )
