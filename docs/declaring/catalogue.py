"""Run this to write catalogue.md, which lists each built-in part with its dual."""

import inspect
from pathlib import Path

import fenchelsvm as fs

INTRODUCTION = """\
# The catalogue

Every built-in part, with the dual that `fenchelsvm.dualize` derives for it.
`python docs/declaring/catalogue.py` writes this page.

The primal is `R(w, b) + Σᵢ cᵢ·ℓ(tᵢ, yᵢ)`, with sample weights `cᵢ` of total `S` and
the kernel matrix `K`. Each dual is a minimisation over the signed multipliers `α`, and
its least value is minus the primal's. Unless an entry says otherwise, the other parts
are `L2()`, `Affine()` and `Hinge()`. Print a dual yourself for its optimality
conditions and its prediction formula, or call its `.explain()` for the derivation."""


def sections():
    """For each heading, the parts that it describes and a problem that holds each."""

    def losses(*parts):
        return [(part, fs.Problem(loss=part)) for part in parts]

    def regularizers(*parts, ridge):
        return [(p, fs.Problem(fs.L2() + p if ridge else p)) for p in parts]

    kinds = ("quadratic", "cubic", "degree6", "barrier")
    return {
        "Classification losses": losses(
            *(fs.Hinge(), fs.SquaredHinge(), fs.HardMargin(), fs.Perceptron()),
            *(fs.Logistic(), fs.Exponential()),
        ),
        "Regression losses": losses(
            *(fs.Squared(), fs.EpsilonInsensitive(), fs.SquaredEpsilonInsensitive()),
            *(fs.HardEpsilon(), fs.Huber(), fs.Pinball(), fs.Expectile(), fs.Poisson()),
        ),
        "Losses without targets": [
            (loss, fs.Problem(fs.L2() + fs.BiasCost(), loss=loss))
            for loss in (fs.OneClass(), fs.Ball())
        ]
        + losses(fs.Ball(hard=True)),
        "Multi-class losses": losses(
            *(fs.Softmax(), fs.Simplex(), fs.CrammerSinger(), fs.WestonWatkins()),
            fs.TopKHinge(2),
        ),
        "Smoothing": losses(*(fs.Hinge().smoothed(0.5, kind) for kind in kinds)),
        "Regularizers": [
            *regularizers(fs.L2(), fs.L1(), fs.Radial("s**2/2"), ridge=False),
            *regularizers(
                *(fs.L1(), fs.GroupLasso(1.0, [[0, 1], [2]]), fs.Box(0, 1)),
                *(fs.BiasPenalty(), fs.BiasCost(), fs.NuBudget()),
                *(fs.NuBudget(equality=True), fs.Subspace(100)),
                ridge=True,
            ),
        ],
        "Operators": [
            (operator, fs.Problem(operator=operator))
            for operator in (fs.Affine(), fs.Affine(bias=False), fs.Pairwise())
        ],
    }


def entry(part, problem):
    summary = inspect.getdoc(part).partition("\n\n")[0].replace("|", "\\|")
    if problem.regularizer not in (part, fs.L2()):
        summary += f" The regularizer here is `{problem.regularizer!r}`."
    dual = str(fs.dualize(problem._filled())).partition("\noptimality")[0]
    return f"### `{part!r}`\n\n{summary}\n\n```text\n{dual}\n```"


def page():
    blocks = [INTRODUCTION]
    for heading, parts in sections().items():
        blocks += [f"## {heading}", *(entry(*each) for each in parts)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), "utf-8")
