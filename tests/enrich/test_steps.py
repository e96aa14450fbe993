"""What a step is: in training, in a server, by name, and where the trace lacks some of its work."""

import json

import pytest

import profkit
from support import kernel, launch, op, refusal, report, run, span, step, tables, write_trace

PREFILL, DECODE = "step[EXTEND bs=2 toks=900]", "step[DECODE bs=2]"


def micros(rows, key):
    return [row[key] / 1000 for row in rows]


def iteration(name, at, number, model_time):
    """The annotation covers the model's launch, and the logits follow it."""
    return [
        span(name, at, 20),
        launch(10 * number + 1, at + 5, 5, "cudaGraphLaunch"),
        kernel("model", 10 * number + 1, at + 15, model_time),
        op("aten::linear", at + 30, 10),
        launch(10 * number + 2, at + 32, 5),
        kernel("logits", 10 * number + 2, at + 15 + model_time, 35),
    ]


def server(*iterations):
    """Each iteration is a name, the model's time, and optionally a wait after it."""
    events, at = [], 1000
    for number, (name, time, *wait) in enumerate(iterations):
        events += iteration(name, at, number, time)
        at += time + 100 + sum(wait)
    return events


@pytest.fixture
def serving(tmp_path):
    events = server((PREFILL, 900), *[(DECODE, 100)] * 3, (PREFILL, 700), *[(DECODE, 100)] * 2)
    return write_trace(tmp_path / "serving.json", events)


@pytest.mark.parametrize(
    ("name", "phase"),
    [
        ("execute_context_1(512)_generation_0(0)", "prefill"),
        ("execute_context_0(0)_generation_10(10)", "decode"),
        ("execute_40_context_2(sq8sk8sqsq32sqsk32)_generation_32(sq32sk99sqsq32sqsk99)", "mixed"),
        ("execute_new_2_cached_2", "mixed"),
        ("execute_new_0_cached_0", None),
        ("step[EXTEND bs=2 toks=12 c_sqsq=80]", "prefill"),
        ("step[TARGET_VERIFY bs=4]", "decode"),
        ("step[MIXED bs=2]", "mixed"),
        ("step[MIXED bs=1 c=1 g=0 c_sq=3]", "prefill"),
        ("step[IDLE bs=0]", None),
    ],
)
def test_a_server_s_iteration_lasts_until_the_next(tmp_path, name, phase):
    path = write_trace(tmp_path / "t.json", server(*[(name, 200)] * 3))
    rows = tables(path, "steps")["steps"]
    assert [(r["step"], r["phase"], r["kernels"]) for r in rows] == [
        (n, phase, 2) for n in range(3)
    ]
    assert (micros(rows, "step_ns"), micros(rows, "idle_ns")) == ([300, 300, 250], [65, 65, 15])


def test_the_pass_of_a_draft_model_is_part_of_an_iteration(tmp_path):
    events = server(*[("step[TARGET_VERIFY bs=4]", 100), ("step[DRAFT_EXTEND bs=4]", 50)] * 2)
    rows = tables(write_trace(tmp_path / "t.json", events), "steps")["steps"]
    assert [row["kernels"] for row in rows] == [4, 4]


def test_profiler_steps_take_the_phase_of_their_annotation(tmp_path):
    events = [*server((PREFILL, 900), (DECODE, 100)), step(7, 995, 1000), step(8, 1995, 200)]
    rows = tables(write_trace(tmp_path / "t.json", events), "steps")["steps"]
    assert [(row["step"], row["phase"]) for row in rows] == [(7, "prefill"), (8, "decode")]


@pytest.mark.parametrize(
    ("options", "phase", "counted", "time"),
    [((), "decode", [1, 2, 3, 5], 200), (("--phase=prefill",), "prefill", [0, 4], 900)],
)
def test_every_command_keeps_to_one_phase(serving, options, phase, counted, time):
    steps = report("summarize", serving, "--view=steps", *options)["tables"]["steps"]
    assert [row["step"] for row in steps if row["counted"]] == counted
    assert f"median {phase} step {time} µs" in run("summarize", serving, *options).out
    shares = report("explain", serving, *options)["tables"]["breakdown"]
    assert sum(micros(shares, "per_step_ns")) == time
    summary = report("diff", serving, serving, *options)["tables"]["summary"]
    assert micros(summary, "base_step_ns") == [time]
    assert micros(report("cost", serving, *options)["tables"]["whole"], "whole_ns") == [time]
    ranks = report("summarize", serving, "--view=ranks", *options)["tables"]["ranks"]
    assert ranks[0]["steps"] == sum(row["phase"] == phase for row in steps)


