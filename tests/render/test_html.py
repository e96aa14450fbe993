"""The page's markup and the figures behind it. test_html_browser.py opens it."""

import json
from collections import Counter
from html.parser import HTMLParser
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profkit.analysis import figures, flame
from profkit.model.arrays import objects
from profkit.model.table import Report, Table
from profkit.model.units import time_text
from profkit.model.verdict import Verdict
from profkit.render import choose, html
from profkit.render.cells import PROSE_KEYS, cells, worth_showing
from profkit.render.html.text import public
from support import (
    SAMPLES,
    alloc,
    event,
    kernel,
    launch,
    op,
    report,
    run,
    span,
    step,
    trace_of,
    write_trace,
)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.size, self.charts, self.rows, self.text, self.tag = len(text.encode()), {}, {}, "", ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tag = attributes.get("type", tag)
        if tag == "section":
            self.section = attributes["id"]
            assert self.section not in self.rows
            self.rows[self.section] = []
        elif tag == "tr":
            self.rows[self.section].append([])

    def handle_endtag(self, tag):
        self.tag = ""

    def handle_data(self, data):
        if self.tag == "application/json" and self.section == "timeline":
            self.timeline = json.loads(data)
        elif self.tag == "application/json":
            self.charts[self.section] = {one["name"]: one for one in json.loads(data)}
        elif self.tag in ("td", "th"):
            self.rows[self.section][-1].append(data.strip())
        elif self.tag not in ("script", "style"):
            self.text += data + "\n"


def page(*args, status=0):
    return Page(run(*args, "--format=html", status=status).out)


def page_of(*tables, **more):
    return Page("\n".join(html.lines(Report(list(tables), **more))))


def paths(table, key):
    """Each path of names below the thread, with its time."""
    found, path = {}, []
    for row in table:
        path[row["depth"] :] = [row["name"]]
        if row[key]:
            found[tuple(path[1:])] = row[key]
    return found


calls = st.lists(
    st.recursive(
        st.tuples(st.sampled_from("abc"), st.integers(0, 9), st.just([])),
        lambda inner: st.tuples(st.sampled_from("abc"), st.integers(0, 9), st.lists(inner)),
        max_leaves=12,
    ),
    min_size=1,
    max_size=5,
)


def played(calls):
    """The events of nested calls, and their host and device nanoseconds by path."""
    events, host, device = [], Counter(), Counter()

    def play(path, gpu, children, start):
        time = start + 2
        if gpu:
            events.extend([launch(time, time), kernel("k", time, time, gpu)])
            host[*path, "cudaLaunchKernel"] += 1000
            device.update({(*path, "k")[:n]: gpu * 1000 for n in range(len(path) + 2)})
        for name, *rest in children:
            time = play((*path, name), *rest, time + 2)
        events.append(op(path[-1], start, time + 4 - start))
        host[path] += (time + 4 - start) * 1000
        return time + 4

    time = 10
    for name, *rest in calls:
        time = play((name,), *rest, time + 2)
    host[()] = sum(value for path, value in host.items() if len(path) == 1)
    return events, host, device


@settings(max_examples=40)
@given(calls)
def test_the_flame_graph_merges_calls_by_path(calls):
    events, host, device = played(calls)
    table = flame.flame(trace_of(events))
    assert paths(table, "cpu_total_ns") == host
    assert paths(table, "device_total_ns") == device


def test_a_cut_flame_graph_keeps_its_totals_and_the_largest_of_each_side():
    events = [span("all", 0, 10**6), op("long", 900_000, 50_000), op("quick", 990_000, 3)]
    events += [launch(1, 990_001), kernel("heavy", 1, 990_002, 500), kernel("lost", 2, 5, 70)]
    events += [op(f"op{n}", 10 + 20 * n, 5 + n % 10) for n in range(3 * flame.MAX_NODES)]
    table = flame.flame(trace_of(events))
    host, device = paths(table, "cpu_total_ns"), paths(table, "device_total_ns")
    assert len(table) <= 2 * flame.MAX_NODES
    inside = sum(event["dur"] for event in events if event["cat"] == "cpu_op")
    assert sum(time for path, time in host.items() if len(path) == 2) == inside * 1000
    assert host["all", "long"] == 50_000_000
    assert (device["all", "quick", "heavy"], device["lost",]) == (500_000, 70_000)


