"""Every convex function against cvxpy, finite differences and Fenchel–Young."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import fenchelsvm as fs
from fenchelsvm.duality import multiclass
from fenchelsvm.duality.balls import NuclearTerms, PNormTerms
from fenchelsvm.duality.composition import ComposedTerms
from fenchelsvm.duality.lower_terms import Lowered, lower_scalar
from fenchelsvm.duality.norms import NormTerms
from fenchelsvm.duality.radial import RadialTerms
from fenchelsvm.duality.top_k import TopKTerms
from fenchelsvm.model.loss import BaseLoss
from fenchelsvm.model.part import BUILT_IN
from fenchelsvm.model.regularizers import Separable

ROWS, CLASSES = 9, 4
LABELS = np.arange(ROWS) % CLASSES
WEIGHTS = np.geomspace(0.2, 5, ROWS)
OWN = np.eye(CLASSES)[LABELS]
SIGNS, COUNTS = (-1.0) ** LABELS, 1.0 * LABELS
SIZES, LAMS = np.array([3, 1, 2, 3]), np.array([1.0, 0.5, 0.0, 4.0])
EACH, BY_ROW = np.arange(ROWS), np.arange(ROWS).repeat(CLASSES)

# A case gives the library's function, and the same in cvxpy: a value, and constraints.


def scalar(part, value, y=SIGNS, held=lambda u: [], weights=WEIGHTS):
    values = {**part._parameters(), "y": y}
    lowered = lower_scalar(part, getattr(part, "_variable", "t"), values, weights)
    return lowered, lambda u: (cp.multiply(weights, value(u)), held(u))


def block(terms, value, held=lambda T: [], shape=OWN.shape):
    def declared(u):
        T = cp.reshape(u, shape, order="C")
        return value(T), held(T)

    return Lowered(terms, terms.losses), declared


def joint(name, value, *more, **options):
    kind = TopKTerms if more else getattr(multiclass, name)
    terms = kind(LABELS, WEIGHTS, CLASSES, *more)
    return block(terms, lambda T: cp.multiply(WEIGHTS, value(T - own(T), T)), **options)


def rising(name, count):
    """A function of other functions."""
    options = {"y": np.zeros(count), "weights": np.linspace(1, 2, count)}
    if name == "bound":
        part, held = fs.Loss("0*t", subject_to="t <= 1"), lambda u: [u <= 1]
        return scalar(part, lambda u: np.zeros(count), held=held, **options)
    formula, value = {
        "positive": ("max(0, t)", cp.pos),
        "tube": ("max(0, t - 0.5)**2", lambda u: cp.pos(u - 0.5) ** 2),
        "cube": ("max(0, t)**3", lambda u: cp.pos(u) ** 3),
        "exp": ("exp(t/4)", lambda u: cp.exp(u / 4)),
    }[name]
    return scalar(fs.Loss(formula), value, **options)


def composed(outer, inner, blocks=None):
    lowered, declared = CASES[inner]()
    cut = len(lowered.terms)
    h, of = rising(outer, 1 if blocks is None else ROWS)
    terms = ComposedTerms(lowered, np.zeros(cut, int) if blocks is None else blocks, h)

    def whole(u):
        values = declared(u[:cut])[0]
        return of((cp.sum(values) if blocks is None else values) + u[cut:])

    return Lowered(terms, terms.losses), whole


def radial(outer):
    h, of = rising(outer, ROWS)
    parts = (lambda T, k=k: of(cp.norm(T, axis=1))[k] for k in (0, 1))
    return block(RadialTerms(h, CLASSES), *parts)


def p_norm(p):
    def value(T):
        return cp.hstack([c * cp.norm(T[i], p) for i, c in enumerate(WEIGHTS)])

    return block(PNormTerms(WEIGHTS, CLASSES, p), value)


def nuclear(shape):
    return block(NuclearTerms(2.0, shape), lambda T: 2 * cp.normNuc(T), shape=shape)


def top_k(k):
    def value(M, T):
        wrong = ((1 + M)[i, OWN[i] == 0] for i in EACH)
        return cp.hstack([cp.pos(cp.sum_largest(row, k) / k) for row in wrong])

    return joint("", value, k)


def own(T):
    return cp.sum(cp.multiply(OWN, T), axis=1, keepdims=True)


def groups(T):
    pairs = zip(LAMS, np.split(EACH, np.cumsum(SIZES)[:-1]), strict=True)
    return sum(lam * cp.sum(cp.norm(T[group], axis=0)) for lam, group in pairs)


def margin(u):
    return cp.multiply(SIGNS, u)


def nothing(u):
    return np.zeros(ROWS)


def tube(u):
    return cp.pos(cp.abs(SIGNS - u) - 0.3)


CASES = {
    "Hinge": lambda: scalar(fs.Hinge(), lambda u: cp.pos(1 - margin(u))),
    "SquaredHinge": lambda: scalar(
        fs.SquaredHinge(), lambda u: cp.pos(1 - margin(u)) ** 2 / 2
    ),
    "HardMargin": lambda: scalar(
        fs.HardMargin(), nothing, held=lambda u: [margin(u) >= 1]
    ),
    "Perceptron": lambda: scalar(fs.Perceptron(), lambda u: cp.pos(-margin(u))),
    "Logistic": lambda: scalar(fs.Logistic(), lambda u: cp.logistic(-margin(u))),
    "Exponential": lambda: scalar(fs.Exponential(), lambda u: cp.exp(-margin(u))),
    "Squared": lambda: scalar(fs.Squared(), lambda u: (SIGNS - u) ** 2 / 2),
    "EpsilonInsensitive": lambda: scalar(fs.EpsilonInsensitive(0.3), tube),
    "SquaredEpsilonInsensitive": lambda: scalar(
        fs.SquaredEpsilonInsensitive(0.3), lambda u: tube(u) ** 2 / 2
    ),
    "HardEpsilon": lambda: scalar(
        fs.HardEpsilon(0.3), nothing, held=lambda u: [cp.abs(SIGNS - u) <= 0.3]
    ),
    "Huber": lambda: scalar(fs.Huber(1.0), lambda u: cp.huber(SIGNS - u) / 2),
    "Pinball": lambda: scalar(
        fs.Pinball(0.3), lambda u: cp.maximum(0.3 * (SIGNS - u), 0.7 * (u - SIGNS))
    ),
    "Expectile": lambda: scalar(
        fs.Expectile(0.3),
        lambda u: 0.3 * cp.pos(SIGNS - u) ** 2 + 0.7 * cp.pos(u - SIGNS) ** 2,
    ),
    "Poisson": lambda: scalar(
        fs.Poisson(), lambda u: cp.exp(u) - cp.multiply(COUNTS, u), COUNTS
    ),
    "OneClass": lambda: scalar(fs.OneClass(), lambda u: cp.pos(-u)),
    "L1": lambda: scalar(fs.L1(0.5), lambda u: cp.abs(u) / 2),
    "L2": lambda: scalar(fs.L2(0.5), lambda u: u**2 / 4),
    "BiasPenalty": lambda: scalar(fs.BiasPenalty(0.5), lambda u: u**2 / 4),
    "Box": lambda: scalar(
        fs.Box(-0.2, 0.1), nothing, held=lambda u: [u >= -0.2, u <= 0.1]
    ),
    "Softmax": lambda: joint("EntropyTerms", lambda M, T: cp.log_sum_exp(M, axis=1)),
    "Simplex": lambda: joint(
        "SimplexTerms",
        lambda M, T: -cp.log(own(T))[:, 0],
        held=lambda T: [T >= 0, cp.sum(T, axis=1) == 1],
    ),
    "CrammerSinger": lambda: joint(
        "LargestMarginTerms", lambda M, T: cp.max(1 - OWN + M, axis=1)
    ),
    "WestonWatkins": lambda: joint(
        "SummedMarginTerms", lambda M, T: cp.sum(cp.pos(1 - OWN + M), axis=1)
    ),
    "TopKHinge": lambda: top_k(2),
    "top 1": lambda: top_k(1),
    "top 3": lambda: top_k(3),
    "GroupLasso": lambda: block(NormTerms(SIZES, LAMS, CLASSES), groups),
    **{f"{p}-norm": lambda p=p: p_norm(p) for p in (1.25, 2, 3, np.inf)},
    "tall nuclear": lambda: nuclear((9, 4)),
    "wide nuclear": lambda: nuclear((3, 12)),
    **{
        f"{h} of lengths": lambda h=h: radial(h)
        for h in ("bound", "positive", "tube", "exp")
    },
    "bounded hinges": lambda: composed("bound", "Hinge"),
    "bounded softmax": lambda: composed("bound", "Softmax"),
    "bounded nuclear": lambda: composed("bound", "tall nuclear"),
    "largest hinges": lambda: composed("positive", "Hinge", EACH),
    "largest squares": lambda: composed("positive", "Squared", EACH),
    "largest logistic": lambda: composed("positive", "Logistic", EACH),
    "largest top-k": lambda: composed("positive", "TopKHinge", BY_ROW),
    "bounded largest": lambda: composed("bound", "largest squares"),
    "cubed 3-norms": lambda: composed("cube", "3-norm", BY_ROW),
    "squared 1-norm": lambda: composed("tube", "L1"),
}
every_kind = pytest.mark.parametrize("kind", CASES)


@cache
def case(kind):
    return CASES[kind]()


def draw(kind, q, spread=1.0, seed=0):
    """Terms, and a point (t, anchor, q) at which to ask for their response."""
    rng, terms = np.random.default_rng(seed), case(kind)[0].terms
    q = np.full(len(terms), q)
    if isinstance(terms, NormTerms | PNormTerms):
        q *= rng.uniform(0.1, 3, len(terms))
    elif isinstance(terms, multiclass.RowTerms):
        q /= WEIGHTS.repeat(CLASSES)
    t, anchor = rng.normal(size=(2, len(terms)))
    return terms, spread * t, terms.project(anchor), q


def test_every_built_in_function_has_a_case():
    wrappers = {"Loss", "Regularizer", "Smoothed", "Ball"}
    kinds = {
        n for n, part in BUILT_IN.items() if issubclass(part, BaseLoss | Separable)
    }
    assert kinds - wrappers <= CASES.keys()


@every_kind
@pytest.mark.parametrize("q", [0.05, 3.0])
def test_the_response_is_the_slope_of_the_declared_losss_envelope(kind, q):
    (lowered, declared), (terms, t, anchor, q) = case(kind), draw(kind, q)
    u = cp.Variable(len(t))
    values, held = declared(u)
    envelope = cp.sum(values) + anchor @ (u - t) + (0.5 / q) @ cp.square(u - t)
    cp.Problem(cp.Minimize(envelope), held).solve("CLARABEL", canon_backend="SCIPY")
    alpha, _ = terms.respond(t, anchor, q)
    assert_allclose(t + q * (alpha - anchor), u.value, atol=2e-3)
    loss = lowered.losses(u.value, 1e-6).sum()
    assert loss == pytest.approx(values.value.sum(), abs=1e-9)


@every_kind
def test_responses_meet_fenchel_young_and_other_points_do_not(kind):
    losses, terms = case(kind)[0].losses, case(kind)[0].terms
    is_bounded = np.abs(terms.project(np.linspace(-1e9, 1e9, len(terms)))).max() < 1e3
    for q in [1e-10] * int(is_bounded) + [1e-3, 1.0, 1e3]:  # else α is about t/q
        for spread in 0.3, 5.0, 2000.0 if is_bounded else 20.0:
            _, t, anchor, firm = draw(kind, q, spread)
            alpha, _ = terms.respond(t, anchor, firm)
            u = t + firm * (alpha - anchor)
            assert_allclose(terms.project(alpha), alpha, atol=1e-12)
            alpha = terms.project(alpha)
            assert terms.distances(alpha, u).max() < 1e-8 * spread
            parts = np.array([losses(u, 1e-8), terms.values(alpha), alpha * u])
            assert abs(parts.sum()) <= 1e-7 * (1 + np.abs(parts).sum())
    wrong = terms.project(terms.respond(3 - u, anchor, np.ones(len(u)))[0])
    assert terms.distances(wrong, u).max() > 1e-4
    assert losses(u, 1e-8).sum() + terms.values(wrong).sum() + wrong @ u > 1e-4


@every_kind
@pytest.mark.parametrize(("q", "seed"), [(0.02, 0), (0.3, 1), (2.0, 2)])
def test_the_curvature_is_the_derivative_of_the_response(kind, q, seed):
    terms, t, anchor, q = draw(kind, q, seed=seed)
    H, steps = terms.respond(t, anchor, q)[1], np.eye(len(t))
    for way in np.random.default_rng(seed).normal(size=(3, len(t))):
        low, high = (terms.respond(t + h * way, anchor, q)[0] for h in (-1e-6, 1e-6))
        assert_allclose(H.times(way), (low - high) / 2e-6, atol=1e-5)
    whole = np.array([H.times(step) for step in steps])
    if "nuclear" not in kind:
        assert_allclose(H.entries, np.diagonal(whole), atol=1e-9)
    half = H.gather(np.eye(len(H.index)))
    assert_allclose(half.T @ half, whole[np.ix_(H.index, H.index)], atol=1e-9)
    if not H.is_diagonal:
        assert_allclose(H.mixing.toarray() * H.root, half.T, atol=1e-12)


@every_kind
def test_projection_reaches_the_domain_and_then_changes_nothing(kind):
    terms, t, _, _ = draw(kind, 1.0, spread=10.0)
    inside = terms.project(t)
    assert np.isfinite(terms.values(inside)).all()
    assert_array_equal(terms.project(inside), inside)
    assert np.isinf(terms.values(t)).any() == (inside != t).any()


def test_softmax_multipliers_keep_their_relative_accuracy_when_tiny():
    terms, t, anchor, q = draw("Softmax", 1e-30, spread=40.0)
    alpha = terms.respond(t, anchor, q)[0].reshape(OWN.shape)
    expected = -WEIGHTS[:, None] * softmax(t.reshape(OWN.shape), axis=1)
    assert_allclose(alpha[OWN == 0], expected[OWN == 0], rtol=1e-12)


def test_the_simplex_conjugate_grows_at_its_recession_slope():
    terms, direction, _, _ = draw("Simplex", 1.0)
    ray, slope = terms.recession(direction)
    assert terms.values(1e10 * ray).sum() / 1e10 == pytest.approx(slope)
    assert np.isinf(terms.losses(direction, 1e-3)).sum() == ROWS


def test_groups_strictly_inside_their_balls_snap_to_zero():
    terms = NormTerms(np.array([2, 2]), np.array([5.0, 5.0]), 1)
    snapped = terms.snap(np.array([3.0, 4.0, 3.0, 3.9]), np.array([-3, -4, 1e-9, 1e-9]))
    assert_array_equal(snapped, [-3, -4, 0, 0])
