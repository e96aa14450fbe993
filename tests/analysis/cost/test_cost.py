"""`profkit cost`: runs, time, memory and timers. Events are in microseconds."""

import json
import os
import re
import statistics
import sys
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import profkit
from profkit.analysis.cost import VIEWS
from support import (
    ROOT,
    SAMPLES,
    SHARED,
    alloc,
    by_name,
    kernel,
    launch,
    loaded,
    op,
    refusal,
    report,
    run,
    run_process,
    span,
    step,
    write_trace,
)

PUSH_POP = SAMPLES / "push_pop.json"
START, STOP = "_start_profiler_", "_stop_profiler_"


def mark(name, ts, pid=1, tid=1):
    return dict(ph="i", name=name, ts=ts, pid=pid, tid=tid, s="t")


def push(name, ts, tid=1):
    return dict(ph="B", name=name, ts=ts, pid=1, tid=tid)


def pop(name, ts, tid=1):
    return dict(ph="E", name=name, ts=ts, pid=1, tid=tid)


def steps_of(*runs):
    """A step of 1,000 for each list of (name, duration)."""
    events = []
    for number, calls in enumerate(runs):
        events.append(step(number, 1000 * number, 1000))
        events += [op(name, 1000 * number + 50 * n, dur) for n, (name, dur) in enumerate(calls)]
    return events


def cost_of(*traces, **options):
    return profkit.cost(*(loaded(events) for events in traces), **options)


def rows(table, *keys):
    """Tuples of some columns, with times in microseconds."""
    return [
        tuple(row[k] / 1000 if k.endswith("_ns") and row[k] else row[k] for k in keys)
        for row in table
    ]


def codes(cost):
    return [notice.code for notice in cost.warnings]


# Paddle's defects


def test_overlapping_host_and_device_time_is_not_added():
    events = [op("mm", 10, 100), launch(1, 20), kernel("gemm", 1, 60, 300)]
    events += [op("add", 120, 10), launch(2, 121), kernel("add", 2, 360, 5)]
    keys = ("cpu_ns", "gpu_ns", "elapsed_ns", "cost_ns")
    assert rows(cost_of(events), *keys) == [(100, 300, 350, 350), (10, 5, 245, 15)]


def test_a_cold_first_run_is_shown_alone_and_does_not_move_the_median():
    first = report("cost", PUSH_POP)["tables"]["ops"][:1]
    keys = ("cpu_ns", "first_ns", "warm_ns", "min_ns", "max_ns", "runs")
    assert rows(first, *keys) == [(520, 36_000, 510, 500, 36_000, 3)]
    assert first[0]["spread_pct"] == pytest.approx(100 * 20 / 520)


def test_nested_equal_names_pair_inside_out():
    events = [push("while", 0), push("while", 5), pop("while", 15), pop("while", 300)]
    assert rows(cost_of(events), "name", "cpu_ns") == [("while", 300)]


def test_each_thread_has_its_own_stack_and_a_run_spans_them():
    events = [mark(START, 0), push("mul", 1), push("mul", 2, tid=2), pop("mul", 10)]
    events += [pop("mul", 32, tid=2), mark(STOP, 40, tid=3)]
    cost = cost_of(events)
    assert rows(cost, "cpu_ns") == [(9,), (30,)]
    assert rows([cost.whole], "whole_ns", "cpu_ns", "outside_ns") == [(40, 31, 9)]


def test_a_lost_pop_spoils_no_other_operator_or_run():
    events = []
    for at in (0, 100, 200):
        events += [mark(START, at), push("mul", at + 1), *[pop("mul", at + 6)] * (at > 0)]
        events += [push("mul", at + 10), pop("mul", at + 30), mark(STOP, at + 50)]
    cost = cost_of(events)
    assert rows(cost, "name", "runs", "cpu_ns") == [("mul", 2, 5), ("mul", 3, 20)]
    assert codes(cost) == ["open_slice"]


def test_python_gives_time_and_memory_by_index_and_for_the_whole():
    cost = profkit.cost(PUSH_POP, program=SAMPLES / "program.txt")
    assert [cost.time_ns(index) for index in (0, 2, -1)] == [520_000, None, 65_000]
    assert (cost.time_ns(), cost.memory_bytes(), cost.memory_bytes(0)) == (1_037_000, None, None)
    assert repr(cost) == "<Cost: 3 runs of 6 operators>"
    with pytest.raises(IndexError, match="6 operators"):
        cost[6]
    spike = profkit.load(SAMPLES / "mem_spike.json.gz").cost()
    assert spike.memory_bytes(spike.hot["index"][0]) == 67_108_864


# Runs


