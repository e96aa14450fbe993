"""The steps that a page and a terminal draw. test_html_browser.py uses them on a page."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import profkit
from profkit.analysis.explain import explain
from profkit.analysis.timeline import lanes, scenes, typical_strip
from profkit.analysis.timeline.diff import compared
from profkit.analysis.timeline.strip import strip
from profkit.analysis.timeline.thinning import bridged, merged
from profkit.driver import reports
from profkit.enrich.step_times import step_times
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.model import intervals
from profkit.model.table import Report, Table
from support import (
    SAMPLES,
    alloc,
    event,
    kernel,
    launch,
    op,
    run,
    span,
    step,
    trace_of,
    write_trace,
)


def drawn(strip, lane):
    """The name, start and end in microseconds of each box of a lane."""
    boxes = strip.boxes
    own = [n for n, number in enumerate(boxes.lane) if strip.lanes[number].name == lane]
    return [(boxes.name[n], boxes.start[n] / 1000, boxes.end[n] / 1000) for n in own]


def training(lengths, device_delay=0):
    """In each step a loader takes 100 µs, and then one product runs from 130 to 180 µs."""
    events, start = [], 1000
    for n, length in enumerate(lengths, 1):
        shapes = {"Input Dims": [[8, 4], [4, 2]], "Input type": ["float", "float"]}
        events += [step(n, start, length), span("enumerate(DataLoader)#next", start + 1, 100)]
        events += [event("python_function", "train.py(21): main", start + 105, 40)]
        events += [event("python_function", "nn.Module: Linear_0", start + 106, 30)]
        events += [op("aten::mm", start + 110, 20, **shapes), launch(n, start + 120, 5)]
        events += [kernel("sgemm", n, start + 130 + device_delay, 50)]
        events += [alloc(start + 112, 64, 64, n, gpu=0), alloc(start + 190, -64, 0, n, gpu=0)]
        start += length
    return events


events_by_row = st.lists(st.tuples(*map(st.integers, (0, 0, 0), (2, 3000, 200))), max_size=80)


@settings(max_examples=60, derandomize=True)
@given(events_by_row, st.integers(3, 30))
def test_merging_loses_no_event_and_no_time(events, most):
    row, start, took = np.array(sorted(events), np.int64).reshape(-1, 3).T
    kept = merged(row, start, start + took, most)
    assert len(kept.start) <= most
    assert kept.events.sum() == len(events)
    first = 0
    for longest, begin, end, count, busy in zip(*kept[:5], strict=True):
        own = slice(first, first := first + count)
        assert len(set(row[own])) == 1
        assert (begin, end) == (start[own].min(), (start + took)[own].max())
        assert (busy, took[longest]) == (took[own].sum(), took[own].max())
        assert count == 1 or took[own].max() < kept.below_ns


@settings(max_examples=30, derandomize=True)
@given(events_by_row, st.integers(1, 10))
def test_bridged_marks_still_cover_all_that_they_did(events, most):
    group, start, took = np.array(events, np.int64).reshape(-1, 3).T
    spans = intervals.of(start, start + took, group)
    few = bridged(spans, most)
    assert len(few.start) <= most + len(set(group))
    assert not intervals.length(intervals.subtract(spans, few))


def test_a_step_has_its_lanes_and_a_kernel_its_origin():
    one = typical_strip(trace_of(training([200, 220, 260])))
    assert one.caption == "Step 2 takes 220 µs, and gpu:0 is idle for 170 µs of it."
    assert drawn(one, "Step time") == [("Step 2", 0, 220)]
    assert drawn(one, "Stages") == [("Dataloader", 1, 101)]
    assert drawn(one, "Layers") == [("Linear_0", 110, 130)]
    assert drawn(one, "gpu:0 stream 7") == [("sgemm", 130, 180)]
    assert drawn(one, "gpu:0 idle") == [("Idle", 0, 130), ("Idle", 180, 220)]
    boxes, (curve,) = one.boxes, one.curves
    work = list(boxes.name).index("sgemm")
    assert (boxes.look[work], boxes.start[boxes.launch[work]]) == ("matmul", 120_000)
    assert {key: texts[work] for key, texts in boxes.facts.items()} == {
        "launch": "cudaLaunchKernel",
        "operator": "aten::mm",
        "shapes": "[8,4] [4,2]",
        "layer": "Linear_0",
        "line": "train.py:21",
    }
    assert (list(curve.time), list(curve.allocated_bytes)) == ([0, 112_000, 190_000], [0, 64, 0])


def test_a_kernel_is_never_drawn_before_its_launch():
    ((_, start, _),) = drawn(typical_strip(trace_of(training([200], -60))), "gpu:0 stream 7")
    assert start >= 120


def test_the_work_of_the_step_before_is_faded():
    events = [step(n, 100 * n, 100) for n in (1, 2, 3)]
    events += [launch(n, 100 * n + 10) for n in (1, 2, 3)]
    events += [kernel(f"k{n}", n, 100 * n + 50, 100) for n in (1, 2, 3)]
    trace = trace_of(events)
    one = strip(trace, step_times(trace), 1, Report([]))
    assert drawn(one, "gpu:0 stream 7") == [("k1", -50, 50), ("k2", 50, 150)]
    assert set(one.boxes.name[one.boxes.faded]) == {"k1", "Step 1", "cudaLaunchKernel"}


def test_the_slowest_step_is_that_of_the_headline_and_a_warm_up_is_named():
    found = scenes(trace_of(training([900, 200, 260, 220, 210, 230])), Report([]))
    names = ["Typical: step 4", "Slowest: step 3", "Warm-up: step 1"]
    assert [scene.name for scene in found] == names


def test_a_server_has_a_step_of_each_phase():
    names = ["execute_context_1(9)_generation_0(0)", *["execute_context_0(0)_generation_1(1)"] * 4]
    events = [span(name, 100 * n, 80) for n, name in enumerate(names)]
    events += [op("aten::mm", 100 * n + 5, 50) for n in range(5)]
    found = [scene.name.partition(":")[0] for scene in scenes(trace_of(events), Report([]))]
    assert found == ["Typical decode", "Typical prefill"]


def test_a_finding_leads_to_the_event_and_the_step_that_it_names():
    trace = files.read(str(SAMPLES / "input_pipeline_slow.json.gz"), Keep.DETAILS)
    report = explain(trace)
    finding = next(iter(report.tables[0]))
    (scene,) = (one for one in scenes(trace, report) if 0 in one.examples)
    (one,), (start, end) = scene.strips, scene.examples[0]
    assert f"in step {scene.name.split()[-1]}" in finding["evidence"]
    assert list(one.boxes.name[(one.boxes.start == start) & (one.boxes.end == end)])[-1:] == [
        finding["event"]
    ]
    marked = intervals.covered(one.evidence[finding["cause"]], np.array([start]), np.array([end]))
    assert marked[0] > 0.9 * (end - start)
    assert intervals.length(one.critical_path) == one.length_ns


def test_what_is_merged_or_left_out_is_said():
    events = [step(1, 0, 5000), op("long", 4000, 900)]
    events += [op("tiny", 10 + 3 * n, 1) for n in range(1000)]
    events += [op("other", 5, 9, tid=2 + n) for n in range(lanes.MAX_THREADS + 1)]
    trace = trace_of(events)
    one = strip(trace, step_times(trace), 0, Report([]), most=100)
    assert len(one.boxes.start) <= 100
    assert ("long", 4000, 4900) in drawn(one, "host 1")
    assert one.boxes.busy[one.boxes.name == "tiny"].sum() == 1_000_000
    merging, threads = one.notes
    assert merging.startswith(f"{one.boxes.count[one.boxes.count > 1].sum():,} events shorter")
    assert threads == "The timeline leaves out 2 threads."


def test_a_diff_marks_the_changes_on_both_sides():
    def side(*more):
        return typical_strip(trace_of([step(1, 0, 100), op("same", 1, 9), *more]))

    def table(name, **deltas):
        rows = [{"name": k, "kind": "new", "delta_ns": ns} for k, ns in deltas.items()]
        return Table.of_rows(name, "", ["name", "kind", "delta_ns"], rows)

    base, new = side(op("old", 20, 9)), side(op("sort", 20, 30), op("mm", 60, 9))
    tables = [table("changes", sort=30_000, old=-9000), table("unproven", mm=9000, same=1)]
    (scene,) = compared(base, new, tables)
    lit = [
        dict(zip(one.boxes.name[~one.boxes.faded], one.boxes.look[~one.boxes.faded], strict=True))
        for one in scene.strips
    ]
    assert [one.pop("Step 1") for one in lit] == ["step"] * 2
    assert lit == [{"old": "faster"}, {"sort": "slower", "mm": "unproven"}]
    ((alone,),) = (one.strips for one in compared(None, new, tables))
    assert alone.caption.startswith("New: ")
    assert "baseline" in alone.notes[0]


def test_only_a_change_on_the_device_marks_the_kernels_of_its_operator():
    one = typical_strip(trace_of(training([200])))
    for on, look in (("device", "slower"), ("host", "matmul")):
        row = {"name": "aten::mm", "kind": "slower", "on": on, "delta_ns": 9000}
        (scene,) = compared(one, one, [Table.of_rows("changes", "", list(row), [row])])
        boxes = scene.strips[1].boxes
        assert list(boxes.look[boxes.name == "sgemm"]) == [look]


def test_ranks_with_their_own_clocks_are_aligned_and_wait_for_the_late_one(tmp_path, monkeypatch):
    for rank, work in enumerate((2000, 7000, 2000)):
        events = []
        for n in range(1, 7):
            start = 10_000 * n + 777_000 * rank
            events += [step(n, start, 10_000), op("mm", start + 1, work)]
            events += [span("gloo:all_reduce", start + work + 2, 9000 - work)]
        info = {"rank": rank, "world_size": 3}
        write_trace(tmp_path / f"{rank}.json", events, distributedInfo=info)
    written = []
    monkeypatch.setattr(reports, "_write", lambda report, caller: written.append(report))
    run("explain", tmp_path, "--format=html")
    calls, *ranks = written[0].timeline[0].strips
    assert drawn(calls, "Rank 0") == [("Waits for rank 1", 2002, 7002), ("all_reduce", 7002, 9002)]
    assert drawn(calls, "Rank 1 (late)") == [("all_reduce", 7002, 9002)]
    assert intervals.length(calls.evidence["straggler"]) == 2 * 5_000_000
    assert ranks[0].caption.startswith("Rank 1 (late): ")
    assert [drawn(one, "host 1")[-1][2] for one in ranks] == [9002] * 3


def test_the_terminal_draws_where_the_device_idles(tmp_path):
    events = [step(1, 0, 7200), span("enumerate(DataLoader)#next", 0, 3000)]
    events += [op("aten::mm", 3000, 1000), launch(1, 3500, 10), kernel("gemm", 1, 3600, 3000)]
    events += [launch(2, 5000, 1600, name="cudaDeviceSynchronize")]
    lines = run("explain", write_trace(tmp_path / "t", events)).out.splitlines()
    first = lines.index("Step 1, from 0 to 7.20 ms")  # so a column is 100 µs
    assert lines[first + 1 : first + 5] == [
        "stages  ├─────────Dataloader─────────┤",
        "host    " + "·" * 30 + "█" * 10 + "·" * 10 + "~" * 16 + "·" * 6,
        "gpu:0   " + "·" * 36 + "█" * 30 + "·" * 6,
        "idle    ├─────────────3.60 ms──────────────┤" + " " * 30 + "├────┤",
    ]
    assert "from 0 to" not in run("explain", tmp_path / "t", "--view=findings").out
    assert profkit.load(tmp_path / "t").steps["idle_ns"] == [3_600_000 + 600_000]
