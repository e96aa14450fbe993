"""Sound Chrome JSON: exact times, every phase, and files as people save them."""

import bz2
import gzip
import json
import lzma
from decimal import Decimal
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st

from profkit.formats.chrome import document
from profkit.formats.compression import ZSTD
from profkit.formats.keep import Keep
from support import (
    SAMPLES,
    by_name,
    event,
    kernel,
    launch,
    op,
    read_bytes,
    report,
    run_process,
    tables,
    trace_of,
    write_trace,
)

VIEWS = ("operators", "kernels", "memory", "peaks", "steps")


def slices(trace):
    host = trace.host
    return list(zip(trace.text(host.name), host.start.tolist(), host.end.tolist(), strict=True))


def mark(ph, ts, name=None, **more):
    return {"ph": ph, "ts": ts, "pid": 1, "tid": 1, **({"name": name} if name else {}), **more}


nanoseconds = st.one_of(
    st.integers(0, 10**7), st.integers(4 * 10**15, 9 * 10**15), st.integers(10**18, 2 * 10**18)
)


@given(st.lists(nanoseconds, min_size=1, max_size=5), st.integers(0, 6), st.sampled_from(Keep))
def test_times_are_exact_to_the_nanosecond(starts, decimals, keep):
    texts = [f"{Decimal(start).scaleb(-3):.{decimals}f}" for start in starts]
    form = '{"ph":"X","name":"a","pid":1,"tid":%d,"ts":%s,"dur":0.001}'
    events = [form % pair for pair in enumerate([*texts, "1"])]
    trace = read_bytes(f"[{','.join(events)}]".encode(), keep)
    wanted = [int(Decimal(text).scaleb(3)) for text in texts]
    assert sorted(trace.host.start.tolist()) == sorted([*wanted, 1000])
    assert (trace.host.duration == 1).all()


@pytest.mark.parametrize("keep", Keep)
@pytest.mark.parametrize(
    ("text", "nanos"), [("1.0005", 1001), ("1.5e3", 1_500_000), ('"2.25"', 2250), ("-3.5", -3500)]
)
def test_odd_spellings_of_a_time(text, nanos, keep):
    events = f'[{{"ph":"X","name":"a","ts":{text},"dur":1}},{{"ph":"M","name":"x"}}]'
    assert read_bytes(events.encode(), keep).host.start.tolist() == [nanos]


def test_times_count_from_the_base():
    trace = trace_of([op("a", 1.5, 1)], baseTimeNanoseconds=1_700_000_000_000_000_001)
    assert trace.host.start.tolist() == [1_700_000_000_000_001_501]


def test_begin_and_end_pair_with_one_stack_a_thread():
    events = [mark("B", 1, "a"), mark("B", 2, "a"), mark("B", 2, "b", tid=2), mark("E", 3)]
    events += [mark("E", 9, "b", tid=2), mark("E", 5, "a")]
    wanted = [("a", 1000, 5000), ("a", 2000, 3000), ("b", 2000, 9000)]
    assert slices(read_bytes(json.dumps(events).encode())) == wanted


def test_unmatched_begins_and_ends_are_named():
    events = [mark("E", 1, "lost"), mark("B", 2, "open"), mark("X", 3, "x", dur=4)]
    trace = read_bytes(json.dumps(events).encode())
    assert slices(trace) == [("open", 2000, 7000), ("x", 3000, 7000)]
    assert {notice.code for notice in trace.warnings} == {"unmatched_end", "open_slice"}


def test_instants_counters_and_async_pairs(tmp_path):
    events = [mark("X", 1, "work", dur=9), mark("i", 2, "here")]
    events += [mark("C", ts, "queue", args={"depth": depth}) for ts, depth in ((1, 3), (5, 8))]
    events += [mark("b", 3, "fetch", id=1), mark("e", 30, "fetch", id=1)]
    found = tables(write_trace(tmp_path / "t.json", events), "events", "counters", "operators")
    listed = [(row["kind"], row["duration_ns"]) for row in found["events"]]
    assert listed == [("range", 9000), ("mark", 0), ("timer", 27_000)]
    assert [(r["name"], r["min"], r["max"]) for r in found["counters"]] == [("queue depth", 3, 8)]
    assert [row["name"] for row in found["operators"]] == ["work"]


def test_early_kineto_and_rocm_spellings(tmp_path):
    events = [event("Operator", "mm", 10, 10, tid="25"), event("Runtime", "l", 11, 1, tid="25")]
    events[1]["args"] = {"correlation": 4}
    events += [kernel("k", 4, 20, 5, device=2, stream="stream 7", cat="Kernel")]
    events += [launch(5, 13, name="hipLaunchKernel", tid=25), kernel("k", 5, 30, 5, 2, stream=0)]
    events += [event("gpu_user_annotation", "mm", 20, 15, pid=2, tid=0)]
    found = tables(write_trace(tmp_path / "t.json", events), "operators", "devices")
    assert by_name(found["operators"])["mm"]["gpu_self_ns"] == 10_000
    assert [(row["device"], row["busy_ns"]) for row in found["devices"]] == [("gpu:2", 10_000)]


def test_thread_ids_keep_all_their_bits():
    trace = trace_of([op("a", 1, 10, tid=2**32 + 5), op("b", 2, 3, tid=2**33 + 5)])
    assert trace.host.parent.tolist() == [-1, -1]


def _lines(text):
    return "\n".join(map(json.dumps, json.loads(text)["traceEvents"]))


RESAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "minified": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    "keys sorted": lambda text: json.dumps(json.loads(text), sort_keys=True, indent=2).encode(),
    "one event a line": lambda text: _lines(text).encode(),
    "bare list": lambda text: json.dumps(json.loads(text)["traceEvents"]).encode(),
    "gzip twice": lambda text: gzip.compress(gzip.compress(text.encode())),
    "gzipped UTF-16": lambda text: gzip.compress(text.encode("utf-16"), 1),
    "zstd": lambda text: import_module(ZSTD).compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "bzip2": lambda text: bz2.compress(text.encode(), 1),
}


@pytest.mark.parametrize("way", RESAVED)
def test_a_resaved_file_gives_the_same_tables(way, tmp_path, monkeypatch):
    original = SAMPLES / "input_pipeline_slow.json.gz"
    wanted = tables(original, *VIEWS)
    monkeypatch.setattr(document, "PIECE_BYTES", 2**16)
    path = tmp_path / "no-suffix"
    path.write_bytes(RESAVED[way](gzip.decompress(original.read_bytes()).decode()))
    found = report("summarize", path, *(f"--view={view}" for view in VIEWS))
    assert (found["tables"], found["warnings"]) == (wanted, [])


@pytest.mark.parametrize("name", ["run.pb", "mem_spike.json.gz"])
def test_standard_input(name):
    arguments = ("summarize", "-", "--view=operators", "--format=json")
    done = run_process(*arguments, stdin=(SAMPLES / name).read_bytes())
    assert json.loads(done.out)["tables"] == tables(SAMPLES / name, "operators")
