import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from exports import assert_converts_without_loss, damaged, tables_or_refusal, with_odd_values
from rocprof_files import (
    BOOT,
    GEMM,
    HOST,
    RCCL,
    SECRET,
    Record,
    as_json,
    as_legacy,
    process,
    save_rocpd,
    training,
)

from profkit.analysis.views import VIEWS
from profkit.formats.rocprof import scanner
from support import by_name, read_bytes, refusal, report, run, tables

V3 = ["json", "rocpd"]
ALL = [*V3, "legacy", "old"]


def saved(folder, form, records):
    path = folder / f"results.{form}"
    if form == "rocpd":
        return save_rocpd(path, records)
    path.write_bytes(
        as_json(process(records)) if form == "json" else as_legacy(records, form == "old")
    )
    return path


@pytest.mark.parametrize("form", ALL)
def test_work_is_linked_and_on_the_right_device(tmp_path, form):
    views = ["kernels", "operators", "copies", "devices", "steps"]
    result = report("summarize", saved(tmp_path, form, training()), *(f"--view={v}" for v in views))
    got = result["tables"]
    assert not result["warnings"]
    assert {r["name"]: r["total_ns"] for r in got["kernels"]} == {GEMM: 2 * 7333, RCCL: 6000}
    assert by_name(got["operators"])["aten::mm"]["gpu_total_ns"] == 2 * 7333
    assert {(r["direction"], r["moved_bytes"], r["total_ns"]) for r in got["copies"]} == {
        ("host to device", 2000, 1000),
        ("fill", None, 200),
    }
    assert [(r["device"], r["busy_ns"], r["communication_ns"]) for r in got["devices"]] == [
        ("gpu:0", 6200, 6000),
        ("gpu:1", 2 * 7833, 0),
    ]
    assert [row["host_ns"] for row in got["steps"]] == [95_000, 95_000]


def test_the_json_and_the_database_agree(tmp_path):
    one, other = (tables(saved(tmp_path, form, training()), *VIEWS) for form in V3)
    assert one == other
    kernel = read_bytes(as_json(process(training())))
    details = kernel.details[kernel.device.details[0]]
    assert (details["grid"], details["blocks_per_sm"]) == ([608, 1, 1], 2)


@pytest.mark.parametrize("form", ALL)
def test_converts_without_loss(tmp_path, form):
    assert_converts_without_loss(saved(tmp_path, form, training()), tmp_path)


@pytest.mark.parametrize("form", V3)
def test_no_command_gives_away_the_environment_or_the_command_line(tmp_path, form):
    path = saved(tmp_path, form, training())
    every_view = [f"--view={view}" for view in VIEWS]
    said = [run("summarize", path, *every_view, "--format", f).out for f in ("json", "html")]
    said += [
        run(*words, "--format=json").out for words in (("explain", path), ("diff", path, path))
    ]
    run("convert", path, tmp_path / "a.pb")
    run("convert", tmp_path / "a.pb", tmp_path / "b.json")
    said += [(tmp_path / name).read_text("latin-1") for name in ("a.pb", "b.json")]
    assert not any(word in text for text in said for word in (SECRET, HOST))


@pytest.mark.parametrize("form", V3)
def test_odd_records(tmp_path, form):
    records = [
        Record("roctxProcessRangeA", 1, BOOT, BOOT + 5000, "load"),
        Record("roctxThreadRangeA", 2, BOOT + 1000, BOOT + 9000, f"sync with {HOST}"),
        Record("hipLaunchKernel", 3, BOOT + 2000, BOOT + 4000),
        Record("hsa_signal_store_screlease", 4, BOOT + 3000, BOOT + 3500),
        # Without streams, a long kernel on one queue seems to outlast its successor.
        Record("long", 4, BOOT + 5000, BOOT + 10**9, gpu=0, queue=1),
        Record("short", 5, BOOT + 6000, BOOT + 7000, gpu=0, queue=2),
        Record("MEMORY_COPY_DEVICE_TO_DEVICE", 6, BOOT, BOOT + 9, gpu=0, size=8, source=3),
    ]
    path = saved(tmp_path, form, records)
    trace = read_bytes(path.read_bytes())
    host, device = trace.host, trace.device
    assert not trace.warnings
    assert list(trace.text(trace.timers.name)) == ["load"]
    assert list(trace.text(device.name)) == ["Memcpy PtoP", "long", "short"]
    assert [trace.streams[n][:2] for n in device.stream] == [(1, 0), (0, "queue 1"), (0, "queue 2")]
    assert trace.names[host.name[device.launch[1]]] == "hipLaunchKernel"
    assert [row["name"] for row in tables(path, "ranges")["ranges"]] == ["sync with HOST"]


