"""A composition in the language, and the same text in plain numpy and cvxpy."""

import warnings

import cvxpy as cp
import numpy as np
from compositions import ROWS, WIDTH, arrays, composition
from scipy import sparse
from scipy.spatial.distance import cdist

import fenchelsvm as fs

KERNELS = {
    "RBF(0.3)": lambda A, B: np.exp(-0.3 * cdist(A, B, "sqeuclidean")),
    "RBF(1.0)": lambda A, B: np.exp(-cdist(A, B, "sqeuclidean")),
    "Laplacian(0.4)": lambda A, B: np.exp(-0.4 * cdist(A, B, "cityblock")),
}
LANDMARKS = np.random.default_rng(0).normal(size=(5, WIDTH))


def _excess(t, y, margin):
    own = np.eye(3)[y.astype(int)]
    right = cp.sum(cp.multiply(own, t), axis=1, keepdims=True) @ np.ones((1, 3))
    return t - right + margin * (1 - own)


PARTS = {
    "Hinge()": lambda t, y: cp.pos(1 - cp.multiply(y, t)),
    "SquaredHinge()": lambda t, y: cp.pos(1 - cp.multiply(y, t)) ** 2 / 2,
    "Logistic()": lambda t, y: cp.logistic(-cp.multiply(y, t)),
    "Exponential()": lambda t, y: cp.exp(-cp.multiply(y, t)),
    "Perceptron()": lambda t, y: cp.pos(-cp.multiply(y, t)),
    "Poisson()": lambda t, y: cp.exp(t) - cp.multiply(y, t),
    "Squared()": lambda t, y: (y - t) ** 2 / 2,
    "EpsilonInsensitive(0.2)": lambda t, y: cp.pos(cp.abs(y - t) - 0.2),
    "SquaredEpsilonInsensitive(0.1)": lambda t, y: cp.pos(cp.abs(y - t) - 0.1) ** 2 / 2,
    "Huber(0.5)": lambda t, y: cp.huber(y - t, 0.5) / 2,
    "Pinball(0.3)": lambda t, y: cp.maximum(0.3 * (y - t), 0.7 * (t - y)),
    "Expectile(0.8)": lambda t, y: 0.8 * cp.pos(y - t) ** 2 + 0.2 * cp.pos(t - y) ** 2,
    "Loss('abs(y - t)**1.5')": lambda t, y: cp.abs(y - t) ** 1.5,
    "Softmax()": lambda t, y: cp.log_sum_exp(_excess(t, y, 0), axis=1),
    "CrammerSinger()": lambda t, y: cp.max(_excess(t, y, 1), axis=1),
    "WestonWatkins()": lambda t, y: cp.sum(cp.pos(_excess(t, y, 1)), axis=1),
    "L2(0.7)": lambda t, y: 0.35 * t**2,
    "BiasPenalty(2.0)": lambda t, y: t**2,
    "L1(0.3)": lambda t, y: 0.3 * cp.abs(t),
    "Box(-1, 2)": lambda t, y: 0 * t,
    "GroupLasso(0.5, [[0, 2], [1, 3]])": lambda t, y: (
        0.5 * (cp.norm(t[[0, 2]], axis=0) + cp.norm(t[[1, 3]], axis=0))
    ),
}


def edges(X, count):
    distances = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    nearest = distances.argsort(axis=1, kind="stable")[:, :count]
    found = {(min(i, j), max(i, j)) for i, own in enumerate(nearest) for j in own}
    first, second = np.array(sorted(found)).T
    return np.eye(len(X))[first] - np.eye(len(X))[second]


NUMPY = {
    "sum": np.sum,
    "mean": np.mean,
    "pick": lambda e, k: e[np.arange(len(k)), k],
    "edges": edges,
}


