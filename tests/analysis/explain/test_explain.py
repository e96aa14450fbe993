"""The command, as people use it."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profkit.analysis.explain import Finding, explain, findings_table
from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.keep import Keep
from support import (
    SAMPLES,
    SHARED,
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
    trace_of,
    write_trace,
)

SLOW, FIXED = (SAMPLES / f"input_pipeline_{variant}.json.gz" for variant in ("slow", "fixed"))


def tables_of(trace):
    return {table.name: table for table in explain(trace).tables}


def shares(table):
    return {row["name"]: row["per_step_ns"] / 1000 for row in table}


def assert_sound(tables):
    whole = sum(tables["breakdown"]["per_step_ns"])
    assert sum(tables["critical_path"]["per_step_ns"]) == whole
    assert sum(tables["operators"]["per_step_ns"]) in (0, whole)
    idle = by_name(tables["breakdown"]).get("idle", {"per_step_ns": 0})["per_step_ns"]
    assert sum(tables["idle"]["per_step_ns"]) == idle
    for row in tables["findings"]:
        assert (
            0 <= (row["least_saving_ns"] or 0) <= row["saving_ns"] <= (row["most_saving_ns"] or 0)
        )
        assert row["saving_pct"] <= 100


def test_a_recorded_slow_loader_is_found_and_the_saving_is_near_the_measured_one():
    slow, fixed = (report("explain", path)["tables"] for path in (SLOW, FIXED))
    before, after = (sum(row["per_step_ns"] for row in t["breakdown"]) for t in (slow, fixed))
    (finding,) = slow["findings"]
    assert {"cause", "saving_ns", "evidence", "advice", "rank"} <= finding.keys()
    assert finding["cause"] == "input_pipeline"
    assert finding["saving_ns"] == pytest.approx(before - after, rel=0.15)
    assert fixed["findings"] == []
    assert "No known cause" in run("explain", FIXED).out


def test_the_report_fits_the_terminal_and_starts_with_findings():
    lines = run("explain", SLOW, "--what-if", "data_loader=0").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[2] == "Findings"


def test_every_idle_gap_is_charged_to_what_the_host_was_doing():
    events = [
        step(0, 0, 1000),
        span("prepare", 0, 300),
        event("python_function", "train.py(9): tokenize", 100, 150),
        event("python_function", "<built-in function sleep>", 120, 100),
        op("aten::linear", 320, 80),
        op("aten::addmm", 330, 70),
        launch(1, 390, 10),
        kernel("gemm", 1, 405, 200),
        launch(2, 410, 5),
        kernel("ncclAllReduce", 2, 420, 300, stream=20),
        launch(3, 420, 5, "cudaMemcpyAsync"),
        kernel("Memcpy DtoD", 3, 430, 320, stream=21, cat="gpu_memcpy"),
        launch(4, 430, 320, "cudaDeviceSynchronize"),
        span("save", 750, 250),
    ]
    tables = tables_of(trace_of(events))
    assert shares(tables["breakdown"]) == {
        "compute": 200,
        "exposed communication": 115,
        "exposed copies": 30,
        "idle": 655,
    }
    assert shares(tables["idle"]) == {
        "save": 250,
        "prepare": 150,
        "train.py(9): tokenize": 150,
        "aten::linear": 80,
        "(between operators)": 25,
    }
    assert shares(tables["critical_path"])["Memcpy DtoD"] == 320
    assert "gemm" not in shares(tables["critical_path"])


def test_without_a_device_the_step_is_shared_out_by_stage_and_operator():
    events = [step(0, 0, 100), span("enumerate(DataLoader)#", 0, 20), op("aten::stack", 5, 10)]
    events += [op("aten::mm", 20, 30), op("MmBackward0", 55, 40)]
    tables = tables_of(trace_of(events))
    assert shares(tables["breakdown"]) == {
        "Backward": 40,
        "Forward": 30,
        "Dataloader": 20,
        "(other)": 10,
    }
    assert by_name(tables["operators"])["aten::mm"]["stage"] == "Forward"


def test_what_if_gives_each_change_and_all_together():
    rows = report("explain", SLOW, "--what-if", "Data Loader = 0", "--what-if", "backward=2x")
    loader, backward, both = rows["tables"]["what_if"]
    assert loader["saving_ns"] == pytest.approx(loader["matched_host_ns"], abs=1)
    assert backward["saving_ns"] == pytest.approx(backward["matched_host_ns"] / 2, rel=1e-3)
    assert both["saving_ns"] == pytest.approx(loader["saving_ns"] + backward["saving_ns"], abs=2)


def test_csv_holds_the_answers_when_there_are_questions():
    assert run("explain", SLOW, "--format=csv").out.startswith("cause,saving_ns,")
    assert run("explain", SLOW, "--format=csv", "--what-if=mm=2x").out.startswith("change,")


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("gemm", "write NAME=2x"),
        ("=2x", "write NAME=2x"),
        ("mm=2", "write NAME=2x"),
        ("mm=0x", "the least speed"),
        ("nowhere=2x", "matches nothing"),
        ("device=2x", "matches nothing on the device"),
        ("((=0", "matches nothing"),
    ],
)
def test_a_bad_question_is_refused(question, cause):
    assert cause in refusal("explain", SLOW, "--what-if", question)


def test_a_trace_with_nothing_timed_is_refused(tmp_path):
    assert "no operators" in refusal("explain", write_trace(tmp_path / "t.json", [op("a", 5, 0)]))


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([op("a", 0, 10)], "has no steps"),
        ([kernel("k", 1, 0, 10)], "No launches were recorded"),
        ([step(0, 0, 90), op("a", 0, 80), step(1, 90, 1)], "Step 1 is left out as nearly empty"),
        ([launch(1, 100, 5), kernel("k", 1, 60, 10)], "clock disagrees"),
        ([step(0, 0, 10), launch(1, 5), kernel("k", 1, 9, 90)], "range on the host lasts 10.0"),
        ([step(0, 0, 10), step(1, 500, 10)], "between the steps"),
        (
            [launch(1, 0), kernel("k", 1, 9, 9), launch(2, 5), kernel("k", 2, 900, 9)],
            "waited for something that is not in the trace",
        ),
        (
            [
                launch(1, 0),
                kernel("k", 1, 9, 9),
                launch(2, 5, pid=2),
                kernel("k", 2, 9, 9, device=1),
            ],
            "process 1 alone",
        ),
    ],
)
def test_the_report_says_what_the_trace_cannot_tell(tmp_path, events, words):
    assert words in " ".join(run("explain", write_trace(tmp_path / "t.json", events)).out.split())


def test_a_report_pickles_and_takes_more_findings():
    table = pickle.loads(pickle.dumps(explain(files.read(str(SLOW), Keep.DETAILS)))).tables[0]
    late = Finding("straggler", 10**9, "late", "look", rank=3)
    assert findings_table([*(Finding(**row) for row in table), late])["rank"] == [3, None]


TIMES, LENGTHS, IDS = (
    st.integers(0, 3000),
    st.sampled_from([0, 1, 30, 400, 2500]),
    st.integers(1, 5),
)
CALLS = ["cudaLaunchKernel", "cudaMemcpy", "cudaFree", "cudaMalloc", "cudaStreamWaitEvent"]
CALLS += [f"cuda{what}Synchronize" for what in ("Device", "Stream", "Event")] + ["cudaEventRecord"]
RANGES = st.sampled_from(["enumerate(DataLoader)#", "gloo:all_reduce", "backward", "x"])
RANGES |= st.sampled_from(["enumerate(DataLoader)#MultiProcess", "step[DECODE bs=2]", "gloo:recv"])
OPERATORS = [f"aten::{name}" for name in ("mm", "bmm", "_softmax", "add_", "copy_", "random_")]
OPERATORS += ["aten::_softmax_backward_data", "dynamo", "Torch-Compiled Region: 0/1"]
SHAPES = st.lists(st.sampled_from([[], [0], [2, 8, 8], [2**40] * 3]), max_size=2)
EVENTS = st.one_of(
    st.builds(step, IDS, TIMES, LENGTHS),
    st.builds(
        op,
        st.sampled_from(OPERATORS),
        TIMES,
        LENGTHS,
        tid=st.integers(1, 2),
        **{"Input Dims": SHAPES},
    ),
    st.builds(span, RANGES, TIMES, LENGTHS, tid=st.integers(1, 2)),
    st.builds(launch, IDS, TIMES, LENGTHS, st.sampled_from(CALLS), tid=st.integers(1, 2)),
    st.builds(
        kernel, st.sampled_from(["sgemm", "nccl"]), IDS, TIMES, LENGTHS, st.integers(0, 1), IDS
    ),
    st.builds(
        kernel, st.just("Memcpy DtoH (Pageable)"), IDS, TIMES, LENGTHS, cat=st.just("gpu_memcpy")
    ),
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(EVENTS, min_size=1, max_size=25))
def test_any_jumble_of_events_gives_tables_that_add_up(events):
    try:
        tables = tables_of(trace_of(events))
    except ProfkitError:
        assert not any(one["dur"] for one in events)
    else:
        assert_sound(tables)


@pytest.mark.shared
@pytest.mark.parametrize("folder", ["hta", "kineto", "tracelens", "param", "recorded", "tf1"])
def test_real_steps_are_reproduced_and_add_up(folder):
    # The results of rocprofv3 are JSON too, but no Chrome trace.
    paths = sorted(p for p in (SHARED / folder).rglob("*.json.gz") if "_results" not in p.name)
    assert paths
    for path in paths:
        tables = tables_of(files.read(str(path), Keep.DETAILS))
        assert_sound(tables)
        assert all((error or 0) < 1 for error in tables["steps"]["error_pct"]), path


def test_a_collective_that_outlasts_its_stage_is_charged_to_it_no_further(tmp_path):
    events = [step(0, 0, 10_000), op("aten::mm", 0, 1000), op("MmBackward0", 1000, 1000)]
    events += [op("c10d::allreduce_", 1700, 50), span("gloo:all_reduce", 1800, 7200, tid=2)]
    events += [span("Optimizer.step#SGD.step", 9000, 1000)]
    path = write_trace(tmp_path / "t.json", events)
    explained = report("explain", path)["tables"]["breakdown"]
    summarized = report("summarize", path, "--view=stages")["tables"]["stages"]
    times = [{row["name"]: row["per_step_ns"] for row in rows} for rows in (explained, summarized)]
    assert times[0] == times[1]
    assert times[0]["Backward"] == 10**6


def test_the_what_if_view_needs_a_question():
    assert "--what-if" in run("explain", SAMPLES / "run.pb", "--view=what_if", status=2).err


def test_the_ranks_view_is_for_a_job():
    job = report("explain", SAMPLES / "late_rank", "--view=ranks")["tables"]
    assert job == report("summarize", SAMPLES / "late_rank", "--view=ranks")["tables"]
    assert "job" in run("explain", SAMPLES / "run.pb", "--view=ranks", status=2).err