@pytest.mark.parametrize("form", V3)
def test_processes_that_count_ids_alike_keep_their_own_work(tmp_path, form):
    later = [one._replace(start=one.start + 7, end=one.end + 7) for one in training(1)]
    if form == "json":
        data = as_json(process(training(1)), process(later, pid=909))
    else:
        data = save_rocpd(save_rocpd(tmp_path / "a.db", training(1)), later, pid=909).read_bytes()
    trace = read_bytes(data)
    rows = trace.name_matches(trace.device.name, GEMM.__eq__)
    launchers = trace.host.thread[trace.device.launch[rows]]
    assert [trace.threads[n].pid for n in launchers] == [908, 909]
    assert not trace.warnings


def test_a_file_of_2024_has_no_device_numbers_or_streams():
    entry = process(training())
    for agent in entry["agents"]:
        del agent["logical_node_type_id"]
    entry["agents"].reverse()
    for record in entry["buffer_records"]["kernel_dispatch"]:
        del record["stream_id"]
    trace = read_bytes(as_json(entry))
    assert set(trace.device_number[trace.name_matches(trace.device.name, GEMM.__eq__)]) == {1}


@pytest.mark.parametrize("style", [{}, {"indent": 1}, {"sort_keys": True}])
def test_pieces_can_end_anywhere(tmp_path, monkeypatch, style):
    entry = process(training(2, 4))
    entry["summary"] = [{"mean": float("nan"), "most": -float("inf")}]
    for record in entry["buffer_records"]["hip_api"]:  # These look like borders between records.
        record["args"] = [{"size": 1, "args": 'a "}],"b":[{'}, {"size": 2}, {"args": {}}]
    path = tmp_path / "odd.json"
    path.write_bytes(as_json(entry, **style).replace(b"saved", b"sav\xffd"))
    expected = json.dumps(tables(saved(tmp_path, "json", training(2, 4)), "events"))
    monkeypatch.setattr(scanner, "_LOOK_AHEAD", 64)
    for size in (97, 1000, 5000):
        monkeypatch.setattr(scanner, "PIECE_BYTES", size)
        assert json.dumps(tables(path, "events")) == expected.replace("saved", "sav?d")


def test_a_cut_file_is_read_up_to_the_cut_and_says_so(tmp_path):
    data, path = as_json(process(training())), tmp_path / "cut.json"
    first = data.index(b'"hip_api":[{"size"') - 2
    for length in range(first, len(data), 37):
        trace = read_bytes(data[:length])
        assert "cut_short" in trace.warnings
        assert len(trace.device) >= 5
    path.write_bytes(gzip.compress(data[:900]))
    assert "cut short before its first event" in refusal("summarize", path)


def test_what_cannot_be_read_is_named(tmp_path):
    assert "--runtime-trace" in refusal("summarize", saved(tmp_path, "json", []))
    path = saved(tmp_path, "rocpd", training())
    with closing(sqlite3.connect(path)) as database:
        database.execute("ALTER TABLE rocpd_region_0199_908 RENAME start TO start_id")
    assert "schema" in refusal("summarize", path)
    (tmp_path / "two.json").write_bytes(as_json(process(training())) * 2)
    assert "joined" in refusal("summarize", tmp_path / "two.json")


def test_a_legacy_file_with_only_kernels_has_queues_and_no_barriers():
    events = json.loads(as_legacy([]))
    for name, pid, length in (
        (GEMM, 9, 10),
        ("<barrier packet>", 521, 9),
        ("Unknown command type", 9, 0),
    ):
        args = {"gpu-id": "3", "queue-id": "2", "grd": "1000", "wgr": "256", "lds": "0"}
        args |= {"BeginNs": str(BOOT + 1), "EndNs": str(BOOT + 1 + length)}
        times = dict(ts=str(BOOT // 1000), dur="0")
        events["traceEvents"].append(
            dict(ph="X", name=name, pid=pid, tid=22806, args=args, **times)
        )
    trace = read_bytes(json.dumps(events).encode())
    assert (list(trace.device.duration), trace.streams[0][:2]) == ([10], (1, "queue 2"))
    assert trace.details[trace.device.details[0]]["grid"] == [4, 1, 1]


def test_damage_gives_tables_or_one_line(tmp_path):
    records = training(1)
    database = save_rocpd(tmp_path / "a.db", records).read_bytes()
    used = [at for at, byte in enumerate(database) if byte]
    copies = [*damaged(as_json(process(records)), 20), *damaged(database, 10, among=used)]
    events = [event for event in json.loads(as_legacy(records))["traceEvents"] if event]
    read = list(map(tables_or_refusal, [*copies, *with_odd_values(events, 10)]))
    assert any(read) and not all(read)


def test_a_run_that_was_saved_in_both_forms_counts_once(tmp_path):
    save_rocpd(tmp_path / "908_results.db", training())
    (tmp_path / "908_results.json").write_bytes(as_json(process(training())))
    assert by_name(tables(tmp_path, "kernels")["kernels"])[GEMM]["calls"] == 2


def test_a_step_of_a_legacy_file_converts_with_its_links(tmp_path):
    run("convert", saved(tmp_path, "old", training()), tmp_path / "one.json", "--steps", "1")
    row = by_name(tables(tmp_path / "one.json", "operators")["operators"])["aten::mm"]
    assert (row["calls"], row["gpu_total_ns"]) == (1, 7333)
