"""One distinct call, as the rules of the work model read it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

from profkit.enrich.shapes import Argument, DType, Inputs, Tensor, Value

FLOAT32 = DType("float32", 4)
GRADIENT = ("out_grad", "out@grad", "output@grad", "grad_out")
"""What producers that name their inputs call the gradient of the output."""

_MOST_DIMENSIONS = 64  # PyTorch's own limit


class UntoldError(Exception):
    """The shapes do not tell the work."""


class Assumed(IntFlag):
    """What the trace did not record, and the model had to assume."""

    NOTHING = 0
    DTYPE = 1
    NOT_CAUSAL = 2
    BOTH_GRADIENTS = 4


class Cost(NamedTuple):
    flops: int | None
    moved_bytes: int
    dtype: DType | None = None  # of the operands, which chooses the peak


@dataclass
class Call:
    inputs: Inputs
    is_in_place: bool = False
    around: Inputs = Inputs()  # of the enclosing convolution, which has all the arguments
    outputs: Sequence[Tensor] = ()  # if the producer records them
    following: Tensor | None = None  # the input of a later operator that may be this one's output
    kernel_dtype: DType | None = None  # as the name of its longest kernel tells
    assumed: Assumed = Assumed.NOTHING

    @property
    def has_names(self) -> bool:
        return any(argument.name for argument in self.inputs.arguments)

    def argument(self, position: int, *names: str) -> Argument | None:
        """By one of its names if the producer gives names, else by its position."""
        arguments = self.inputs.arguments
        if self.has_names:
            return next((one for one in arguments if one.name.lower() in names), None)
        return arguments[position] if 0 <= position < len(arguments) else None

    def tensors(self, position: int, *names: str) -> tuple[Tensor, ...]:
        argument = self.argument(position, *names)
        return argument.tensors if argument else ()

    def tensor(self, position: int, *names: str, rank: int = 0) -> Tensor:
        """An input that must be there, with at least `rank` dimensions."""
        found = self.tensors(position, *names)
        require(len(found) == 1 and len(found[0].dims) >= rank)
        return checked(found[0])

    def value(self, position: int) -> Value:
        argument = self.argument(position)
        return argument.value if argument else None

    def dtype(self, tensor: Tensor) -> DType:
        if not (known := tensor.dtype or self.kernel_dtype):
            self.assumed |= Assumed.DTYPE
        return known or FLOAT32

    def size(self, tensor: Tensor) -> int:
        """The bytes of a tensor that is written."""
        return math.prod(checked(tensor).dims) * self.dtype(tensor).bytes

    def read(self, tensors: Iterable[Tensor]) -> int:
        """The bytes of reading each once. A dimension with stride 0 is only a view."""
        total = 0
        for tensor in tensors:
            if checked(tensor).dims and 0 not in tensor.dims:
                strides = tensor.strides or tensor.dims
                stored = (size for size, stride in zip(tensor.dims, strides, strict=True) if stride)
                total += math.prod(stored) * self.dtype(tensor).bytes
        return total


def require(condition: object) -> None:
    if not condition:
        raise UntoldError


def checked(tensor: Tensor) -> Tensor:
    require(tensor.is_dense)
    require(len(tensor.dims) <= _MOST_DIMENSIONS and min(tensor.dims, default=0) >= 0)
    return tensor


def broadcast(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    sizes: dict[int, int] = {}
    for shape in shapes:
        for axis, size in enumerate(reversed(shape)):
            require(size == 1 or sizes.get(axis, 1) in (1, size))
            sizes[axis] = sizes.get(axis, 1) if size == 1 else size
    return tuple(reversed(sizes.values()))


def for_each_side(value: Value, sides: int) -> tuple[int, ...]:
    """A stride, padding or dilation. One number stands for all sides."""
    items = value if isinstance(value, tuple) else (value,)
    numbers = tuple(item for item in items if type(item) is int and item >= 0)
    require(len(numbers) == len(items) and len(numbers) in (1, sides))
    return numbers * (sides // len(numbers))


def output_sides(
    sides: Sequence[int], window: Sequence[int], stride: Value, padding: Value, dilation: Value
) -> list[int]:
    """Of a convolution or a pooling."""
    settings = (for_each_side(value, len(sides)) for value in (stride, padding, dilation))
    found = []
    for side, width, step, pad, gap in zip(sides, window, *settings, strict=True):
        require(step > 0 and (room := side + 2 * pad - gap * (width - 1) - 1) >= 0)
        found.append(room // step + 1)
    return found
