import subprocess
import sys

import numpy as np
import pytest
from legendre import assert_conjugate_pair

import fenchelsvm as fs
from fenchelsvm.convex.calculus import derivative
from fenchelsvm.convex.evaluation import evaluate, evaluate_conjugate
from fenchelsvm.convex.function import cover

KINDS = ["quadratic", "cubic", "degree6", "barrier"]
T = np.linspace(-4, 4, 161)


def rounded(x, delta, kind):
    """δ·m(x/δ), as the textbooks write it."""
    z = x / delta
    if kind == "barrier":
        s = np.sqrt(1 + z**2 / 4)
        return delta * (z / 2 + s - 1 - np.log(2 + 2 * s))
    inner = {
        "quadratic": (1 + z) ** 2 / 4,
        "cubic": np.maximum(z, 0) + (1 - abs(z)) ** 3 / 6,
        "degree6": (z**6 - 5 * z**4 + 15 * z**2 + 16 * z + 5) / 32,
    }[kind]
    return delta * np.where(abs(z) < 1, inner, np.maximum(z, 0))


def tube(eps):
    return lambda t, m: m(0.5 - t - eps) + m(t - 0.5 - eps)


CASES = {
    "hinge": (lambda: fs.Hinge(), -1.0, lambda t, m: m(1 + t)),
    "apart": (lambda: fs.EpsilonInsensitive(1.0), 0.5, tube(1.0)),
    "touching": (lambda: fs.EpsilonInsensitive(0.3), 0.5, tube(0.3)),
    "overlapping": (lambda: fs.EpsilonInsensitive(0.1), 0.5, tube(0.1)),
    "coincident": (lambda: fs.EpsilonInsensitive(0.0), 0.5, tube(0.0)),
    "pinball": (
        lambda: fs.Pinball(0.2),
        0.5,
        lambda t, m: m(0.5 - t) + 0.8 * (t - 0.5),
    ),
    "curved neighbours": (
        lambda: fs.Loss("max(0, 1 - y*t) + log(1 + exp(-y*t))"),
        1.0,
        lambda t, m: m(1 - t) + np.logaddexp(0, -t),
    ),
    "quadratic neighbours": (
        lambda: fs.Loss("abs(y - t) + max(0, y - t)**2"),
        0.5,
        lambda t, m: m(0.5 - t) + m(t - 0.5) + np.maximum(0, 0.5 - t) ** 2,
    ),
    "bounded domain": (
        lambda: fs.Loss("max(0, t)", "-0.125 <= t <= 2"),
        0.0,
        lambda t, m: np.where((t >= -0.125) & (t <= 2 + 1e-15), m(t), np.inf),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_smoothed_losses_match_the_definition(case, kind):
    make, y, naive = CASES[case]
    loss = make().smoothed(0.3, kind)
    values = {**loss._parameters(), "y": y}

    def expected(t):
        return naive(t, lambda x: rounded(x, 0.3, kind))

    found = evaluate(loss._composite, T, values)
    np.testing.assert_allclose(found, expected(T), atol=1e-12)
    declared = loss._declared(values)[0].evaluate({**values, "t": T})
    finite = np.isfinite(found)
    np.testing.assert_allclose(declared[finite], found[finite], atol=1e-12)
    assert_conjugate_pair(
        expected, lambda v: evaluate_conjugate(loss._composite, v, values)
    )


@pytest.mark.parametrize("eps", [0.0, 0.1, 0.3, 1.0])
def test_quadratic_smoothing_stays_piecewise_quadratic(eps):
    loss = fs.EpsilonInsensitive(eps).smoothed(0.3)
    unit = loss._composite({**loss._parameters(), "y": 0.0}).unit
    assert all(piece.coefficients for piece in unit.pieces + unit.conjugate_pieces)


@pytest.mark.parametrize("kind", ["cubic", "barrier"])
def test_a_lone_kink_has_a_closed_form(kind):
    unit = fs.Hinge().smoothed(0.5, kind)._composite({"delta": 0.5, "y": 1.0}).unit
    assert all(piece.formula for piece in unit.conjugate_pieces)


def test_samples_share_a_regime_unless_their_zones_differ():
    loss = fs.EpsilonInsensitive([0.0, 0.05, 0.1, 0.5, 2.0]).smoothed(0.3)
    values = {"eps": np.array(loss.loss.eps), "delta": 0.3, "y": np.arange(5.0)}
    rows = [list(rows) for rows, _ in cover(loss._composite, values, 5)]
    assert rows == [[0], [1, 2], [3, 4]]


@pytest.mark.parametrize("loss", [fs.Huber(), fs.Logistic(), fs.HardEpsilon(0.0)])
def test_a_loss_without_kinks_is_unchanged(loss):
    values = {**loss._parameters(), "delta": 0.5, "y": 1.0}
    assert loss.smoothed(0.5)._composite(values).unit == loss._composite(values).unit


def test_the_barrier_keeps_its_precision_far_out():
    values = {"delta": 1.0, "y": 1.0}
    unit = fs.Hinge().smoothed(1.0, "barrier")._composite(values).unit
    slope = derivative(unit.pieces[0].formula)
    far = {**values, "@": -1e12}
    assert slope.evaluate(far) == pytest.approx(1e-12, rel=1e-9, abs=0)
    assert derivative(slope).evaluate(far) == pytest.approx(1e-24, rel=1e-9, abs=0)


def test_smoothing_needs_no_sympy():
    script = (
        "import sys, fenchelsvm as fs\n"
        "loss = fs.EpsilonInsensitive(0.1).smoothed(0.3, 'cubic')\n"
        "values = {**loss._parameters(), 'y': 1.0}\n"
        "loss._composite(values), loss._declared(values)\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
