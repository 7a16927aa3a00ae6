"""Solving the Newton systems in α, each by the method that its shape makes cheapest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.kernels.matrices import Array
from fenchelsvm.solvers.newton.direct import solve_directly
from fenchelsvm.solvers.newton.isotropic import isotropic_inverse
from fenchelsvm.solvers.newton.iterative import Iterate
from fenchelsvm.solvers.newton.low_rank import FLOP_NS, LowRank, low_rank_ns, max_rank
from fenchelsvm.solvers.newton.memory import can_factor
from fenchelsvm.solvers.newton.nystrom import Landmarks, Nystrom
from fenchelsvm.solvers.newton.system import CurvedSystem

FEW_UNKNOWNS = 500  # are always factored
STIFF_KINKS = 300  # kinks smoothed this little make conjugate gradients crawl
FIRST_PRODUCTS = 6.0  # the cost of the first preconditioner
SHORT_LIVED = 2.0  # the same where the next steps will each need another
USUAL_ITERATIONS, MAX_ITERATIONS = 15, 1000
EXACT = (
    1e-4  # of the residual, where iterations cost far less than their preconditioner
)
_kept: ContextVar[dict[DualForm, TermSystems]] = ContextVar("kept")


@contextmanager
def keeping_preconditioner() -> Iterator[None]:
    """Within this, two solves on one form share a preconditioner of twice the cost."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def term_systems(
    form: DualForm, is_smooth: bool, deadline: float, products: float = FIRST_PRODUCTS
) -> TermSystems:
    if (kept := _kept.get(None)) is None:
        return TermSystems(is_smooth, deadline, products)
    if form not in kept or kept[form].is_smooth != is_smooth:
        kept.clear()
        kept[form] = TermSystems(is_smooth, deadline, 2 * products)
    return kept[form]


def nystrom_ns(system: CurvedSystem, order: int) -> float:
    return low_rank_ns(system.points, system.outputs, order)


class TermSystems:
    """Conjugate gradients, with a preconditioner that doubles when they take too long.

    Once it would cost about as much as the exact factor, that is taken instead. Costs
    are estimated, never timed, so that a fit takes the same course every time.
    """

    def __init__(
        self, is_smooth: bool, deadline: float, products: float = FIRST_PRODUCTS
    ) -> None:
        self.products = products
        self.is_smooth, self.deadline, self.doublings = is_smooth, deadline, 0
        self._last: Nystrom | None = None
        self.offered: LowRank | None = None
        """A kernel on all rows that another method has paid for."""

    def _order(self, system: CurvedSystem) -> int:
        unit = nystrom_ns(system, 100) / 100**2
        wanted = np.sqrt(self.products * system.product_ns / unit) * 2**self.doublings
        return int(min(wanted, self._max_order(system)))

    def _max_order(self, system: CurvedSystem) -> int:
        return max_rank(system.points, system.outputs) * system.outputs

    def _limit(self, system: CurvedSystem) -> int:
        """The iterations that cost as much as the next preconditioner would."""
        price = 3 * nystrom_ns(system, self._order(system)) / system.product_ns
        return int(min(USUAL_ITERATIONS + price, MAX_ITERATIONS))

    def factors(self, system: CurvedSystem) -> bool:
        """Whether the system is to be factored, not iterated on."""
        size, order = len(system), self._order(system) if len(system) else 0
        if size <= FEW_UNKNOWNS or not can_factor(size):
            return size <= FEW_UNKNOWNS
        exact_ns = size**2 * (size * FLOP_NS * 0.8 + 5 * system.outputs**0.5)
        exact_ns += size**2 * system.form.points.entry_ns
        inexact_ns = nystrom_ns(system, order) + self._limit(system) * system.product_ns
        stiff = not self.is_smooth and system.stiffness.max() > STIFF_KINKS
        spent = self.doublings and order == self._max_order(system)
        return bool(spent or exact_ns < inexact_ns * (10 if stiff else 1))

    def _preconditioner(self, system: CurvedSystem, order: int) -> Nystrom:
        """As much of the last one as still serves. The rest is freed first."""
        rank, last, self._last = max(order // system.outputs, 1), self._last, None
        kernel, self.offered = self.offered, None
        if kernel and kernel.rank and len(kernel.rows) == len(system.rows):
            return Nystrom(system, kernel)
        kernel = last.kernel if last else None
        if not (isinstance(kernel, Landmarks) and kernel.suits(system, rank)):
            kernel = None
        if not (last and kernel and last.adapts_to(system)):
            del last
            kernel = kernel or Landmarks(system, rank, self.deadline)
            last = Nystrom(system, kernel)
        self._last = last
        return last

    def solve(
        self,
        system: CurvedSystem,
        right: Array,
        balance: Array,
        damping: Array,
        is_enough: Callable[[Iterate], bool],
    ) -> tuple[Array, Array, Array | None]:
        """y, Δb, and QB·y/λ on the system's rows if that is known on the way."""
        if not len(system):
            return right, balance / (damping + 1e-300), None
        found = None
        if len(system) > FEW_UNKNOWNS and (inverse := isotropic_inverse(system)):
            found = Iterate(system, right, balance, damping)
            goal = EXACT * np.linalg.norm(found.residual)

            def is_exact(now: Iterate) -> bool:
                return bool(np.linalg.norm(now.residual) <= goal) and is_enough(now)

            limit = USUAL_ITERATIONS + len(balance)
            if found.improve(inverse, is_exact, limit, self.deadline) or is_enough(
                found
            ):
                return found.y, found.offsets, found.scores
        while not self.factors(system):
            found = found or Iterate(system, right, balance, damping)
            order = self._order(system)
            is_last = order == self._max_order(system) and not can_factor(len(system))
            limit = MAX_ITERATIONS if is_last else self._limit(system)
            done = is_enough(found) or found.improve(
                self._preconditioner(system, order), is_enough, limit, self.deadline
            )
            if done or is_last:
                return found.y, found.offsets, found.scores
            self.doublings += 1
        self._last = None
        return *solve_directly(system, right, balance, damping, self.deadline), None
