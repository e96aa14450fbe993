"""FLOPs, bytes, categories and roofs of single calls, against figures worked out on paper."""

import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from profkit.analysis.categories import categories
from profkit.analysis.roofline import roofline
from profkit.analysis.views import Request
from profkit.enrich.categories import category_named
from profkit.enrich.fusion import unfused_attention
from profkit.enrich.roofs import roofs_of
from support import (
    by_name,
    event,
    kernel,
    launch,
    op,
    read_bytes,
    refusal,
    report,
    run,
    step,
    trace_of,
    write_trace,
)

BF16, FP8 = "c10::BFloat16", "c10::Float8_e4m3fn"
H100 = [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]


def call(name, *arguments, ts=0, dur=10, dtype="float", **more):
    """A list is a tensor's shape, a pair is a shape and a type, and text is a scalar."""
    pairs = [
        one if isinstance(one, tuple) else ([], "Scalar") if isinstance(one, str) else (one, dtype)
        for one in arguments
    ]
    recorded = {
        "Input Dims": [dims for dims, _ in pairs],
        "Input type": [kind for _, kind in pairs],
        "Concrete Inputs": [one if isinstance(one, str) else "" for one in arguments],
    }
    return op(name, ts, dur, **recorded | more)


def on_gpu(*operators, name="some_kernel", dur=100, cat="kernel"):
    return [*operators, launch(1, 5), kernel(name, 1, 20, dur, cat=cat)]


def rows(events, **header):
    return list(roofline(trace_of(events, **header), Request()))


def work(*operators, **options):
    (row,) = rows(on_gpu(*operators, **options))
    return row["flops"], row["moved_bytes"]


QKV = [[2, 16, 4, 8]] * 3
TENSORS = ([[3], [5]], "TensorList")
CASES = [
    (call("aten::mm", [2, 3], [3, 5]), 60, 4 * (6 + 15 + 10)),
    (call("aten::addmm", [5], [2, 3], [3, 5], "1", "1", dtype=BF16), 60, 2 * (5 + 6 + 15 + 10)),
    (call("aten::baddbmm", [7, 2, 5], [7, 2, 3], [7, 3, 5], "0", "1"), 420, 4 * 7 * 31),
    (call("aten::_scaled_mm", [2, 4], [4, 8], [], [], "", "", "15", dtype=FP8), 128, 72),
    (call("aten::mm", [2, 3], [4, 5]), None, None),
    (call("aten::_flash_attention_forward", *QKV, "", "", "16", "16", "0.", "False"), 65536, 16384),
    (call("aten::_flash_attention_forward", *QKV, "", "", "16", "16", "0.", "True"), 32768, 16384),
    (call("aten::_flash_attention_forward", *[[32, 4, 8]] * 3, [3], [3]), None, None),
    (call("aten::_flash_attention_forward", *QKV, *[""] * 5, "True", "", "", "4"), None, None),
    (call("aten::_flash_attention_backward", QKV[0], *QKV, *[""] * 7, "True"), 81920, 32768),
    (call("aten::add", [4, 6], [6], "1"), None, 4 * (24 + 6 + 24)),
    (call("aten::add_", [4, 6], [4, 6], "1"), None, 4 * 72),
    (call("aten::mul", ([8], BF16), ([], "double")), None, 32),
    (call("aten::mul", ([8], BF16), [8]), None, 16 + 32 + 32),
    (call("aten::mul", [4, 6], [4, 6], **{"Input Strides": [[6, 1], [0, 1]]}), None, 4 * 54),
    (call("aten::gt", [8], "0"), None, 40),
    (call("aten::clamp_min", [8], "0", [8]), None, 64),
    (call("aten::copy_", ([8], BF16), [8], "False"), None, 48),
    (call("aten::fill_", [8], "0"), None, 32),
    (call("aten::sum", [4, 6], "[-1]", "True", ""), None, 4 * 28),
    (call("aten::_softmax", [4, 6], "1", "False"), None, 192),
    (call("aten::_softmax_backward_data", [4, 6], [4, 6], "1", "6"), None, 288),
    (call("aten::native_layer_norm", [4, 6], "[6]", [6], [6], "1e-05"), None, 4 * 60),
    (call("aten::_adaptive_avg_pool2d", [1, 2, 4, 4], "[1, 1]"), None, 4 * 34),
    (call("aten::max_pool2d_with_indices", [1, 1, 4, 4], "[2, 2]", "[]", "[0]", "[1]"), None, 112),
    (call("aten::_foreach_add_", TENSORS, TENSORS, "1"), None, 4 * 24),
    (call("aten::_foreach_add_", TENSORS, ([], "TensorList"), "1"), None, None),
    (call("aten::_fused_adamw_", *[TENSORS] * 4), None, 4 * 8 * 7),
    (call("triton_poi_fused_add_0", [8], [8], "8"), None, 64),
    (call("triton_tem_fused_mm_0", [8], kernel_flop=640), 640, None),
    (call("_C::fused_add_rms_norm", [4, 6], [4, 6], [6], "1e-05"), None, 4 * 102),
    (call("aten::index_select", [100, 6], "0", ([4], "long int")), None, None),
    (call("aten::mm", [9, 9], [9, 2], **{"Input Strides": [[], [2, 1]]}), None, None),
    (call("aten::mm", [2, 3], [3, 5], dtype="c10::complex<float>"), 240, 8 * 31),
    (call("aten::abs", [8], [0]), None, 64),
    (call("aten::max", [8], [8]), None, None),
    (call("triton_poi_fused_0", ([2], "long int"), [999, 4], [2, 4], "8"), None, 16 + 32 + 32),
    (call("mine::mm", [2, 3], [3, 5]), None, None),
    (call("aten::mm", [2**40, 2**40], [2**40, 2**40]), None, None),
    (call("aten::relu", [-1, 5]), None, None),
]  # fmt: skip