def test_layers_of_one_class_merge_but_numbered_ranges_do_not():
    events = [event("python_function", f"nn.Module: Conv2d_{n}", 10 * n, 8) for n in (1, 2)]
    events += [span(f"block_{n}", 10 * n + 1, 5) for n in (1, 2)]
    found = paths(flame.flame(trace_of(events)), "cpu_total_ns")
    assert found["nn.Module: Conv2d",] == 16_000
    assert found["nn.Module: Conv2d", "block_2"] == 5000


def test_kernels_below_the_deepest_call_drawn_still_count():
    events = [op("f", 2 * n, 10_000 - 4 * n) for n in range(1000)]
    table = flame.flame(trace_of([*events, launch(1, 5000), kernel("k", 1, 5001, 7)]))
    assert paths(table, "device_total_ns")[*["f"] * flame.MAX_DEPTH, "k"] == 7000
    assert "deep" in table.notes[-1]


def test_a_thinned_memory_curve_keeps_its_extremes_and_ends():
    levels = np.random.default_rng(1).integers(100, 1000, 3 * figures.MAX_POINTS).tolist()
    levels[777], levels[5001] = 9999, 1
    events = [alloc(10 + n, 8, level, n) for n, level in enumerate(levels)]
    kept = figures.memory_curve(trace_of(events))["allocated_bytes"]
    assert len(kept) <= figures.MAX_POINTS
    assert (kept[0], kept[-1], max(kept), min(kept)) == (levels[0], levels[-1], 9999, 1)


def test_of_many_steps_the_slowest_is_drawn(tmp_path):
    events = [step(n, 100 * n, 90 if n == 1234 else 10 + n % 7) for n in range(1, 3000)]
    (host,) = page("summarize", write_trace(tmp_path / "t", events)).charts["step_times"].values()
    ((_, _, heights),) = host["series"]
    assert len(heights) <= 600
    assert (max(heights), host["unit"]) == (90, "µs")
    assert host["labels"][heights.index(90)] == "1234"
    assert "highest of every 5" in host["across"]


def test_a_summary_has_each_section_once_and_in_order():
    shown = page("summarize", SAMPLES / "mem_spike.json.gz")
    sections = ["findings", "timeline", "step_times", "stages", "layers", "flame", "operators"]
    assert list(shown.rows) == [*sections, "roofline", "memory_curve", "peaks", "at_peak"]
    assert shown.rows["at_peak"][1][0] == "aten::ones"
    curve = shown.charts["memory_curve"]["cpu"]
    assert curve["tips"][1][1][curve["peak"]] == shown.rows["peaks"][1][1] == "76.6 MiB"


def test_findings_lead_a_summary_as_they_do_an_explanation():
    path = SAMPLES / "input_pipeline_slow.json.gz"
    finding = report("explain", path)["tables"]["findings"][0]
    for command in ("summarize", "explain"):
        shown = page(command, path)
        assert next(iter(shown.rows)) == "findings"
        assert time_text(finding["saving_ns"]) in shown.text
        assert finding["advice"] in shown.text


def test_the_breakdown_is_one_bar_as_long_as_the_step(tmp_path):
    events = [step(1, 0, 100), op("mm", 1, 9), launch(1, 2), kernel("gemm", 1, 10, 30)]
    (bar,) = page("explain", write_trace(tmp_path / "t", events)).charts["breakdown"].values()
    assert {name: sizes for name, _, sizes in bar["series"]} == {"Compute": [30], "Idle": [70]}


def test_a_diff_draws_what_came_and_what_went(tmp_path):
    def side(name, time):
        events = [step(n, 1000 * n, 900) for n in range(1, 6)]
        events += [op(name, 1000 * n + 10, time) for n in range(1, 6)]
        return write_trace(tmp_path / name, [*events, op("same", 1500, 9)])

    shown = page("diff", side("old", 100), side("new", 300), "--fail-above=3%", status=1)
    (bars,) = shown.charts["changes"].values()
    sizes = {name: dict(zip(bars["labels"], v, strict=True)) for name, _, v in bars["series"]}
    rows = report("diff", tmp_path / "old", tmp_path / "new")["tables"]["changes"]
    delta = {row["name"]: row["delta_ns"] / 1000 for row in rows}
    assert sizes["Added"]["new"] == delta["new"] > 0 > delta["old"] == sizes["Saved"]["old"]
    assert [one["caption"][:4] for one in shown.timeline["scenes"][0]["strips"]] == ["Base", "New:"]
    assert "FAIL" in shown.text


def test_a_cost_is_drawn_in_program_order(tmp_path):
    events = [step(1, 0, 100), op("a", 1, 5), op("b", 10, 40), op("a", 60, 7)]
    drawn = page("cost", write_trace(tmp_path / "t", events), "--sort=cost").charts["ops"]
    assert drawn["Time"]["series"][0][2] == [5, 40, 7]


