"""Graph replays get their operators from the capture, and then look like eager code."""

import json

import pytest

import profkit
from profkit.analysis.summarize import view
from profkit.analysis.views import Request
from profkit.driver.captures import tied
from profkit.enrich.recorded import RECORDED
from support import (
    by_name,
    event,
    kernel,
    launch,
    op,
    refusal,
    report,
    run_process,
    span,
    step,
    trace_of,
    write_trace,
)

KERNELS = {
    "aten::mm": "some_gemm",
    "aten::relu": "elementwise_kernel",
    "aten::sum": "reduce_kernel",
}
NAMES = tuple(KERNELS.values())


def operators(ts, batch=8, named=True, first_id=100, order=tuple(KERNELS)):
    events = [op("aten::linear", ts, 9)]
    for n, name in enumerate(order):
        dims = [[batch, 4], [4, 4]] if name == "aten::mm" else [[batch, 4]]
        shapes = {"Input Dims": dims, "Input type": ["float"] * len(dims)}
        stated = {"kernel": KERNELS[name]} if named else {}
        events += [op(name, ts + 10 * n + 1, 7, **shapes)]
        events += [launch(first_id + n, ts + 10 * n + 2, **stated)]
    return events


def capture(ts=0, size=None, **options):
    return [
        *([span(f"capture_{size}_FULL", ts, 50)] if size else []),
        launch(ts + 90, ts + 1, name="hipStreamBeginCapture"),
        *operators(ts + 5, size or 8, first_id=ts + 100, **options),
        launch(ts + 91, ts + 45, name="hipStreamEndCapture"),
    ]


def replay(ts=1000, names=NAMES):
    times = {"some_gemm": 30, "elementwise_kernel": 20}
    work = [kernel(name, ts, ts + 40 * n + 5, times.get(name, 10)) for n, name in enumerate(names)]
    return [launch(ts, ts, 4, name="hipGraphLaunch"), *work]


def eager(ts=1000, order=tuple(KERNELS)):
    work = replay(ts, [KERNELS[name] for name in order])[1:]
    work = [{**one, "args": {"correlation": ts + n}} for n, one in enumerate(work)]
    return operators(ts, first_id=ts, order=order) + work


def serving(ts, tokens):
    return span(f"execute_context_0(0)_generation_{tokens}({tokens})", ts - 5, 200)


def summary(folder, events, captured=None, view="roofline"):
    options = ["--capture", write_trace(folder / "capture.json", captured)] if captured else []
    found = report("summarize", write_trace(folder / "t.json", events), "--view", view, *options)
    return by_name(found["tables"][view]), {one["code"] for one in found["warnings"]}


@pytest.mark.parametrize("named", [True, False])
def test_a_replay_has_the_device_times_and_work_of_eager_code(tmp_path, named):
    assert summary(tmp_path, replay(), capture(named=named)) == summary(tmp_path, eager())
    found, _ = summary(tmp_path, replay(), capture(named=named), "operators")
    assert (found["aten::linear"]["device_total_ns"], found["aten::linear"]["cpu_total_ns"]) == (
        30_000,
        0,
    )


def test_a_capture_in_the_same_trace_serves_the_replays_after_it(tmp_path):
    found, warnings = summary(tmp_path, replay(1000) + capture(2000) + replay(3000) + replay(4000))
    assert (found["aten::mm"]["calls"], found["(no operator)"]["device_ns"]) == (2, 60_000)
    assert warnings == {"replay_untied"}


def test_one_reading_ties_a_trace_to_its_own_capture_so_a_pipe_will_do(tmp_path):
    path = write_trace(tmp_path / "t.json", capture() + replay(names=NAMES[::-1]))
    done = run_process(
        "summarize", "-", "--view=operators", "--format=json", stdin=path.read_bytes()
    )
    assert by_name(json.loads(done.out)["tables"]["operators"])["aten::mm"]["gpu_own_ns"] == 30_000


def test_streams_may_reorder_a_replay(tmp_path):
    names = "elementwise_kernel", "reduce_kernel", "some_gemm"
    found, _ = summary(tmp_path, capture() + replay(names=names), view="operators")
    assert found["aten::mm"]["device_total_ns"] == 30_000


@pytest.mark.parametrize(
    ("names", "named"),
    [
        (("some_gemm", "elementwise_kernel"), True),
        (("other_gemm", "elementwise_kernel", "reduce_kernel"), True),
        (("elementwise_kernel", "some_gemm", "reduce_kernel"), False),
        (("some_gemm", "cunn_SoftMaxForward", "reduce_kernel"), False),
        (("some_gemm", "elementwise_kernel", "elementwise_kernel"), False),
    ],
)
def test_a_capture_of_another_graph_ties_nothing(tmp_path, names, named):
    found, warnings = summary(tmp_path, replay(names=names), capture(named=named))
    assert (list(found), warnings) == (["(no operator)"], {"replay_untied"})