@pytest.mark.parametrize(("operator", "flops", "moved"), CASES, ids=[c[0]["name"] for c in CASES])
def test_the_work_of_a_call(operator, flops, moved):
    assert work(operator) == (flops, moved)


def test_a_list_takes_its_type_from_the_kernel():
    assert work(call("aten::cat", TENSORS, "0"), name="Cat<OpaqueType<2u>, 4>") == (None, 32)


def test_only_the_innermost_operator_is_modelled():
    outer = call("aten::linear", [2, 3], [5, 3], dur=12)
    assert [r["name"] for r in rows(on_gpu(outer, call("aten::mm", [2, 3], [3, 5], ts=1)))] == [
        "aten::mm"
    ]


def test_a_function_of_the_user_is_not_taken_for_the_operator_of_its_name():
    assert work(call("_Linear", [5, 3], [3, 3]), op("aten::view", 1, 1)) == (None, None)


def test_a_convolution_takes_its_arguments_from_the_call_around_it():
    shapes = [2, 4, 9, 9], [6, 2, 3, 3]
    outer = call("aten::convolution", *shapes, "", "[2, 2]", "[1, 1]", "[1, 1]", "False", dur=12)
    inner = call("aten::cudnn_convolution", *shapes, "[1, 1]", "[2, 2]", ts=1)
    assert work(outer, inner) == (2 * 2 * 25 * 108, 4 * (648 + 108 + 300))


def test_a_convolution_without_arguments_takes_its_output_from_the_next_operator():
    first = call("aten::cudnn_convolution", [2, 4, 9, 9], [6, 4, 3, 3])
    assert work(first, call("aten::relu", [2, 6, 7, 7], ts=12))[0] == 2 * 2 * 49 * 216
    assert work(first, call("aten::relu", [2, 5, 7, 7], ts=12))[0] is None


def test_on_the_host_a_wrapper_and_what_it_wraps_count_once():
    events = [
        call("aten::matmul", [2, 3], [3, 5], dur=30),
        call("aten::mm", [2, 3], [3, 5], ts=1, dur=20),
        op("aten::resolve_conj", 2, 1),
        call("aten::relu", [8], ts=40),
        call("aten::clamp_min", [8], "0", ts=41, dur=8),
    ]
    found = by_name(rows(events))
    assert (found["aten::mm"]["flops"], found["aten::mm"]["cpu_ns"]) == (60, 20_000)
    assert [name for name, row in found.items() if row["moved_bytes"]] == [
        "aten::mm",
        "aten::clamp_min",
    ]
    assert sum(row["cpu_ns"] for row in found.values()) == 40_000


def test_the_math_fallback_of_attention_is_found_among_its_wrappers():
    scores, events = [2, 16, 16], []
    for ts, name in enumerate(["_safe_softmax", "isneginf", "where"], 1):
        events.append(call(f"aten::{name}", scores, ts=100 * ts, dur=70))
    events += [call("aten::_softmax", scores, ts=101, dur=60), op("aten::dropout", 195, 200)]
    for ts, operands in ((0, ([2, 16, 4], [2, 4, 16])), (400, (scores, [2, 16, 4]))):
        events.append(call("aten::matmul", *operands, ts=ts, dur=90))
        events.append(call("aten::bmm", *operands, ts=ts + 1, dur=80))
    assert len(unfused_attention(trace_of(events)).calls) == 5


def test_onnx_runtime_tells_a_packed_weight_by_the_output():
    shapes = {"input_type_shape": [{"float": [8, 32]}], "output_type_shape": [{"float": [8, 10]}]}
    node = event("Node", "fc_kernel_time", 1, 5, op_name="Gemm", **shapes)
    (row,) = roofline(read_bytes(json.dumps([node]).encode()), Request())
    assert (row["flops"], row["moved_bytes"]) == (2 * 8 * 32 * 10, 4 * (256 + 320 + 80))


