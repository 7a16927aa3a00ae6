"""Expressions as text that `parse` reads back."""

import ast
from typing import Any

from fenchelsvm.convex.expr import Expr, number

_PYTHON: dict[str, Any] = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "div": ast.Div,
    "pow": ast.Pow,
    "lt": ast.Lt,
    "le": ast.LtE,
    "eq": ast.Eq,
    "and": ast.And,
    "or": ast.Or,
}


def source(expr: Expr) -> str:
    """The expression in the syntax of formulas."""
    return ast.unparse(_python(expr))


def _python(expr: Expr) -> ast.expr:
    if expr.op == "mul" and expr.args[0].is_number(-1):
        return ast.UnaryOp(ast.USub(), _python(expr.args[1]))
    args = [_python(arg) for arg in expr.args]
    match expr.op:
        case "num" if expr.value < 0:
            return ast.UnaryOp(ast.USub(), _python(number(-expr.value)))
        case "num":
            return ast.Name(repr(expr.value).removesuffix(".0"))
        case "sym":
            return ast.Name(expr.name)
        case "if":
            return ast.IfExp(*args)
        case "not":
            return ast.UnaryOp(ast.Not(), args[0])
        case "and" | "or":
            return ast.BoolOp(_PYTHON[expr.op](), args)
        case "lt" | "le" | "eq":
            return ast.Compare(args[0], [_PYTHON[expr.op]()], args[1:])
        case "add" | "sub" | "mul" | "div" | "pow":
            return ast.BinOp(args[0], _PYTHON[expr.op](), args[1])
    return ast.Call(ast.Name(expr.op), args, [])