def test_tables_can_be_split_by_phase_or_limited_to_one(serving):
    trace = profkit.load(serving)
    split = trace.table("kernels", group_by="phase", filter="model")
    assert dict(zip(split["phase"], split["total_ns"], strict=True)) == {
        "prefill": 1_600_000,
        "decode": 500_000,
    }
    for chosen in (trace.select(phase="decode"), profkit.load(serving, phase="decode")):
        assert chosen.kernels["total_ns"] == [500_000, 175_000]
    assert "prefill, decode" in refusal("explain", serving, "--phase=mixed")


def test_steps_of_different_phases_are_not_compared(tmp_path, serving):
    other = write_trace(tmp_path / "t.json", server(*[(PREFILL, 900)] * 3))
    phases = report("diff", serving, other, "--fail-above=3%")["tables"]["phases"]
    assert [row["phase"] for row in phases] == ["prefill"]
    decoding = write_trace(tmp_path / "d.json", server(*[(DECODE, 100)] * 3))
    assert "phase" in refusal("diff", decoding, other, "--fail-above=3%")


def test_a_server_that_waits_for_requests_has_no_slow_step(tmp_path):
    decoding = [(DECODE, 100)] * 3
    events = server((PREFILL, 900), *decoding, (DECODE, 100, 50_000), (PREFILL, 900), *decoding)
    shares = report("explain", write_trace(tmp_path / "t.json", events))["tables"]["breakdown"]
    assert sum(micros(shares, "per_step_ns")) == 200


@pytest.mark.parametrize(
    ("names", "given", "numbers"),
    [
        (["fit2"] * 3, "fit2", [0, 1, 2]),
        (["batch 4", "batch 5", "batch 6"], "batch", [4, 5, 6]),
        (["[a] run(9)", "[a] run(12)", "[a] run(7)"], "[a] run(*)", [0, 1, 2]),
    ],
)
def test_a_named_range_is_the_step_in_every_command(tmp_path, names, given, numbers):
    events = [step(0, 0, 5000)]
    for n, name in enumerate(names):
        events += [span(name, 1000 * n + 10, 300), op("aten::mm", 1000 * n + 20, 200)]
    path, option = write_trace(tmp_path / "t.json", events), f"--step-name={given}"
    rows = report("summarize", path, "--view=steps", option)["tables"]["steps"]
    assert ([row["step"] for row in rows], micros(rows, "step_ns")) == (numbers, [300] * 3)
    assert micros(report("explain", path, option)["tables"]["steps"], "recorded_ns") == [300] * 3
    assert micros(report("diff", path, path, option)["tables"]["summary"], "new_step_ns") == [300]
    assert micros(report("cost", path, option)["tables"]["runs"], "whole_ns") == [300] * 3
    chosen = profkit.load(path).select(step_name=given, steps=(numbers[1], None))
    assert chosen.steps["step"] == numbers[1:]
    assert profkit.load(path, step_name=given).steps["step"] == numbers
    assert "no range is called 'epoch'" in refusal("summarize", path, "--step-name=epoch")


def test_a_launch_that_is_stamped_after_its_step_stays_in_it(tmp_path):
    named = {"External id": 3}
    events = [step(1, 0, 100), op("aten::mm", 90.5, 8, **named), step(2, 100, 100)]
    events += [launch(70, 103.5, 4, "hipLaunchKernel", **named), kernel("gemm", 70, 120, 30)]
    rows = tables(write_trace(tmp_path / "t.json", events), "steps")["steps"]
    assert [row["kernels"] for row in rows] == [1, 0]


def one_step(*more):
    return [step(1, 1000, 100), op("aten::mm", 1005, 10), launch(50, 1008, 4), *more]