def test_xla_states_the_work_of_a_tpu_s_operators():
    def named(kind, pid, name, tid=0):
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

    stats = {"flops": "4000", "bytes_accessed": "200", "hlo_category": "convolution fusion"}
    events = [
        named("process_name", 3, "/device:TPU:0"),
        named("process_name", 701, "/host:CPU"),
        named("thread_name", 3, "XLA Ops", 3),
        *(event(None, "fusion.1", ts, 2, pid=3, tid=3, **stats) for ts in (0, 5)),
    ]
    trace = read_bytes(json.dumps({"traceEvents": events}).encode())
    assert categories(trace, Request())["name"] == ["matmul"]
    (row,) = roofline(trace, Request())
    assert (row["name"], row["calls"], row["flops"], row["moved_gbps"]) == (
        "fusion.1",
        2,
        4000,
        0.1,
    )


PRODUCT = call("aten::mm", [4096, 4096], [4096, 4096], dtype=BF16)


def test_the_share_of_the_roof_and_the_time_above_it():
    (row,) = rows(on_gpu(PRODUCT, dur=200), deviceProperties=H100)
    ideal_ns = 2 * 4096**3 / 989e3
    assert (row["bound"], row["above_roof_ns"]) == ("compute", round(200_000 - ideal_ns))
    assert row["roof_pct"] == pytest.approx(ideal_ns / 2000)
    assert row["tflops"] == pytest.approx(2 * 4096**3 / 200e6)


@pytest.mark.parametrize(("elements", "bound"), [(10**8, "memory"), (10, "latency")])
def test_what_bounds_an_elementwise_kernel(elements, bound):
    (row,) = rows(on_gpu(call("aten::relu", [elements])), deviceProperties=H100)
    assert row["bound"] == bound


@pytest.mark.parametrize(("name", "peak"), [("ampere_sgemm", 67), ("xmma_gemm_tf32f32", 495)])
def test_the_kernel_tells_tf32(name, peak):
    (row,) = rows(on_gpu(call("aten::mm", [8, 8], [8, 8]), name=name), deviceProperties=H100)
    assert row["peak_tflops"] == peak


def test_a_copy_from_the_host_has_no_roof():
    events = on_gpu(call("aten::copy_", [10**6], [10**6]), name="Memcpy HtoD", cat="gpu_memcpy")
    assert rows(events, deviceProperties=H100)[0]["roof_pct"] is None


@pytest.mark.parametrize(
    ("properties", "roof"),
    [
        ({"name": "NVIDIA A100-PG509-200", "totalGlobalMem": 42 * 10**9}, "A100 40GB"),
        ({"name": "NVIDIA A100-PG509-200", "totalGlobalMem": 85 * 10**9}, "A100 80GB SXM"),
        ({"name": "NVIDIA A100 80GB PCIe"}, "A100 80GB PCIe"),
        ({"name": "NVIDIA A100-SXM4-40GB MIG 1g.5gb"}, None),
        ({"name": "NVIDIA A10"}, "A10"),
        ({"name": "NVIDIA A10G"}, None),
        ({"name": "NVIDIA L40S"}, "L40S"),
        ({"name": "NVIDIA H100 NVL"}, None),
        ({"name": "NVIDIA GB200"}, None),
        ({"name": "", "computeMajor": 9, "computeMinor": 4, "numSms": 304}, "MI300X"),
        ({"name": "MI250X/MI250", "computeMajor": 9, "computeMinor": 0, "numSms": 110}, "MI250X"),
        ({"name": ["H100"], "totalGlobalMem": "x", "numSms": []}, None),
    ],
)  # fmt: skip
def test_the_gpu_comes_from_the_trace(properties, roof):
    trace = trace_of(on_gpu(PRODUCT), deviceProperties=[{"id": 0, **properties}])
    assert getattr(roofs_of(trace)[0], "name", None) == roof


def test_an_unknown_device_has_rates_but_no_share_until_the_user_gives_a_roof(tmp_path):
    path = write_trace(tmp_path / "t.json", on_gpu(PRODUCT, dur=2000))

    def shown(*options):
        found = report("summarize", path, "--view", "roofline", *options)
        return found["tables"]["roofline"][0], " ".join(found["notes"]["roofline"])

    row, notes = shown()
    assert row["tflops"] > 0 and row["roof_pct"] is None and "--roof" in notes
    assert shown("--roof", "a100")[0]["peak_tflops"] == 312
    assert shown("--roof", "A100, bf16=250")[0]["peak_tflops"] == 250
    row, notes = shown("--roof", "tflops=1,gbps=80")
    assert row["roof_pct"] > 6000 and "above 100%" in notes
    for wrong in ("GTX", "gbps=80", "tflops=0,gbps=1", "tflops=nan,gbps=1", "speed=3", ""):
        assert "gbps=" in refusal("summarize", path, "--roof", wrong)


