"""`profkit record` on programs with spans alone: the process, its signals and its files."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter
from pathlib import Path

import pytest

import profkit
from profkit.cli.record import run_recorded
from support import ROOT, refusal, run

LOOP = """
import os, sys, time, profkit
for _ in range(30):
    with profkit.span("outer"), profkit.span("inner"):
        pass
    profkit.step()
"""
WAIT = "profkit.push('open'); print('ready', flush=True)\nwhile True: time.sleep(0.01)"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(program, *args, output="run.pb", command=(sys.executable, "job.py"), **options):
    Path("job.py").write_text(textwrap.dedent(program))
    line = [sys.executable, "-m", "profkit", "record", "-o", output, *args, "--", *command]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(line, text=True, start_new_session=True, **pipes, **options)


def record(program, *args, status=0, stdin="", **options):
    process = start(program, *args, **options)
    out, err = process.communicate(stdin, timeout=300)
    assert process.returncode == status, err
    return out, err


def calls(path="run.pb"):
    return Counter(node.name for node in profkit.load(path).walk())


def codes(path="run.pb"):
    return {notice.code for notice in profkit.load(path).warnings}


def test_streams_arguments_and_status_pass_through():
    ending = "print(sys.argv[1:], input()); print('mine', file=sys.stderr); sys.exit(3)"
    command = (sys.executable, "-m", "job", "-o", "--steps")
    out, err = record(LOOP + ending, status=3, stdin="typed\n", command=command)
    assert out == "['-o', '--steps'] typed\n"
    assert err.startswith("mine\nprofkit: recorded 60 spans\nprofkit: kept steps 0 to 29;")
    assert err.endswith("profkit: next: profkit summarize run.pb\n")
    trace = profkit.load("run.pb")
    assert [row["step"] for row in trace.steps] == list(range(30))
    assert all(root.children[0].children[0].name == "inner" for root in trace.roots)
    assert not trace.warnings
    assert set(os.listdir()) - {"__pycache__"} == {"job.py", "run.pb"}


def test_steps_that_the_user_chose_hold_for_spans_alone_too():
    out, _ = record(LOOP + "print('finished')", "--skip=2", "--steps=4", "--stop")
    assert out == ""
    assert [row["step"] for row in profkit.load("run.pb").steps] == [2, 3, 4, 5]
    assert calls()["inner"] == 4
    assert not codes()


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", 1), ("os._exit(4)", 4), ("os.kill(os.getpid(), 9)", 137)],
)
def test_every_ending_leaves_a_trace_with_open_ranges_flagged(ending, status):
    record(f"{LOOP}profkit.push('open')\n{ending}", status=status, output="run.json.gz")
    assert calls("run.json.gz")["inner"] == 30
    assert calls("run.json.gz")["open"] == 1
    assert codes("run.json.gz") == {"open_slice"}


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGALRM)],
)
def test_a_signal_ends_the_program_and_the_trace_is_written(send, number):
    process = start(LOOP + WAIT, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    process.communicate(timeout=300)
    assert process.returncode == 128 + number
    assert calls()["inner"] == 30


def test_each_signal_arrives_once_whether_sent_to_the_group_or_to_profkit():
    program = """
        import os, signal, sys, profkit
        profkit.mark("start")
        for number in (signal.SIGINT, signal.SIGUSR1):
            signal.signal(number, lambda number, _: os.write(1, b"%d\\n" % number))
        signal.signal(signal.SIGUSR2, lambda *_: sys.exit(0))
        os.write(1, b"ready\\n")
        while True: __import__("time").sleep(0.01)
    """
    process = start(program, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stdout.readline() == "ready\n"
    for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGUSR1)):
        send(process.pid, number)
        assert process.stdout.readline() == f"{number:d}\n"
    os.kill(process.pid, signal.SIGUSR2)
    assert process.stdout.read() == ""
    process.communicate(timeout=300)
    assert process.returncode == 0


def test_the_journal_can_be_read_when_profkit_was_killed_too():
    process = start(LOOP + WAIT)
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (journal,) = Path().glob("run.pb.recording-*/*.journal")
    assert calls(journal)["inner"] == 30
    assert len(profkit.load(journal).steps) == 30
    assert codes(journal) == {"cut_short", "open_slice"}


def other_pythons():
    found = [shutil.which(f"python3.{minor}") for minor in (9, 13)]
    found += map(str, Path.home().glob(".pyenv/versions/3.[9].*/bin/python"))
    works = (
        p for p in found if p and not subprocess.run([p, "-V"], capture_output=True).returncode
    )
    return [sys.executable, *works]


@pytest.mark.parametrize("python", other_pythons())
def test_a_bare_environment_gets_the_recorder_alone_and_keeps_its_sitecustomize(python):
    subprocess.run([python, "-m", "venv", "--without-pip", "bare"], check=True)
    (site,) = Path("bare").glob("lib/python*/site-packages")
    (site / "sitecustomize.py").write_text("MINE = True")
    old_finder = "type('Old', (), {'find_module': lambda *_: None})()"
    (site / "old.pth").write_text(f"import sys; sys.meta_path.append({old_finder})")
    program = """
import asyncio, importlib.util, sitecustomize
assert sitecustomize.MINE
assert not any(map(importlib.util.find_spec, ("numpy", "click", "profkit.cli")))
assert not any("boot" in entry for entry in sys.path)
@profkit.span("task")
async def task():
    await asyncio.sleep(0)
with profkit.record("inner.pb"):
    asyncio.run(task())
