"""ONNX Runtime programs that know nothing of profkit. Each prints a result.

python onnx_cases.py NAME
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

STEPS = 20
BATCH = np.linspace(0, 1, 64 * 64, dtype="float32").reshape(64, 64)


def session(operator="Tanh", options=None, name="x", kind=TensorProto.FLOAT):
    ends = ([helper.make_tensor_value_info(one, kind, None)] for one in (name, "y"))
    graph = helper.make_graph([helper.make_node(operator, [name], ["y"], "node")], "g", *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def loop(*sessions):
    value = BATCH
    for _ in range(STEPS):
        for one in sessions:
            (value,) = one.run(None, {"x": value})
    return value.sum()


def several_sessions():
    """They share options, of which the program must see no change. One is never run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    first, second, _ = (session(name, options) for name in ("Tanh", "Cos", "Sin"))
    seen = [
        (one.enable_profiling, one.profile_file_prefix)
        for one in (options, first.get_session_options())
    ]
    return seen, first.end_profiling(), loop(first, second)


def bound():
    one = session()
    binding = one.io_binding()
    binding.bind_cpu_input("x", BATCH)
    binding.bind_output("y")
    for _ in range(STEPS):
        one.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0].sum()


def made_again():
    one = session()
    one.run(None, {"x": BATCH})
    one.set_providers(["CPUExecutionProvider"])
    return loop(one)


def gone_early():
    def run():
        one = session()
        return [one.run(None, {"x": BATCH})[0].sum() for _ in range(13)]

    return run()


def after_a_failed_run():
    one = session()
    try:
        one.run(None, {"x": BATCH.astype("int8")})
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
        return loop(one)


def forking():
    """The child ends as Python does, and its copy of the session writes a profile."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    one = session(options=options)
    if not os.fork():
        del one
        sys.exit()
    return os.wait()[1], loop(one)


def on_threads():
    one = session()
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: loop(one), range(8)))


def own_profiler():
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    one = session(options=options)
    loop(one)
    with open(one.end_profiling()) as file:
        return sum(event["name"] == "model_run" for event in json.load(file))


def decoding():
    one = session("Neg", name="input_ids", kind=TensorProto.INT64)
    lengths = [9, *[1] * 7] * 3
    return [one.run(None, {"input_ids": np.ones((1, n), "int64")})[0].sum() for n in lengths]


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
