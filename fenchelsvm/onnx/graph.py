"""Writing an ONNX graph as nested calls, in standard operators and in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

OPSET, OLDEST_OPSET = 17, 11
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 2
MAX_BYTES = 2**31 - 2**24  # protobuf holds 2 GiB, of which the nodes take a little

Value = str
"""The name of a tensor in a graph."""


def refusal(what: str, remedy: str) -> ValueError:
    return ValueError(f"{what} cannot be exported to ONNX; {remedy}")


def check_size(values: int) -> None:
    if 8 * values > MAX_BYTES:
        raise refusal(
            f"a model of {values:,} numbers, counting the zeros of sparse vectors,",
            "a file holds 2 GiB. Use Linear(), or Subspace with fewer landmarks",
        )


def tensor_type(dtype: Any) -> int:
    is_text = np.dtype(dtype).kind in "OU"
    return helper.np_dtype_to_tensor_dtype(np.dtype(object if is_text else dtype))


class Graph:
    """`graph("Add", x, 1.0)` adds a node. An input that is no name is a constant."""

    def __init__(self, opset: int = OPSET, names: Iterator[str] | None = None) -> None:
        self.opset, self.names = opset, names or (f"fs/{k}" for k in count())
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(op, inputs, [next(self.names)], **attributes)

    def node(
        self, op: str, inputs: Any, outputs: list[str], **attributes: Any
    ) -> Value:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs[0]

    def _constant(self, value: Any) -> Value:
        array = np.asarray(value)
        check_size(array.size)
        kinds = {"f": np.float64, "i": np.int64, "u": np.int64, "b": bool}
        array = array.astype(kinds.get(array.dtype.kind, object), order="C")
        self.constants.append(numpy_helper.from_array(array, next(self.names)))
        return self.constants[-1].name

    def cast(self, x: Value, dtype: Any = np.float64) -> Value:
        return self("Cast", x, to=tensor_type(dtype))

    def reshape(self, x: Value, *shape: int) -> Value:
        """The shape of each row, of which there may be none."""
        return self("Reshape", x, [0, *shape])

    def reduce(self, how: str, x: Value, axis: int = 1, keep: bool = True) -> Value:
        if self.opset >= (13 if how == "Sum" else 18):
            return self(f"Reduce{how}", x, [axis], keepdims=int(keep))
        return self(f"Reduce{how}", x, axes=[axis], keepdims=int(keep))

    def argmax(self, x: Value) -> Value:
        return self("ArgMax", x, axis=1, keepdims=0)

    def in_blocks(
        self, function: Callable[[Graph, Value], Value], X: Value, most_rows: int
    ) -> Value:
        """function(X), taken a few rows at a time so that its memory is bounded."""
        inner, block = Graph(self.opset, self.names), next(self.names)
        ends = [
            [helper.make_tensor_value_info(name, TensorProto.DOUBLE, [None, None])]
            for name in (block, function(inner, block))
        ]
        body = helper.make_graph(inner.nodes, block, *ends, inner.constants)
        shape = self("Shape", X)
        rows, width = self("Gather", shape, [0]), self("Gather", shape, [1])
        blocks = self("Add", self("Div", rows, [most_rows]), [1])
        height = self("Div", self("Add", rows, self("Sub", blocks, [1])), blocks)
        height = self("Add", height, self.cast(self("Equal", rows, [0]), np.int64))
        spare = self("Sub", self("Mul", blocks, height), rows)
        padded = self("Pad", X, self("Concat", [0, 0], spare, [0], axis=0))
        stack = self("Reshape", padded, self("Concat", blocks, height, width, axis=0))
        results = self("Scan", stack, body=body, num_scan_inputs=1)
        return self("Slice", self("Flatten", results, axis=2), [0], rows)
