"""What a notebook is given to show."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest

import fenchelsvm as fs
from fenchelsvm import problems

LABELS = np.array(["$5 to $9", "<script>alert(1)</script>"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.words = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.words += data


@pytest.mark.parametrize(
    ("part", "formula"),
    [
        (problems.svc(lam=0.25), r"\lambda=0.25"),
        (fs.Hinge(), r"\ell(t)=\max\left(0,1-y\,t\right)"),
        (fs.Loss("max(0, my_gap - y*t)", my_gap=2), r"\mathit{my\_gap}=2"),
        (fs.HardMargin(), r"y\,t\ge1"),
        (fs.Softmax(), r"\log\sum_{k}\exp(t_{ik})"),
        (fs.L1(3) + fs.L2(), r"\lambda_{1}=3"),
        (fs.Affine(bias=False), r"\langlew,\varphi(x_{i})\rangle\\"),
        (fs.RBF(2.0), r"\exp(-\gamma\,\|x-x'\|^{2})"),
    ],
)
def test_problems_and_parts_are_typeset(part, formula):
    latex = part._repr_latex_()
    assert re.fullmatch(r"\$\$[^$]+\$\$", latex)
    assert formula in re.sub(r"\s|\[0.7ex\]", "", latex)


def test_a_part_without_a_formula_is_left_to_its_text():
    for part in fs.Precomputed(), fs.RBF([1, 2]):
        assert part._repr_latex_() is None


def test_results_keep_labels_as_text():
    X, ranks = problems.checkerboard(20, cells=2)
    y = LABELS[(ranks > 0).astype(int)]
    model = fs.solve(problems.svc(), X, y)
    for result in model, model.kkt(), model.kkt().head(20):
        page = Page(result._repr_html_())
        assert "tex2jax_ignore" in page.tags[0][1]["class"]
        assert "script" not in [tag for tag, _ in page.tags]
        assert all(label in page.words for label in LABELS)
    search = fs.grid(problems.svc(), X, y, {"lam": [0.125]}, cv=2)
    assert "lam0.125" in Page(search._repr_html_()).words