def test_ranks_stand_side_by_side(tmp_path):
    for rank, work in enumerate((20, 70, 20)):
        events = [step(1, 0, 100), op("mm", 1, work), span("gloo:all_reduce", work + 2, 90 - work)]
        info = {"rank": rank, "world_size": 3}
        write_trace(tmp_path / f"{rank}.json", events, distributedInfo=info)
    bars = page("summarize", tmp_path).charts["ranks"]["Step"]
    assert bars["labels"] == ["Rank 0", "Rank 1", "Rank 2"]
    assert [sizes for _, _, sizes in bars["series"]] == [[20, 70, 20], [70, 20, 70], [10, 10, 10]]
    (bars,) = page("explain", tmp_path, "--view=breakdown").charts["breakdown"].values()
    assert bars["labels"] == ["Rank 0", "Rank 1", "Rank 2"]
    assert bars["tips"][1] == ["Total", ["100 µs"] * 3]
    (steps,) = page("diff", tmp_path, tmp_path).charts["ranks"]["New"]["series"]
    assert steps[2] == [100] * 3


def test_a_view_comes_first_with_its_options():
    options = ["--view=operators", "--top=3", "--unit=ms"]
    shown = page("summarize", SAMPLES / "mem_spike.json.gz", *options)
    assert next(iter(shown.rows)) == "operators"
    assert "CPU total (ms)" in shown.rows["operators"][0]
    assert "leaves out 94 rows" in shown.text
    assert shown.charts["flame"]["Host time"]["total"].endswith(" ms")


def test_warnings_are_on_the_page(tmp_path):
    path = write_trace(tmp_path / "t.json", [op("a", 1, 5), op("b", 10, 5)])
    path.write_text(path.read_text()[:-20])
    (warning,) = json.loads(run("summarize", path, "--format=json").out)["warnings"]
    assert warning["message"] in page("summarize", path).text


def test_the_worst_names_leave_the_page_under_5_mb(tmp_path):
    events = [op(f"{n}" + '"<"' * 250, 10 * n, 5) for n in range(1, 1600)]
    events += [alloc(10 * n + 1, 8, 8 * n, n) for n in range(1, 1600)]
    views = ["--view=operators", "--view=events", "--view=tree"]
    shown = page("summarize", write_trace(tmp_path / "t", events), *views)
    assert shown.size < 5_000_000
    assert shown.charts.keys() == {"flame", "memory_curve", "at_peak"}
    assert shown.timeline["scenes"]
    assert all(len(shown.rows[name]) > 50 for name in ("operators", "events", "tree", "at_peak"))


def test_a_larger_library_takes_its_room_from_the_tables(monkeypatch):
    monkeypatch.setattr(html, "_bokeh", lambda: "/" * 4_700_000)
    columns = {"name": objects(f"row {n}" for n in range(5000)), "time_ns": np.arange(5000)}
    shown = page_of(Table("any", "Any", columns))
    kept = len(shown.rows["any"]) - 1
    assert 100 < kept < 2000
    assert f"leaves out {5000 - kept:,} rows" in shown.text


def test_without_bokeh_the_message_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setattr(html, "find_spec", lambda name: None)
    done = run("summarize", SAMPLES / "run.pb", "--format=html", "-o", tmp_path / "p", status=2)
    assert "pip install" in done.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ada/src/train.py(7): main", "~/src/train.py(7): main"),
        ('File "/Users/ada.l/x.py", line 3', 'File "~/x.py", line 3'),
        (r"load C:\Users\Ada Lovelace\x.py", r"load ~\x.py"),
        ("/mnt/nfs/users/ada/x.py < /root/y.py", "~/x.py < ~/y.py"),
        ("open file:///home/ada/x", "open file:~/x"),
        ("gpu-7.example_812.1700000000.pt.trace.json.gz", "HOST_812.1700000000.pt.trace.json.gz"),
        ("host_gpu-7pid_812_time_2024.paddle_trace.pb", "HOSTpid_812_time_2024.paddle_trace.pb"),
        ("diff a.xplane.pb b.trace.json.gz", "diff HOST.xplane.pb HOST.trace.json.gz"),
        ("model/users/embedding", None),
        ("/rooted/x.py resnet.pt.trace.json.gz", None),
    ],
)
def test_homes_and_hosts_are_taken_out(text, expected):
    assert public(text) == (expected or text)


