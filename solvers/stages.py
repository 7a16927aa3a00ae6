"""Passing a form from one method to the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fenchelsvm.duality.form import DualForm, Solution
from fenchelsvm.duality.optimality import assess
from fenchelsvm.duality.stop import Stop

Method = Callable[[DualForm, Stop, Solution | None], Solution]


def hand_over(form: DualForm, stop: Stop, first: Solution, method: Method) -> Solution:
    """If `first` has stalled, go on from it by `method`; of two stalls, the better."""
    if first.status != "stalled":
        return first
    best = second = method(form, stop.after(first.steps), first)
    if second.status == "stalled":
        best = min(second, first, key=lambda found: assess(form, found).violation)
    return replace(best, steps=first.steps + second.steps)