@pytest.mark.parametrize(
    ("window", "flops", "note"),
    [("0:1ms", 2 * 4096**3, "100.0%"), ("0:100us", None, "0.0%"), ("15us:", None, "the window")],
)
def test_a_call_that_a_window_cuts_is_not_modelled(tmp_path, window, flops, note):
    path = write_trace(tmp_path / "t.json", on_gpu(PRODUCT, dur=200))
    found = report("summarize", path, "--view", "roofline", "--window", window)
    assert found["tables"]["roofline"][0]["flops"] == flops
    assert note in " ".join(found["notes"]["roofline"])


def test_without_shapes_it_says_how_to_record_them(tmp_path):
    path = write_trace(tmp_path / "t.json", on_gpu(op("aten::mm", 0, 10)))
    assert "record_shapes=True" in run("summarize", path, "--view", "roofline").out


def test_the_default_report_has_the_categories_and_the_flops_of_a_step(tmp_path):
    events = [step(0, 0, 1000), *on_gpu(PRODUCT, dur=200)]
    out = run("summarize", write_trace(tmp_path / "t.json", events, deviceProperties=H100)).out
    assert "Model FLOPs: 137 GFLOP a step, 13.9% of the peak." in out
    assert "matmul" in out


@pytest.mark.parametrize(
    ("operators", "name", "category"),
    [
        (["aten::cudnn_convolution"], "volta_sgemm_128x64_nn", "convolution"),
        (["aten::_convolution", "aten::add_"], "elementwise_kernel", "elementwise"),
        (["vllm::unified_attention_with_output", "_C_cache_ops::write"], "copy", "attention"),
        (["vllm::moe_forward"], "_matmul_ogs_NNT", "matmul"),
        (["aten::linear", "aten::what"], "reduce_kernel", "reduction"),
        (["record_param_comms"], "some_kernel", "communication"),
        ([], "ncclDevKernel_AllReduce", "communication"),
    ],
)
def test_the_operator_decides_the_category_before_the_name(tmp_path, operators, name, category):
    nested = [op(operator, depth, 12 - 2 * depth) for depth, operator in enumerate(operators)]
    path = write_trace(tmp_path / "t.json", on_gpu(*nested, name=name))
    (row,) = report("summarize", path, "--view", "categories")["tables"]["categories"]
    assert (row["name"], row["device_ns"]) == (category, 100_000)


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("fbgemm_gpu::_compute_FP8_cuda_kernel<float>(float*)", "other"),
        ("triton_red_fused__to_copy_add_addmm_3", "reduction"),
        ("void cudnn::bn_fw_tr_1C11_kernel_NCHW<float>(int)", "normalization"),
        ("sm80_xmma_fprop_implicit_gemm_f16f16", "convolution"),
        ("void vllm::reshape_and_cache_flash_kernel<bf16>(int)", "copy"),
        ("void cvt_quant_kernel<flashinfer::Layout>(int)", "elementwise"),
        ("void at::native::elementwise_kernel<128, direct_copy_kernel_cuda>(int)", "copy"),
    ],
)
def test_names_that_mislead(name, category):
    assert category_named(name).label == category


SIZES = st.integers(-2, 5) | st.sampled_from([2**31, 2**62, 2**70])
DIMS = st.lists(SIZES, max_size=5)
JUNK = st.sampled_from([None, "x", 1.5, {}, [[]], [[1], 2], [None]])
VALUES = st.sampled_from(["", "True", "0", "-7", "nan", "inf", "[]", "[0]", "[2, 2]", "[1.5]"])
ARGUMENT = DIMS | VALUES | st.tuples(DIMS | st.lists(DIMS) | JUNK, st.just("TensorList") | JUNK)
NAMES = sorted({case[0]["name"] for case in CASES}) + [
    f"aten::{name}"
    for name in [
        "convolution",
        "convolution_backward",
        "linear",
        "addbmm",
        "mv",
        "_int_mm",
        "avg_pool2d",
        "cat",
        "native_dropout",
        "upsample_nearest2d",
        "cudnn_convolution_backward_input",
        "norm",
    ]
]


@seed(14)
@settings(max_examples=40, deadline=None)
@given(st.lists(ARGUMENT, max_size=12))
def test_any_arguments_give_a_figure_or_null(arguments):
    calls = [call(name, *arguments, ts=20 * n) for n, name in enumerate(NAMES)]
    found = rows(calls)
    assert len(found) == len(NAMES)
    assert all(0 <= (row[key] or 0) < 2**62 for row in found for key in ("flops", "moved_bytes"))