@pytest.mark.parametrize(("tokens", "shape"), [(7, "[8,4]"), (9, "[16,4]"), (2, None)])
def test_a_step_chooses_the_size_that_it_is_padded_to(tmp_path, tokens, shape):
    captured = capture(0, 16) + capture(200, 8)
    found, warnings = summary(tmp_path, [serving(1000, tokens), *replay()], captured)
    assert found["aten::relu"]["shape"] == shape
    assert ("replay_size_unknown" in warnings) == (shape is None)


def test_where_the_size_is_open_a_replay_has_operators_but_no_shapes(tmp_path):
    found, warnings = summary(tmp_path, replay(), capture(0, 16) + capture(200, 8))
    assert (found["aten::mm"]["flops"], warnings) == (None, {"replay_size_unknown"})


def test_graphs_of_unnamed_sizes_are_not_taken_for_pieces(tmp_path):
    both = capture(0, 16)[1:] + capture(200, 8)[1:]
    found, warnings = summary(tmp_path, replay(1000) + replay(2000), both)
    assert (found["aten::mm"]["flops"], warnings) == (None, {"replay_size_unknown"})


def test_a_recording_s_capture_counts_in_no_table():
    events = [*capture(), step(3, 995, 200), *replay(1000), step(4, 1995, 200), *replay(2000)]
    trace = trace_of(events)
    trace.info.extra_info |= RECORDED
    row = by_name(view(tied(trace, "-", ()), "operators", Request()))["aten::mm"]
    assert (row["calls"], row["cpu_total_ns"], row["device_total_ns"]) == (2, 0, 60_000)


def test_equal_pieces_are_replayed_in_the_order_of_their_capture(tmp_path):
    def piece(ts, name):
        return [op(name, ts + 3, 40), *capture(ts, 8)]

    events = replay(1000) + replay(2000)
    events[-3]["dur"] = 5
    found, _ = summary(tmp_path, events, piece(0, "first") + piece(200, "second"), "operators")
    assert [found[name]["device_total_ns"] for name in ("first", "second")] == [60_000, 35_000]


def test_a_driver_call_inside_a_runtime_call_is_one_launch(tmp_path):
    inner = event("cuda_driver", "cuLaunchKernel", 7.2, 0.5, correlation=77)
    assert summary(tmp_path, replay(), [*capture(), inner])[0]["aten::mm"]["flops"] == 256


def test_a_folder_beside_the_trace_gives_the_capture_of_its_rank(tmp_path):
    (folder := tmp_path / "capture_traces").mkdir()
    for rank, size in enumerate((8, 16)):
        write_trace(folder / f"graph_capture_rank_{rank}.json", capture(0, size))
    path = write_trace(tmp_path / "t.json", replay(), distributedInfo={"rank": 1})
    assert by_name(profkit.load(path).roofline)["aten::relu"]["shape"] == "[16,4]"


def test_diff_judges_replays_as_it_does_eager_code(tmp_path):
    def changes(make):
        paths = []
        for order in (("aten::relu", "aten::sum"), tuple(KERNELS)):
            events = capture(order=order)
            for ts in range(1000, 7000, 1000):
                events += [step(ts // 1000, ts - 5, 100), *make(ts, order)]
            paths.append(write_trace(tmp_path / f"{len(order)}.json", events))
        return [(row["name"], row["kind"]) for row in report("diff", *paths)["tables"]["changes"]]

    replayed = changes(lambda ts, order: replay(ts, [KERNELS[name] for name in order]))
    assert replayed[0] == changes(eager)[0]
    assert replayed[0][1] == "new"


def test_saving_keeps_the_trace_as_it_was_recorded(tmp_path):
    path = write_trace(tmp_path / "t.json", replay())
    trace = profkit.load(path, capture=write_trace(tmp_path / "c.json", capture()))
    assert "aten::mm" in by_name(trace.operators)
    trace.save(tmp_path / "again.json")
    assert "aten::mm" not in json.dumps(json.loads((tmp_path / "again.json").read_text()))


def test_a_capture_that_is_no_trace_is_refused(tmp_path):
    (tmp_path / "c.json").write_text("hello")
    path = write_trace(tmp_path / "t.json", replay())
    assert "c.json" in refusal("summarize", path, "--capture", tmp_path / "c.json")