def test_no_part_of_a_page_names_a_home_or_host(tmp_path):
    name = "/home/lovelace/train.py(7): main"
    events = [step(1, 1, 90), span(name, 2, 80), op(name + "x" * 99, 3, 9), alloc(4, 8, 8, 1)]
    path = write_trace(tmp_path / "lovelace-gpu_81.1700000000.pt.trace.json", events)
    text = run("summarize", path, "--format=html").out
    assert "~/train.py(7): main" in text
    assert "lovelace" not in text
    assert str(tmp_path) not in text


@pytest.mark.parametrize(
    ("verdict", "style"),
    [(Verdict.FAIL, "verdict bad"), (Verdict.FASTER, "verdict good"), (None, "headline")],
)
def test_the_verdict_colours_the_headline_whatever_its_words(verdict, style):
    page = "".join(html.lines(Report([], ["PASS: or so it says."], verdict=verdict)))
    assert f'<p class="{style}">PASS: or so' in page


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "command",
    [
        ["explain", "run.pb", "--what-if=matmul=2x"],
        ["explain", "input_pipeline_slow.json.gz", "--steps=14:17", "--top=1"],
        ["explain", "late_rank"],
        ["summarize", "run.pb"],
        ["summarize", "balanced_ranks"],
        ["diff", "step_before.json.gz", "step_after.json.gz", "--top=4"],
    ],
    ids=" ".join,
)
def test_a_page_says_all_that_the_terminal_does(command, monkeypatch):
    """Each is rendered from a report of its own, as a user would get them."""
    monkeypatch.chdir(SAMPLES)
    seen, render = [], choose.lines
    monkeypatch.setattr(choose, "lines", lambda one, *a: seen.append(one) or render(one, *a))
    printed, shown = words(run(*command).out), page(*command)
    said = [*seen[0].headline, *(note for table in seen[0].tables for note in table.notes)]
    for table in seen[0].tables:
        said += [text for key in PROSE_KEYS if key in table.columns for text in table[key] if text]
    on_page = words(" ".join([shown.text, *chain(*chain(*shown.rows.values()))]))
    for sentence in map(words, said):
        assert sentence in printed
        assert sentence in on_page
    for table in seen[0].tables:
        first = table.top(table.limit)
        for key in (k for k in worth_showing(first) if k.endswith(("_ns", "_bytes"))):
            assert all(text in on_page for text in cells(first, key) if f" {text} " in printed)
        assert not table.hidden or "--top 0" in on_page


def test_the_steps_of_a_page_are_those_of_its_headline(tmp_path):
    """The host runs ahead here, so its ranges are far shorter than the steps."""
    events = [step(n, 10 * n, 10) for n in range(1, 6)]
    events += [launch(n, 10 * n + 1) for n in range(1, 6)]
    events += [kernel("k", n, 12 + 100 * (n - 1), 100) for n in range(1, 6)]
    shown = page("summarize", write_trace(tmp_path / "t", events))
    assert "median 100 µs" in shown.text
    first = next(iter(shown.charts["step_times"].values()))
    assert first["tips"][1] == ["Step time", ["102 µs", *["100 µs"] * 4]]
    assert first["labels"][:2] == ["Step 1, left out", "Step 2"]
    assert "takes 100 µs" in shown.timeline["scenes"][0]["strips"][0]["caption"]


def test_a_job_says_that_its_table_has_means_and_its_headline_a_median():
    answer = report("summarize", SAMPLES / "late_rank")
    mean = np.mean([row["step_ns"] for row in answer["tables"]["ranks"]])
    assert answer["headline"][0].endswith(f"median 382 ms, mean {time_text(mean)}.")


def test_the_roofline_has_a_point_for_each_row_under_the_roof_of_its_gpu(tmp_path):
    def product(n, side, time):
        inputs = {"Input Dims": [[side, side]] * 2, "Input type": ["c10::BFloat16"] * 2}
        return [op("aten::mm", n, 5, **inputs), launch(n, n + 1), kernel("gemm", n, 99 * n, time)]

    gpu = {"deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}]}
    path = write_trace(tmp_path / "t", product(10, 3000, 90) + product(20, 1500, 50), **gpu)
    shown = page("summarize", path)
    points = shown.charts["roofline"]["FLOPs"]
    assert points["x"] == [1000, 500]  # 2 n^3 FLOPs for 3 matrices of 2 n^2 bytes
    assert points["y"] == [600, 135]
    assert points["roofs"] == [["bfloat16: 989 TFLOP/s", 989, 3.35]]
    shapes = [shown.rows["roofline"][1 + row][1] for row in points["row"]]
    assert shapes == ["[3000,3000] [3000,3000]", "[1500,1500] [1500,1500]"]
