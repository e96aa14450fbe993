import gzip
import os
import sqlite3
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from exports import (
    NSYS_SCHEMA,
    START,
    Nsys,
    assert_converts_without_loss,
    damaged,
    global_id,
    names,
    tables_or_refusal,
    training,
)
from hypothesis import given
from hypothesis import strategies as st

from profkit.formats import database, files
from profkit.formats.chrome.dialects import nvtx
from profkit.formats.keep import Keep
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role
from support import SHARED, by_name, refusal, report, run, run_process, tables


@pytest.fixture
def path(tmp_path):
    return training().save(tmp_path / "run.sqlite")


def read(export, tmp_path, keep=Keep.TIMES):
    return files.read(export.save(tmp_path / "made.sqlite"), keep)


def test_tables(path):
    views = "operators kernels steps stages devices copies runtime memory peaks info"
    found = tables(path, *views.split())
    mm = by_name(found["operators"])["aten::mm"]
    assert (mm["calls"], mm["cpu_total_ns"], mm["cpu_self_ns"]) == (2, 40_000, 36_000)
    assert mm["gpu_total_ns"] == by_name(found["stages"])["Forward"]["gpu_total_ns"] == 14_000
    assert by_name(found["kernels"])["gemm<float>"]["blocks_per_sm"] == 2
    assert [(row["step"], row["host_ns"]) for row in found["steps"]] == [(4, 90_000), (5, 90_000)]
    (gpu,) = found["devices"]
    assert (gpu["device"], gpu["name"], gpu["memory_bytes"]) == ("gpu:0", "H100", 80 << 30)
    assert (gpu["busy_ns"], gpu["communication_ns"]) == (21_200, 6000)
    copy = by_name(found["copies"])["Memcpy HtoD (Pageable -> Device)"]
    assert (copy["direction"], copy["moved_bytes"]) == ("host to device", 2000)
    assert by_name(found["runtime"])["cudaMalloc"]["calls"] == 2
    assert by_name(found["memory"])["aten::mm"]["allocated_bytes"] == 8192
    assert (found["peaks"][0]["peak_allocated_bytes"], found["peaks"][0]["final_bytes"]) == (
        8192,
        4096,
    )
    info = {row["name"]: row["value"] for row in found["info"]}
    assert (info["rank"], info["world_size"], info["version"]) == ("3", "8", "2024.6.2")
    assert info["start_ns"] == str(START + 100_000)
    assert "/home" not in str(found)


def test_details(path):
    trace = files.read(path, Keep.EVERYTHING)
    host = dict(zip(names(trace, trace.host), trace.host.details, strict=True))
    assert trace.details[host["aten::mm"]]["shapes"] == [[8, 4], [4, 2]]
    assert trace.details[host["aten::mm"]]["op_id"] == "200000"
    assert trace.details[host["forward"]] == {"doubleValue": 0.5}
    kernel = trace.details[trace.device.details[0]]
    assert (kernel["grid"], kernel["block"]) == ([50, 4, 1], [128, 1, 1])
    assert (kernel["registers"], kernel["shared_memory"], kernel["mangledName"]) == (32, 64, "_Z4")
    assert names(trace, trace.host, Kind.MARK) == ["saved"] * 2
    assert trace.threads[0] == (10, 10, "python", "python3")


def test_converts_without_loss(path, tmp_path):
    assert_converts_without_loss(path, tmp_path)
    assert '"mangledName":"_Z4"' in (tmp_path / "via_pb.json").read_text()


def test_batches_change_nothing(path, monkeypatch):
    expected = tables(path, "events", "kernels")
    monkeypatch.setattr(database, "EVENTS_IN_A_TASK", 3)
    assert tables(path, "events", "kernels") == expected