"""
    command = ("sh", "-c", "bare/bin/python job.py; exit $?")
    _, err = record(LOOP + program, "--stacks", "--host-memory", command=command)
    assert "inner.pb is not written" in err
    assert (calls()["inner"], calls()["task"]) == (30, 1)


def test_workers_join_their_parent_and_ranks_get_files():
    program = """
        import multiprocessing, os, subprocess, sys, profkit
        def work(_):
            with profkit.span("work"):
                pass
        if __name__ == "__main__" and "RANK" in os.environ:
            with profkit.span("pool"), multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(work, range(5 + int(os.environ["RANK"])))
        elif __name__ == "__main__":
            for rank in "10":
                env = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
                subprocess.run([sys.executable, __file__], env=env, check=True)
    """
    Path("run.rank7.pb").touch()
    os.utime("run.rank7.pb", (time.time() - 60,) * 2)
    _, err = record(program)
    assert "run.rank7.pb is left from an earlier run" in err
    for rank in (0, 1):
        assert calls(f"run.rank{rank}.pb") == {"pool": 1, "work": 5 + rank}
        trace = profkit.load(f"run.rank{rank}.pb")
        assert (trace.metadata.rank, trace.metadata.world_size) == (rank, 2)
        assert not trace.warnings


def test_a_full_disk_keeps_what_fitted_and_spares_the_program():
    program = """
        import resource, signal, profkit
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
        for _ in range(20_000):
            with profkit.span("x"):
                pass
        print("finished")
    """
    out, err = record(program)
    assert out == "finished\n"
    assert "stopped recording spans" in err
    assert 5_000 < calls()["x"] < 20_000
    assert "events_lost" in codes()


def test_the_journals_are_kept_if_the_trace_cannot_be_written():
    _, err = record(LOOP + "os.mkdir('run.pb')", status=2)
    (journal,) = Path().glob("run.pb.recording-*/*.journal")
    assert f"kept in {journal.parent.resolve()}" in err


@pytest.mark.parametrize(
    ("output", "command", "cause"),
    [
        ("missing/run.pb", [], "its folder does not exist"),
        ("run.txt", [], "cannot tell the format"),
        ("run.folded", [], "record to .pb or .json"),
        ("config.json", ["--config=config.json"], "the input, which is never overwritten"),
        ("config.json", [], "not an earlier recording"),
        ("run.pb", ["-X", "utf8", "-uI"], "python -I keeps profkit out"),
    ],
)
def test_refusals_come_before_the_program_starts(output, command, cause):
    Path("config.json").write_text("{}")
    program = ["-c", "open('ran', 'w')"]
    assert cause in refusal("record", "-o", output, "--", sys.executable, *command, *program)
    assert os.listdir() == ["config.json"]


def test_a_missing_command_is_127():
    assert "no-such-command" in run("record", "--", "no-such-command", status=127).err
    assert not os.listdir()
    Path("job.py").touch()
    assert "put python before it" in run("record", "job.py", status=127).err


def test_a_cap_that_is_no_number_is_refused():
    assert "a number of seconds" in run("record", "--max-seconds=inf", "true", status=2).err


def run_here(program, output, status=0):
    return run("record", "-o", output, "--", sys.executable, "-c", program, status=status).err


@pytest.mark.parametrize("output", ["run.pb", "run.json.gz"])
def test_an_old_trace_is_replaced_but_survives_a_run_that_records_nothing(output):
    for name in ("old", "new"):
        run_here(f"import profkit; profkit.mark({name!r})", output)
    assert "nothing was recorded" in run_here("pass", output, status=2)
    assert (os.listdir(), calls(output)) == ([output], {"new": 1})


def test_a_file_that_the_program_writes_under_the_same_name_is_kept():
    theirs = '{"traceEvents": []}'
    err = run_here(f"{LOOP}with open('out.json', 'w') as file: file.write({theirs!r})", "out.json")
    assert "out.json is another file" in err
    assert Path("out.json").read_text() == theirs
    assert calls("out.profkit.json")["inner"] == 30


def test_a_program_that_clears_the_output_folder_is_told_of():
    os.mkdir("out")
    err = run_here(LOOP + "import shutil; shutil.rmtree('out')", "out/run.pb", status=2)
    assert "the recording is lost: the program removed" in err


def test_asking_for_a_gpu_that_is_not_used_is_an_error():
    done = run("record", "--device", "gpu", "--", sys.executable, "-c", LOOP, status=2)
    assert "a GPU was asked for" in done.err


def test_run_recorded_returns_the_status_and_the_files():
    command = [sys.executable, "-c", LOOP + "sys.exit(5)"]
    assert run_recorded(command, "run.pb") == (5, ["run.pb"])


def test_spans_import_nothing_heavy():
    program = "import sys, profkit; profkit.span('x'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "rich", "click", "msgspec"} & set(loaded)


@pytest.mark.parametrize("converted", [False, True])
def test_somebodys_trace_is_replaced_only_with_force(converted):
    shutil.copy(ROOT / "tests/data/paddle/static_p331.pb", "theirs.pb")
    if converted:
        run("convert", "theirs.pb", "run.pb")
    else:
        os.rename("theirs.pb", "run.pb")
    before, program = Path("run.pb").read_bytes(), "import profkit; profkit.mark('new')"
    assert "--force replaces it" in run_here(program, "run.pb", status=2)
    with pytest.raises(profkit.ProfkitError, match="not an earlier recording"):
        profkit.record("run.pb").__enter__()
    assert Path("run.pb").read_bytes() == before
    run("record", "--force", "-o", "run.pb", "--", sys.executable, "-c", program)
    assert calls() == {"new": 1}
