"""Seeded random problems of the language, each as the text that a user would type."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

ROWS, NEW, WIDTH, CLASSES = 24, 5, 4, 3
KERNELS = ["RBF(0.3)", "RBF(0.3)", "RBF(1.0)", "Laplacian(0.4)", "Linear()", "Linear()"]
SITES = ["X", "X", "X", "X", "Z", "(X / 2 + 1)"]
ON_LABELS = ["Hinge()", "SquaredHinge()", "Logistic()", "Exponential()", "Perceptron()"]
ON_TARGETS = [
    "Squared()", "EpsilonInsensitive(0.2)", "SquaredEpsilonInsensitive(0.1)",
    "Huber(0.5)", "Pinball(0.3)", "Expectile(0.8)", "Loss('abs(y - t)**1.5')",
]  # fmt: skip
ON_CLASSES = ["Softmax()", "CrammerSinger()", "WestonWatkins()"]
PENALTIES = ["L2(0.7)", "L1(0.3)", "Box(-1, 2)", "BiasPenalty(2.0)"]


@dataclass
class Composition:
    """`terms` has a factor, a part, and the text of its argument, target and weights.

    A term's `rows` is the text of the training row of each entry, if it has one.
    """

    task: str
    functions: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    terms: list = field(default_factory=list)
    costs: list = field(default_factory=list)
    constraints: list = field(default_factory=list)
    decision: str = ""

    def __str__(self):
        lines = [self.task, self.functions, self.variables, *self.terms, self.costs]
        return "\n".join(map(str, [*lines, self.constraints]))


def arrays(seed, task):
    """Per-row data for the training rows and for new ones, and data that stay whole."""
    rng = np.random.default_rng([seed, 1])
    n = ROWS + NEW
    X = rng.normal(size=(n, WIDTH)) * (rng.random((n, WIDTH)) < 0.8) + rng.choice(
        [0, 2]
    )
    r = np.sin(X[:, 0]) + X[:, 1] - X[:, 1].mean() + rng.normal(size=n) / 2
    order = r.argsort().argsort()
    targets = {
        "classification": np.where(order < n // 2, -1.0, 1.0),
        "multiclass": order * CLASSES // n,
        "regression": r,
        "matrix": np.c_[r, X[:, 2], r * X[:, 3] / 3],
    }
    per_row = {
        "X": X,
        "y": targets[task],
        "Z": rng.normal(size=(n, WIDTH)),
        "r": rng.normal(size=n),
        "c": rng.uniform(0.2, 2, n) * (rng.random(n) < 0.9),
        "k": np.arange(n) % 3,
        "mask": np.arange(n) % 5 < 3,
    }
    whole = {
        "U": rng.normal(size=(6, WIDTH)),
        "M": rng.normal(size=(3, 6)),
        "S": sparse.csr_array(rng.normal(size=(4, 6)) * (rng.random((4, 6)) < 0.4)),
        "v": np.array([0.5, -1.0, 2.0]),
    }
    weights = None
    if rng.random() < 0.5:
        weights = rng.uniform(0.3, 3, ROWS) * (rng.random(ROWS) < rng.choice([0.8, 1]))
    return per_row, whole, weights


class Composer:
    def __init__(self, seed):
        self.rng = np.random.default_rng([seed, 0])
        tasks = ["classification"] * 2 + ["regression"] * 2 + ["multiclass", "matrix"]
        self.made = Composition(self.one(tasks))

    def one(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, share):
        return self.rng.random() < share

    def function(self, outputs):
        made = self.made.functions
        known = [name for name, f in made.items() if f["outputs"] == outputs]
        if known and (len(made) > 2 or self.chance(0.6)):
            return self.one(known)
        name, kernel = f"f{len(made)}", self.one(KERNELS)
        is_linear = kernel == "Linear()"
        made[name] = {
            "kernel": kernel,
            "outputs": outputs,
            "lam": self.one([0.1, 1.0, 1.0, 3.0, *[0.0] * 2 * is_linear]),
            "subspace": not is_linear and self.chance(0.15),
        }
        if is_linear and (not made[name]["lam"] or self.chance(0.4)):
            parts = ["L1(0.3)", "L1(0.3)", "GroupLasso(0.5, [[0, 2], [1, 3]])"]
            self.term(self.one([*parts, "Box(-1, 2)"]), f"{name}.w")
        return name

    def variable(self, size):
        made = self.made.variables
        known = [name for name in made if made[name] == size]
        if known and self.chance(0.5):
            return self.one(known)
        made[name := f"b{len(made)}"] = size
        if self.chance(0.3 if size is None else 0.6):
            self.term(self.one(PENALTIES), name)
        return name

    def term(self, part, argument, target=None, weights=None, rows=None):
        factor = self.one([1, 1, 1, 0.5, 2.0])
        own = {"argument": argument, "target": target, "weights": weights, "rows": rows}
        self.made.terms.append({"factor": factor, "part": part, **own})

    def values(self, outputs):
        return f"{self.function(outputs)}({self.one(SITES)})"

    def by_row(self):
        """A vector with an entry for each training row."""
        if self.chance(0.65):
            text = self.values(None)
        else:
            forms = [
                "{}[:, 1]", "pick({}, k)", "({} @ v)", "sum({}, axis=1)",
                "mean({}, axis=-1)", "{}.T[2]", "(v @ {}.T)", "{}.reshape(-1)[::3]",
            ]  # fmt: skip
            text = self.one(forms).format(self.values(3))
        more = [
            lambda: f"{text} + {self.variable(None)}",
            lambda: f"{self.variable(None)} + {text}",
            lambda: f"{text} + {self.values(None)}",
            lambda: f"{text} - {self.variable(3)}[k]",
            lambda: f"{text} + X[:, :3] @ {self.variable(3)}",
            lambda: f"{text} + sum(Z[:, 1:] * {self.variable((3, 3))}[k], axis=1)",
            lambda: f"{text} + r * {self.variable(None)}",
            lambda: f"({text}) * r",
            lambda: f"c * ({text})",
            lambda: f"({text}) / (1 + c)",
            lambda: f"1 - ({text})",
            lambda: f"-({text}) * 2",
            lambda: f"{text} + r / 3",
        ]
        for _ in range(self.one([0, 1, 1, 2, 3])):
            text = self.one(more)()
        return f"({text})"

    def by_row_and_class(self):
        text = self.values(3)
        more = [
            lambda: f"{text} + {self.variable(3)}",
            lambda: f"{text} + {self.variable(3)}",
            lambda: f"{text} + {self.values(3)}",
            lambda: f"{text} + {self.values(None)}[:, None] * v",
            lambda: f"{text} + Z[:, :3] @ {self.variable((3, 3))}",
            lambda: f"({text}) * (1 + c[:, None])",
            lambda: f"({text})[:, ::-1]",
            lambda: f"{text} - Z[:, 1:]",
        ]
        for _ in range(self.one([0, 1, 1, 2])):
            text = self.one(more)()
        return f"({text})"

    def anything(self):
        """An expression whose entries belong to no one training row."""
        forms = [
            lambda: f"{self.function(None)}(U)",
            lambda: f"{self.function(3)}(U)",
            lambda: f"(M @ {self.function(self.one([None, 3]))}(U))",
            lambda: f"(S @ {self.function(self.one([None, 3]))}(U))",
            lambda: f"({self.function(None)}(U) @ S.T)",
            lambda: "({0}(U + 0.5) - {0}(U))".format(self.function(None)),
            lambda: f"mean({self.by_row()})",
            lambda: f"mean((r - mean(r)) * {self.by_row()})",
            lambda: f"(Z.T @ {self.by_row()} / 9)",
            lambda: f"mean({self.by_row_and_class()}, axis=0)",
            lambda: "({0}[1:6] - {0}[:5])".format(self.by_row()),
            lambda: f"(edges(X, 1) @ {self.by_row()})",
            lambda: self.variable(self.one([None, 3, (3, 3)])),
        ]
        for name, f in self.made.functions.items():
            if f["kernel"] == "Linear()":
                texts = (
                    "{0}.w",
                    "{0}.w[[0, 2]]",
                    "({0}.w[1:] - {0}.w[:-1])",
                    "(U @ {0}.w)",
                )
                forms += [
                    lambda text=text, name=name: text.format(name) for text in texts
                ]
        return self.one(forms)()

    def main_loss(self):
        task, weights = self.made.task, self.one([None, None, "c"])
        if task in ("classification", "regression"):
            t, rows = self.by_row(), "row"
            part = self.one(ON_LABELS if task == "classification" else ON_TARGETS)
        elif task == "multiclass":
            t, rows, part = self.by_row_and_class(), "row", self.one(ON_CLASSES)
        else:
            t, rows, part = (
                self.by_row_and_class(),
                "row[:, None]",
                self.one(ON_TARGETS),
            )
            weights = weights and self.one(["c[:, None]", "abs(v)"])
        self.term(part, t, "y", weights, rows)
        self.made.decision = self.made.decision or t

    def extra(self):
        kind = self.one(["penalty", "loss", "masked", "main", "cost", *["bound"] * 3])
        if kind == "penalty":
            self.term(self.one(PENALTIES), self.one([self.anything, self.by_row])())
        elif kind == "loss" and self.chance(0.5):
            self.term(self.one(ON_TARGETS), f"{self.function(None)}(U)", "U[:, 0]")
        elif kind == "loss":
            part, target = self.one(
                [(self.one(ON_LABELS), "2 * (r > 0) - 1"), ("Poisson()", "k + 1")]
            )
            self.term(part, self.by_row(), target, rows="row")
        elif kind == "masked":
            which = self.one(["[mask]", "[k == 1]", "[(r > 0) & ~mask]", "[2:9]"])
            t, target = self.by_row() + which, self.one(["r" + which, "0.5"])
            self.term(self.one(ON_TARGETS), t, target, rows="row" + which)
        elif kind == "main":
            self.main_loss()
        elif kind == "cost":
            e = self.one([self.anything, self.by_row, lambda: "r"])()
            self.made.costs.append(self.one(["mean({})", "-sum({}) / 50"]).format(e))
        else:
            e = self.one([self.anything, self.anything, self.by_row])()
            forms = [
                ("{}", ">=", "0"), ("{}", "<=", "0.1"), ("0.2", "<=", "{}"),
                ("abs({})", "<=", "0.3"), ("sum({})", "==", "0.5"),
                ("{}", ">=", "-1"),
            ]  # fmt: skip
            if self.chance(0.1):
                forms = [("{}", ">=", "-" + self.variable(None))]
            self.made.constraints.append([side.format(e) for side in self.one(forms)])


def composition(seed):
    composer = Composer(seed)
    composer.main_loss()
    for _ in range(composer.one([0, 1, 2, 2, 3, 4])):
        composer.extra()
    return composer.made