class Case:
    """`problem` and `given` are for `fs.solve`; `optimum` and `x` come from cvxpy."""

    def __init__(self, seed):
        self.made = made = composition(seed)
        per_row, self.whole, weights = arrays(seed, made.task)
        self.weights = np.ones(ROWS) if weights is None else weights
        kept = np.flatnonzero(self.weights)
        self.old = {k: v[kept] for k, v in per_row.items()} | {"row": kept}
        self.new = {k: v[ROWS:] for k, v in per_row.items()}
        data = {k: v[:ROWS] for k, v in per_row.items()}
        X, y = data.pop("X"), data.pop("y")
        if made.task in ("classification", "multiclass"):
            y = np.array(["a", "b", "c"])[np.unique(y, return_inverse=True)[1]]
        self.is_sparse = seed % 4 == 0
        X = sparse.csr_array(X) if self.is_sparse else X
        self.given = {"X": X, "y": y, "sample_weight": weights, "data": data}
        self._declare(per_row, as_constants=seed % 3 == 0)
        self._lay_out()

    def _declare(self, per_row, as_constants):
        made, names = self.made, {k: getattr(fs, k) for k in NUMPY}
        names |= {k: fs.Data(k) for k in per_row}
        if as_constants:
            names |= self.whole
        else:
            names |= {k: fs.Data(k, per_row=False) for k in self.whole}
            self.given["data"] |= self.whole
        names |= {k: fs.Variable(size, k) for k, size in made.variables.items()}
        objective, self.names, self.terms = 0, names, []
        for name, own in made.functions.items():
            f = names[name] = fs.Function(
                eval("fs." + own["kernel"]), own["outputs"], name
            )
            objective += fs.L2(own["lam"])(f) if own["lam"] else 0
            objective += fs.Subspace(LANDMARKS)(f) if own["subspace"] else 0
        for term in made.terms:
            texts = (term[k] for k in ("argument", "target", "weights") if term[k])
            part = eval("fs." + term["part"])
            self.terms.append(term["factor"] * part(*map(self.declared, texts)))
        self.constraints = [self.declared(" ".join(c)) for c in made.constraints]
        objective += sum(self.terms) + sum(map(self.declared, made.costs))
        decision = self.declared(made.decision)
        self.problem = fs.minimize(objective, self.constraints, decision)

    def declared(self, text):
        return eval(text, dict(self.names))

    def _lay_out(self):
        """Give each unknown its place in one vector x."""
        X, U = self.old["X"], self.whole["U"]
        everywhere = np.vstack([X, X / 2 + 1, self.old["Z"], U, U + 0.5])
        self.features, shapes = {}, {}
        for name, own in self.made.functions.items():
            basis = LANDMARKS if own["subspace"] else everywhere
            self.features[name] = _features(own["kernel"], basis)
            width = self.features[name](U).shape[1]
            shapes[name] = (width, *[own["outputs"]] * bool(own["outputs"]))
        for name, size in self.made.variables.items():
            shapes[name] = np.zeros(size or ()).shape
        self.places, self.size = {}, 0
        for name, shape in shapes.items():
            count = int(np.prod(shape))
            self.places[name] = self.size + np.arange(count).reshape(shape)
            self.size += count

    def numbers(self, text, x=None, rows=None):
        """The text's value in numpy."""
        names = {**NUMPY, **self.whole, **(rows or self.old)}
        for name, places in self.places.items() if x is not None else ():
            names[name] = x[places]
            if name in self.features:
                names[name] = _Function(self.features[name], x[places])
        return np.asarray(eval(text, names), float)

    def affine(self, text):
        """A and c of the value A·x + c, found by trying each unit vector."""
        code = compile(text, "", "eval")
        c = self.numbers(code, np.zeros(self.size))
        A = np.zeros((c.size, self.size))
        for name in self.places.keys() & code.co_names:
            for j in self.places[name].ravel():
                A[:, j] = (self.numbers(code, np.eye(1, self.size, j)[0]) - c).ravel()
        return A, c

    def solve(self):
        """Sets the `status`, and what stationarity needs: `ridges`, `cost`, `maps`."""
        x, made = cp.Variable(self.size), self.made
        self.ridges, self.cost, self.maps = np.zeros(self.size), 0.0, []
        for name, own in made.functions.items():
            self.ridges[self.places[name]] = own["lam"]
        objective, constraints = self.ridges / 2 @ x**2, []

        def of(text):
            A, c = self.affine(text)
            return A, cp.reshape(A @ x + c.ravel(), c.shape, "C")

        for term in made.terms:
            A, t = of(term["argument"])
            self.maps.append(A)
            if t.size:
                objective += self.term_value(term, t)
                constraints += [t >= -1, t <= 2] * term["part"].startswith("Box")
        for A, value in map(of, made.costs):
            objective, self.cost = objective + value, self.cost + A[0]
        for text, relation in map(standard, made.constraints):
            A, t = of(text)
            self.maps.append(A)
            constraints += {">=": [t >= 0], "==": [t == 0], "abs": [cp.abs(t) <= 0.3]}[
                relation
            ]
        problem = cp.Problem(cp.Minimize(objective), constraints)
        with warnings.catch_warnings(action="ignore"):
            problem.solve(
                cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9
            )
        self.status, self.optimum, self.x = problem.status, problem.value, x.value

    def term_value(self, term, t):
        y = term["target"] and self.numbers(term["target"])
        values = PARTS[term["part"]](t, y)
        weights = term["factor"] * self.numbers(term["weights"] or "1")
        if term["rows"]:
            weights = weights * self.weights[self.numbers(term["rows"]).astype(int)]
        return cp.sum(cp.multiply(np.broadcast_to(weights, values.shape), values))


def standard(constraint):
    """The text of an expression, and whether it is ≥ 0, = 0 or at most 0.3 in size."""
    left, relation, right = constraint
    if left.startswith("abs"):
        return left[3:], "abs"
    if relation == "<=":
        return f"({right}) - ({left})", ">="
    return f"({left}) - ({right})", relation


def _features(kernel, basis):
    if kernel == "Linear()":
        return lambda table: table
    values, vectors = np.linalg.eigh(KERNELS[kernel](basis, basis))
    kept, known = values > 1e-12 * values[-1], {}
    root = vectors[:, kept] / np.sqrt(values[kept])

    def features(table):
        if (key := table.tobytes()) not in known:
            known[key] = KERNELS[kernel](table, basis) @ root
        return known[key]

    return features


class _Function:
    def __init__(self, features, w):
        self.features, self.w = features, w

    def __call__(self, table):
        return self.features(table) @ self.w
