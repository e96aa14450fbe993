"""Each view on a trace small enough to work out on paper."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profkit.analysis.views import VIEWS
from profkit.enrich.vocabulary import TensorCores, uses_tensor_cores
from profkit.model.groups import Groups
from support import (
    SAMPLES,
    alloc,
    by_name,
    event,
    kernel,
    launch,
    op,
    refusal,
    report,
    run,
    span,
    step,
    write_trace,
)

GEMM, NCCL, ADD = "ampere_fp16_s16816gemm", "ncclKernel_AllReduce", "elementwise_kernel"
COPY = "Memcpy HtoD (Pageable -> Device)"


def training_step(number):
    at, n = 1000 * number, 10 * number
    shapes = {"Input Dims": [[number, 4], [], [4, 8]]}
    wide = {"blocks per SM": 2, "est. achieved occupancy %": 80, "grid": [number, 1, 1]}
    narrow = {"blocks per SM": 0.5, "est. achieved occupancy %": 20}
    return [
        step(number, at, 1000),
        span("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at + 10, 90),
        op("aten::to", at + 110, 20),
        launch(n, at + 115, 5, "cudaMemcpyAsync"),
        kernel(COPY, n, at + 120, 40, cat="gpu_memcpy", bytes=400_000),
        event("python_function", "nn.Module: Linear_0", at + 195, 110),
        op("aten::linear", at + 200, 100),
        op("aten::mm", at + 210, 50, **shapes),
        launch(n + 1, at + 220, 10),
        kernel(GEMM, n + 1, at + 240, 300, **wide),
        alloc(at + 215, 1000, 1100, 0xA0, gpu=0),
        op("autograd::engine::evaluate_function: MmBackward0", at + 400, 100, tid=2),
        launch(n + 2, at + 410, 10, tid=2),
        kernel(NCCL, n + 2, at + 500, 200, stream=20),
        alloc(at + 450, -1000, 100, 0xA0, gpu=0, tid=2),
        span("Optimizer.step#SGD.step", at + 700, 200),
        op("aten::add_", at + 710, 30),
        launch(n + 3, at + 720, 10),
        kernel(ADD, n + 3, at + 950, 100, **narrow),
    ]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    devices = [{"id": 0, "name": "A100", "numSms": 108, "computeMajor": 8, "computeMinor": 0}]
    events = [*training_step(1), *training_step(2)]
    return write_trace(
        tmp_path_factory.mktemp("views") / "t.json", events, deviceProperties=devices
    )


def rows(path, view, *options):
    return report("summarize", path, "--view", view, *options)["tables"][view]


def picked(found, *keys):
    """Some columns, with times in microseconds."""
    return [
        tuple(row[key] / 1000 if row[key] and key.endswith("_ns") else row[key] for key in keys)
        for row in found
    ]


def test_stages_are_inferred_and_get_the_work_of_every_thread(path):
    assert picked(rows(path, "stages"), "name", "host_ns", "gpu_total_ns") == [
        ("Dataloader", 180, 0),
        ("Forward", 380, 600),
        ("Backward", 200, 400),
        ("Optimization", 400, 200),
        ("(other)", 840, 0),
    ]
    by_step = rows(path, "stages", "--group-by=step")
    assert picked(by_step, "step", "host_ns")[5:7] == [(2, 90), (2, 190)]


def test_passes_inside_an_optimizers_closure_are_not_optimization(tmp_path):
    events = [step(1, 0, 100), span("Optimizer.step#LBFGS.step", 5, 90), op("aten::mm", 10, 20)]
    events += [
        op("autograd::engine::evaluate_function: MmBackward0", 40, 30),
        op("aten::add_", 80, 5),
    ]
    found = picked(rows(write_trace(tmp_path / "t.json", events), "stages"), "name", "host_ns")
    assert found == [("Forward", 20), ("Backward", 30), ("Optimization", 25), ("(other)", 25)]


def test_a_step_owns_the_work_that_it_launched(path):
    found = picked(rows(path, "steps"), "step", "host_ns", "elapsed_ns", "busy_ns", "kernels")
    assert found == [(1, 1000, 1050, 600, 3), (2, 1000, 1050, 600, 3)]


def test_devices(path):
    (row,) = found = rows(path, "devices")
    keys = ("busy_ns", "idle_ns", "compute_ns", "communication_ns", "overlap_ns")
    assert picked(found, *keys) == [(1200, 850, 800, 400, 80)]
    assert row["tensor_core_pct"] == 50
    assert row["occupancy_pct"] == pytest.approx((300 * 80 + 100 * 20) / 400)
    assert (row["name"], row["sm_count"], row["compute_capability"]) == ("A100", 108, "8.0")


def test_sm_efficiency_is_filled_sms_over_step_time(tmp_path):
    events = [step(1, 0, 100), launch(1, 1), kernel("a", 1, 10, 40, **{"blocks per SM": 0.5})]
    events += [launch(2, 3), kernel("b", 2, 50, 30, **{"blocks per SM": 9})]
    (row,) = rows(write_trace(tmp_path / "t.json", events), "devices")
    assert row["sm_efficiency_pct"] == pytest.approx(20 + 30)


def test_distributed_adds_up(path):
    keys = ("step_ns", "compute_ns", "communication_ns", "overlap_ns", "exposed_ns", "other_ns")
    found = rows(path, "distributed")
    assert picked(found, *keys) == [(1050, 400, 200, 40, 160, 490), (1000, 400, 200, 40, 160, 440)]
    assert picked(found, "elapsed_ns") == [(1050,)] * 2


def test_copies_have_bytes_and_bandwidth(path):
    found = picked(rows(path, "copies"), "direction", "calls", "moved_bytes", "bandwidth_gbps")
    assert found == [("host to device", 2, 800_000, 10)]


def test_runtime_calls_and_ranges(path):
    assert picked(rows(path, "runtime"), "name", "calls", "cpu_total_ns") == [
        ("cudaLaunchKernel", 6, 60),
        ("cudaMemcpyAsync", 2, 10),
    ]
    found = picked(rows(path, "ranges"), "name", "cpu_self_ns", "gpu_total_ns")
    assert found[0] == ("Optimizer.step#SGD.step", 340, 200)


def test_the_tree_has_modules_and_merges_steps(path):
    found = picked(
        rows(path, "tree", "--filter=aten::mm"), "depth", "name", "calls", "gpu_total_ns"
    )
    assert found == [
        (0, "ProfilerStep", 2, 800),
        (1, "nn.Module: Linear_0", 2, 600),
        (2, "aten::linear", 2, 600),
        (3, "aten::mm", 2, 600),
    ]


def test_detail_has_the_phases_and_kernels_under_each_operator():
    found = rows(SAMPLES / "run.pb", "detail", "--filter=SGDKernel")
    assert picked(found, "depth", "kind") == [(0, "operator"), (1, "phase"), (2, "kernel")]


def test_events_name_their_parents(path):
    found = rows(path, "events", "--kind=kernel", "--steps=2")
    assert picked(found, "name", "start_ns", "parent")[0] == (GEMM, 1240, "aten::mm")
    assert "no kind of event" in refusal("summarize", path, "--view=events", "--kind=kernal")


def test_grouping(path):
    def groups(view, key, name):
        return sorted(
            row[key] for row in rows(path, view, "--group-by", key) if row["name"] == name
        )

    assert groups("operators", "shape", "aten::mm") == ["[1,4] [4,8]", "[2,4] [4,8]"]
    assert groups("operators", "thread", "aten::mm") == ["1"]
    assert groups("operators", "stack", "aten::mm") == ["nn.Module: Linear_0"]
    assert groups("kernels", "operator", GEMM) == ["aten::mm"]
    assert groups("kernels", "launch", GEMM) == ["grid 1×1×1", "grid 2×1×1"]
    assert "these can: kernels" in refusal("summarize", path, "--view=steps", "--group-by=launch")


def test_memory_is_charged_to_the_nearest_operator_and_paired(path):
    found = picked(rows(path, "memory"), "place", "allocations", "frees", "net_bytes")
    assert found == [("gpu:0", 2, 0, 2000), ("gpu:0", 0, 2, -2000)]
    keys = ("peak_allocated_bytes", "initial_bytes", "final_bytes", "peak_time_ns", "step", "name")
    assert picked(rows(path, "peaks"), *keys) == [(1100, 100, 100, 215, 1, "aten::mm")]
    assert picked(rows(path, "at_peak"), "name", "held_bytes") == [
        ("aten::linear", 1000),
        ("(from before the trace)", 100),
    ]
    assert picked(rows(path, "allocations"), "lifetime_ns") == [(235,), (235,)]
    assert picked(rows(path, "levels"), "allocated_bytes") == [(1100,), (100,)] * 2


def test_the_owner_of_a_real_spike():
    found = rows(SAMPLES / "mem_spike.json.gz", "at_peak")
    assert picked(found, "name", "range", "held_bytes")[0] == ("aten::ones", "debug_stats", 2**26)
    assert sum(row["held_bytes"] for row in found) == 80_281_604


def test_rocm_memory_reaches_its_device(tmp_path):
    events = [op("a", 0, 9), launch(1, 1), kernel("k", 1, 3, 2, device=2), alloc(2, 8, 8, 1, gpu=0)]
    (row,) = rows(write_trace(tmp_path / "t.json", events), "devices")
    assert (row["device"], row["peak_allocated_bytes"]) == ("gpu:2", 8)


def test_steps_take_whole_kernels_and_a_window_clips(path):
    assert picked(rows(path, "kernels", "--steps=1", "--filter", ADD), "total_ns") == [(100,)]
    assert picked(rows(path, "kernels", "--window=:1ms", "--filter", ADD), "total_ns") == [(50,)]
    assert "numbered 1 to 2" in refusal("summarize", path, "--steps=7:9")
    assert "outside the trace" in refusal("summarize", path, "--window=5s:")


def test_sorting_filtering_and_top(path):
    def names(*options):
        return [row["name"] for row in rows(path, "kernels", *options)]

    assert names() == names("--sort=Mean") == names("--reverse")[::-1] == [GEMM, NCCL, ADD]
    assert names("--sort=name") == [GEMM, ADD, NCCL]
    assert names("--sort=max_ns", "--reverse", "--top=1") == [ADD]
    assert names("--filter=NCCL|gemm") == [GEMM, NCCL]
    assert "no column is called" in refusal("summarize", path, "--view=kernels", "--sort=speed")


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_has_the_same_keys_whatever_was_recorded(view, path, tmp_path):
    def header(trace):
        return run("summarize", trace, "--view", view, "--format=csv").out.splitlines()[0]

    for events in ([], [op("a", 1, 2)], [kernel("k", 1, 1, 2)]):
        assert header(write_trace(tmp_path / "t.json", events)) == header(path)


def test_what_was_not_measured_is_null_and_its_columns_vanish():
    sample = SAMPLES / "cnn_p331.pb"
    assert {row["gpu_total_ns"] for row in rows(sample, "operators")} == {None}
    assert "GPU" not in run("summarize", sample).out
    assert json.loads(run("summarize", sample, "--format=json").out)["schema"] == 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 10**12)), min_size=1))
def test_percentiles_equal_numpys(pairs):
    key, values = np.array(pairs).T
    found = Groups(key).spread("", values)
    for row, group in enumerate(sorted(set(key))):
        own = values[key == group]
        for name, percent in {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}.items():
            assert abs(found[f"{name}_ns"][row] - np.percentile(own, percent)) <= 0.51
        assert abs(found["mean_ns"][row] - own.mean()) <= 0.51


KERNELS = {
    TensorCores.YES: [
        "volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1",
        "sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nchw_tensor16x8x8_kernel",
        "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT",
        "cutlass3x_sm100_tensorop_s128x256x16gemm_bf16_bf16_f32",
        "void flash_fwd_kernel<Flash_fwd_kernel_traits<64, 128>>(Flash_fwd_params)",
        "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7",
        "Cijk_Alik_Bljk_BBS_BH_MT128x128x64_MI16x16x16x1_SN",
    ],
    TensorCores.NO: [
        "sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize64x64x8_stage3_ffma_aligna4",
        "volta_sgemm_128x64_nn",
        "void cutlass::Kernel<cutlass_80_simt_sgemm_256x128_8x4_nn_align1>(Params)",
        "void flash_fwd_splitkv_combine_kernel<Flash_fwd_kernel_traits<64>>(Flash_fwd_params)",
        "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>>",
        "Cijk_Ailk_Bljk_SB_MT64x64x8_SE_K1",
        "void Eigen::internal::EigenMetaKernel<Eigen::TensorConversionOp<float, bool>>",
    ],
    TensorCores.UNKNOWN: ["triton_tem_fused_mm_0", "my_custom_kernel", "fused_moe_kernel"],
}


@pytest.mark.parametrize("answer", KERNELS)
def test_tensor_cores_by_kernel_name(answer):
    assert {name: uses_tensor_cores(name) for name in KERNELS[answer]} == dict.fromkeys(
        KERNELS[answer], answer
    )


def test_info_and_overview(path):
    assert by_name(rows(path, "info"))["gpu:0 name"]["value"] == "A100"
    assert picked([by_name(rows(path, "overview"))["kernel"]], "calls", "time_ns") == [(6, 1120)]


def stepping(pid, tid, offset):
    own, events = {"pid": pid, "tid": tid}, []
    for number in range(2):
        at, n = 100 * number + offset, 100 * tid + 10 * number
        events += [step(number, at, 100, **own), op("mm", at + 5, 10, **own)]
        events += [launch(n, at + 6, **own), kernel("k", n, at + 10, 20, device=tid)]
        events += [op("MmBackward0", at + 80, 10, **own), launch(n + 1, at + 81, **own)]
        events += [kernel("k", n + 1, at + 85, 5, device=tid)]
    return events


@pytest.mark.parametrize("pid", [11, 12], ids=["threads", "processes"])
def test_steps_that_run_at_once_each_keep_their_own_work(pid, tmp_path):
    path = write_trace(tmp_path / "t.json", stepping(11, 1, 0) + stepping(pid, 2, 30))
    assert picked(rows(path, "steps"), "operators", "gpu_total_ns") == [(2, 25)] * 4
    assert picked(rows(path, "kernels", "--group-by=step"), "calls") == [(2,)] * 4


def test_processes_that_step_at_once_have_stages_of_their_own(tmp_path):
    path = write_trace(tmp_path / "t.json", stepping(11, 1, 0) + stepping(12, 2, 30))
    assert picked(rows(path, "steps"), "forward_ns", "backward_ns") == [(10, 10)] * 4
    assert picked(rows(path, "stages"), "host_ns", "gpu_total_ns") == [(40, 80), (40, 20), (320, 0)]


def test_the_report_says_when_the_device_mostly_copies(tmp_path):
    events = [kernel("k", 1, 1, 10), kernel(COPY, 2, 20, 90, cat="gpu_memcpy")]
    assert (
        "Copies and fills are 90%" in run("summarize", write_trace(tmp_path / "t.json", events)).out
    )
