import itertools
import re
import runpy
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from legendre import conjugate
from printed import calculate, settings

import fenchelsvm as fs
from fenchelsvm.convex.function import written

KERNEL = fs.Affine(fs.RBF(0.5))


class Thresholds(fs.Operator):
    def design(self, y, weights, group):
        return fs.Design(y, weights, E=np.ones((len(y), 2)))


def dual_of(regularizer=None, operator=KERNEL, loss=None):
    return fs.dualize(fs.Problem(regularizer or fs.L2(), operator, loss or fs.Hinge()))


def test_the_classifier_reads_as_in_a_textbook():
    dual = dual_of()
    assert dual.objective == "αᵀKα/(2λ) − Σᵢ yᵢ·αᵢ"
    assert dual.constraints == ("Σᵢ αᵢ = 0", "0 ≤ yᵢ·αᵢ ≤ cᵢ  for all i")
    assert dual.optimality[0] == "w = Σᵢ αᵢ·φ(xᵢ)/λ"
    assert dual.prediction[0].startswith("t(x) = Σᵢ αᵢ·k(xᵢ, x)/λ + b")
    assert r"\sum _{i} \alpha _{i} = 0" in dual.latex()
    assert str(dual) == str(dual_of(loss=fs.Loss("max(0, 1 - y*t)")))


@pytest.mark.parametrize(
    ("parts", "present", "absent"),
    [
        ((fs.L2(), fs.Affine(bias=False)), "αᵀKα/(2λ)", "Σᵢ αᵢ = 0"),
        ((fs.L2() + fs.BiasPenalty(),), "(Σᵢ αᵢ)²/(2·μ)", "Σᵢ αᵢ = 0"),
        ((fs.L2() + fs.NuBudget(),), "Σᵢ |αᵢ| ≤ νS", "αᵢ⁺"),
        ((fs.L2() + fs.NuBudget(0.5, True),), "Σᵢ |αᵢ| = νS", "αᵢ⁺"),
        ((fs.L2() + fs.NuBudget(0.5, True), KERNEL, fs.Squared()), "αᵢ⁺ − αᵢ⁻", "|αᵢ|"),
        ((fs.L2() + fs.BiasCost(), KERNEL, fs.OneClass()), "Σᵢ αᵢ = νS", "yᵢ"),
        ((fs.L2(), KERNEL, fs.Ball(hard=True)), "Σᵢ αᵢ = 1", "νS"),
        ((fs.L2() + fs.Subspace(5),), "Σⱼ βⱼ·k(zⱼ, x)", "αᵀKα"),
        ((fs.L1(), fs.Affine()), "|(Xᵀα)ⱼ| ≤ λ₁", "K"),
        ((fs.L1() + fs.L2(), fs.Affine()), "‖Xᵀα − u‖²/(2λ)", "K"),
        ((fs.L2(), fs.Pairwise()), "αᵀAKAᵀα/(2λ)", "+ b"),
        ((fs.L2(), Thresholds()), "Eᵀα = 0", "Σᵢ αᵢ = 0"),
        ((fs.L2(), KERNEL, fs.Softmax()), "Σᵢ αᵢₖ = 0  for all k", "sign"),
    ],
)
def test_each_part_leaves_its_mark(parts, present, absent):
    text = str(dual_of(*parts)).partition("\nrules")[0]
    assert present in text
    assert absent not in text


@pytest.mark.parametrize(
    "make",
    [
        *(fs.Hinge, fs.SquaredHinge, fs.Logistic, fs.Exponential, fs.Squared, fs.Huber),
        *(fs.EpsilonInsensitive, fs.Poisson, lambda: fs.Pinball(0.8), fs.HardEpsilon),
        lambda: fs.Hinge().smoothed(0.4, "barrier"),
        lambda: fs.Loss("max(0, 1 - y*t)**1.5"),
        lambda: fs.Loss("exp(a*(y - t)) - a*(y - t)", a=0.7),
        lambda: fs.Loss("c*(y - t)**2", c=0.5),
    ],
)
def test_the_printed_term_is_the_weighted_conjugate_at_minus_alpha(make):
    loss = make()
    dual = dual_of(loss=loss)
    sign, term = re.fullmatch(
        r"αᵀKα/\(2λ\) (.) Σᵢ \[?(.*?)\]?", dual.objective
    ).groups()
    y, c = (-1.0 if loss._purpose() == "classification" else 0.9), 1.7
    for alpha in (-3.1, -1.2, -0.2, 0.3, 1.5, 2.9):
        values = {**settings(str(dual)), "y": y, "c": c, "α": alpha}
        bounds = [each.removesuffix("  for all i") for each in dual.constraints[1:]]
        near, far = (
            conjugate(lambda t: c * loss(t, y), np.array([-alpha]), reach)[0]
            for reach in (20, 40)
        )
        if all(calculate(bound, values) for bound in bounds):
            assert calculate(f"{sign}({term})", values) == pytest.approx(far, abs=1e-6)
        else:
            assert far > near + 0.1


