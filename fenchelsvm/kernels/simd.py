"""Explicit vectors for numba, whose auto-vectoriser is not enough for these loops.

They are plain LLVM vector types and name no instruction set: LLVM splits them into
whatever registers the processor has. A scalar operand is broadcast in the vector's
precision, so one source serves float32 and float64. Loads and stores take a flat
position in a C-contiguous array and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike, NDArray

_FEATURES = config.CPU_FEATURES
WIDE_REGISTERS = "+avx512f" in (
    get_host_cpu_features() if _FEATURES is None else _FEATURES
)

SQUARE_BYTES, VECTOR_BYTES, PANEL_BYTES = 32, 64, 256
# Six tiles must stay in registers: 24 of the 32 under AVX-512 and on ARM, and 12 of
# the 16 under AVX2.
TILE_BYTES = 256 if WIDE_REGISTERS else 64
# A polynomial is one long chain, so it needs four registers side by side to keep the
# processor busy.
CHAIN_BYTES = 256 if WIDE_REGISTERS else 128
PAIR_BYTES = 128 if WIDE_REGISTERS else 64  # two registers

_I32 = ir.IntType(32)


def aligned(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised flat array that starts on a cache line."""
    nbytes = size * np.dtype(dtype).itemsize
    raw = np.empty(nbytes + VECTOR_BYTES, np.uint8)
    start = -raw.__array_interface__["data"][0] % VECTOR_BYTES
    return raw[start : start + nbytes].view(dtype)


class Vector(types.Type):
    """`lanes` values of float32, float64 or, in a mask, boolean."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}x{lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, like: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(context.get_value_type(like), ir.Undefined)
    scalar = context.cast(builder, value, kind, like.dtype)
    first_lane = ir.Constant(ir.VectorType(_I32, like.lanes), None)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _I32(0)), empty, first_lane
    )


def _lanewise(emit: Callable[..., Any], *operands: Any, mask: bool = False) -> Any:
    """Type and lower emit(builder, *vectors), broadcasting the scalar operands."""
    like = next(
        t for t in operands if isinstance(t, Vector) and t.dtype != types.boolean
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *p, like) for p in pairs))

    return (Vector(types.boolean, like.lanes) if mask else like)(*operands), generate


def _llvm(builder: Any, name: str, *args: Any, result: Any = None) -> Any:
    vector = args[0].type
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(result or vector, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, name), args
    )


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


@intrinsic
def lanes_in(typing: Any, nbytes: Any, array: Any) -> Any:
    """How many of the array's values fill `nbytes`.

    numba's own `itemsize` is not a constant, and would leave divisions in hot loops.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.udiv(args[0], args[0].type(array.dtype.bitwidth // 8))

    return types.intp(types.intp, array), generate


def _loader(nbytes: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, position: Any) -> Any:
        vector = Vector(array.dtype, 8 * nbytes // array.dtype.bitwidth)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = context.get_value_type(vector)
            address = _address(context, builder, signature, args, kind)
            return builder.load(address, align=4, typ=kind)

        return (vector(array, types.intp), generate) if array.layout == "C" else None

    return load


load, load_panel = _loader(VECTOR_BYTES), _loader(PANEL_BYTES)
load_tile, load_chain = _loader(TILE_BYTES), _loader(CHAIN_BYTES)
load_pair = _loader(PAIR_BYTES)


@intrinsic
def store(typing: Any, array: Any, position: Any, vector: Any) -> Any:
    """array.flat[position : position + lanes] = vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, args[2].type)
        builder.store(args[2], address, align=4)

    fits = array.layout == "C" and array.dtype == vector.dtype
    return (types.none(array, types.intp, vector), generate) if fits else None


@intrinsic
def accumulate(typing: Any, array: Any, position: Any, vector: Any) -> Any:
    """array.flat[position : position + lanes] += vector, for a float64 array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.VectorType(ir.DoubleType(), vector.lanes)
        address = _address(context, builder, signature, args, kind)
        old = builder.load(address, align=8, typ=kind)
        total = builder.fadd(old, builder.fpext(args[2], kind), flags=["contract"])
        builder.store(total, address, align=8)

    fits = array.layout == "C" and array.dtype == types.float64
    return (types.none(array, types.intp, vector), generate) if fits else None


@intrinsic
def transpose(
    typing: Any, matrix: Any, rows: Any, column: Any, out: Any, at: Any, stride: Any
) -> Any:
    """out.flat[at + k·stride + r] = matrix[rows[r], column + k] for one square.

    A side of the square fills `SQUARE_BYTES`.
    """
    side = 8 * SQUARE_BYTES // matrix.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, index, target = (
            context.make_array(signature.args[k])(context, builder, args[k])
            for k in (0, 1, 3)
        )
        kind = context.get_value_type(Vector(matrix.dtype, side))
        width, intp = builder.extract_value(source.shape, 1), args[2].type

        def address(array: Any, first: Any, step: Any, count: Any) -> Any:
            position = builder.add(first, builder.mul(step, count))
            return builder.bitcast(
                builder.gep(array.data, [position]), kind.as_pointer()
            )

        chosen = [builder.load(builder.gep(index.data, [intp(r)])) for r in range(side)]
        lines = [
            builder.load(address(source, args[2], width, row), align=4, typ=kind)
            for row in chosen
        ]
        for k, line in enumerate(_transposed(builder, lines)):
            builder.store(line, address(target, args[4], args[5], intp(k)), align=4)

    fits = matrix.layout == rows.layout == out.layout == "C"
    fits = fits and matrix.dtype == out.dtype and rows.dtype == types.intp
    signature = types.none(matrix, rows, types.intp, out, types.intp, types.intp)
    return (signature, generate) if fits else None


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    """By perfect shuffles of the first half of the lines with the second."""
    side, half = len(lines), len(lines) // 2
    zipped = [k // 2 + side * (k % 2) for k in range(2 * side)]
    kind = ir.VectorType(_I32, side)
    masks = ir.Constant(kind, zipped[:side]), ir.Constant(kind, zipped[side:])
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [builder.shuffle_vector(*pair, m) for pair in pairs for m in masks]
    return lines


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start to fetch the cache line of array.flat[position], which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, _I32(0), _I32(3), _I32(1)])

    return types.none(array, types.intp), generate


