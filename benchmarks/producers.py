"""A generated training run of any length, in the format of each producer.

Each writer takes a path and a number of layers, and returns how many events it wrote.
"""

import json
import sys
from itertools import count
from pathlib import Path

import synthetic
from snapshot_speed import write_snapshot

from profkit.formats import files
from profkit.formats.keep import Keep

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import exports
import rocprof_files

from support import alloc, event, kernel, launch, op, step

STEPS, _LAYER_US, _KINDS = 10, 100, 90
_GEMM = "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_%d>(cutlass::gemm::Params)"


def _layers(layers):
    """The step, a serial number, the kind of layer and the start in microseconds."""
    each = layers // STEPS
    return ((n // each, n + 1, n % each % _KINDS, 10**6 + n * _LAYER_US) for n in range(layers))


def _steps(layers):
    length = layers // STEPS * _LAYER_US
    return ((n, 10**6 + n * length - 1, length) for n in range(STEPS))


def _save(path, events, head='{"schemaVersion": 1, "traceEvents": [', tail="]}"):
    path.write_text(head + ",\n".join(map(json.dumps, events)) + tail)
    return len(events)


def pytorch(path, layers):
    synthetic.write_pytorch(path, layers * 2400)
    return path.read_bytes().count(b'"ph"')


def stacks(path, layers):
    """With shapes, Python's calls and memory."""
    events, ids = [step(*one) for one in _steps(layers)], count(1)
    for _, n, kind, at in _layers(layers):
        names = (f"nn.Module: Linear_{kind}", f"model.py({kind}): forward", "<built-in linear>")
        for depth, name in enumerate(names):
            frame = {"Python parent id": None, "Python id": next(ids), "Ev Idx": n}
            events.append(event("python_function", name, at + depth, 90 - 2 * depth, **frame))
        inputs = {"External id": n, "Input Dims": [[512, 64 + kind], [64 + kind, 1024]]}
        inputs |= {"Input type": ["float", "float"], "Concrete Inputs": ["", ""], "Ev Idx": n}
        events += [op("aten::mm", at + 10, 50, **inputs), launch(n, at + 20, 9)]
        events.append(kernel(_GEMM % kind, n, at + 31, 30, grid=[kind + 1, 1, 1]))
        events += [alloc(at + 15, 4096, 4096, n, gpu=0), alloc(at + 70, -4096, 0, n, gpu=0)]
    return _save(path, events)


def damaged(path, layers):
    """Every event has a key with no value, a bare word or a raw backslash."""
    events = stacks(path, layers)
    faults = (b'"Group": , ', b'"GB/s": inf, ', rb'"file": "C:\work\model.py", ')
    lines = path.read_bytes().split(b"\n")
    lines = (one.replace(b'"args": {', b'"args": {' + faults[n % 3]) for n, one in enumerate(lines))
    path.write_bytes(b"\n".join(lines))
    return events


def onnx(path, layers):
    events = [event("Session", "model_loading_uri", 0, 5)]
    for _, n, kind, at in _layers(layers):
        args = {"op_name": "MatMul", "provider": "CPUExecutionProvider", "node_index": str(kind)}
        args |= {"input_type_shape": [{"float": [8, 64 + kind]}, {"float": [64 + kind, 16]}]}
        args |= {"output_type_shape": [{"float": [8, 16]}], "mem_bytes_in_use": str(n % 7 * 512)}
        events += [
            event("Node", f"dense{kind}_{k}_kernel_time", at + 9 * k, 8, **args) for k in range(8)
        ]
    events += [event("Session", "model_run", *times) for _, *times in _steps(layers)]
    return _save(path, events, "[", "]")


def paddle_json(path, layers):
    """Breadth first, and with each duration in the name, as Paddle writes it."""

    def slice_(cat, name, at, length):
        times = {"start_time": f"{at:.3f} us", "end_time": f"{at + length:.3f} us"}
        return event(
            cat, f"{name}[{length:.3f} us]", 17 * 10**14 + at, length, 1, "1(C++)", **times
        )

    events = [slice_("ProfileStep", f"ProfileStep#{n}", *times) for n, *times in _steps(layers)]
    for depth, (cat, name) in enumerate((("Operator", "dygraph"), ("OperatorInner", "compute"))):
        for _, n, kind, at in _layers(layers):
            length = 20 - 4 * depth - n % 997 / 1000
            starts = range(at + 1 + depth, at + 90, 24)
            events += [slice_(cat, f"op{kind} {name}", start, length) for start in starts]
    return _save(path, events, '{"schemaVersion": "1.0.2", "traceEvents": [')


def paddle(path, layers):
    stacks(source := path.with_suffix(".source"), layers)
    trace = files.read(source, Keep.EVERYTHING)
    with source.open("wb") as file:
        files.write_stream(trace, file, "pb")
    synthetic.keep_paddles_fields(source, path)
    source.unlink()
    return len(trace.host) + len(trace.device) + len(trace.memory)


def own_pb(path, layers):
    events = pytorch(path, layers)
    trace = files.read(path, Keep.EVERYTHING)
    with path.open("wb") as file:
        files.write_stream(trace, file, "pb")
    return events


def xplane(path, layers):
    host = [("train", at * 1000, us * 1000, {"step_num": n}) for n, at, us in _steps(layers)]
    device = []
    for _, n, kind, at in _layers(layers):
        for k in range(3):
            start, ids = (at + 30 * k) * 1000, {"correlation_id": 3 * n + k}
            node = {"hlo_op": f"fusion.{kind}", "hlo_module": "jit_train"}
            host += [(f"fusion.{kind}", start, 20_000, node), ("launch", start + 900, 5000, ids)]
            launched = {"kernel_details": f"regs:32 grid:{kind + 1},1,1 block:128,1,1"}
            device.append((_GEMM % kind, start + 8000, 9000, ids | node | launched))
    planes = (("/device:GPU:0", [("Stream #7", device)]), ("/host:CPU", [("python", host)]))
    path.write_bytes(b"".join(exports.plane(*one) for one in planes) + exports.field(4, "node"))
    return len(host) + len(device)


def nsight(path, layers):
    export = exports.Nsys()
    for n, at, length in _steps(layers):
        export.nvtx(f"step {n}", at * 1000, (at + length) * 1000)
    for _, n, kind, at in _layers(layers):
        for k in range(3):
            start, call = (at + 30 * k) * 1000, 3 * n + k
            export.nvtx(f"aten::op{kind}, seq = {n}, op_id = {call}", start, start + 20_000)
            export.call(call, start + 900, start + 5000)
            grid = dict(gridX=kind + 1, gridY=1, gridZ=1, blockX=128, blockY=1, blockZ=1)
            export.kernel(_GEMM % kind, call, start + 8000, start + 17_000, **grid)
    export.save(path)
    return STEPS + 9 * layers


def snapshot(path, layers):
    write_snapshot(path, 9 * layers, 12)
    return 9 * layers


def _on_amd(layers):
    return rocprof_files.training(STEPS, 2 * layers // STEPS)


def rocprofv3(path, layers):
    path.write_bytes(rocprof_files.as_json(rocprof_files.process(records := _on_amd(layers))))
    return len(records)


def rocpd(path, layers):
    rocprof_files.save_rocpd(path, records := _on_amd(layers))
    return len(records)


def rocprof(path, layers):
    path.write_bytes(rocprof_files.as_legacy(_on_amd(layers)))
    return path.read_bytes().count(b'"ph"')


WRITERS = {
    one.__name__: one
    for one in (
        *(pytorch, stacks, damaged, onnx, paddle_json, paddle, own_pb, xplane, nsight, snapshot),
        *(rocprofv3, rocpd, rocprof),
    )
}