def test_the_printed_conjugate_is_the_registered_one():
    class Wrong(fs.Hinge):
        _unit: ClassVar = written("-inf | 0 | 0 | 2*x | inf", "0 | 0 | 2")

    assert "0 ≤ yᵢ·αᵢ ≤ 2·cᵢ" in str(dual_of(loss=Wrong()))


REFUSALS = "Ball needs|need a scalar loss|need a bias|cannot be kernelised"


def problems():
    regularizers = [
        fs.L2(),
        fs.L2() + fs.BiasPenalty() + fs.BiasCost() + fs.NuBudget(),
        fs.L2() + fs.NuBudget(0.3, True),
        fs.L2() + fs.BiasCost(),
        fs.Radial("exp(s)") + fs.L2() + fs.Subspace(3),
        fs.Radial("s**2") + fs.L1([1, 2]),
        fs.GroupLasso([1, 2], [[0], [1]]),
        fs.L1() + fs.L1() + fs.Box(0, 1) + fs.Regularizer("lam*w**4 + w**2", lam=2),
    ]
    operators = [fs.Affine(), fs.Affine(fs.RBF(), False), fs.Pairwise(), Thresholds()]
    losses = [
        *(fs.Hinge(), fs.HardMargin(), fs.HardEpsilon(0.0), fs.Pinball([0.1, 0.9])),
        *(fs.Ball(), fs.Ball(True), fs.Logistic(), fs.Hinge().smoothed(1, "degree6")),
        *(fs.Softmax(), fs.Simplex(), fs.CrammerSinger(), fs.WestonWatkins()),
        fs.Loss("(c if y > 0 else 1)*max(0, 1 - y*t)", task="classification", c=2),
        fs.Loss("max(y - t, 0)", "t <= 3"),
        fs.Loss("t - y*log(t)"),
    ]
    pairs = itertools.chain(
        itertools.product(regularizers, operators[:1], losses),
        itertools.product(regularizers, operators[1:], losses[:1]),
    )
    for parts in pairs:
        try:
            yield fs.Problem(*parts)
        except ValueError as error:
            assert re.search(REFUSALS, str(error)), parts


def test_every_problem_prints_and_is_explained():
    conventions = itertools.cycle(["lambda", "C", "C/n", "lambda"])
    accepted = list(problems())
    assert len(accepted) >= 110  # of 144
    for problem, convention in zip(accepted, conventions, strict=False):
        dual = fs.dualize(problem)
        for page in (dual, dual.explain(convention)):
            assert not re.search(r"Piecewise|\boo\b|nan|[@#`$]|\{\}", str(page))
            latex = page.latex()
            assert latex.isascii()
            assert latex.count("{") == latex.count("}")
            assert latex.count(r"\left") == latex.count(r"\right")
            assert not re.search(r"_\{\w*\}_", latex)


def test_the_lagrangian_route_in_the_lecture_form():
    text = str(dual_of(fs.L2(0.1)).explain("C/n")).partition("Lagrangian route")[2]
    for formula in [
        "½‖w‖² + C/n·Σᵢ ξᵢ",
        "1 − yᵢ·tᵢ − ξᵢ ≤ 0",
        "Slater",
        "w = Σᵢ yᵢ·aᵢ·φ(xᵢ)",
        "Σᵢ yᵢ·aᵢ = 0",
        "aᵢ + μᵢ = C/n",
        "Σᵢ aᵢ − Σᵢ Σⱼ yᵢ·aᵢ·yⱼ·aⱼ·Kᵢⱼ/2",
        "0 ≤ aᵢ ≤ C/n",
        "aᵢ·(1 − yᵢ·tᵢ − ξᵢ) = 0",
    ]:
        assert formula in text


def test_only_piecewise_linear_losses_take_the_lagrangian_route():
    assert "Lagrangian" not in str(dual_of(loss=fs.Huber()).explain())
    reject = str(dual_of(loss=fs.Loss("max(0, 1 - y*t, 1 - 4*y*t)")).explain("C"))
    assert "αᵢ = yᵢ·aᵢ + 4·yᵢ·a′ᵢ" in reject
    assert "aᵢ + a′ᵢ ≤ C" in reject
    with pytest.raises(ValueError, match="did you mean 'lambda'"):
        dual_of().explain("lam")


def test_users_text_stays_text():
    class Kernel:
        def __call__(self, A, B):
            return A @ B.T

        def __repr__(self):
            return r"<script>$\input{x}%"

    dual = dual_of(operator=fs.Affine(Kernel()))
    shown = [
        each._repr_latex_() for each in (dual, dual.problem, dual.problem.operator)
    ]
    for page in (*shown, dual.explain()._repr_markdown_(), dual.explain().latex()):
        assert "<script>" not in page
        assert r"\$\backslash input\{x\}\%" in page


def test_dualize_alone_imports_no_sympy():
    script = (
        "import sys, fenchelsvm as fs\n"
        "fs.dualize(fs.Problem())\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_catalogue_page_is_current():
    docs = Path(__file__).resolve().parents[2] / "docs"
    page = runpy.run_path(str(docs / "declaring" / "catalogue.py"))["page"]()
    assert page == (docs / "declaring" / "catalogue.md").read_text("utf-8"), (
        "run docs/declaring/catalogue.py"
    )
