"""Converting loses nothing, and never harms a file."""

import gzip
import json
import os
import resource
from collections import Counter
from decimal import Decimal

import pytest

import profkit
from profkit.analysis.views import VIEWS
from support import (
    ROOT,
    SAMPLES,
    event,
    kernel,
    launch,
    op,
    refusal,
    report,
    run,
    run_process,
    step,
    tables,
    write_trace,
)

DATA = ROOT / "tests/data"
SOURCES = [
    *(SAMPLES / name for name in ("run.pb", "cnn_p331.pb", "mem_spike.json.gz")),
    *(DATA / "paddle" / name for name in ("synthetic_edge.pb", "names_p331.json.gz")),
]


def events_in(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    trace = json.loads(data, parse_float=Decimal)
    for one in trace["traceEvents"]:
        if "ts" in one:
            one["ts"] = int(trace.get("baseTimeNanoseconds", 0) + 1000 * one["ts"])
    return trace["traceEvents"]


def counted(events):
    plain = ({key: value for key, value in one.items() if value != {}} for one in events)
    return Counter(json.dumps(one, sort_keys=True, default=float) for one in plain)


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_every_table_survives_a_round_trip(source, tmp_path):
    wanted = tables(source, *VIEWS)
    for name in ("a.json", "b.pb", "c.json.gz", "d.pb.zst"):
        run("convert", source, source := tmp_path / name)
        assert tables(source, *VIEWS) == wanted, name


def test_every_event_and_key_of_a_json_file_comes_back(tmp_path):
    odd = [op("a", 1.001, 2.5, nested={"x": [1, None, 2**70]}) | {"cname": "good", "tts": 7}]
    odd += [{"ph": "N", "name": "object", "id": "0x1", "ts": 2}, {"ph": "s", "id": 3, "ts": 1}]
    for source in (write_trace(tmp_path / "odd.json", odd, notes={"lr": 0.1}), SOURCES[2]):
        run("convert", source, tmp_path / "a.pb", "--force")
        run("convert", tmp_path / "a.pb", tmp_path / f"{source.stem}.back.json")
        assert counted(events_in(source)) <= counted(
            events_in(tmp_path / f"{source.stem}.back.json")
        )
    assert json.loads((tmp_path / "odd.back.json").read_text())["notes"] == {"lr": 0.1}


def test_json_has_small_exact_times_arrows_and_named_tracks(tmp_path):
    run("convert", SAMPLES / "run.pb", tmp_path / "t.json")
    events = events_in(tmp_path / "t.json")
    assert (
        max(e.get("ts", 0) for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"])
        < 1e10
    )
    starts = {(e["pid"], e["tid"], e["ts"]) for e in events if e["ph"] == "X"}
    work = profkit.load(SAMPLES / "run.pb").device_events
    assert {one.start_ns for one in work} <= {start for *_, start in starts}
    for phase in "sf":
        ends = [(e["pid"], e["tid"], e["ts"]) for e in events if e["ph"] == phase]
        assert len(ends) == len(work)
        assert set(ends) <= starts
    assert {"MainThread", "GPU 0", "stream 7"} <= {
        e["args"]["name"] for e in events if e["ph"] == "M"
    }


@pytest.mark.parametrize("source", SOURCES[:3], ids=lambda path: path.name)
@pytest.mark.parametrize("suffix", ["json", "pb"])
def test_a_cut_file_holds_the_chosen_steps(source, suffix, tmp_path):
    number = tables(source, "steps")["steps"][1]["step"]
    run("convert", source, tmp_path / f"cut.{suffix}", "--steps", number)
    options = ("--view=operators", "--view=kernels", "--view=memory", "--format=json")
    wanted = json.loads(run("summarize", source, "--steps", number, *options).out)
    assert json.loads(run("summarize", tmp_path / f"cut.{suffix}", *options).out) == wanted


def test_a_window_clips_slices_and_keeps_arrows(tmp_path):
    events = [step(1, 0, 100), op("early", 5, 5), launch(1, 50), kernel("k", 1, 55, 30)]
    run(
        "convert",
        write_trace(tmp_path / "t.json", events),
        tmp_path / "cut.json",
        "--window=40us:60us",
    )
    found = events_in(tmp_path / "cut.json")
    slices = [(e["name"], e["ts"], e["dur"]) for e in found if e["ph"] == "X"]
    assert slices == [
        ("ProfilerStep#1", 40_000, 20),
        ("cudaLaunchKernel", 50_000, 1),
        ("k", 55_000, 5),
    ]
    assert [e["ph"] for e in found if e["ph"] in "sf"] == ["s", "f"]


def test_a_cut_short_source_stays_marked(tmp_path):
    whole = write_trace(tmp_path / "t.json", [op("a", 1, 1), op("b", 3, 1)])
    whole.write_bytes(whole.read_bytes()[:-20])
    run("convert", whole, tmp_path / "t.pb")
    assert "cut short" in run("summarize", tmp_path / "t.pb").err


@pytest.mark.parametrize("name", ["paddle.pb", "paddle.json.gz", "pytorch.pb"])
def test_files_of_format_version_1_still_open(name):
    source = SAMPLES / "run.pb" if name.startswith("paddle") else DATA / "version_1/source.json"
    assert tables(DATA / "version_1" / name, *VIEWS) == tables(source, *VIEWS)


def test_a_file_from_a_later_release_is_refused(tmp_path):
    path = write_trace(tmp_path / "t.json", [op("a", 1, 1)], profkit={"version": 99})
    assert "later profkit" in refusal("summarize", path)


def test_a_cut_or_changed_pb_of_our_own_is_refused(tmp_path):
    whole = (DATA / "version_1/paddle.pb").read_bytes()
    for data in (whole[:-1], whole[: len(whole) // 2], whole[:-30] + b"?" + whole[-29:]):
        (tmp_path / "t.pb").write_bytes(data)
        assert "the protobuf file is" in refusal("summarize", tmp_path / "t.pb")


def test_past_protobufs_limit_the_file_is_whole_and_the_user_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr("profkit.formats.wire.MAX_MESSAGE_BYTES", 1000)
    assert "only profkit opens it" in run("convert", SAMPLES / "run.pb", tmp_path / "t.pb").err
    assert tables(tmp_path / "t.pb", "operators") == tables(SAMPLES / "run.pb", "operators")


def test_no_file_is_replaced_unasked_and_the_input_never(tmp_path):
    source, other = (
        write_trace(tmp_path / name, [op(name, 1, 1)]) for name in ("a.json", "b.json")
    )
    (tmp_path / "link.json").symlink_to(source)
    before = source.read_bytes(), other.read_bytes()
    assert "--force" in refusal("convert", source, other)
    assert "never overwritten" in refusal("convert", source, tmp_path / "link.json", "--force")
    assert "never overwritten" in refusal("summarize", source, "-o", source)
    assert "cannot tell the format" in refusal("convert", source, tmp_path / "t.txt")
    assert (source.read_bytes(), other.read_bytes()) == before


def test_a_full_disk_leaves_the_old_file_and_no_part(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    (target := tmp_path / "t.json").write_text("old")
    done = run_process("convert", SAMPLES / "run.pb", target, "--force", status=2, preexec_fn=limit)
    assert done.err == f"profkit: error: {target}: cannot write: File too large\n"
    assert (os.listdir(tmp_path), target.read_text()) == (["t.json"], "old")


def test_folded_stacks_add_up(tmp_path):
    events = [step(n, 100 * n, 100) for n in (1, 2)] + [op("a;b\nc", 110, 30), op("a;b\nc", 210, 5)]
    events += [launch(1, 111, 2), kernel("k", 1, 120, 9), kernel("lost", 2, 150, 4)]
    assert run("convert", write_trace(tmp_path / "t.json", events), "-", "--to=folded").out == (
        "host;1;ProfilerStep 165000\n"
        "host;1;ProfilerStep;a,b c 33000\n"
        "host;1;ProfilerStep;a,b c;cudaLaunchKernel 2000\n"
        "device;(launch not recorded);lost 4000\n"
        "device;1;ProfilerStep;a,b c;k 9000\n"
    )


@pytest.mark.frameworks
@pytest.mark.parametrize("source", SOURCES[:3], ids=lambda path: path.name)
def test_parquet_gives_duckdb_the_same_figures(source, tmp_path):
    import duckdb

    run("convert", source, tmp_path / "t.parquet")
    events = duckdb.read_parquet(str(tmp_path / "t.parquet"))
    found = tables(source, "operators", "kernels", "memory")

    def query(text):
        return sorted(events.query("events", text).fetchall())

    assert query(
        "select name, count(*), sum(cpu_self_ns) from events where kind = 'operator' group by 1"
    ) == sorted(
        (row["name"], row["calls"], row["cpu_self_ns"])
        for row in found["operators"]
        if row["calls"]
    )
    launched = "from events k join events call on k.parent_id = call.id and call.kind = 'runtime'"
    assert query(
        f"select k.name, sum(k.duration_ns) {launched} where k.kind = 'kernel' group by 1"
    ) == sorted((row["name"], row["total_ns"]) for row in found["kernels"])
    assert query("select sum(change_bytes) from events where role is null") == [
        (sum(row["net_bytes"] for row in found["memory"]),)
    ]


@pytest.mark.parametrize("category", ["cpu_op", "plain"])
def test_a_window_inside_nested_slices_keeps_which_is_the_parent(category, tmp_path):
    events = [event(category, "inner", 20, 60, n=1), event(category, "outer", 10, 80, n=2)]
    (source := tmp_path / "t.json").write_text(json.dumps(events))
    run("convert", source, tmp_path / "cut.json", "--window=30us:40us")
    found = tables(tmp_path / "cut.json", "operators")["operators"]
    assert {row["name"]: row["cpu_self_ns"] for row in found} == {"inner": 10_000, "outer": 0}
    written = events_in(tmp_path / "cut.json")
    assert {(e["name"], e["args"]["n"]) for e in written} == {("inner", 1), ("outer", 2)}


def test_a_cut_file_does_not_pass_off_repaired_times_as_measured(tmp_path):
    events = [step(1, 5e6, 20), op("open", 5e6 + 9, -5e6 - 9), launch(1, 5e6), launch(2, 5e6 + 2)]
    events += [kernel("k", 1, 0, 0), kernel("k", 2, 5e6 + 4, 4)]
    run("convert", write_trace(tmp_path / "t.json", events), tmp_path / "cut.json", "--steps=1")
    found = report("summarize", tmp_path / "cut.json", "--view=kernels")
    assert [(row["calls"], row["min_ns"]) for row in found["tables"]["kernels"]] == [(2, 4000)]
    assert {one["code"] for one in found["warnings"]} == {"lost_device_time", "open_slice"}


def test_each_kernel_of_a_graph_gets_one_arrow_however_often_it_is_converted(tmp_path):
    flow = {"cat": "ac2g", "name": "ac2g", "id": 1}
    events = [launch(1, 1), flow | {"ph": "s", "pid": 1, "tid": 1, "ts": 1}]
    for ts in (10, 20, 30):
        events += [kernel("k", 1, ts, 5), flow | {"ph": "f", "pid": 0, "tid": 7, "ts": ts}]
    source = write_trace(tmp_path / "t.json", events)
    for name in ("a.json", "b.json"):
        run("convert", source, source := tmp_path / name)
        added = [e for e in events_in(source) if e.get("cat") == "launch"]
        assert [e["ts"] for e in added if e["ph"] == "f"] == [20_000, 30_000]


def test_json_has_nothing_that_perfetto_counts_as_an_error(tmp_path):
    epoch = 1_700_000_000_000_000
    events = [event("Trace", "profiler", epoch - 5_000_000, 1, pid="Spans"), op("a", epoch, 1), {}]
    run("convert", write_trace(tmp_path / "t.json", events), tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert [0 <= one["ts"] < 1e12 for one in written] == [True, True]