@pytest.mark.parametrize(
    ("text", "kind", "name", "role"),
    [
        ("aten::view, op_id = 3", Kind.OPERATOR, "aten::view", Role.NONE),
        ("FlashAttnFunc, seq = 1, op_id = 3", Kind.OPERATOR, "FlashAttnFunc", Role.NONE),
        ("MmBackward0, seq = 1", Kind.OPERATOR, "MmBackward0", Role.BACKWARD),
        ("FSDP::pre_forward (a), op_id = 3", Kind.RANGE, "FSDP::pre_forward (a)", Role.NONE),
        ("nccl:all_to_all, op_id = 3", Kind.COMMUNICATION, "nccl:all_to_all", Role.COLLECTIVE),
        ("ncclGroupEnd", Kind.INTERNAL, "ncclGroupEnd", Role.NONE),
        ("iteration_12", Kind.STEP, "iteration_12", Role.NONE),
        ("step", Kind.RANGE, "step", Role.NONE),
        ("backward", Kind.RANGE, "backward", Role.BACKWARD),
    ],
)
def test_what_a_range_is(text, kind, name, role):
    for form in (text, nvtx.without_serial_numbers([text.encode()])[0].decode()):
        assert nvtx.meaning(form, "")[0][:3] == (kind, name, role)


def test_processes_share_no_ids_streams_or_gpu_numbers(tmp_path):
    export = Nsys()
    for pid, gpu in ((10, 1), (20, 0), (30, 0)):
        export.add("TARGET_INFO_CUDA_DEVICE", gpuId=gpu, cudaId=0, pid=pid)
        export.nvtx(f"in {pid}", 0, 1000, pid=pid)
        export.call(1, pid, pid + 5, pid=pid)
        export.kernel("k", 1, 100, 100 + pid, pid=pid)
    trace = read(export, tmp_path)
    assert list(trace.text(trace.host.name[trace.device.owner])) == ["in 10", "in 20", "in 30"]
    assert [stream[:2] for stream in trace.streams] == [(1, 7), (0, 7), (0, "7 of process 30")]


def test_graph_launches(tmp_path):
    export = Nsys()
    for call, name in enumerate(("by node", "as a whole")):
        export.nvtx(name, 1000 * call, 1000 * call + 500)
        export.call(call, 1000 * call + 10, 1000 * call + 20, "cudaGraphLaunch_v10000")
    export.kernel("a", 0, 100, 130, graphNodeId=1)
    export.kernel("b", 0, 130, 170, graphNodeId=2)
    export.work("GRAPH_TRACE", 1, 1100, 1300, graphId=2)
    found = tables(export.save(tmp_path / "graphs.sqlite"), "operators", "kernels")
    times = {row["name"]: row["gpu_total_ns"] for row in found["operators"] if row["calls"]}
    assert times == {"by node": 70, "as a whole": 200}
    assert by_name(found["kernels"])["CUDA graph 2"]["total_ns"] == 200


def test_ranges_that_do_not_nest_stay_out_of_the_tree(tmp_path):
    export = Nsys()
    export.nvtx("Loader", 0, None, eventType=75, domainId=2)
    export.nvtx("worker", 0, None, eventType=39)
    export.nvtx("pushed", 10_000, 50_000)
    export.nvtx("inside", 20_000, 30_000, eventType=60, endGlobalTid=global_id(10, 10))
    export.nvtx("crosses", 40_000, 60_000, eventType=60)
    export.nvtx("handed over", 70_000, 80_000, eventType=60, endGlobalTid=global_id(10, 11))
    export.nvtx("read", 5000, 15_000, domainId=2)
    export.nvtx("unended", 75_000, None)
    trace = read(export, tmp_path)
    assert names(trace, trace.host) == ["pushed", "inside", "unended"]
    assert names(trace, trace.timers) == ["Loader:read", "crosses", "handed over"]
    assert [warning.code for warning in trace.warnings] == ["open_slice"]
    assert trace.threads[0].name == "worker"
    assert_converts_without_loss(tmp_path / "made.sqlite", tmp_path)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 8), st.integers(0, 5)), max_size=8))
def test_crossing_agrees_with_the_definition(spans):
    thread, start, length = np.array(spans, np.int64).reshape(-1, 3).T
    ranges = [(t, a, a + n) for t, a, n in spans]
    expected = [
        any(t == u and (a < c < b < d or c < a < d < b) for u, c, d in ranges) for t, a, b in ranges
    ]
    events = HostEvents.of(start=start, end=start + length, thread=thread)
    assert nvtx.crossing(events).tolist() == expected


