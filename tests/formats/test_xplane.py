"""XPlane files, and the JSON that XLA makes of them."""

import gzip
import json

import pytest
from exports import (
    RECORDED,
    assert_converts_without_loss,
    damaged,
    field,
    names,
    plane,
    tables_or_refusal,
    with_odd_values,
)

from profkit.analysis.views import VIEWS
from profkit.enrich.steps import steps_of
from profkit.formats import files
from profkit.formats.chrome.dialects import xla
from profkit.formats.keep import Keep
from profkit.formats.xplane import planes
from profkit.model.kinds import Kind, Role
from support import SHARED, by_name, read_bytes, refusal, run, tables

JAX, TENSORFLOW = RECORDED / "jax.xplane.pb.gz", RECORDED / "tensorflow.xplane.pb.gz"
LAUNCH = "regs:38 static_shared:8 dynamic_shared:24 grid:160,1,1 block:256,1,1 occ_pct:62.5"


def gpu_planes():
    def work(name, call, start, duration, **stats):
        return name, start, duration, {"correlation_id": call, **stats}

    memory = {"allocator_name": "GPU_1_bfc", "allocation_bytes": 256, "addr": 2**63 + 64}
    host = [
        ("train", 0, 100_000, {"step_num": 7, "_r": 1}),
        ("$train.py:12 update", 500, 90_000, {}),
        (("model/dense/MatMul:MatMul", "MatMul"), 2000, 8000, {"shape": "(half[4,8];float[])"}),
        ("MemoryAllocation", 2500, 0, memory | {"bytes_allocated": 1256}),
        work("gemm", 1, 3000, 1000),
        ("MemoryDeallocation", 15_000, 0, memory | {"bytes_allocated": 1000}),
        work("im2col", 2, 20_000, 1000),
        work("gemm", 3, 22_000, 1000),
        work("cuGraphLaunch", 4, 30_000, 1000),
        work("MemcpyH2D", 5, 40_000, 1000, memcpy_details="size:112"),
        work("ncclDevKernel_AllReduce", 6, 50_000, 1000),
    ]
    compute = [
        work("gemm", 1, 5000, 700.4, kernel_details=LAUNCH, context_id="$$5"),
        work("im2col", 2, 23_000, 100, hlo_op="conv.1"),
        work("gemm", 3, 24_000, 300, hlo_op="conv.1"),
        work("fusion_1", 4, 32_000, 10, hlo_op="fusion.1"),
        work("fusion_2", 4, 33_000, 20, hlo_op="fusion.2"),
        work("Memset", 4, 34_000, 5, Memset_details="kind:device num_bytes:4 async:1"),
        work("ncclDevKernel_AllReduce", 6, 52_000, 900, hlo_op="all-reduce-start"),
    ]
    copy = "kind_src:pageable kind_dst:device size:112 dest:1 async:1"
    rows = [
        ("Stream #13(Compute,Memset)", compute),
        ("Stream #14(MemcpyH2D)", [work("MemcpyH2D", 5, 42_000, 50, memcpy_details=copy)]),
        ("XLA Ops", [("conv.1", 23_000, 1300, {"hlo_op": "conv.1"})]),
        ("Steps", [("7", 5000, 50_000, {"step_name": "7"})]),
    ]
    gpu = plane("/device:GPU:1", rows, core_count=80, gpu_device_name="V100", memory_size=1 << 34)
    return plane("/host:CPU", [("python", host)]), gpu


GPU = b"".join(gpu_planes()) + plane("Task Environment", profile_start_time=17 * 10**17)


def tpu_file():
    host = [("DoEnqueueProgram", 100 + 50_000 * n, 100, {"run_id": 2**27 + n}) for n in range(2)]
    modules = [("jit_step(123)", 1000 + 50_000 * n, 40_000, {"run_id": n}) for n in range(2)]
    ops = [
        (("%while.1 = while(...)", "while.1"), 1000, 30_000, {"hlo_category": "while"}),
        (("%fusion.2 = fusion(...)", "fusion.2"), 1000, 20_000, {}),
        ("%all-reduce.3 = f32[8] all-reduce(...)", 22_000, 5000, {}),
        (("%fusion.2 = fusion(...)", "fusion.2"), 51_000, 10_000, {}),
        ("copy.4", 95_000, 1000, {}),
    ]
    rows = [("XLA Modules", modules), ("XLA Ops", ops), ("Async XLA Ops", ops[2:3])]
    return plane("/device:TPU:0", rows) + plane("/host:CPU", [("pjrt-tpu-tasks/1", host)])


