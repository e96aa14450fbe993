"""Prints the operator calls in steps 3 to 12 of a training script, by the framework's profiler."""

import json
import sys
from collections import Counter


def with_torch():
    import torch_train
    from torch import profiler

    def save(profile):
        profile.export_chrome_trace("theirs.json")

    parts, schedule = torch_train.build(), profiler.schedule(wait=2, warmup=1, active=10, repeat=1)
    with profiler.profile(schedule=schedule, on_trace_ready=save) as profile:
        torch_train.train(*parts, profile.step)
    with open("theirs.json") as file:
        return [e["name"] for e in json.load(file)["traceEvents"] if e.get("cat") == "cpu_op"]


def with_paddle():
    import paddle_train
    from paddle import profiler

    parts = paddle_train.build()
    with profiler.Profiler(scheduler=(3, 13), on_trace_ready=lambda _: None) as profile:
        paddle_train.train(*parts, profile.step)
    nodes = list(profile.profiler_result.get_data().values())
    for node in nodes:
        nodes.extend(node.children_node)
    return [node.name for node in nodes if node.type == profiler.TracerEventType.Operator]


print(json.dumps(Counter({"torch": with_torch, "paddle": with_paddle}[sys.argv[1]]())))