def test_work_from_before_the_recording_belongs_to_no_step(tmp_path):
    earlier = [kernel("old", 48, 1002, 100), kernel("old", 49, 1400, 100)]
    path = write_trace(tmp_path / "t.json", one_step(*earlier, kernel("gemm", 50, 1500, 300)))
    found = report("summarize", path, "--view=steps")
    (row,) = found["tables"]["steps"]
    assert (row["step_ns"], row["device_total_ns"], row["idle_ns"]) == (300_000, 300_000, 0)
    assert "before the recording" in found["notes"]["steps"][0]


def test_a_kernel_whose_launches_are_never_recorded_stays_in_its_step(tmp_path):
    events = []
    for n in range(2):
        at = 1000 * (n + 1)
        events += [step(n, at, 1000), kernel("triton", 10 * n + 1, at + 50, 100)]
        events += [launch(10 * n + 2, at + 500), kernel("gemm", 10 * n + 2, at + 510, 100)]
    rows = tables(write_trace(tmp_path / "t.json", events), "steps")["steps"]
    assert [(row["kernels"], row["step_ns"]) for row in rows] == [(2, 10**6)] * 2


@pytest.mark.parametrize("side", [[], [launch(49, 1002), kernel("fill", 49, 1006, 2, stream=9)]])
def test_waiting_behind_work_that_was_cut_from_the_file_is_not_idle(tmp_path, side):
    path = write_trace(tmp_path / "t.json", one_step(*side, kernel("gemm", 50, 9000, 300)))
    found = tables(path, "steps", "devices")
    assert (found["steps"][0]["step_ns"], found["devices"][0]["utilization_pct"]) == (300_000, 100)


def test_lost_kernel_records_are_not_idle_time(tmp_path):
    events = []
    for n in range(3):
        at = 1000 * (n + 1)
        events += [step(n, at, 1000), launch(n + 1, at + 10, 5)]
        events += [launch(n + 11, at + 20, 800, "cudaDeviceSynchronize")]
        events += [kernel("gemm", n + 1, at + 20, 800)] * (n != 1)
    path = write_trace(tmp_path / "t.json", events)
    found = report("summarize", path, "--view=steps", "--view=devices")
    rows = found["tables"]["steps"]
    assert (micros(rows, "idle_ns"), micros(rows, "unrecorded_ns")) == (
        [200, 190, 200],
        [0, 810, 0],
    )
    assert [row["counted"] for row in rows] == [True, False, True]
    assert "1 of 3 launches" in found["notes"]["devices"][0]
    assert "33% of its launches" in refusal("diff", path, path)


@pytest.mark.parametrize(
    "more",
    [
        [
            launch(1, 1020, 1, "cudaStreamBeginCapture"),
            launch(51, 1030),
            launch(2, 1040, 1, "cudaStreamEndCapture"),
        ],
        [launch(51, 1020, 9), launch(52, 1022, 5, "cuLaunchKernel"), kernel("k", 52, 1040, 5)],
        [launch(51, 1020), kernel("ncclKernel_AllReduce", 0, 1040, 5, stream=20)],
    ],
    ids=["captured", "driver call", "correlation 0"],
)
def test_some_launches_have_no_kernel_of_their_own_and_lost_none(tmp_path, more):
    path = write_trace(tmp_path / "t.json", one_step(kernel("gemm", 50, 1015, 5), *more))
    assert tables(path, "devices")["devices"][0]["unrecorded_ns"] == 0


def test_earlier_work_in_an_old_baseline_hides_no_regression(tmp_path):
    own = one_step(kernel("gemm", 50, 1500, 300))
    run("diff", write_trace(tmp_path / "a.json", own), "--save", tmp_path / "base.json")
    saved = json.loads((tmp_path / "base.json").read_text())
    del saved["runs"][0]["own_work_only"]
    lines = [{"calls": 1, "ns": 490_000}]
    saved["work"].append({"name": "old", "kind": "kernel", **lines[0], "lines": lines})
    (tmp_path / "base.json").write_text(json.dumps(saved))
    added = [op("aten::sort", 1030, 10), launch(51, 1032), kernel("sort", 51, 1800, 100)]
    new = write_trace(tmp_path / "b.json", [*own, *added, kernel("old", 49, 1002, 490)])
    found = report("diff", tmp_path / "base.json", new, "--fail-above=3%", status=1)
    assert found["tables"]["regressions"][0]["name"] == "aten::sort"
