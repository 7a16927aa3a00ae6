"""A small expression tree, so that fits with built-in parts need no sympy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np


def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0.0, -x))


def _xlogx(x: Any) -> Any:
    return np.where(x == 0, 0.0, x * np.log(x))


def _special(name: str, x: Any) -> Any:
    from scipy import special  # slow to load, and only the normal distribution needs it

    return getattr(special, name)(x)


def _inverse_mills(x: Any) -> Any:
    return math.sqrt(2 / math.pi) / _special("erfcx", -x / math.sqrt(2))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "cosh": np.cosh,
    "exp": np.exp,
    "expm1": np.expm1,
    "inverse_mills": _inverse_mills,
    "log": np.log,
    "log1mexp": lambda x: np.log(-np.expm1(x)),
    "log1p": np.log1p,
    "log_ndtr": partial(_special, "log_ndtr"),
    "ndtr": partial(_special, "ndtr"),
    "sigmoid": _sigmoid,
    "sinh": np.sinh,
    "softplus": lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x))),
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "xlogx": _xlogx,
}
"""The functions of one argument that a formula may call."""

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    "cos": np.cos,  # only in densities, which are never derived
    "sin": np.sin,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "if": np.where,
}

Values = Mapping[str, Any]
"""A number or an array for each symbol."""


def _operators(op: str) -> tuple[Callable[[Expr, Any], Expr], ...]:
    """The method for `op`, and that for its reflection."""
    return lambda a, b: call(op, a, b), lambda a, b: call(op, b, a)


@dataclass(frozen=True)
class Expr:
    """A number (`op` "num"), a symbol ("sym"), or an operation on `args`.

    The operations are those of FUNCTIONS, the binary add, sub, mul, div, pow, max,
    min, lt, le, eq, and, or, the unary not, and if(condition, then, otherwise).
    """

    op: str
    args: tuple[Expr, ...] = ()
    value: float = 0.0
    name: str = ""

    @cached_property
    def symbols(self) -> frozenset[str]:
        if self.op == "sym":
            return frozenset({self.name})
        return frozenset().union(*(arg.symbols for arg in self.args))

    @cached_property
    def size(self) -> int:
        """The number of nodes, counting a shared one each time that it is used."""
        return 1 + sum(arg.size for arg in self.args)

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args, self.value, self.name))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # The hash of a string differs between processes, so it must not travel.
        return Expr, (self.op, self.args, self.value, self.name)

    def nodes(self) -> Iterator[Expr]:
        """This expression and all those inside it, outermost first."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.args))

    def is_number(self, value: float) -> bool:
        return self.op == "num" and self.value == value

    def evaluate(self, values: Values) -> Any:
        """The value, broadcast over arrays; NaN where it is undefined."""
        with np.errstate(all="ignore"):
            return self._evaluate(values)

    def _evaluate(self, values: Values) -> Any:
        if self.op == "num":
            return self.value
        if self.op == "sym":
            return values[self.name]
        return _OPERATIONS[self.op](*(arg._evaluate(values) for arg in self.args))

    def substitute(self, replacements: Mapping[str, Expr | float]) -> Expr:
        if self.symbols.isdisjoint(replacements):
            return self
        if self.op == "sym":
            return as_expr(replacements[self.name])
        return call(self.op, *(arg.substitute(replacements) for arg in self.args))

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("div")
    __pow__, __rpow__ = _operators("pow")

    def __neg__(self) -> Expr:
        return call("mul", -1.0, self)


def apply(op: str, *operands: Any) -> Any:
    """The operation `op` on numbers or arrays."""
    return _OPERATIONS[op](*operands)


def number(value: float) -> Expr:
    return Expr("num", value=float(value))


def symbol(name: str) -> Expr:
    return Expr("sym", name=name)


def as_expr(value: Expr | float) -> Expr:
    return value if isinstance(value, Expr) else number(value)


def call(op: str, *operands: Expr | float) -> Expr:
    """`op` applied to the operands, with zeros, ones and exact constants folded."""
    args = tuple(as_expr(operand) for operand in operands)
    node = Expr(op, args)
    if op in ("add", "sub", "mul", "div") and all(arg.op == "num" for arg in args):
        value = float(node.evaluate({}))
        # 1/3 stays a quotient, so that it can be printed and derived exactly.
        if math.isinf(value) or (value * 1024).is_integer() or args[0].value == -1:
            return number(value)
    return _without_neutral(op, args) or node


def fold(op: str, operands: Iterable[Expr]) -> Expr:
    """A binary operation on one or more operands, from the left."""
    return reduce(partial(call, op), operands)


def _without_neutral(op: str, args: tuple[Expr, ...]) -> Expr | None:
    first, last = args[0], args[-1]
    if op in ("add", "sub") and last.is_number(0):
        return first
    if op in ("mul", "div", "pow") and last.is_number(1):
        return first
    if (op == "add" and first.is_number(0)) or (op == "mul" and first.is_number(1)):
        return last
    if op in ("mul", "div") and first.is_number(0):
        return ZERO
    if op == "mul" and last.is_number(0):
        return ZERO
    if op == "pow" and last.is_number(0):
        return ONE
    return None


def is_infinite(expr: Expr) -> bool:
    return expr.op == "num" and math.isinf(expr.value)


DEFINITIONS: dict[str, Callable[[Expr], Expr]] = {
    "expm1": lambda u: call("exp", u) - 1,
    "log1mexp": lambda u: call("log", 1 - call("exp", u)),
    "log1p": lambda u: call("log", 1 + u),
    "log_ndtr": lambda u: call("log", call("ndtr", u)),
    "sigmoid": lambda u: 1 / (1 + call("exp", -u)),
    "softplus": lambda u: call("log", 1 + call("exp", u)),
    "xlogx": lambda u: u * call("log", u),
}
"""The functions that exist for their accuracy, in those that everybody knows."""

ZERO, ONE, INFINITY = number(0), number(1), number(math.inf)

X = symbol("@")
"""The argument of a unit function. No parameter of a user can have this name."""
