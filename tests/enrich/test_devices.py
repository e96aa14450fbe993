"""Which kernels communicate, who owns a kernel, and devices other than NVIDIA's."""

import json

import pytest

import profkit
from support import by_name, event, kernel, launch, op, report, run, span, step, tables, write_trace


@pytest.mark.parametrize(
    ("operator", "name", "communicates"),
    [
        ("FusedDispatch", "void deep_ep::intranode::dispatch<8, 768>(int4*)", True),
        ("FusedDispatch", "_ZN7deep_ep12internode_ll7combineILi7168EEEvPv", True),
        ("FusedDispatch", "void deep_ep::layout::get_dispatch_layout<256>(long*)", False),
        ("graph", "void vllm::cross_device_reduce_2stage<half, 8>(vllm::RankData*)", True),
        ("graph", "void (anonymous namespace)::one_shot_all_reduce_kernel<float>()", True),
        ("graph", "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel<1>()", True),
        ("graph", "oneccl_reduce_base<float, 4>", True),
        ("graph", "void softmax<flash::Allreduce<4>>(ncclDataType_t)", False),
        ("graph", "triton_poi_fused_all_reduce_add_0", False),
        ("graph", "small_gather_kernel", False),
        ("graph", "void cutlass::device_kernel<flash::FlashAttnFwdCombine<int>>(Params)", False),
        ("record_param_comms", "unheard_of", True),
        ("_C_custom_ar::all_reduce", "unheard_of", True),
        ("sglang::inplace_all_reduce", "unheard_of", True),
        ("symm_mem::two_shot_all_reduce_", "unheard_of", True),
        ("symm_mem::fused_all_gather_matmul", "unheard_of", False),
        ("c10d::allgather_", "void at::native::vectorized_elementwise_kernel<4>()", False),
        ("aten::scatter_reduce", "unheard_of", False),
    ],
)
def test_communication_by_name_and_by_operator(tmp_path, operator, name, communicates):
    events = [op(operator, 10, 20), launch(1, 15), kernel(name, 1, 30, 100)]
    (row,) = tables(write_trace(tmp_path / "t.json", events), "devices")["devices"]
    assert (row["communication_ns"], row["compute_ns"]) == (100_000, 0)[
        :: 1 if communicates else -1
    ]


def test_communication_by_arguments_but_not_by_an_outer_operator(tmp_path):
    events = [op("c10d::allgather_", 10, 50), op("my::pack", 12, 10), launch(1, 15)]
    events += [kernel("pack", 1, 30, 10), kernel("k", 9, 70, 100, **{"Collective name": "send"})]
    path = write_trace(tmp_path / "t.json", events)
    assert tables(path, "distributed")["distributed"][0]["communication_ns"] == 100_000
    assert tables(path, "devices")["devices"][0]["compute_ns"] == 10_000


def test_a_launch_that_is_stamped_late_still_belongs_to_the_operator_that_it_names(tmp_path):
    def named(number):
        return {"External id": number}

    events = [op("aten::mm", 10.5, 13, **named(1)), op("aten::gelu", 24.5, 13, **named(2))]
    events += [launch(91, 25.5, 4, **named(1)), kernel("gemm", 91, 50, 900)]
    events += [launch(92, 39.5, 4, **named(2)), kernel("gelu", 92, 950, 30)]
    events += [op("aten::sum", 5000.5, 9, **named(3))]
    events += [launch(93, 5002.5, 4, **named(1)), kernel("stale id", 93, 5010, 7)]
    events += [event("python_function", "nn.Module: Net_0", 5, 6000)]
    trace = profkit.load(write_trace(tmp_path / "t.json", events))
    wanted = {"aten::mm": 900_000, "aten::gelu": 30_000, "aten::sum": 7000}
    for table in (trace.operators, trace.tree, trace.cost().ops):
        times = {row["name"]: row.get("gpu_total_ns", row.get("gpu_ns")) for row in table}
        assert times.items() >= wanted.items()
    assert [work.name for work in trace.roots[0].device_events] == ["gemm"]
    assert by_name(trace.runtime)["cudaLaunchKernel"]["gpu_total_ns"] == 937_000


def test_overlapping_kernels_fill_no_more_than_all_sms(tmp_path):
    events = [step(1, 0, 100), launch(1, 1), kernel("a", 1, 10, 60, **{"blocks per SM": 0.75})]
    events += [launch(2, 3), kernel("b", 2, 50, 40, stream=8, **{"blocks per SM": 0.5})]
    (row,) = tables(write_trace(tmp_path / "t.json", events), "devices")["devices"]
    assert row["sm_efficiency_pct"] == pytest.approx(40 * 0.75 + 20 + 20 * 0.5)


def test_mtia(tmp_path):
    def on_device(name, at, time, **args):
        return event("mtia_ccp_events", name, at, time, 3, 3003, **args)

    events = [op("aten::addmm", 10, 20), event("mtia_runtime", "runFunction", 12, 5, correlation=1)]
    events += [on_device("dma_request", 40, 10, direction="HOST_TO_DEVICE", size=64)]
    events += [on_device("event_wait", 50, 100), on_device("remote", 150, 300, correlation=1)]
    events += [on_device("dma_request", 450, 5, direction="DEVICE_TO_HOST", size=8)]
    found = tables(write_trace(tmp_path / "t.json", events), "devices", "operators", "copies")
    assert (found["devices"][0]["busy_ns"], found["operators"][0]["gpu_total_ns"]) == (
        315_000,
        300_000,
    )
    assert found["devices"][0]["tensor_core_pct"] is None  # no kernel's name tells
    copies = [(row["direction"], row["moved_bytes"]) for row in found["copies"]]
    assert copies == [("host to device", 64), ("device to host", 8)]


