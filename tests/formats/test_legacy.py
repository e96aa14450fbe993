"""Paddle's legacy Profile: a real CPU file, and invented ones as its GPU tracer writes them."""

import gzip
import re
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profkit import ProfkitError
from profkit.formats import schemas
from support import ROOT, SAMPLES, by_name, read_bytes, refusal, report, run, tables

REAL = SAMPLES / "legacy_p262.profile"
TOLERANCE_MS = 0.015  # Paddle's report and its file read the clock separately
BASE = 1_700_000_000 * 10**9


def host(name, start, end, thread=0, **more):
    times = dict(start_ns=BASE + start, end_ns=BASE + end)
    return dict(name=name, device_id=0, sub_device_id=thread, type=0, **times) | more


def call(inside, name, start):
    return host(inside, start, start + 5, device_id=-1, detail_info=name)


def gpu(inside, start, end, detail="none", **more):
    return host(inside, start, end, thread=7, type=1, detail_info=detail, **more)


def block(start, end, size, alloc_in, free_in, place=0):
    times = dict(start_ns=BASE + start, end_ns=BASE + end)
    return dict(bytes=size, place=place, thread_id=9, alloc_in=alloc_in, free_in=free_in, **times)


def profile(folder, events, blocks=()):
    message = schemas.message("paddle_legacy", "Profile")
    path = folder / "profile"
    whole = message(events=events, mem_events=blocks, start_ns=18, end_ns=17)
    path.write_bytes(whole.SerializeToString())
    return path


@pytest.fixture
def on_gpu(tmp_path):
    """Both `mul`s are launched before the first one's kernel starts."""
    events = [
        gpu("mul/compute", 900, 1000),
        gpu("mul/compute", 500, 800),
        host("mul", 0, 100),
        host("mul/compute", 10, 90),
        host("mul", 200, 300),
        host("mul/compute", 210, 290),
        host("fetch", 400, 1200),
        host("fetch/GpuMemcpySync:GPU->CPU", 410, 1190),
        call("mul/compute", "cudaGetDevice_v3020", 12),
        call("mul/compute", "cudaLaunchKernel_v7000", 20),
        call("mul/compute", "cudaLaunchKernel_v7000", 220),
        call("fetch/GpuMemcpySync:GPU->CPU", "cudaMemcpy_v3020", 420),
        gpu("fetch/GpuMemcpySync:GPU->CPU", 1000, 1100, "MEMCPY_DtoH", memcopy={"bytes": 4096}),
    ]
    blocks = [
        block(30, 40, 1, "mul/compute", "mul/compute"),
        block(50, 250, 20, "mul/compute", "mul/compute"),
        block(230, 5000, 300, "mul/compute", "Unknown"),
        block(150, 160, 7, "Unknown", "Unknown", place=1),
    ]
    return profile(tmp_path, events, blocks)


def test_every_row_of_paddles_own_report():
    text = (ROOT / "tests/data/legacy_p262.report.txt").read_text()
    rows = re.findall(r"^ *([\w:/-]+) +(\d+) +([\d.]+) +([\d.]+) +([\d.]+) ", text, re.MULTILINE)
    assert len(rows) == 41
    trace = read_bytes(REAL.read_bytes())
    names = trace.text(trace.host.name)
    assert sum(int(row[1]) for row in rows) == len(names)
    assert not trace.warnings
    first_on_a_worker = {names[trace.host.thread == thread][0] for thread in range(1, 5)}
    for name, calls, *printed in rows:
        ms = (
            trace.host.duration[(names == name) | (names == f"StandaloneExecutor::run/{name}")]
            / 1e6
        )
        assert len(ms) == int(calls), name
        total, least, most = map(float, printed)
        assert ms.min() == pytest.approx(least, abs=TOLERANCE_MS), name
        if name not in first_on_a_worker:  # in the file, these include the profiler's own set-up
            assert [ms.mean(), ms.max()] == pytest.approx([total / len(ms), most], abs=TOLERANCE_MS)


def test_phases_and_the_executor_are_no_operators():
    operators = by_name(tables(REAL, "operators")["operators"])
    named = {name for name in operators if not name.startswith("(")}
    assert len(named) == 13
    assert operators["sgd"]["calls"] == 12
    assert not any("/" in name or "Executor" in name for name in named)


def test_cost_of_the_file_and_of_each_executor_run():
    whole = report("cost", REAL)
    assert (whole["tables"]["whole"][0]["runs"], len(whole["tables"]["ops"])) == (1, 75)
    assert any("--run 'StandaloneExecutor::run'" in line for line in whole["headline"])
    each = report("cost", REAL, "--run", "StandaloneExecutor::run")["tables"]
    assert [row["runs"] for row in each["ops"]] == [3] * 25
    assert each["whole"][0]["max_ns"] == pytest.approx(17.3769e6, rel=0.01)


def test_kernels_find_their_launches_by_name_and_order(on_gpu):
    result = report("cost", on_gpu)
    assert not result["warnings"]
    keys = ("name", "gpu_ns", "device_ns", "elapsed_ns")
    assert [tuple(row[key] for key in keys) for row in result["tables"]["ops"]] == [
        ("mul", 300, 300, 800),
        ("mul", 100, 100, 800),
        ("fetch", 0, 100, 800),
    ]