def test_marks_come_before_steps_and_steps_before_the_file():
    steps = steps_of([("a", 5)], [("a", 5)])
    assert cost_of([*steps, mark(START, 0), mark(STOP, 2000)]).whole["runs"] == 1
    assert (
        cost_of([*steps, mark(START, 0), mark(STOP, 2000)], run="ProfilerStep").whole["runs"] == 2
    )
    assert cost_of(steps).runs["step"] == [0, 1]
    whole = cost_of([op("a", 10, 5), op("a", 20, 5)]).whole
    assert rows([whole], "runs", "whole_ns", "setup_ns", "spread_pct") == [(1, 15, None, None)]


def test_setup_is_the_time_before_the_first_run():
    cost = cost_of(
        [op("init", 0, 70), step(0, 100, 10), op("a", 101, 5), step(1, 120, 20), op("a", 121, 5)]
    )
    assert rows([cost.whole], "setup_ns", "execution_ns") == [(100, 30)]
    assert cost.ops["name"] == ["a"]


def test_a_range_around_the_runs_is_no_operator():
    events = [push("main", 0), mark(START, 0), push("a", 2), pop("a", 5), mark(STOP, 9)]
    assert cost_of([*events, pop("main", 10)]).ops["name"] == ["a"]


def test_an_empty_program_costs_nothing():
    for cost in (cost_of([mark(START, 0), mark(STOP, 9)]), profkit.cost(PUSH_POP, program=[])):
        assert (len(cost), cost.time_ns()) == (0, 0)
    assert cost_of([step(0, 0, 9)]).time_ns() == 9000


def test_a_nearly_empty_last_step_is_left_out_but_a_smaller_one_is_not():
    work = [("a", 5)] * 12
    for tail, runs in (([], 2), (work[:1], 2), (work[:5], 3)):
        cost = cost_of(steps_of(work, work, tail))
        assert (cost.whole["runs"], codes(cost)) == (runs, [])


def test_a_run_without_its_stop_counts_only_where_there_is_no_other():
    whole = [mark(START, 0), op("a", 1, 5), mark(STOP, 50)]
    partial = [mark(START, 100), op("a", 101, 9)]
    for events, runs in ((whole + partial, [(1, 5)]), (partial, [(1, 9)])):
        cost = cost_of(events)
        assert (rows(cost, "runs", "cpu_ns"), codes(cost)) == (runs, ["partial_run"])


def test_marks_out_of_turn():
    events = [op("a", 0, 1), mark(STOP, 5), mark(START, 10), op("a", 11, 2), mark(START, 20)]
    events += [mark(START, 21, tid=2), op("a", 22, 3), mark(STOP, 30), mark(STOP, 31, tid=2)]
    cost = cost_of(events)
    assert (rows(cost, "runs", "cpu_ns"), cost.time_ns()) == ([(1, 3)], 10_000)
    assert {n.code: n.count for n in cost.warnings} == {"unmatched_mark": 2, "partial_run": 2}


def test_a_run_that_lost_its_operators_with_the_files_end_is_left_out(tmp_path):
    path = write_trace(tmp_path / "t.json", steps_of(*[[("a", 5), ("b", 5), ("c", 5)]] * 3))
    path.write_text(path.read_text()[:-30])
    cost = profkit.cost(path)
    assert (cost.ops["runs"], codes(cost)) == ([2, 2, 2], ["cut_short", "partial_run"])


@pytest.mark.parametrize("lane", ["pid", "tid"])
def test_runs_that_overlap_keep_to_their_process_or_thread(lane):
    events = [span("serve", 0, 100), op("a", 60, 5), op("b", 70, 5)]
    other = [span("serve", 50, 100), op("a", 55, 7), op("b", 110, 7)]
    cost = cost_of(events + [one | {lane: 2} for one in other], run="serve")
    assert rows(cost, "name", "runs", "cpu_ns") == [("a", 2, 6), ("b", 2, 6)]


def test_steps_and_windows_choose_whole_runs(tmp_path):
    path = write_trace(tmp_path / "t.json", steps_of(*([("a", n)] for n in (1, 2, 3, 4))))
    for part in (["--steps", "1:2"], ["--window", "500us:3500us"]):
        result = report("cost", path, *part)["tables"]
        assert rows(result["ops"], "runs", "min_ns", "max_ns") == [(2, 2, 3)]
    both = report("cost", path, "--steps", "2:3", "--window", "0:3500us")["tables"]
    assert [row["step"] for row in both["runs"]] == [2]
    inside = report("cost", path, "--window", "1ms:1.5ms")["tables"]
    assert rows(inside["whole"], "runs", "whole_ns") == [(1, 500)]
    assert profkit.load(path).select(window_ns=(500_000, None)).cost().runs["step"] == [1, 2, 3]


# Merging


