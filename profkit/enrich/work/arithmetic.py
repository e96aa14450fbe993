"""The rules for operators that have FLOPs: products, convolutions and fused attention."""

import math
from dataclasses import dataclass, replace

from profkit.enrich.shapes import DType, Tensor
from profkit.enrich.work.call import (
    GRADIENT,
    Assumed,
    Call,
    Cost,
    UntoldError,
    broadcast,
    checked,
    for_each_side,
    output_sides,
    require,
)

# PyTorch records a `dtype` argument as its number in c10::ScalarType.
_SCALAR_TYPE_BYTES: dict[object, int] = {5: 2, 6: 4, 7: 8, 15: 2}
_INT32 = DType("int32", 4)


def _multiplied(call: Call, left: Tensor, right: Tensor) -> tuple[int, Tensor]:
    """The FLOPs and the output, as `numpy.matmul` defines them."""
    rows, depth = (1, *left.dims)[-2:]
    inner, columns = right.dims[-2:] if len(right.dims) > 1 else (*right.dims, 1)
    if call.has_names:  # Paddle does not record which operands it transposes.
        if depth not in (inner, columns):
            rows, depth = depth, rows
        if depth != inner:
            inner, columns = columns, inner
    require(depth == inner)
    output = Tensor((*broadcast([left.dims[:-2], right.dims[:-2]]), rows, columns), left.dtype)
    return 2 * math.prod(output.dims) * depth, output


def product(call: Call, first: int = 0) -> Cost:
    """`first` is 1 where a bias comes before the operands."""
    left = call.tensor(first, "x", rank=1)
    if call.outputs:
        return _product_by_output(call, left)
    right = call.tensor(first + 1, "y", "weight", "w", rank=1)
    flops, output = _multiplied(call, left, right)
    bias = call.tensors(first - 1, "bias", "input") if call.value(3) != 0 else ()  # beta
    moved = call.read([left, right, *bias]) + call.size(output)
    return Cost(flops, moved, call.dtype(left))


def _product_by_output(call: Call, left: Tensor) -> Cost:
    """ONNX Runtime does not list a weight that it has packed in advance."""
    output = checked(call.outputs[0])
    require(output.dims)
    is_transposed = len(left.dims) == len(output.dims) == 2 and left.dims[0] != output.dims[0]
    depth = left.dims[0 if is_transposed else -1]
    inputs = call.inputs.tensors
    if not any(depth in tensor.dims[-2:] and len(tensor.dims) > 1 for tensor in inputs[1:2]):
        inputs.append(Tensor((depth, output.dims[-1]), left.dtype))
    moved = call.read(inputs) + call.size(output)
    return Cost(2 * math.prod(output.dims) * depth, moved, call.dtype(left))


def biased_product(call: Call) -> Cost:
    return product(call, first=1)


def summed_products(call: Call) -> Cost:
    """`addbmm`, whose output has no batch."""
    left, right = call.tensor(1, rank=3), call.tensor(2, rank=3)
    flops, output = _multiplied(call, left, right)
    moved = call.read(call.inputs.tensors[:3]) + call.size(output._replace(dims=output.dims[-2:]))
    return Cost(flops, moved, call.dtype(left))


def linear(call: Call) -> Cost:
    """PyTorch keeps the weight transposed."""
    if call.has_names:
        return product(call)
    left, weight = call.tensor(0, rank=1), call.tensor(1, rank=2)
    flops, output = _multiplied(call, left, Tensor(weight.dims[::-1]))
    moved = call.read([left, weight, *call.tensors(2)]) + call.size(output)
    return Cost(flops, moved, call.dtype(left))


def scaled_product(call: Call) -> Cost:
    """Its operands have 8 or 4 bits, and an argument names the type of the output."""
    left, right = call.tensor(0, rank=2), call.tensor(1, rank=2)
    flops, output = _multiplied(call, left, right)
    named = (_SCALAR_TYPE_BYTES.get(one.value) for one in call.inputs.arguments[3:])
    written = math.prod(output.dims) * next(filter(None, named), call.dtype(left).bytes)
    values_an_element = 2 if call.dtype(left).name == "float4" else 1
    moved = call.read(call.inputs.tensors) + written
    return Cost(flops * values_an_element, moved, call.dtype(left))


def integer_product(call: Call) -> Cost:
    left, right = call.tensor(0, rank=2), call.tensor(1, rank=2)
    flops, output = _multiplied(call, left, right)
    moved = call.read([left, right]) + call.size(output._replace(dtype=_INT32))
    return Cost(flops, moved, call.dtype(left))


def product_gradients(call: Call) -> Cost:
    require(call.has_names)
    call.assumed |= Assumed.BOTH_GRADIENTS
    flops, moved, dtype = product(call)
    return Cost(2 * (flops or 0), 2 * moved, dtype)


def _operands(call: Call, input_at: int, weight_at: int) -> tuple[Tensor, Tensor]:
    source = call.tensor(input_at, "input", "x", rank=3)
    weight = call.tensor(weight_at, "filter", rank=3)
    require(len(source.dims) == len(weight.dims))
    return source, weight


