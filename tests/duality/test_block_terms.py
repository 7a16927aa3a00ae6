"""Block terms against cvxpy, finite differences and the Fenchel–Young equality."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from fenchelsvm.duality import multiclass
from fenchelsvm.duality.norms import NormTerms

ROWS, CLASSES = 9, 4
LABELS = np.arange(ROWS) % CLASSES
WEIGHTS = np.geomspace(0.2, 5, ROWS)
OWN = np.eye(CLASSES)[LABELS]
SIZES, LAMS = np.array([3, 1, 2, 3]), np.array([1.0, 0.5, 0.0, 4.0])


def _own(T):
    return cp.sum(cp.multiply(OWN, T), axis=1, keepdims=True)


def _norms(T):
    groups = np.split(np.arange(ROWS), np.cumsum(SIZES)[:-1])
    pairs = zip(LAMS, groups, strict=True)
    return sum(lam * cp.sum(cp.norm(T[group], axis=0)) for lam, group in pairs)


DECLARED = {
    "EntropyTerms": lambda T: WEIGHTS @ cp.log_sum_exp(T - _own(T), axis=1),
    "SimplexTerms": lambda T: -WEIGHTS @ cp.log(_own(T))[:, 0],
    "LargestMarginTerms": lambda T: WEIGHTS @ cp.max(1 - OWN + T - _own(T), axis=1),
    "SummedMarginTerms": lambda T: WEIGHTS @ cp.sum(cp.pos(1 - OWN + T - _own(T)), 1),
    "NormTerms": _norms,
}
every_kind = pytest.mark.parametrize("kind", DECLARED)


def draw(kind, q, spread=1.0, seed=0):
    """Terms, and a point (t, anchor, q) at which to ask for their response."""
    rng = np.random.default_rng(seed)
    if kind == "NormTerms":
        terms, q = NormTerms(SIZES, LAMS, CLASSES), q * rng.uniform(0.1, 3, OWN.size)
    else:
        terms = getattr(multiclass, kind)(LABELS, WEIGHTS, CLASSES)
        q = q / WEIGHTS.repeat(CLASSES)
    t, anchor = rng.normal(size=(2, OWN.size))
    return terms, spread * t, terms.project(anchor), q


@every_kind
@pytest.mark.parametrize("q", [0.05, 3.0])
def test_the_response_is_the_slope_of_the_declared_losss_envelope(kind, q):
    terms, t, anchor, q = draw(kind, q)
    T = cp.Variable(OWN.shape)
    u, loss = cp.vec(T, order="C"), DECLARED[kind](T)
    held = [T >= 0, cp.sum(T, axis=1) == 1] if kind == "SimplexTerms" else []
    envelope = loss + anchor @ (u - t) + (0.5 / q) @ cp.square(u - t)
    cp.Problem(cp.Minimize(envelope), held).solve("CLARABEL", canon_backend="SCIPY")
    alpha, _ = terms.respond(t, anchor, q)
    assert_allclose(t + q * (alpha - anchor), u.value, atol=1e-3)
    assert terms.losses(u.value, 1e-6).sum() == pytest.approx(loss.value)


@every_kind
@pytest.mark.parametrize("q", [1e-10, 1e-3, 1.0, 1e3])
@pytest.mark.parametrize("spread", [0.3, 5.0, 2000.0])
def test_responses_meet_fenchel_young_and_other_points_do_not(kind, q, spread):
    q = max(q, 1e-3) if kind == "SimplexTerms" else q  # α is about t/q there
    terms, t, anchor, q = draw(kind, q, spread)
    alpha, _ = terms.respond(t, anchor, q)
    u = t + q * (alpha - anchor)
    assert_allclose(terms.project(alpha), alpha, atol=1e-12)
    alpha = terms.project(alpha)
    assert terms.distances(alpha, u).max() < 1e-8
    parts = np.array([terms.losses(u, 1e-8), terms.values(alpha), alpha * u])
    assert abs(parts.sum()) <= 1e-7 * (1 + np.abs(parts).sum())
    wrong = terms.project(terms.respond(-u, anchor, np.ones(len(u)))[0])
    assert terms.distances(wrong, u).max() > 1e-4
    assert terms.losses(u, 1e-8).sum() + terms.values(wrong).sum() + wrong @ u > 1e-4


@every_kind
@pytest.mark.parametrize("q", [0.02, 2.0])
@pytest.mark.parametrize("seed", range(3))
def test_the_curvature_is_the_derivative_of_the_response(kind, q, seed):
    terms, t, anchor, q = draw(kind, q, seed=seed)
    H, steps = terms.respond(t, anchor, q)[1], np.eye(len(t))
    differences = [
        terms.respond(t - h, anchor, q)[0] - terms.respond(t + h, anchor, q)[0]
        for h in 1e-6 * steps
    ]
    expected = np.array(differences) / 2e-6
    assert_allclose([H.times(step) for step in steps], expected, atol=1e-5)
    assert_allclose(H.entries, np.diagonal(expected), atol=1e-5)
    B = H.mixing.toarray() * H.root
    assert_allclose(B @ B.T, expected[np.ix_(H.index, H.index)], atol=1e-5)
    assert_allclose(H.gather(np.eye(len(B))), B.T, atol=1e-12)


@every_kind
def test_projection_reaches_the_domain_and_then_changes_nothing(kind):
    terms, t, _, _ = draw(kind, 1.0, spread=10.0)
    inside = terms.project(t)
    assert np.isfinite(terms.values(inside)).all()
    assert_array_equal(terms.project(inside), inside)
    assert np.isinf(terms.values(t)).any() == (kind != "SimplexTerms")


def test_softmax_multipliers_keep_their_relative_accuracy_when_tiny():
    terms, t, anchor, q = draw("EntropyTerms", 1e-30, spread=40.0)
    alpha = terms.respond(t, anchor, q)[0].reshape(OWN.shape)
    expected = -WEIGHTS[:, None] * softmax(t.reshape(OWN.shape), axis=1)
    assert_allclose(alpha[OWN == 0], expected[OWN == 0], rtol=1e-12)


def test_the_simplex_conjugate_grows_at_its_recession_slope():
    terms, direction, _, _ = draw("SimplexTerms", 1.0)
    ray, slope = terms.recession(direction)
    assert terms.values(1e10 * ray).sum() / 1e10 == pytest.approx(slope)
    assert np.isinf(terms.losses(direction, 1e-3)).sum() == ROWS


def test_groups_strictly_inside_their_balls_snap_to_zero():
    terms = NormTerms(np.array([2, 2]), np.array([5.0, 5.0]), 1)
    snapped = terms.snap(np.array([3.0, 4.0, 3.0, 3.9]), np.array([-3, -4, 1e-9, 1e-9]))
    assert_array_equal(snapped, [-3, -4, 0, 0])
