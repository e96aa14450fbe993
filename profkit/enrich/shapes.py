"""An operator's inputs as typed values, parsed once for each distinct call."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple

from profkit.enrich.derived import derived
from profkit.model.arrays import CACHE_SIZE, Interner, Ints
from profkit.model.details import Details
from profkit.model.trace import Trace

MOST_ELEMENTS = 2**60
"""Counts stop here, so that absurd shapes cannot overflow a column."""

Scalar = bool | int | float
Value = Scalar | tuple[Scalar, ...] | None


class DType(NamedTuple):
    name: str
    bytes: int


# The spellings of PyTorch's operators and collectives, Paddle, ONNX Runtime and XLA.
_DTYPES = {
    DType("float64", 8): r"double|f(?:p|loat)?64",
    DType("float32", 4): r"float|f(?:p|loat)?32",
    DType("float16", 2): r"half|(?:ml)?f(?:p|loat)?16",
    DType("bfloat16", 2): r"bf(?:loat)?16",
    DType("float8", 1): r"f(?:p|loat)?8\w*",
    DType("float4", 1): r"f(?:p|loat)?4\w*",  # two values are packed into each element
    DType("int64", 8): r"long(?: long)?(?: int)?|(?:int|s)64",
    DType("int32", 4): r"int|(?:int|s)32",
    DType("int16", 2): r"short(?: int)?|(?:int|s)16",
    DType("int8", 1): r"(?:signed )?char|(?:q?int|s)8",
    DType("uint64", 8): r"unsigned long|long unsigned int|u(?:int)?64",
    DType("uint32", 4): r"unsigned int|u(?:int)?32",
    DType("uint16", 2): r"unsigned short|short unsigned int|u(?:int)?16",
    DType("uint8", 1): r"unsigned char|byte|q?u(?:int)?8",
    DType("bool", 1): r"bool|pred",
    DType("complex128", 16): r"complex.?(?:double.?|128)|c128",
    DType("complex64", 8): r"complex.?(?:float.?|64)|c64",
}
DTYPE_NAMES = tuple(dtype.name for dtype in _DTYPES)
# PyTorch's types for arguments that are not tensors. Its tensor types are in lower case.
_NO_TENSOR = ("", "Scalar", "ScalarList", "GenericList", "Int", "Double", "Bool", "Device")


class Tensor(NamedTuple):
    dims: tuple[int, ...]  # -1 where a size was not known
    dtype: DType | None = None
    strides: tuple[int, ...] | None = None
    is_dense: bool = True

    @property
    def elements(self) -> int:
        return min(math.prod(self.dims), MOST_ELEMENTS) if min(self.dims, default=0) >= 0 else 0

    def __str__(self) -> str:
        return f"[{','.join(map(str, self.dims))}]"


class Argument(NamedTuple):
    name: str  # empty where the producer goes by position
    type: str  # as the producer spells it
    tensors: tuple[Tensor, ...]
    is_list: bool = False
    value: Value = None  # of a scalar or a list of scalars, if it was recorded

    def __str__(self) -> str:
        """Empty for a scalar, and for a tensor with no dimensions that has no name."""
        if self.name:
            return f"{self.name}={''.join(map(str, self.tensors))}" if self.tensors else ""
        if self.is_list:
            return f"[{','.join(map(str, self.tensors))}]"
        return "".join(str(tensor) for tensor in self.tensors if tensor.dims)


class Inputs(NamedTuple):
    """The arguments of a call, in the order of the operator's schema."""

    arguments: tuple[Argument, ...] = ()

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for argument in self.arguments for tensor in argument.tensors]

    @property
    def elements(self) -> int:
        """Of all tensors that have dimensions."""
        return min(sum(tensor.elements for tensor in self.tensors if tensor.dims), MOST_ELEMENTS)

    def __str__(self) -> str:
        """Such as `[32,128] [128,10]`. It is empty if no shapes were recorded."""
        is_positional = any(not argument.name for argument in self.arguments)
        return " ".join(filter(None, map(str, self.arguments))) or "[]" * is_positional