def test_another_order_is_matched_by_name_and_reported():
    usual = [("a", 1), ("b", 2), ("a", 3)]
    cost = cost_of(steps_of([("b", 2), ("a", 1), ("a", 3)], usual, usual))
    assert rows(cost, "name", "cpu_ns", "max_ns") == [("a", 1, 1), ("b", 2, 2), ("a", 3, 3)]
    assert (cost.whole["order_varies"], codes(cost)) == (True, ["order_varies"])


def test_files_whose_operators_differ_merge_in_program_order():
    one = steps_of([("a", 9), ("b", 2), ("d", 4)], [("a", 1), ("b", 2), ("d", 4)])
    cost = cost_of(one, steps_of([("z", 7), ("a", 5), ("c", 3), ("d", 4)]))
    assert rows(cost, "name", "runs") == [("z", 1), ("a", 3), ("b", 2), ("c", 1), ("d", 3)]
    assert (cost[1]["first_ns"], codes(cost)) == (7000, [])


def test_a_later_occurrence_never_comes_before_an_earlier_one():
    usual = [("x", 1), ("e", 2)]
    cost = cost_of(steps_of([("e", 2), ("e", 3), ("x", 1)], usual, usual))
    assert rows(cost, "name", "runs") == [("x", 3), ("e", 3), ("e", 1)]


_CALLS = st.lists(st.tuples(st.sampled_from("abcd"), st.integers(1, 40)), min_size=2, max_size=8)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(_CALLS, min_size=1, max_size=4), min_size=1, max_size=3))
def test_medians_agree_with_a_plain_reference(files):
    times = defaultdict(list)
    for calls in (calls for file in files for calls in file):
        seen = Counter()
        for name, duration in calls:
            times[name, seen[name]].append(1000 * duration)
            seen[name] += 1
    seen, found = Counter(), {}
    for row in cost_of(*(steps_of(*file) for file in files)):
        found[row["name"], seen[row["name"]]] = row["runs"], row["cpu_ns"], row["min_ns"]
        seen[row["name"]] += 1
    assert found == {key: (len(t), statistics.median(t), min(t)) for key, t in times.items()}


# Memory and timers


def test_memory_is_temporary_activations_or_objects():
    events = [step(0, 0, 100), op("linear", 10, 20), op("empty", 11, 5), op("relu", 40, 10)]
    events += [alloc(12, 1, 1, 0xA), alloc(13, 20, 21, 0xB), alloc(14, 300, 321, 0xC)]
    events += [alloc(30, -1, 320, 0xA), alloc(45, -20, 300, 0xB), alloc(60, 4000, 4300, 0xA)]
    events += [alloc(70, -4000, 300, 0xA), alloc(150, -300, 0, 0xC), alloc(41, 5, 5, 1, gpu=0)]
    cost = cost_of(events)
    keys = ("temporary_bytes", "activations_bytes", "objects_bytes", "total_bytes")
    assert rows(cost, *keys) == [(1, 20, 300, 321), (0, 0, 5, 5)]
    assert rows([cost.whole], *keys) == [(1, 4020, 305, 4326)]
    places = [("cpu", 4321, 4300), ("gpu:0", 5, 5)]
    assert rows(cost.memory, "place", "total_bytes", "peak_bytes") == places


def test_without_addresses_only_the_total_is_measured():
    cost = cost_of([op("a", 0, 10), alloc(1, 8, 8, None), alloc(2, -8, 0, None)])
    assert rows(cost, "temporary_bytes", "objects_bytes", "total_bytes") == [(None, None, 8)]


def test_timers_come_from_ranges_named_timers_and_marks():
    events = [span("build", 0, 40), mark("built", 50)]
    for at in (100, 200):
        events += [mark(START, at), op("a", at + 1, 1), mark("fed", at + 7), mark("done", at + 37)]
        events += [span("loop", at + 10, 20), span("loop", at + 11, 4), mark(STOP, at + 90)]
        timer = dict(cat="t", name="io", id=at, pid=1, tid=1)
        events += [timer | dict(ph="b", ts=at + 5), timer | dict(ph="e", ts=at + 14)]
    assert set(rows(cost_of(events).timers, "name", "kind", "calls", "per_run_ns", "total_ns")) == {
        ("build", "range", 1, None, 40),
        ("loop", "range", 4, 20, 40),
        ("io", "timer", 2, 9, 18),
        ("(start) -> built", "marks", 1, None, 50),
        ("(start) -> fed", "marks", 2, 7, 14),
        ("fed -> done", "marks", 2, 30, 60),
    }


def test_a_range_that_is_an_operator_is_no_timer_outside_the_runs():
    cost = cost_of([span("init", 0, 1), span("a", 2, 1), step(0, 10, 9), span("a", 11, 5)])
    assert (cost.ops["name"], cost.timers["name"]) == (["a"], ["init"])


