"""The rules for operators whose work is the bytes that they move."""

import math
from dataclasses import dataclass

from profkit.enrich.shapes import Argument, DType, Tensor, Value
from profkit.enrich.work.call import (
    Call,
    Cost,
    broadcast,
    checked,
    for_each_side,
    output_sides,
    require,
)

_BOOL, _INDEX_BYTES = DType("bool", 1), 8
_INDICES = (DType("int64", 8), DType("int32", 4))
_FIRST = ("x", "input", "logits", "out")


def _first(call: Call) -> Tensor:
    return call.tensor(0, *_FIRST)


@dataclass(frozen=True)
class Elementwise:
    operands: int  # a tensor after this many arguments is the `out` argument
    compares: bool = False

    def __call__(self, call: Call) -> Cost:
        arguments = call.inputs.arguments
        count = len(arguments) if call.has_names else self.operands
        inputs = [checked(t) for one in arguments[:count] for t in one.tensors]
        outputs = [t for one in arguments[count:] for t in one.tensors if t.elements]
        require(inputs)
        if call.is_in_place:
            outputs = inputs[:1]
        elif not outputs:
            typed = [tensor for tensor in inputs if tensor.dims] or inputs
            widest = max(map(call.dtype, typed), key=lambda dtype: dtype.bytes)
            shapes = [tensor.dims for tensor in inputs]
            # Paddle's older operators align a short operand with any axis.
            shape = max(shapes, key=math.prod) if call.has_names else broadcast(shapes)
            outputs = [Tensor(shape, _BOOL if self.compares else widest)]
        return Cost(None, call.read(inputs) + call.size(outputs[-1]))


@dataclass(frozen=True)
class Reduction:
    axes_at: int = 1

    def __call__(self, call: Call) -> Cost:
        source, axes = _first(call), call.value(self.axes_at)
        require(not call.tensors(1))  # `max` of two tensors is elementwise.
        if type(axes) is int:
            axes = (axes,)
        if not isinstance(axes, tuple) or not axes or not source.dims:
            return Cost(None, call.read([source]))
        reduced = {axis % len(source.dims) for axis in axes}
        kept = tuple(size for axis, size in enumerate(source.dims) if axis not in reduced)
        return Cost(None, call.read([source]) + call.size(source._replace(dims=kept)))


@dataclass(frozen=True)
class Passes:
    """It moves its first tensor this many times."""

    count: int

    def __call__(self, call: Call) -> Cost:
        first = _first(call)
        return Cost(None, call.read([first]) * (self.count - 1) + call.size(first))


@dataclass(frozen=True)
class Arguments:
    """Its outputs are among its arguments. The first few are both read and written."""

    rewritten: int = 0

    def __call__(self, call: Call) -> Cost:
        tensors = call.inputs.tensors
        require(tensors and all(map(_is_listed, call.inputs.arguments)))
        return Cost(None, call.read([*tensors, *tensors[: self.rewritten]]))


def compiled(call: Call) -> Cost:
    """Inductor's kernels list their outputs. One that looks rows up reads only those."""
    tensors = [checked(tensor) for tensor in call.inputs.tensors]
    sizes = {tensor.elements for tensor in tensors}
    counts = {one.elements for one in tensors if one.dims and one.dtype in _INDICES}

    def part_read(table: Tensor) -> Tensor:
        rows, width = table.dims if len(table.dims) == 2 else (0, 0)
        taken = [count for count in counts if count < rows and count * width in sizes]
        return Tensor((max(taken), width), table.dtype) if taken and width > 1 else table

    require(tensors)
    return Cost(None, call.read(map(part_read, tensors)))


def _is_listed(argument: Argument) -> bool:
    """PyTorch leaves out the shapes of a long list of tensors, and old releases of any list."""
    return argument.type != "TensorList" or bool(argument.tensors)


def inputs_and_outputs(call: Call) -> Cost:
    """For producers that record outputs."""
    return Cost(None, call.read(call.inputs.tensors) + sum(map(call.size, call.outputs)))


def normalization(call: Call) -> Cost:
    return Cost(None, call.read(call.inputs.tensors) + call.size(_first(call)))


def copy(call: Call) -> Cost:
    return Cost(None, call.size(call.tensor(0)) + call.read([call.tensor(1)]))


def dropout(call: Call) -> Cost:
    """It also writes its mask."""
    source = _first(call)
    return Cost(None, call.read([source]) + call.size(source) + math.prod(source.dims))


def concatenation(call: Call) -> Cost:
    require(parts := call.tensors(0, "x"))
    return Cost(None, call.read(parts) + sum(map(call.size, parts)))


def _pooled(call: Call, dilation: Value) -> Tensor | None:
    source, window = _first(call), call.value(1)
    if not isinstance(window, tuple):
        return None
    require(len(source.dims) > 2)
    count = max(len(window), 2)
    require(count <= len(source.dims))
    sides = output_sides(
        source.dims[-count:],
        for_each_side(window, count),
        call.value(2) or window,
        call.value(3) or 0,
        dilation or 1,
    )
    return source._replace(dims=(*source.dims[:-count], *sides))


def resized(call: Call) -> Cost:
    """Its second argument is the size of the output."""
    source, size = _first(call), call.value(1)
    if not isinstance(size, tuple) or not size:
        return Cost(None, call.read([source]))
    output = source._replace(dims=(*source.dims[: -len(size)], *for_each_side(size, len(size))))
    return Cost(None, call.read([source]) + call.size(output))


def average_pooling(call: Call) -> Cost:
    output = _pooled(call, 1)
    return Cost(None, call.read([_first(call)]) + (call.size(output) if output else 0))


def max_pooling(call: Call) -> Cost:
    """It also writes where each largest value was."""
    output = _pooled(call, call.value(4))
    written = call.size(output) + math.prod(output.dims) * _INDEX_BYTES if output else 0
    return Cost(None, call.read([_first(call)]) + written)


@dataclass(frozen=True)
class ForEach:
    """An operator on lists of tensors."""

    reads: bool = True  # its first list
    writes: bool = True

    def __call__(self, call: Call) -> Cost:
        first, arguments = call.tensors(0), call.inputs.arguments
        require(first and all(map(_is_listed, arguments)))
        others = [tensor for one in arguments[1:] for tensor in one.tensors]
        moved = call.read(others) + call.read(first) * (self.reads + self.writes)
        return Cost(None, moved)


def optimizer(call: Call) -> Cost:
    """It reads the gradients, and reads and writes the parameters and their state."""
    require(gradients := call.tensors(1, "grad"))
    return Cost(None, 2 * call.read(call.inputs.tensors) - call.read(gradients))