class Shapes(NamedTuple):
    distinct: list[Inputs]  # the first has no arguments
    of_details: Ints  # for each of `Trace.details`, its position in `distinct`

    def of(self, details: int) -> Inputs:
        return self.distinct[int(self.of_details[details])]


@derived
def shapes(trace: Trace) -> Shapes:
    distinct = Interner[Inputs]({Inputs(): 0})
    numbers = distinct.numbers(map(_inputs, trace.details))
    return Shapes(list(distinct), numbers)


@lru_cache(CACHE_SIZE)
def dtype_named(spelling: str) -> DType | None:
    bare = spelling.lower().removeprefix("c10::").removesuffix("_t")
    return next((dtype for dtype, names in _DTYPES.items() if re.fullmatch(names, bare)), None)


def _inputs(details: Details) -> Inputs:
    stated, dtypes = details.get("shapes"), details.get("dtypes")
    if isinstance(stated, dict):
        dtypes = dtypes if isinstance(dtypes, dict) else {}
        return Inputs(tuple(_named(key, stated[key], dtypes.get(key)) for key in sorted(stated)))
    if not isinstance(stated, list):
        return Inputs()
    others = map(_endless, (dtypes, details.get("strides"), details.get("values")))
    return Inputs(tuple(map(_positional, stated, *others)))


def outputs_in(details: Details) -> list[Tensor]:
    """The few producers that record outputs list them by position."""
    stated = details.get("output_shapes")
    dtypes = _endless(details.get("output_dtypes"))
    found = map(_tensor, stated if isinstance(stated, list) else (), dtypes, repeat(None))
    return list(filter(None, found))


def _endless(values: object) -> Iterator[Any]:
    return chain(values if isinstance(values, list) else (), repeat(None))


def _named(name: str, dims: object, dtypes: object) -> Argument:
    tensors = map(_tensor, dims if isinstance(dims, list) else (), _endless(dtypes), repeat(None))
    return Argument(name, str(next(_endless(dtypes)) or ""), tuple(filter(None, tensors)), True)


def _positional(dims: object, kind: object, strides: object, value: object) -> Argument:
    spelling = kind if isinstance(kind, str) else ""
    if isinstance(dims, list) and dims and isinstance(dims[0], list):
        tensors = map(_tensor, dims, repeat(kind), _endless(strides))
        return Argument("", spelling, tuple(filter(None, tensors)), True)
    if not dims and (spelling in _NO_TENSOR or spelling == "TensorList"):
        return Argument("", spelling, (), value=_value(value) if isinstance(value, str) else None)
    return Argument("", spelling, tuple(filter(None, [_tensor(dims, kind, strides)])))


def _tensor(dims: object, kind: object, strides: object) -> Tensor | None:
    if (sizes := _whole_numbers(dims)) is None:
        return None
    steps = _whole_numbers(strides)
    dtype = dtype_named(kind) if isinstance(kind, str) else None
    if steps is not None and len(steps) == len(sizes):
        return Tensor(sizes, dtype, steps)
    return Tensor(sizes, dtype, is_dense=steps != ())  # A sparse tensor has no strides.


def _whole_numbers(values: object) -> tuple[int, ...] | None:
    if isinstance(values, list) and all(type(n) is int and abs(n) < 2**63 for n in values):
        return tuple(values)
    return None


@lru_cache(CACHE_SIZE)
def _value(text: str) -> Value:
    """PyTorch writes scalars as text, such as `True`, `1.` and `[16, 16]`."""
    if not text.startswith("["):
        return _scalar(text)
    items = [_scalar(item.strip()) for item in text[1:-1].split(",") if item.strip()]
    known = tuple(item for item in items if item is not None)
    return known if len(known) == len(items) else None


def _scalar(text: str) -> Scalar | None:
    if text in ("True", "False"):
        return text == "True"
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return None
