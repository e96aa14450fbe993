"""Large traces for the benchmarks, in the shape that PyTorch writes on a GPU."""

import random
from itertools import count
from pathlib import Path

from profkit.formats import wire

_SLICE = '{"ph": "X", "cat": "%s", "name": "%s", "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, "args": {%s}},\n'  # noqa: E501
_FLOW = '{"ph": "%s", "id": %d, "pid": %d, "tid": %d, "ts": %.3f, "cat": "ac2g", "name": "ac2g"},\n'
_KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, float, "
    "float, at::native::binary_internal::Functor%d<float> >, at::detail::Array<char*, 3> >(int, "
    "at::native::BinaryFunctor<float, float, float>, at::detail::Array<char*, 3>)"
)
_LAUNCH_ARGS = (
    '"device": 0, "context": 1, "stream": 7, "registers per thread": 32, "shared memory": 0, '
    '"blocks per SM": 7.25, "warps per SM": 29.0, "grid": [784, 1, 1], "block": [128, 1, 1], '
    '"est. achieved occupancy %": 45'
)
_PID, _LAYERS_IN_A_STEP = 4242, 1200


def write_pytorch(path: Path, size: int) -> None:
    """Whole steps until the file has `size` bytes."""
    chance, ids, now = random.Random(0), count(1), 4.4e12
    with path.open("w") as file:
        file.write('{"schemaVersion": 1, "distributedInfo": {"rank": 0, "world_size": 1},\n')
        file.write('"baseTimeNanoseconds": 1711964646000000000, "traceEvents": [\n')
        for step in count():
            start = now
            for layer in range(_LAYERS_IN_A_STEP):
                length = chance.uniform(60, 120)
                file.write(_layer(layer, next(ids), now + 1, length))
                now += length + 5
            name = f"ProfilerStep#{step}"
            file.write(_SLICE % ("user_annotation", name, _PID, _PID, start, now - start, ""))
            if file.tell() >= size:
                break
        file.write('{"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "GPU"}}\n]}\n')


def _layer(layer: int, number: int, at: float, length: float) -> str:
    """Four nested operators, two runtime calls, one kernel and their flows."""
    text, ids = "", f'"External id": {number}, "correlation": {number}'
    for depth in range(4):
        args = (
            f'"External id": {number}, "Sequence number": {layer}, "Ev Idx": {4 * number + depth}'
        )
        name = f"aten::op{(layer * 4 + depth) % 90}"
        text += _SLICE % ("cpu_op", name, _PID, _PID, at + 3 * depth, length - 6 * depth, args)
    other = f'"cbid": 135, "correlation": {number + 10**9}'
    text += _SLICE % ("cuda_runtime", "cudaEventRecord", _PID, _PID, at + 12, 2.125, other)
    text += _FLOW % ("f", number + 10**9, _PID, _PID, at + 12)
    text += _SLICE % ("cuda_runtime", "cudaLaunchKernel", _PID, _PID, at + 20, 9.375, ids)
    text += _FLOW % ("s", number, _PID, _PID, at + 20)
    args = f"{ids}, {_LAUNCH_ARGS}"
    text += _SLICE % ("kernel", _KERNEL % (layer % 70), 0, 7, at + 31, length / 3, args)
    return text + _FLOW % ("f", number, 0, 7, at + 31)


def keep_paddles_fields(source: Path, target: Path) -> None:
    """A .pb as Paddle itself would write it: without profkit's extension."""
    with source.open("rb") as old, target.open("wb") as new:
        for number, wire_type, value in wire.fields(old):
            if wire_type == wire.VARINT:
                new.write(wire.varint(number << 3) + wire.varint(value))
            elif (data := wire.take(old, value)) and number < 1000:
                new.write(wire.field_head(number, value) + data)
