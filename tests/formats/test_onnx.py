import gzip
import json

from exports import (
    RECORDED,
    assert_converts_without_loss,
    names,
    tables_or_refusal,
    with_odd_values,
)

from profkit.formats import files
from profkit.formats.chrome.dialects import onnx
from profkit.formats.keep import Keep
from profkit.model.kinds import Kind, Role
from support import by_name, event, read_bytes, report, tables

PROFILE = RECORDED / "onnxruntime.json.gz"
EVENTS = json.loads(gzip.decompress(PROFILE.read_bytes()))


def gpu_runs():
    """The device lags a whole run behind the host."""
    launch = {f"{part}_{axis}": "2" for part in ("grid", "block") for axis in "xyz"}
    events = []
    for number, at in enumerate((100, 200), 1):
        parent = {"parent_name": "conv_kernel_time", "op_name": "Conv"}
        events += [
            event("Node", "conv_fence_before", at + 1, 0, op_name="Conv"),
            event("Node", "conv_kernel_time", at + 2, 20, op_name="Conv"),
            event("Kernel", "fprop", at + 150, number, -1, -1, stream="7", **launch, **parent),
            event("Kernel", "MemcpyDeviceToHost", at + 160, 3, -1, -1, stream="8", grid_x="-1"),
            event("Session", "model_run", at, 50),
        ]
    return events


def test_nodes_are_summed_by_operator_type():
    nodes = [one for one in EVENTS if one["args"].get("op_name") == "MatMul"]
    found = tables(PROFILE, "operators", "steps")
    matmul = by_name(found["operators"])["MatMul"]
    assert (matmul["calls"], matmul["cpu_total_ns"]) == (6, sum(n["dur"] for n in nodes) * 1000)
    assert [row["operators"] for row in found["steps"]] == [3, 3, 3]
    grouped = report("summarize", PROFILE, "--view=operators", "--group-by=shape")
    assert by_name(grouped["tables"]["operators"])["Tanh"]["shape"] == "[32,64]"


def test_memory_follows_the_levels_on_the_nodes():
    levels = [int(one["args"]["mem_bytes_in_use"]) for one in EVENTS if one["cat"] == "Node"]
    memory = files.read(PROFILE, Keep.TIMES).memory
    assert memory.allocated.max() >= max(levels)
    assert memory.allocated[-1] == levels[-1]
    assert (memory.allocated[:-1] + memory.change[1:] == memory.allocated[1:]).all()


def test_kernels_belong_to_the_node_before_them_in_the_file():
    trace = read_bytes(json.dumps(gpu_runs()).encode())
    assert trace.gpu_total_ns[trace.is_operator].tolist() == [1000, 2000]
    assert trace.device.role.tolist() == [Role.NONE, Role.DEVICE_TO_HOST] * 2
    assert [stream[:2] for stream in trace.streams] == [(0, 7), (0, 8)]
    assert trace.details[trace.device.details[0]] == {"grid": [2, 2, 2], "block": [2, 2, 2]}
    assert names(trace, trace.host, Kind.INTERNAL) == ["fence_before"] * 2


def test_a_full_buffer_is_pointed_out(monkeypatch):
    monkeypatch.setattr(onnx, "_MAX_EVENTS", len(EVENTS))
    assert "events_lost" in files.read(PROFILE, Keep.TIMES).warnings


def test_converts_without_loss(tmp_path):
    later = [one | {"ts": one["ts"] + 10**7} for one in gpu_runs()]
    (tmp_path / "both.json").write_text(json.dumps(EVENTS + later))
    assert_converts_without_loss(tmp_path / "both.json", tmp_path)


def test_fuzz():
    assert sum(map(tables_or_refusal, with_odd_values(EVENTS + gpu_runs(), 20)))


def test_sizes_that_no_machine_has_do_not_overflow():
    sizes = {"mem_bytes_in_use": "8", "mem_in_use_delta": str(2**63)}
    nodes = [event("Node", "a_kernel_time", at, 1, **sizes) for at in (0, 5)]
    assert tables_or_refusal(json.dumps(nodes).encode())