# The command


def test_the_screen_is_short_and_machine_formats_hold_everything():
    path = SAMPLES / "mem_spike.json.gz"
    lines = run("cost", path).out.splitlines()
    titles = ("Whole run", "Hot spots", "Program", "Timers")
    assert [t for line in lines for t in titles if line.startswith(t)] == list(titles)
    assert len(lines) < 70
    assert max(map(len, lines)) <= 80
    found = report("cost", path)["tables"]
    assert [len(found[name]) for name in ("ops", "hot", "runs")] == [425, 50, 2]
    assert found["hot"] == sorted(found["ops"], key=lambda row: -row["cost_ns"])[:50]
    assert run("cost", path, "--format", "csv").out.count("\n") == 426
    cheap = report("cost", path, "--view", "hot", "--filter", "aten::unsq")["tables"]["hot"]
    assert {row["name"] for row in cheap} == {"aten::unsqueeze"}


def test_a_trace_after_two_dashes_is_read_and_not_run(tmp_path):
    path = tmp_path / "a.json"
    path.write_bytes(PUSH_POP.read_bytes())
    for mode in (0o644, 0o755):
        path.chmod(mode)
        done = run("cost", "--format", "json", "--", path, path)
        assert json.loads(done.out)["tables"]["whole"][0]["runs"] == 6


def test_a_folder_stands_for_its_traces(tmp_path):
    assert "no trace was found" in refusal("cost", tmp_path)
    for name in ("a.json", "b.json"):
        (tmp_path / name).write_bytes(PUSH_POP.read_bytes())
    (tmp_path / "notes.txt").write_text("mul")
    runs = report("cost", tmp_path)["tables"]["runs"]
    assert [row["file"] for row in runs] == ["a.json"] * 3 + ["b.json"] * 3
    assert "never overwritten" in refusal("cost", tmp_path, "-o", tmp_path / "b.json")
    (tmp_path / "c.json").touch()
    assert "c.json: the file is empty" in refusal("cost", tmp_path)


_SCRIPT = """
import sys, profkit
for _ in range(3):
    profkit.push("load"), profkit.pop()
    with profkit.span("work"), profkit.span("inner"):
        print("chatter")
    profkit.step()
sys.exit(int(sys.argv[1]))
"""


@pytest.mark.parametrize("status", [0, 3])
def test_a_command_is_recorded_and_stdout_holds_the_result_alone(tmp_path, status):
    (tmp_path / "script.py").write_text(_SCRIPT)
    command = ["--", sys.executable, "script.py", status]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = run_process(
        "cost", "--format=json", *command, status=status, cwd=tmp_path, env=environment
    )
    assert [row["name"] for row in json.loads(done.out)["tables"]["ops"]] == ["load", "work"]
    assert done.err.count("chatter") == 3
    assert os.listdir(tmp_path) == ["script.py"]


def test_a_command_that_records_nothing_gives_no_table():
    done = run_process("cost", "--", sys.executable, "-c", "pass", status=2)
    assert (done.out, "nothing to cost" in done.err) == ("", True)


def test_the_docs_define_every_column():
    defined = set(re.findall(r"`(\w+)`", (ROOT / "docs/cost.md").read_text()))
    for view in VIEWS:
        header = run("cost", PUSH_POP, "--view", view, "--format=csv").out.splitlines()[0]
        assert {view, *header.split(",")} <= defined


def test_bad_usage_gets_one_line(tmp_path):
    assert "push_pop.json: no range is called 'x'" in refusal("cost", PUSH_POP, "--run", "x")
    assert "no steps" in refusal("cost", PUSH_POP, "--steps", "1")
    assert "absent.json" in refusal("cost", PUSH_POP, tmp_path / "absent.json")
    program = tmp_path / "ops.txt"
    program.write_text("mul\n")
    assert "never overwritten" in refusal("cost", PUSH_POP, "--program", program, "-o", program)
    assert "either traces" in run("cost", status=2).err


@pytest.mark.shared
@pytest.mark.parametrize("name", ["hta/ns_resolution.json.gz", "paddle/synthetic_gpu.pb"])
def test_real_runs_agree_with_the_tree_and_the_steps_view(name):
    trace = profkit.load(SHARED / name)
    cost = trace.cost()
    assert cost.runs["whole_ns"] == trace.steps["host_ns"]
    assert cost.runs["gpu_ns"] == trace.steps["gpu_total_ns"]
    first, ours = trace.select(steps=(trace.steps["step"][0],) * 2), Counter()
    for row in cost:
        ours[row["name"]] += row["gpu_first_ns"]
    name, time = ours.most_common(1)[0]
    assert by_name(first.operators)[name]["gpu_total_ns"] == time