@pytest.mark.parametrize("ends", ["M2D", "S2D", "D2M"])
def test_intel_s_copies_have_a_direction(tmp_path, ends):
    events = [kernel(f"Memcpy {ends} (one -> other)", 1, 10, 5, cat="gpu_memcpy")]
    (row,) = tables(write_trace(tmp_path / "t.json", events), "copies")["copies"]
    assert row["direction"] == ("device to host" if ends == "D2M" else "host to device")


def ascend_step(number):
    at = 1000 * number

    def task(name, start, time, pid=800, tid=2):
        return dict(ph="X", name=name, pid=pid, tid=tid, ts=f"{start}.5", dur=time)

    def flow(start, end):
        both = dict(cat="async_npu", name="torch_to_npu", id=end)
        return [
            dict(both, ph="s", pid=1, tid=1, ts=f"{start}"),
            dict(both, ph="f", pid=800, tid=2, ts=f"{end}.5"),
        ]

    return [
        *(step(number, at, 100), op("aten::mm", at + 10, 25), *flow(at + 10, at + 200)),
        task("aclnnMm_MatMulCommon_MatMulV2", at + 200, 500),
        task("EVENT_WAIT", at + 700, 90),
        task("Computing", at + 200, 500, pid=900),
        task(f"hcom_allReduce__503_{number}_1", at + 700, 80, pid=700),
        task(f"hcom_allReduce__503_{number}_1", at + 700, 80, tid=5),
        task("Notify_Wait", at + 700, 60, pid=700, tid=3),
    ]


@pytest.mark.parametrize("copy", [None, "copy.json", "copy.pb"])
def test_ascend(tmp_path, copy):
    names = {800: "Ascend Hardware", 900: "Overlap Analysis", 700: "Communication"}
    events = [dict(ph="M", name="process_name", pid=p, args={"name": n}) for p, n in names.items()]
    path = tmp_path / "trace_view.json"
    path.write_text(json.dumps([*ascend_step(1), *ascend_step(2), *events]))
    if copy:
        run("convert", path, path := tmp_path / copy, "--steps=1:2")
    assert tables(path, "operators")["operators"][0]["gpu_total_ns"] == 10**6
    if not copy:
        found = tables(path, "devices", "kernels")
        (row,) = found["devices"]
        assert (row["device"], row["compute_ns"], row["communication_ns"]) == (
            "gpu:0",
            10**6,
            160_000,
        )
        assert by_name(found["kernels"])["hcom_allReduce"]["calls"] == 2


def server_rank(rank, time, label=""):
    events = []
    for n in range(3):
        at = 10_000 * (n + 1)
        events += [span("step[DECODE bs=8]", at, 50), op(f"op{rank}", at + 5, 10)]
        events += [launch(2 * n + 1, at + 7 + rank), kernel("gemm", 2 * n + 1, at + 20, time, rank)]
        events += [
            launch(2 * n + 2, at + 30),
            kernel("ncclAllReduce", 2 * n + 2, at + 20 + time, 50, rank),
        ]
    return [one | {"pid": f"{label} {one['pid']}"} for one in events] if label else events


def write_rank(path, rank, events, size=2):
    return write_trace(path, events, distributedInfo={"rank": rank, "world_size": size})


def test_sglang_s_merged_file_keeps_its_ranks_apart_and_is_no_rank_itself(tmp_path):
    events = server_rank(0, 100, "[TP00]") + server_rank(1, 200, "[TP01]")
    merged = write_rank(tmp_path / "merged-17.5.trace.json", 0, events)
    found = report("summarize", merged, "--view=operators", "--strict")["tables"]["operators"]
    assert [row["gpu_total_ns"] for row in found[:2]] == [600_000, 300_000]
    assert profkit.load(tmp_path).metadata.rank is None
    for rank in (0, 1):
        write_rank(tmp_path / f"17.5-TP-{rank}.trace.json", rank, server_rank(rank, 100))
    found = report("summarize", tmp_path, "--strict")["tables"]["ranks"]
    assert [(row["rank"], row["calls"]) for row in found] == [(0, 3), (1, 3)]


def test_replicas_do_not_wait_for_each_other(tmp_path):
    for replica, rank in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        path = tmp_path / f"17.5-TP-{rank}-DP-{replica}.trace.json"
        write_rank(path, rank, server_rank(rank, 100 + 3000 * replica))
    found = report("summarize", tmp_path)
    assert [(r["compute_ns"], r["wait_ns"]) for r in found["tables"]["ranks"]] == [(100_000, 0)] * 2
    pattern = found["warnings"][0]["message"].split("'")[1]
    assert profkit.load(tmp_path / pattern).ranks["compute_ns"] == [3_100_000] * 2


def test_data_parallel_ranks_of_one_job_stay_together(tmp_path):
    for rank in (0, 1):
        write_rank(tmp_path / f"dp{rank}_pp0_tp0_rank{rank}.json", rank, server_rank(rank, 100))
    assert profkit.load(tmp_path).ranks["rank"] == [0, 1]


def test_vllm_s_front_end_is_no_rank(tmp_path):
    write_rank(tmp_path / "dp0_pp0_tp0_rank0.17.pt.trace.json", 0, server_rank(0, 100), size=1)
    write_trace(tmp_path / "host_60.async_llm.18.pt.trace.json", [op("aten::detach", 10, 4)])
    assert by_name(profkit.load(tmp_path).kernels)["gemm"]["total_ns"] == 300_000
