"""What a search needs to know of a problem, be it of three parts or a sum of terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from fenchelsvm.fit.data import Data
from fenchelsvm.fit.decomposition import strategy
from fenchelsvm.fit.pair_batches import LARGEST_PAIR, SMALL_PAIR
from fenchelsvm.fit.ranking import has_many_pairs
from fenchelsvm.model.formulas import Regularizer
from fenchelsvm.model.losses import Hinge, Squared, SquaredHinge
from fenchelsvm.model.minimize import Minimization
from fenchelsvm.model.multiclass import Softmax
from fenchelsvm.model.operators import Affine
from fenchelsvm.model.problem import Problem
from fenchelsvm.model.regularizers import L2, Box
from fenchelsvm.model.terms import Term

_USUAL = {"classification": Hinge, "multiclass": Softmax, "regression": Squared}


def check_supervised(problem: Problem) -> None:
    if problem.primal.task == "unsupervised":
        raise ValueError(
            "the problem has no targets, so held-out rows cannot judge it; only "
            "classification, regression and ranking can be tuned"
        )
    if problem.primal.decision is None:
        raise ValueError(
            "the problem has no decision for held-out rows to judge; give minimize one"
        )


def decides_by_row(problem: Problem) -> bool:
    """Whether a row's decision is its own, and not that of terms made from rows."""
    return isinstance(problem, Minimization) or type(problem.operator) is Affine


def shares_work(problem: Problem, data: Data) -> bool:
    """Whether folds and settings can share kernel values, and have a gradient."""
    return not isinstance(problem, Minimization) and data.y.ndim == 1


def fits_in_batches(problem: Problem, data: Data) -> bool:
    """Whether a plain fit takes its many pairs together, of classes or of ranked rows.

    That costs far less than to train or differentiate them one by one.
    """
    if has_many_pairs(problem, data):
        return True
    if not shares_work(problem, data) or strategy(problem, data.classes) != "ovo":
        return False
    has_bias = isinstance(problem.operator, Affine) and problem.operator.bias
    is_svm = has_bias and type(problem.loss) in (Hinge, SquaredHinge)
    is_small = problem.primal.spaces[0].is_linear or type(problem.loss) is not Hinge
    # A pair holds two classes, and half the limit leaves room for uneven ones.
    rows = len(data.y) / len(np.unique(data.y))
    most = (SMALL_PAIR if is_small else LARGEST_PAIR) / 4
    return is_svm and type(problem.regularizer) is L2 and rows <= most


def main_loss(problem: Problem) -> Any:
    """The loss between the decision and y; if there is none, the task's usual one."""
    return _direct_loss(problem) or _USUAL[problem.primal.task]()


def _direct_loss(problem: Problem) -> Any:
    if not isinstance(problem, Minimization):
        return problem.loss
    primal = problem.primal
    direct = [t for t in primal.losses if t.is_on_target]
    return next((t.function for t in direct if t.argument is primal.decision), None)


def own_losses(problem: Problem) -> tuple[Term, ...]:
    """The losses on rows, of a regression whose decision need not predict y.

    Several quantiles, ordered classes and survival times are judged by these.
    """
    primal = problem.primal
    if primal.task != "regression" or _direct_loss(problem):
        return ()
    return tuple(
        term
        for term in primal.losses
        if any(f.key == u.key for f in primal.functions for u in term.unknowns)
        and (term.target is not None or term.function._purpose() != "unsupervised")
        and term.is_weighted
    )


def is_bound_to_features(problem: Problem) -> bool:
    """Whether a part reads X in its own way, or states values in X's units."""
    primal = problem.primal
    for space in primal.spaces:
        marks = space.subspace and space.subspace.landmarks
        has_points = isinstance(marks, tuple) and isinstance(marks[0], tuple)
        is_mixed = len(space.sites) > 1 and not space.is_on_training_rows
        if has_points or is_mixed or space.kernel._is_semidefinite() is None:
            return True
    if any(isinstance(term.function, Box | Regularizer) for term in primal.terms):
        return True
    return isinstance(problem, Minimization) and any(
        node.op == "weights"
        or (node.op != "apply" and any(_is_table(each) for each in node.args))
        for node in primal.nodes
    )


def _is_table(node: Any) -> bool:
    return node.op == "data" and node.value == "X"