def _convolved(call: Call, source: Tensor, weight: Tensor, output: Tensor, flipped: bool) -> Cost:
    """One pass. A transposed convolution applies the weight at each position of its input."""
    positions = checked(source if flipped else output).dims
    require(len(positions) == len(weight.dims))
    flops = 2 * positions[0] * math.prod(positions[2:]) * math.prod(weight.dims)
    return Cost(flops, call.read([source, weight]) + call.size(output), call.dtype(source))


def convolution(call: Call, is_transposed: bool = False) -> Cost:
    """From the arguments of `aten::convolution`, or else from the shape of the output."""
    whole = replace(call, inputs=call.around) if call.around.arguments else call
    source, weight = _operands(whole, 0, 1)
    if call.around.arguments and whole.value(3) is not None:
        is_transposed = bool(whole.value(6))
        output = _output_by_arguments(whole, source, weight, is_transposed)
    else:
        output = call.outputs[0] if call.outputs else _output_by_use(call, source, is_transposed)
    flops, moved, dtype = _convolved(call, source, weight, output, is_transposed)
    return Cost(flops, moved + call.read(call.tensors(2, "bias")), dtype)


def transposed_convolution(call: Call) -> Cost:
    return convolution(call, is_transposed=True)


def _output_by_arguments(call: Call, source: Tensor, weight: Tensor, transposed: bool) -> Tensor:
    (batch, _, *sides), window = source.dims, weight.dims[2:]
    if not transposed:
        sides = output_sides(sides, window, call.value(3), call.value(4), call.value(5))
        return Tensor((batch, weight.dims[0], *sides), source.dtype)
    settings = (for_each_side(call.value(position), len(sides)) for position in (3, 4, 5, 7))
    sides = [
        (side - 1) * step - 2 * pad + gap * (width - 1) + extra + 1
        for side, width, step, pad, gap, extra in zip(sides, window, *settings, strict=True)
    ]
    (groups,) = for_each_side(call.value(8), 1)
    return Tensor((batch, weight.dims[1] * groups, *sides), source.dtype)


def _output_by_use(call: Call, source: Tensor, is_transposed: bool) -> Tensor:
    if not call.following or is_transposed:
        raise UntoldError
    return Tensor(call.following.dims, source.dtype)


def convolution_gradients(call: Call) -> Cost:
    """Each gradient that is asked for costs as much as the forward pass."""
    whole = replace(call, inputs=call.around) if call.around.arguments else call
    gradient, (source, weight) = whole.tensor(0, *GRADIENT, rank=3), _operands(whole, 1, 2)
    is_transposed = bool(whole.value(7))
    if whole.value(7) is None:
        is_transposed = gradient.dims[1] != weight.dims[0]
    if isinstance(mask := whole.value(10), tuple):
        passes = sum(map(bool, mask[:2]))
    else:
        call.assumed |= Assumed.BOTH_GRADIENTS
        passes = 2
    flops, moved, dtype = _convolved(call, source, weight, gradient, is_transposed)
    return Cost(passes * (flops or 0), passes * moved, dtype)


def convolution_gradient(call: Call) -> Cost:
    """One of the two. Before PyTorch 1.11 their parent holds the input, gradient and weight."""
    parent = replace(call, inputs=call.around)
    (source, weight), gradient = _operands(parent, 0, 2), parent.tensor(1, rank=3)
    return _convolved(call, source, weight, gradient, gradient.dims[1] != weight.dims[0])


@dataclass(frozen=True)
class Attention:
    """Where a fused attention operator has its arguments."""

    heads_axis: int  # 1 for [batch, heads, sequence, features], 2 with the middle two swapped
    causal_at: int
    is_backward: bool = False  # the gradient comes before the query, key and value
    window_at: int = -1
    offsets_at: int = -1  # where sequences of varying length start

    def __call__(self, call: Call) -> Cost:
        first = int(self.is_backward)
        query, key, value = (call.tensor(first + n, "qkv"[n], rank=4) for n in range(3))
        batch, heads = query.dims[0], query.dims[self.heads_axis]
        queries, keys = (tensor.dims[3 - self.heads_axis] for tensor in (query, key))
        window = call.value(self.window_at)
        require(not isinstance(window, int) or not 0 <= window < keys)
        require(not any(tensor.elements > 1 for tensor in call.tensors(self.offsets_at)))

        pairs = 2 * queries * keys  # twice, for the multiplication and the addition
        if call.value(self.causal_at) is None:
            call.assumed |= Assumed.NOT_CAUSAL
        elif call.value(self.causal_at):
            # FlashAttention lets new queries see all the keys that were cached before them.
            pairs -= queries * (min(queries, keys) if self.heads_axis == 2 else keys)
        compared, weighted = query.dims[-1], value.dims[-1]
        features = 3 * compared + 2 * weighted if self.is_backward else compared + weighted
        output = query._replace(dims=(*query.dims[:-1], weighted))
        moved = (call.read([query, key, value]) + call.size(output)) * (1 + self.is_backward)
        return Cost(batch * heads * pairs * features, moved, call.dtype(query))
