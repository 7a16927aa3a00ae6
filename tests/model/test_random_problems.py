"""Random convex piecewise losses and regularizers, on random data."""

from dataclasses import dataclass

import numpy as np
from agreement import verified_model
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from legendre import maximise
from small_data import sample

import fenchelsvm as fs


@dataclass
class Piecewise:
    """A polynomial in u between each two knots."""

    knots: list[float]
    pieces: list[np.polynomial.Polynomial]

    def __call__(self, u):
        return np.choose(np.searchsorted(self.knots, u), [p(u) for p in self.pieces])

    def formula(self, u):
        *first, last = (
            " + ".join(f"{c}*({u})**{k}" for k, c in enumerate(piece.coef))
            for piece in self.pieces
        )
        cases = zip(first, self.knots, strict=True)
        return "".join(f"{p} if {u} <= {knot} else " for p, knot in cases) + last


@st.composite
def functions(draw):
    """Convex, and rising at both ends. Quarters keep the coefficients exact."""
    knots = [k / 4 for k in sorted(draw(st.sets(st.integers(-6, 6), max_size=3)))]
    knots.append(2.0)
    line = np.polynomial.Polynomial([0, 1])
    pieces = [draw(st.sampled_from([0, 0.5])) * (line + 2) ** 2 - line]
    for knot in knots:
        value, slope = pieces[-1](knot), pieces[-1].deriv()(knot)
        slope += draw(st.sampled_from([0, 0.25, 1]))
        if knot == knots[-1]:
            slope = max(slope, 1.0)
        square, cube = draw(st.sampled_from([(0, 0), (0.5, 0), (0.25, 0.125)]))
        step = line - knot
        pieces.append(value + slope * step + square * step**2 + cube * step**3)
    return Piecewise(knots, pieces)


def assert_dual_pair(function, part, **target):
    """The Fenchel–Young equality at both ends of each subdifferential, and f** = f."""
    x = np.arange(-24, 25) / 8  # with every knot
    conjugate, slopes = part.conjugate(), part.subdifferential()(x, **target)
    for v in slopes:
        np.testing.assert_allclose(
            function(x) + conjugate(v, **target), v * x, atol=1e-9
        )
    ends = slopes[0].min(), slopes[1].max()
    twice = maximise(lambda v: x[:, None] * v - conjugate(v, **target), *ends, len(x))
    np.testing.assert_allclose(twice, function(x), atol=1e-7)


SEEDS, LAMS = st.integers(0, 10**6), st.sampled_from([0.01, 0.3, 5.0])
FORMS = {
    "binary": ("1 - y*t", lambda t, y: 1 - y * t),
    "real": ("y - t", lambda t, y: y - t),
}
EXTRAS = [fs.BiasPenalty(0.5), fs.NuBudget(0.3), fs.Subspace(5), fs.Radial("s**2", 0.2)]


# Shrinking a failure would take minutes.
@settings(max_examples=20, phases=[Phase.generate])
@given(
    functions(),
    st.sampled_from(list(FORMS)),
    st.sampled_from([fs.Linear(), fs.RBF(0.3), fs.Polynomial(2, 0.25)]),
    st.lists(st.sampled_from(EXTRAS), max_size=2, unique=True),
    LAMS,
    SEEDS,
)
def test_random_losses(function, kind, kernel, extras, lam, seed):
    text, argument = FORMS[kind]
    loss = fs.Loss(function.formula(text))
    assert_dual_pair(lambda t: function(argument(t, -1.0)), loss, y=-1.0)
    problem = fs.Problem(sum(extras, fs.L2(lam)), fs.Affine(kernel), loss)
    certificate = verified_model(problem, *sample(kind, 16, seed=seed)).certificate
    assert abs(certificate.gap) <= 1e-6 * (1 + abs(certificate.primal))


@settings(max_examples=10, phases=[Phase.generate])
@given(functions(), functions(), st.sampled_from(list(FORMS)), st.booleans(), SEEDS)
def test_random_regularizers(penalty, function, kind, with_ridge, seed):
    text, argument = FORMS[kind]
    part = fs.Regularizer(penalty.formula("w"))
    assert_dual_pair(penalty, part)
    regularizer = part + fs.L2(1.0) if with_ridge else part
    problem = fs.Problem(regularizer, fs.Affine(), fs.Loss(function.formula(text)))
    X, y, weights = sample(kind, 16, seed=seed)
    model = verified_model(problem, X, y, weights)
    w = model.w
    value = weights @ function(argument(X @ w + model.bias, y))
    value += penalty(w).sum() + with_ridge * w @ w / 2
    np.testing.assert_allclose(model.certificate.dual, value, rtol=1e-6, atol=1e-6)