def saved(tmp_path, data):
    (tmp_path / "run.pb").write_bytes(data)
    return tmp_path / "run.pb"


def totals(rows, key):
    return {row["name"]: row[key] for row in rows if row.get("calls")}


def test_jax_agrees_with_its_own_reader():
    """The sums are those of jax.profiler.ProfileData."""
    found = tables(JAX, "operators", "steps", "ranges", "distributed")
    times = totals(found["operators"], "cpu_total_ns")
    assert (times["dot"], times["psum.7"], times["ynn_fusion"]) == (204_935, 489_273, 65_347)
    assert [row["step"] for row in found["steps"]] == [5, 6, 7]
    assert sum(row["host_ns"] for row in found["steps"]) == 2_287_152
    assert totals(found["ranges"], "calls") == {"my update": 3}
    assert all(row["communication_ns"] for row in found["distributed"][:3])
    trace = files.read(JAX, Keep.TIMES)
    assert "pmap.py:315 wrapped" in names(trace, trace.frames)
    assert (trace.info.version, list(trace.warnings)) == ("0.10.2", [])


def test_the_json_of_the_same_run_gives_the_same_tables():
    views = [view for view in VIEWS if view != "info"]
    assert tables(RECORDED / "jax.trace.json.gz", *views) == tables(JAX, *views)


def test_tensorflow_operators_are_by_type_in_graphs_and_eagerly():
    found = tables(TENSORFLOW, "operators", "stages", "steps")
    times = totals(found["operators"], "cpu_total_ns")
    assert (times["_MklMatMul"], times["Tanh"]) == (170_734 + 95_052, 12_219)
    assert totals(found["operators"], "calls")["Relu"] == 3
    assert by_name(found["stages"])["Dataloader"]["host_ns"] == times["IteratorGetNext"]
    assert sum(row["host_ns"] for row in found["steps"]) == 8_266_049


def test_an_eager_operator_that_is_recorded_twice_counts_once():
    events = [("EagerExecute", 0, 9000, {"eager_op": "Mul", "is_func": 0}), ("Mul:Mul", 2, 50, {})]
    trace = read_bytes(plane("/host:CPU", [("python", events)]))
    assert trace.host.duration[trace.is_operator].tolist() == [50]


def test_gpu(tmp_path):
    found = tables(saved(tmp_path, GPU), *VIEWS)
    assert totals(found["operators"], "gpu_total_ns") == {
        "MatMul": 700,
        "conv.1": 400,
        "command_buffer": 30,
        "all-reduce-start": 900,
    }
    assert set(totals(found["operators"], "calls").values()) == {1}
    (gpu,) = found["devices"]
    assert (gpu["device"], gpu["name"], gpu["busy_ns"]) == ("gpu:1", "V100", 2085)
    assert gpu["communication_ns"] == 900
    assert totals(found["copies"], "moved_bytes") == {"MemcpyH2D": 112, "Memset": 4}
    assert (found["steps"][0]["step"], found["steps"][0]["kernels"]) == (7, 6)
    assert (found["peaks"][0]["place"], found["peaks"][0]["peak_allocated_bytes"]) == (
        "gpu:1",
        1256,
    )
    (block,) = found["allocations"]
    assert (block["name"], block["lifetime_ns"]) == ("MatMul", 12_500)


def test_details_and_times():
    trace = read_bytes(GPU, Keep.DETAILS)
    assert trace.details[trace.device.details[0]] == {
        "grid": [160, 1, 1],
        "block": [256, 1, 1],
        "registers": 38,
        "shared_memory": 32,
        "occupancy": 0.625,
        "context": 5,
        "blocks_per_sm": 2,
    }
    operator = trace.details[trace.host.details[trace.is_operator][0]]
    assert (operator["shapes"], operator["dtypes"]) == ([[4, 8], []], ["half", "float"])
    assert trace.span.start == 17 * 10**17 + 1000