def test_any_table_or_column_may_be_missing(tmp_path):
    columns = {column.split(":")[0] for text in NSYS_SCHEMA.values() for column in text.split()}
    for name in sorted({*NSYS_SCHEMA, *columns} - {"start", "utcEpochNs"}):
        path = training().save(tmp_path / f"{name}.sqlite", without=[name])
        trace = files.read(path, Keep.EVERYTHING)
        kernel_ns = 0 if name in ("end", "CUPTI_ACTIVITY_KIND_KERNEL") else 20_000
        assert trace.kernel_ns.sum() == kernel_ns, name


def test_the_profilers_own_complaints_are_passed_on(tmp_path):
    export = training()
    export.add("DIAGNOSTIC_EVENT", severity=1, text="Profiling has started.")
    export.add(
        "DIAGNOSTIC_EVENT", severity=2, text="Not all CUDA events might have been collected."
    )
    (warning,) = read(export, tmp_path).warnings
    assert (warning.count, "Not all CUDA" in warning.message) == (1, True)


def test_reading_leaves_nothing_behind(path, tmp_path, monkeypatch):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    expected, data = tables(path, "kernels"), path.read_bytes()
    folder, scratch = tmp_path / "odd ?#%41 é", tmp_path / "scratch"
    contents = {os.fsdecode(b"a?mode=rw\xff.sqlite"): data, "b.gz": gzip.compress(data)}
    for made in (folder, scratch):
        made.mkdir()
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    folder.chmod(0o555)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    for name in contents:
        assert tables(folder / name, "kernels") == expected
    folder.chmod(0o755)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == contents
    assert not list(scratch.iterdir())


def test_standard_input(path):
    assert run_process("summarize", "-", stdin=path.read_bytes()).out == run("summarize", path).out


def test_changes_that_are_still_in_the_log_are_pointed_out(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; DELETE FROM NVTX_EVENTS")
        assert [one["code"] for one in report("summarize", path)["warnings"]] == ["unsaved_changes"]


def test_views_triggers_and_computed_columns_are_never_run(tmp_path):
    path = training().save(tmp_path / "run.sqlite", without=["NVTX_EVENTS", "gridX"])
    endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT max(n)"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            f"""CREATE VIEW NVTX_EVENTS AS {endless} AS start FROM r;
            CREATE TRIGGER t AFTER INSERT ON StringIds BEGIN {endless} FROM r; END;
            ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD gridX AS (length(zeroblob(9 << 40)));"""
        )
    assert sum(row["total_ns"] for row in tables(path, "kernels")["kernels"]) == 20_000


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("bookmarks", "not an Nsight Systems export"),
        ("StringIds", "--trace cuda,nvtx"),
        ("StringTable", "nvprof"),
        ("rocpd_op", "ROCm"),
    ],
)
def test_other_databases(tmp_path, table, said):
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute(f"CREATE TABLE {table} (id)")
    assert said in refusal("summarize", tmp_path / "other.db")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_database_is_refused(path, pack):
    data = pack(path.read_bytes())
    path.write_bytes(data[: len(data) // 2])
    assert "cut short" in refusal("summarize", path)


def test_fuzz(path):
    data = path.read_bytes()
    used = [at for at, byte in enumerate(data) if byte]
    assert {tables_or_refusal(copy) for copy in damaged(data, 40, among=used)} == {True, False}


@pytest.mark.shared
@pytest.mark.parametrize("name", ["h100_2gpu_1s", "mfu_2gpu_before"])
def test_real_exports_agree_with_sql(name, tmp_path):
    path = tmp_path / "real.sqlite"
    path.write_bytes(gzip.decompress((SHARED / "nsysai" / f"{name}.sqlite.gz").read_bytes()))
    query = """SELECT s.value, sum(k.end - k.start) FROM CUPTI_ACTIVITY_KIND_KERNEL k
        JOIN CUPTI_ACTIVITY_KIND_RUNTIME r ON r.correlationId = k.correlationId
        AND r.globalTid >> 24 = k.globalPid >> 24 JOIN StringIds s ON s.id = r.nameId GROUP BY 1"""
    with closing(sqlite3.connect(path)) as connection:
        expected = Counter({call.split("_v")[0]: ns for call, ns in connection.execute(query)})
    rows = tables(path, "runtime")["runtime"]
    assert Counter({row["name"]: row["gpu_total_ns"] for row in rows}) == expected
