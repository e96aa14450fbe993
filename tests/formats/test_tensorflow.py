"""TensorFlow 1 timelines."""

import json

import pytest
from exports import RECORDED, assert_converts_without_loss, tables_or_refusal, with_odd_values

from support import SHARED, by_name, event, tables

TIMELINE = RECORDED / "timeline.json.gz"
ROWS = ["/job:localhost/replica:0/task:0/device:GPU:0"]
ROWS += [f"/device:GPU:0/{row}" for row in ("stream:all", "memcpy", "stream:14", "stream:15")]


def merged_runs(rows=ROWS):
    def node(row, op_type, name, ts, dur, lane=0):
        return event("Op", op_type, ts, dur, row + 1, lane) | {"args": {"name": name}}

    processes = enumerate(["Allocators", *(f"{row} Compute" for row in rows)])
    events = [
        dict(ph="M", name="process_name", pid=n, args={"name": name}) for n, name in processes
    ]
    for at in (1000, 2000):
        events += [
            node(0, "NoOp", "_SOURCE", at, 2),
            node(0, "MatMul", "dense/MatMul", at + 10, 20),
            node(0, "NoOp", "_SOURCE", at + 15, 1, lane=1),  # of a function
            node(0, "MatMul", "gradients/dense/MatMul", at + 40, 10),
            *(node(row, "MatMul", "dense/MatMul", at + 45, 30) for row in (1, 3)),
            *(node(row, "MatMul", "gradients/dense/MatMul", at + 80, 7) for row in (1, 3)),
            *(node(row, "MEMCPYHtoD", "edge_1", at + 5, 3) for row in (2, 4)),
        ]
    return [one for one in events if one["pid"] <= len(rows)]


def test_a_recording_agrees_with_the_step_stats_it_was_made_from():
    found = tables(TIMELINE, "operators", "peaks", "steps")
    matmul = by_name(found["operators"])["_MklMatMul"]
    assert (matmul["calls"], matmul["cpu_total_ns"]) == (2, (161_087 + 133) * 1000)
    assert by_name(found["peaks"], "place")["mklcpu"]["peak_allocated_bytes"] == 41_164
    assert [row["operators"] for row in found["steps"]] == [12]


@pytest.mark.parametrize("rows", [ROWS, ROWS[:3]], ids=["with single streams", "without"])
def test_device_work_counts_once_and_finds_its_node(rows, tmp_path):
    path = tmp_path / "timeline.json"
    path.write_text(json.dumps({"traceEvents": merged_runs(rows)}))
    found = tables(path, "stages", "steps", "copies")
    assert [(row["host_ns"], row["gpu_total_ns"]) for row in found["steps"]] == [
        (50_000, 37_000)
    ] * 2
    assert by_name(found["stages"])["Backward"]["gpu_total_ns"] == 14_000
    assert [(row["direction"], row["calls"]) for row in found["copies"]] == [("host to device", 2)]
    assert_converts_without_loss(path, tmp_path)


def test_memory_converts_without_loss(tmp_path):
    assert_converts_without_loss(TIMELINE, tmp_path)


def test_fuzz():
    level = dict(ph="C", cat="Memory", name="cpu", pid=0, tid=0, ts=1010, args={"cpu": 8})
    assert sum(map(tables_or_refusal, with_odd_values([*merged_runs(), level], 20)))


@pytest.mark.shared
def test_real_merged_runs():
    steps = tables(SHARED / "tf1" / "gpu_merged5.json.gz", "steps")["steps"]
    assert [row["kernels"] for row in steps] == [39, 38, 38, 38, 38]


def test_merged_runs_may_number_their_devices_differently(tmp_path):
    events = merged_runs([*ROWS, "/job:localhost/replica:0/task:0/device:CPU:0"])
    events += [one | {"pid": 6} for one in events if one.get("ts") in (1000, 2000)]
    for one in (one for one in events if one.get("ts", 0) >= 2000):
        one["pid"] = {1: 6, 6: 1}.get(one["pid"], one["pid"])
    (tmp_path / "timeline.json").write_text(json.dumps({"traceEvents": events}))
    first, second = tables(tmp_path / "timeline.json", "steps")["steps"]
    assert first["forward_ns"] == second["forward_ns"] > 0