def test_what_rocm_leaves_uninitialised_is_not_believed():
    launch = "regs:2191500840 static_shared:32462 dynamic_shared:0 grid:8,1,1 block:4,1,1 occ_pct:0"
    assert xla.Xla().details({"kernel_details": launch}) == {"grid": [8, 1, 1], "block": [4, 1, 1]}


def test_tpu():
    trace = read_bytes(tpu_file())
    assert names(trace, trace.device) == ["fusion.2", "all-reduce.3", "fusion.2", "copy.4"]
    assert trace.device.role.tolist() == [0, Role.COLLECTIVE, 0, 0]
    assert names(trace, trace.host, Kind.OPERATOR) == ["jit_step"] * 2
    assert trace.gpu_total_ns[trace.is_operator].tolist() == [25_000, 10_000]
    assert trace.device.launch[-1] == -1


def test_hosts_in_one_file_share_no_threads_devices_or_ids():
    trace = read_bytes(b"".join(gpu_planes()) * 2)
    assert (len(trace.threads), len({stream.device for stream in trace.streams})) == (2, 2)
    assert trace.gpu_total_ns[steps_of(trace).row].tolist() == [2030, 2030]


@pytest.mark.parametrize(
    "data", [GPU, tpu_file(), TENSORFLOW.read_bytes()], ids=["gpu", "tpu", "tf"]
)
def test_converts_without_loss(data, tmp_path):
    assert_converts_without_loss(saved(tmp_path, data), tmp_path)


def test_rows_and_stats_that_no_table_reads_survive_conversion(tmp_path):
    run("convert", saved(tmp_path, GPU), tmp_path / "run.json")
    events = by_name(json.loads((tmp_path / "run.json").read_text())["traceEvents"])
    assert events["train"]["args"] == {"step_num": "7", "_r": "1"}
    assert events["7"]["dur"] == 50


def test_batches_change_nothing(monkeypatch):
    expected = tables(TENSORFLOW, "events")
    monkeypatch.setattr(planes, "EVENTS_IN_A_TASK", 7)
    assert tables(TENSORFLOW, "events") == expected


def test_complaints_are_passed_on_without_the_host_name():
    (warning,) = read_bytes(GPU + field(2, "box7: no CUPTI") + field(4, "box7")).warnings
    assert warning.message == "the profiler reported 'no CUPTI'"


def test_json_at_the_event_cap_says_so(monkeypatch):
    path = RECORDED / "jax.trace.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    monkeypatch.setattr(xla, "_EVENT_CAPS", [sum(event.get("ph") == "X" for event in events)])
    assert "events_lost" in files.read(path, Keep.TIMES).warnings
    assert "events_lost" not in files.read(JAX, Keep.TIMES).warnings


def test_a_cut_file_keeps_its_whole_planes(tmp_path):
    host, gpu = gpu_planes()
    trace = read_bytes(host + gpu[:50])
    assert (len(steps_of(trace)), len(trace.device), "cut_short" in trace.warnings) == (1, 0, True)
    assert "cut short" in refusal("summarize", saved(tmp_path, host[:50]))


def test_fuzz(tmp_path):
    both = GPU + tpu_file()
    assert {tables_or_refusal(copy) for copy in damaged(both, 60)} == {True, False}
    run("convert", saved(tmp_path, both), tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert sum(map(tables_or_refusal, with_odd_values(events, 20)))


@pytest.mark.shared
@pytest.mark.parametrize("name", ["tracelens/jax06_conv_mi300", "xprof/tf2_gpu_worker"])
def test_every_real_kernel_has_an_operator(name):
    trace = files.read(SHARED / f"{name}.xplane.pb.gz", Keep.TIMES)
    launches = trace.device.launch[trace.device.is_a(Kind.KERNEL)]
    assert launches.min() >= 0
    assert trace.operator_of[launches].min() >= 0
    assert not trace.warnings