def _define(symbol: Any, emit: Callable[..., Any], mask: bool = False) -> None:
    """An operator on vectors. An `overload` would be compiled for each type."""

    @type_callable(symbol)
    def typing(_: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            is_ours = isinstance(a, Vector) or isinstance(b, Vector)
            return _lanewise(emit, a, b, mask=mask)[0] if is_ours else None

        return result

    @lower_builtin(symbol, Vector, Vector)
    @lower_builtin(symbol, Vector, types.Number)
    @lower_builtin(symbol, types.Number, Vector)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, args)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), mask=True)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def full(typing: Any, like: Any, value: Any) -> Any:
    """A vector of the type of `like` with `value` in every lane."""
    return _lanewise(lambda builder, like, value: value, like, value)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c."""
    return _lanewise(lambda builder, *args: _llvm(builder, "fmuladd", *args), a, b, c)


@intrinsic
def select(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """a where mask, else b."""
    return _lanewise(ir.IRBuilder.select, mask, a, b)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """The larger of a and b in each lane; b where either is NaN."""
    return _lanewise(_larger, a, b)


@intrinsic
def absolute(typing: Any, vector: Any) -> Any:
    return _lanewise(lambda builder, v: _llvm(builder, "fabs", v), vector)


@intrinsic
def largest_lane(typing: Any, vector: Any) -> Any:
    """The largest of the lanes, none of which may be NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        call = _llvm(builder, "vector.reduce.fmax", args[0], result=element)
        call.fastmath.add("nnan")
        return call

    return vector.dtype(vector), generate


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, in any order."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        name = f"llvm.vector.reduce.fadd.v{kind.count}{kind.element.intrinsic_name}"
        reduction = ir.FunctionType(kind.element, [kind.element, kind])
        function = cgutils.get_or_insert_function(builder.module, reduction, name)
        return builder.call(function, [kind.element(0), args[0]], fastmath=["reassoc"])

    return vector.dtype(vector), generate


def _exp2_polynomial(degree: int) -> list[float]:
    """Highest first, for 2^f on [−½, ½]. It is exact at 0, so that K_ii can be 1."""
    f = np.cos(np.pi * (np.arange(40) + 0.5) / 40) / 2
    return [*np.polyfit(f, np.expm1(f * np.log(2)) / f, degree - 1).tolist(), 1.0]


# Mantissa bits, floor and degree. The floor is far above underflow, so that products
# with small coefficients do not become denormal, which is slow.
_EXP2 = {32: (23, -60.0, 5), 64: (52, -500.0, 10)}


@intrinsic
def exp2(typing: Any, vector: Any) -> Any:
    """2^x for x that is negative, or positive by rounding only."""
    mantissa, floor, degree = _EXP2[vector.dtype.bitwidth]
    integers = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lanes)

    def emit(builder: Any, x: Any) -> Any:
        def constant(value: float, kind: Any = x.type) -> Any:
            return ir.Constant(kind, [value] * vector.lanes)

        x = _larger(builder, x, constant(floor))
        magic = constant(1.5 * 2.0**mantissa)
        rounded = builder.fadd(x, magic)  # its low bits now hold round(x)
        fraction = builder.fsub(x, builder.fsub(rounded, magic))
        value, *rest = map(constant, _exp2_polynomial(degree))
        for coefficient in rest:
            value = _llvm(builder, "fmuladd", value, fraction, coefficient)
        bits = builder.bitcast(rounded, integers)
        exponent = builder.shl(bits, constant(mantissa, integers))
        scaled = builder.add(builder.bitcast(value, integers), exponent)
        return builder.bitcast(scaled, x.type)

    return _lanewise(emit, vector)
