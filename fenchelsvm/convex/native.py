"""Machine code for a curved piece, built straight from its expression tree.

No Python source is generated, so nothing that a user wrote is ever executed, and a
piece compiles in milliseconds. Solvers call it by address and stay in numba's cache.
"""

from functools import cache
from itertools import count
from typing import Any

from llvmlite import binding, ir
from numba import config
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from fenchelsvm.convex.calculus import derivative
from fenchelsvm.convex.expr import Expr, X, call
from fenchelsvm.convex.normal import by_erfc

_DOUBLE = ir.DoubleType()
SIGNATURE = ir.FunctionType(
    ir.VoidType(), [_DOUBLE, _DOUBLE.as_pointer(), ir.IntType(64), _DOUBLE.as_pointer()]
)
"""(x, parameters, order, out): out = (value, 0) at order 0, else (slope, curvature)."""

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_LOGIC = {"and": "and_", "or": "or_", "not": "not_"}
_INTRINSICS = {"abs": "llvm.fabs.f64", "sqrt": "llvm.sqrt.f64", "pow": "llvm.pow.f64"}
_numbers = count()
_formulas: dict[int, tuple[Expr, tuple[str, ...]]] = {}


def address_of(formula: Expr, parameters: tuple[str, ...]) -> int:
    """Where the function of SIGNATURE for this formula in X lies."""
    with global_compiler_lock:  # LLVM is shared with numba, and is not thread-safe
        address = _compiled(formula, parameters)
    _formulas[address] = formula, parameters
    return address


def formula_at(address: int) -> tuple[Expr, tuple[str, ...]]:
    """The inverse of `address_of`."""
    return _formulas[address]


@cache
def _engine() -> tuple[Any, Any]:
    """One engine owns all the code, since each engine takes most of a megabyte."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.get_host_cpu_name(), get_host_cpu_features()
    if config.CPU_NAME is not None:
        target = config.CPU_NAME, config.CPU_FEATURES or ""
    machine = binding.Target.from_default_triple().create_target_machine(
        *target, jit=True
    )
    return binding.create_mcjit_compiler(binding.parse_assembly(""), machine), machine


@cache
def _compiled(formula: Expr, parameters: tuple[str, ...]) -> int:
    function = new_function(SIGNATURE)
    x, values, order, out = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    known = {X: x}
    for k, name in enumerate(parameters):
        place = builder.gep(values, [order.type(k)])
        known[Expr("sym", name=name)] = builder.load(place)
    slope = derivative(formula)
    results = (formula, 0 * X), (slope, derivative(slope))
    with builder.if_else(builder.icmp_signed("==", order, order.type(0))) as branches:
        for branch, pair in zip(branches, results, strict=True):
            with branch:
                emitter = Emitter(builder, dict(known))
                for k, expr in enumerate(pair):
                    builder.store(emitter(expr), builder.gep(out, [order.type(k)]))
    builder.ret_void()
    return linked(function)


def new_function(signature: Any) -> Any:
    return ir.Function(ir.Module(), signature, f"piece_{next(_numbers)}")


def linked(function: Any) -> int:
    """The address of its machine code. The caller holds the compiler's lock."""
    engine, machine = _engine()
    with (
        binding.create_context() as context,
        binding.parse_assembly(str(function.module), context) as parsed,
    ):
        parsed.data_layout = str(machine.target_data)
        engine.add_object_file(
            binding.ObjectFileRef.from_data(machine.emit_object(parsed))
        )
    engine.finalize_object()
    return engine.get_function_address(function.name)


class Emitter:
    """Emits each distinct subexpression once."""

    def __init__(self, builder: Any, known: dict[Expr, Any]) -> None:
        self.builder, self.known = builder, known

    def __call__(self, expr: Expr) -> Any:
        if expr not in self.known:
            plain = _in_primitives(expr)
            self.known[expr] = self._emit(expr) if plain is None else self(plain)
        return self.known[expr]

    def _emit(self, expr: Expr) -> Any:
        builder, op, args = self.builder, expr.op, [self(arg) for arg in expr.args]
        if op == "num":
            return _DOUBLE(expr.value)
        if op in _ARITHMETIC or op in _LOGIC:
            return getattr(builder, {**_ARITHMETIC, **_LOGIC}[op])(*args)
        if op in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[op], *args)
        if op == "if":
            return builder.select(*args)
        return self._call(op, args)

    def _call(self, op: str, args: list[Any]) -> Any:
        builder = self.builder
        name = _INTRINSICS.get(op, op)  # the rest have the same names in libm
        kind = ir.FunctionType(_DOUBLE, [_DOUBLE] * len(args))
        known = builder.module.globals.get(name)
        return builder.call(known or ir.Function(builder.module, kind, name), args)


def _in_primitives(expr: Expr) -> Expr | None:
    """An operation that C lacks, or does slowly, in terms of others."""
    if not expr.args:
        return None
    u, v = expr.args[0], expr.args[-1]
    negated = u.op == "mul" and u.args[0].is_number(-1)
    decay = call("exp", -call("abs", u.args[1] if negated else u))
    match expr.op:
        case "max":
            return call("if", call("lt", u, v), v, u)
        case "min":
            return call("if", call("lt", v, u), v, u)
        case "sigmoid":
            return call("if", call("lt", u, 0), decay, 1) / (1 + decay)
        case "softplus":
            return call("max", u, 0) + call("log1p", decay)
        case "log1mexp":
            return call("log", -call("expm1", u))
        case "ndtr" | "log_ndtr" | "inverse_mills":
            return by_erfc(expr.op, u)
        case "xlogx":
            is_rest = u.op == "sub" and u.args[0].is_number(1)  # 1 − p rounds p away
            log = call("log1p", -u.args[1]) if is_rest else call("log", u)
            return call("if", call("eq", u, 0), 0, u * log)
        case "pow" if v.op == "num" and v.value in range(2, 9):
            return u * u ** (v.value - 1)
    return None
