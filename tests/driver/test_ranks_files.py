"""Finding a job's files, and reading them in processes of their own."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from simulated_ranks import Pause, Simulation, data_parallel

from profkit.formats import files, pool, processes
from profkit.formats.folders import Failure
from support import ROOT, SAMPLES, op, refusal, report, run, tables, write_trace

JOB = Simulation(3, data_parallel(3, lambda rank, _: [Pause(3000)] * (rank == 1)), steps=4)


@pytest.fixture
def folder(tmp_path):
    return JOB.write(tmp_path / "job")


def summary(*paths):
    result = report("summarize", *paths)
    return [row["rank"] for row in result["tables"]["ranks"]], {
        one["code"]: one["message"] for one in result["warnings"]
    }


def test_a_folder_a_pattern_and_a_list_are_alike(folder):
    expected = report("summarize", folder)
    assert report("summarize", folder / "rank*.json") == expected
    assert report("summarize", *sorted(folder.iterdir(), reverse=True)) == expected
    assert report("summarize", folder.parent) == expected
    assert "rank 1" in expected["headline"][1]


def test_the_two_files_that_jax_writes_are_one_run(tmp_path):
    logs = tmp_path / "plugins/profile/2026_01_01"
    logs.mkdir(parents=True)
    data = ROOT / "tests/data/producers"
    (logs / "host.xplane.pb").write_bytes(gzip.decompress((data / "jax.xplane.pb.gz").read_bytes()))
    shutil.copy(data / "jax.trace.json.gz", logs / "host.trace.json.gz")
    for command in ("summarize", "explain", "cost"):
        alone = report(command, logs / "host.xplane.pb")
        assert report(command, tmp_path)["tables"] == alone["tables"]
    assert report("diff", tmp_path, tmp_path)["tables"]["summary"][0]["base_runs"] == 1


def test_other_files_are_passed_over_quietly(folder):
    run("convert", folder, folder / "merged.json.gz")
    run("convert", folder / "rank0.json", folder / "rank0.pb")
    run("summarize", folder, "--format=json", "-o", folder / "report.json")
    (folder / "rank0_et.json").write_text('{"schema": "1.1.1", "pid": 1, "nodes": []}')
    (folder / "config.json").write_text('{"learning_rate": 0.1}')
    (folder / "nohup").write_text("[rank0]: started\n[rank1]: started\n")
    (folder / "train.log").write_text("[rank0]: started")
    (folder / "model.pt").write_bytes(b"PK\x03\x04")
    (folder / "_SUCCESS").touch()
    shutil.copy(folder / "rank1.json", folder / ".rank1.json")
    os.mkfifo(folder / "pipe")
    assert summary(folder, "--strict") == ([0, 1, 2], {})


@pytest.mark.parametrize("content", [b"", b"\0" * 99 + b"junk", b"\x1f\x8bjunk", b'{"traceEv'])
def test_an_unreadable_rank_is_named_and_the_rest_are_reported(folder, content):
    (folder / "rank2.json").write_bytes(content)
    ranks, warnings = summary(folder)
    assert ranks == [0, 1]
    assert "rank2.json" in warnings["unreadable_rank"]
    assert str(folder) not in json.dumps(warnings)
    assert "rank 2" in warnings["missing_ranks"]
    assert "rank2.json" in run("summarize", folder, "--strict", status=2).err


def test_a_warning_names_its_ranks_once(folder):
    for rank in (0, 1):
        path = folder / f"rank{rank}.json"
        path.write_bytes(path.read_bytes()[:-99])
    assert summary(folder)[1]["cut_short"].startswith("ranks 0-1: ")


def test_a_rank_whose_process_dies_is_named(folder, monkeypatch):
    read = files.read

    def fatal(path, keep):
        if path.endswith("rank0.json"):
            os.kill(os.getpid(), signal.SIGKILL)
        return read(path, keep)

    monkeypatch.setattr(files, "read", fatal)
    ranks, warnings = summary(folder)
    assert ranks == [1, 2]
    assert "rank0.json (the process that read it was killed" in warnings["unreadable_rank"]


def test_a_signal_during_a_fork_is_not_lost(folder):
    hook = "os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), 15) or time.sleep(0))"
    program = f"import os, time; from profkit.cli import main; {hook}; main()"
    done = subprocess.run([sys.executable, "-c", program, "summarize", folder], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (143, b"", b"")


def test_a_process_that_died_gets_a_second_try(tmp_path):
    def dies_once(path):
        if not os.path.exists(path):
            open(path, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return "read"

    results = dict(processes.each(dies_once, [str(tmp_path / name) for name in "abc"]))
    assert list(results.values()) == ["read"] * 3
    assert not any(isinstance(result, Failure) for result in results.values())


@pytest.mark.parametrize(("room_for", "most", "cores_each"), [(0.5, 1, 8), (2.7, 2, 4), (99, 6, 1)])
def test_memory_and_cores_bound_the_processes(tmp_path, monkeypatch, room_for, most, cores_each):
    monkeypatch.setattr(pool, "cores", lambda: 8)
    monkeypatch.setattr(processes, "free_memory", lambda: room_for * processes.memory_needed(""))

    def busy(path):
        start = time.monotonic()
        time.sleep(0.02)
        return start, time.monotonic(), pool.allowance.get()

    spans = [result for _, result in processes.each(busy, list("abcdef"))]
    assert max(sum(a <= start < b for a, b, _ in spans) for start, *_ in spans) <= most
    assert {allowed for *_, allowed in spans} == {cores_each}


def test_repeated_runs_are_no_job(tmp_path):
    for number in range(3):
        write_trace(tmp_path / f"run{number}.json", [op("a", 0, 5)])
    assert "3 traces are separate runs" in refusal("summarize", tmp_path)
    for number in range(3):
        JOB.write(tmp_path / "one" / str(number), ranks=[0], clocks={0: number})
    assert "3 traces are separate runs" in refusal("summarize", tmp_path / "one")


def test_ranks_of_different_jobs_are_no_job(folder):
    shutil.copy(SAMPLES / "late_rank/rank-1.json.gz", folder)
    assert "different jobs" in refusal("summarize", folder)


@pytest.mark.parametrize(
    "layout", ["{run}/rank{rank}.json", "h{rank}.{run}.json", "r{rank}/{run}.json"]
)
def test_of_several_recordings_the_last_is_taken(tmp_path, layout):
    for run_number, job in enumerate([Simulation(3, data_parallel(3), steps=2), JOB]):
        job.write(tmp_path / "new", clocks=dict.fromkeys(range(3), run_number * 10**10))
        for rank in range(3):
            path = tmp_path / "all" / layout.format(rank=rank, run=9 - run_number)
            path.parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "new" / f"rank{rank}.json").rename(path)
    result = report("summarize", tmp_path / "all")
    assert [row["steps"] for row in result["tables"]["ranks"]] == [4, 4, 4]
    assert [one["code"] for one in result["warnings"]] == ["several_runs"]


def test_files_that_cannot_be_sorted_into_runs(folder, tmp_path):
    JOB.write(tmp_path, ranks=[0], clocks={0: 5})
    (tmp_path / "rank0.json").rename(folder / "again.json")
    assert "rank 0 has 2 traces" in refusal("summarize", folder)


def test_ranks_from_file_names(tmp_path):
    for rank in range(3):
        write_trace(tmp_path / f"job7_worker{rank}_v2.json", JOB.events(rank))
    ranks, warnings = summary(tmp_path)
    assert (ranks, list(warnings)) == ([0, 1, 2], ["rank_from_name"])


def test_paddle_ranks_without_collectives(tmp_path):
    for rank in range(2):
        shutil.copy(SAMPLES / "cnn_p331.pb", tmp_path / f"rank_{rank}.pb")
    assert "The traces have no collectives." in report("summarize", tmp_path)["headline"][1]


def test_the_stated_rank_wins_over_the_name(folder):
    (folder / "rank1.json").rename(folder / "rank7.json")
    assert summary(folder) == ([0, 1, 2], {})


def test_a_folder_with_one_trace_is_that_trace(tmp_path):
    shutil.copy(SAMPLES / "run.pb", tmp_path)
    assert run("summarize", tmp_path).out == run("summarize", SAMPLES / "run.pb").out


def test_nothing_to_read(tmp_path):
    assert "no trace" in refusal("summarize", tmp_path)
    assert "no file matches" in refusal("summarize", tmp_path / "*.json")
    assert "No such file" in refusal("summarize", SAMPLES / "run.pb", tmp_path / "gone.json")
    (tmp_path / "rank0.json.gz").write_bytes(gzip.compress(b""))
    assert "rank0.json.gz: the file is empty" in refusal("summarize", tmp_path)


def test_a_report_never_replaces_a_rank(folder):
    before = (folder / "rank1.json").read_bytes()
    assert "never overwritten" in refusal(
        "summarize", folder, "-o", folder / "rank1.json", "--force"
    )
    assert (folder / "rank1.json").read_bytes() == before


@pytest.mark.parametrize("view", ["operators", "kernels", "steps", "stages", "devices", "info"])
def test_a_view_of_one_trace_gets_a_column_for_the_rank(folder, view):
    rows = tables(folder, view)[view]
    for rank in range(3):
        own = [row | {"rank": rank} for row in tables(folder / f"rank{rank}.json", view)[view]]
        assert sorted(own, key=str) == sorted(
            ({key: row[key] for key in own[0]} for row in rows if row["rank"] == rank), key=str
        )


def test_options_of_a_job(folder):
    assert "name one rank's file" in refusal("summarize", folder, "--view=events")
    assert "no such step" in refusal("summarize", folder, "--steps=99")
    rows = report("summarize", folder, "--steps=1:2", "--sort=late", "--top=1")["tables"]["ranks"]
    assert [(row["rank"], row["steps"]) for row in rows] == [(1, 2)]
    assert run("summarize", folder, "--format=csv").out.startswith("rank,steps,")
    assert "| Rank " in run("summarize", folder, "--format=markdown").out
    assert "rank 1" in run("summarize", folder, "--format=html").out
    assert max(map(len, run("summarize", folder).out.splitlines())) <= 80


def test_the_collectives_of_one_rank(folder):
    rows = tables(folder / "rank0.json", "collectives")["collectives"]
    assert [(row["calls"], row["wait_ns"]) for row in rows] == [(4, None)] * 2


def test_a_folder_in_which_nothing_is_a_trace_names_a_file(tmp_path):
    (tmp_path / "rank0.json").write_text("x")
    assert "rank0.json: this is not a trace" in run("summarize", tmp_path, status=2).err