def test_calls_and_copies_have_their_own_names(on_gpu):
    found = tables(on_gpu, "runtime", "copies", "kernels")
    assert by_name(found["runtime"])["cudaLaunchKernel"]["calls"] == 2
    assert [(row["name"], row["calls"]) for row in found["kernels"]] == [("mul/compute", 2)]
    assert 4096 in found["copies"][0].values()


def test_blocks_go_to_the_range_that_they_name(on_gpu):
    result = report("cost", on_gpu)["tables"]
    keys = ("temporary_bytes", "activations_bytes", "objects_bytes")
    sizes = [[row[key] for key in keys] for row in result["ops"]]
    assert sizes == [[1, 20, 0], [0, 0, 300], [0, 0, 0]]
    peaks = {row["place"]: row["peak_bytes"] for row in result["memory"]}
    assert peaks == {"cpu": 7, "gpu:0": 320}


def test_a_block_finds_its_range_among_threads(tmp_path):
    events = [host("mul", 0, 100, thread=1), host("mul", 10, 20, thread=2), host("add", 0, 100)]
    path = profile(tmp_path, events, [block(50, 60, 8, "mul", "mul")])
    ops = report("cost", path)["tables"]["ops"]
    assert [(row["cpu_ns"], row["name"]) for row in ops if row["total_bytes"]] == [(100, "mul")]


def test_a_launch_that_is_a_guess_is_reported(tmp_path):
    events = [host("mul", 0, 10), host("mul", 20, 30), gpu("mul", 25, 40), gpu("other", 50, 60)]
    result = report("cost", profile(tmp_path, events))
    assert [(w["code"], w["count"]) for w in result["warnings"]] == [("launch_guessed", 1)]
    assert [row["gpu_ns"] for row in result["tables"]["ops"]] == [0, 15]


def test_operators_under_an_executor_a_block_or_a_loop(tmp_path):
    events = [
        host("ParallelExecutor::Run", 0, 100),
        host("block_0", 1, 99),
        host("ParallelExecutor::Run/while", 10, 90),
        host("ParallelExecutor::Run/while/mul", 20, 50),
        host("ParallelExecutor::Run/while/mul/mul0", 21, 49),
    ]
    operators = tables(profile(tmp_path, events), "operators")["operators"]
    assert {row["name"] for row in operators if row["calls"]} == {"while", "mul"}


@pytest.mark.parametrize("suffix", ["json", "pb"])
def test_converting_keeps_the_tables(on_gpu, suffix):
    views = ("operators", "kernels", "copies", "memory", "peaks")
    for source in (REAL, on_gpu):
        target = on_gpu.with_name(f"{source.stem}.{suffix}")
        run("convert", source, target)
        assert tables(target, *views) == tables(source, *views)
        assert report("cost", target)["tables"]["ops"] == report("cost", source)["tables"]["ops"]


def test_compressed_and_empty_profiles(tmp_path):
    assert len(read_bytes(gzip.compress(REAL.read_bytes())).host) == 231
    assert report("cost", profile(tmp_path, []))["tables"]["whole"][0]["whole_ns"] == 0


@pytest.mark.parametrize("size", [33, 5000, -4, -1])
def test_a_cut_file_gives_its_whole_events_and_a_warning(size):
    trace = read_bytes(REAL.read_bytes()[:size])
    assert len(trace.host)
    assert "cut_short" in trace.warnings


def test_a_time_that_is_none_is_refused(tmp_path):
    path = profile(tmp_path, [host("mul", 0, 2**63)])
    assert "corrupt" in refusal("summarize", path)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.integers(30, 10_860), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_is_read_or_refused(changes):
    data = bytearray(REAL.read_bytes())
    for position, value in changes:
        data[position] = value
    try:
        trace = read_bytes(bytes(data))
    except ProfkitError as error:
        assert "\n" not in str(error)
    else:
        assert (trace.host.duration >= 0).all()


_DYNAMIC_GRAPH = """
import sys, paddle
from paddle.base import core
layer = paddle.nn.Linear(8, 8)
core.set_tracer_option(core.TracerOption.kAllOpDetail)
core.enable_profiler(core.ProfilerState.kAll)
for _ in range(3):
    paddle.nn.functional.relu(layer(paddle.rand([4, 8]))).mean().backward()
core.disable_profiler(core.EventSortingKey.kDefault, sys.argv[1])
"""


@pytest.mark.frameworks
def test_the_installed_paddle_reports_the_same_operator_calls(tmp_path):
    command = [sys.executable, "-c", _DYNAMIC_GRAPH, tmp_path / "profile"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = re.findall(r"(\w+ dygraph|Global_\w+) +(\d+) ", printed)
    theirs = Counter()
    for name, calls in rows:
        theirs[name] += int(calls)
    assert theirs["relu dygraph"] == 3
    assert Counter(row["name"] for row in report("cost", command[-1])["tables"]["ops"]) == theirs
