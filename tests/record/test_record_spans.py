"""The push/pop recorder, through `with profkit.record(path)` in a process with no framework."""

import asyncio
import contextlib
import gzip
import mmap
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import profkit
from profkit.agent import journal, session
from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.journal import steps
from profkit.formats.keep import Keep
from profkit.model.kinds import Kind, Repair, Role
from support import ROOT, read_bytes

JOURNAL = ROOT / "tests/data/spans_v1.journal.gz"


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Gives a context whose list holds the model's Trace afterwards."""
    monkeypatch.setattr(session, "_HOOKS", {})  # other tests may have imported a framework

    @contextlib.contextmanager
    def recording(**options):
        result = []
        with profkit.record(tmp_path / "run.pb", **options):
            yield result
        result.append(files.read(tmp_path / "run.pb", Keep.EVERYTHING))

    return recording


def paths(trace, table="host"):
    events, found = getattr(trace, table), []
    for name, parent in zip(trace.text(events.name), events.parent, strict=True):
        found.append(f"{found[parent]}/{name}" if parent >= 0 else name)
    return found


def test_kinds_marks_and_decorators(recorded):
    @profkit.span("add", kind="operator")
    def add(a, b):
        """Adds."""
        return a + b

    @profkit.span("item")
    def items():
        assert (yield 1) == "sent"
        return "result"

    with recorded() as result:
        with profkit.span("forward", kind="stage"):
            assert add(1, b=2) == 3
            profkit.mark("here")
        generator = items()
        assert next(generator) == 1
        with profkit.span("between"), pytest.raises(StopIteration, match="result"):
            generator.send("sent")
    (trace,) = result
    assert paths(trace) == [
        *("forward", "forward/add", "forward/here"),
        *("item", "between", "between/item"),
    ]
    assert trace.host.kind[:3].tolist() == [Kind.STAGE, Kind.OPERATOR, Kind.MARK]
    assert trace.host.role[0] == Role.FORWARD
    assert (add.__name__, add.__doc__) == ("add", "Adds.")


def test_wrong_use_is_an_error_also_when_not_recording():
    with pytest.raises(TypeError, match="needs a name"):
        profkit.span(print)
    with pytest.raises(ValueError, match="kind"):
        profkit.push("x", kind="kernel")
    for end in (profkit.stop_timer, profkit.cancel_timer):
        with pytest.raises(ValueError, match="no timer named 'x'"):
            end("x")


def test_odd_names_do_not_lose_the_recording(recorded):
    with recorded() as result:
        with profkit.span(os.fsdecode(b"caf\xe9 \n") + "\u00e9"):
            profkit.mark(("epoch", "one"))
        profkit.start_timer((1, 2, 3))
        profkit.stop_timer((1, 2, 3))
    assert paths(result[0]) == ["caf? \n\u00e9", "caf? \n\u00e9/('epoch', 'one')"]
    assert paths(result[0], "timers") == ["(1, 2, 3)"]


def test_a_span_that_has_been_used_can_be_saved_with_its_model(recorded):
    with recorded() as result, profkit.span("x"), pickle.loads(pickle.dumps(profkit.span("x"))):
        pass
    assert paths(result[0]) == ["x", "x/x"]


def test_random_nesting_over_many_pages_and_names(recorded, monkeypatch):
    monkeypatch.setattr(journal, "_CACHED_LABELS", 50)
    chance, expected = random.Random(0), []

    def call(path, depth):
        name = f"näme {chance.randrange(300)}"
        expected.append(path := f"{path}/{name}".lstrip("/"))
        pushed = chance.random() < 0.5
        with contextlib.nullcontext(profkit.push(name)) if pushed else profkit.span(name):
            for _ in range(chance.randrange(depth)):
                call(path, depth - 1)
        if pushed:
            profkit.pop()

    with recorded() as result:
        while len(expected) < 10_000:
            call("", 6)
    assert paths(result[0]) == expected
    assert not result[0].warnings


def test_a_signal_handler_may_record_while_a_page_is_being_turned(recorded, monkeypatch):
    def interrupted(*args, plain=mmap.mmap, **more):
        monkeypatch.setattr(mmap, "mmap", plain)
        with profkit.span("handler"):
            return plain(*args, **more)

    with recorded() as result:
        monkeypatch.setattr(mmap, "mmap", interrupted)
        with profkit.span("main"):
            pass
    assert (sorted(paths(result[0])), list(result[0].warnings)) == (["handler", "main"], [])


def test_a_forgotten_pop_ends_with_the_span_around_it_and_a_stray_pop_is_reported(recorded):
    with recorded() as result:
        profkit.pop()
        with profkit.span("outer"):
            profkit.push("forgotten")
        with profkit.span("next"):
            pass
    (trace,) = result
    assert paths(trace) == ["outer", "outer/forgotten", "next"]
    assert trace.host.repair.tolist() == [Repair.NONE, Repair.OPEN, Repair.NONE]
    assert {(one.code, one.count) for one in trace.warnings} == {
        ("unmatched_end", 1),
        ("open_slice", 1),
    }


def test_timers_overlap_and_cancel(recorded):
    with recorded() as result:
        for name in "abc":
            profkit.start_timer(name)
        with pytest.raises(ValueError, match="already running"):
            profkit.start_timer("a")
        seconds = profkit.stop_timer("a")
        profkit.cancel_timer("c")
        profkit.stop_timer("b")
    timers = result[0].timers
    assert result[0].text(timers.name).tolist() == ["a", "b"]
    assert timers.start[1] < timers.end[0] < timers.end[1]
    assert 0 < seconds * 1e9 <= timers.duration[0]


def test_threads_keep_their_own_stacks(recorded):
    barrier = threading.Barrier(4)

    def work(name):
        with profkit.span(name):
            barrier.wait()
            for _ in range(5_000):
                with profkit.span("shared"):
                    pass
            barrier.wait()

    with recorded() as result:
        threads = [threading.Thread(target=work, args=name, name=name) for name in "abcd"]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
    counts = Counter(paths(result[0]))
    assert counts == dict.fromkeys("abcd", 1) | {f"{name}/shared": 5_000 for name in "abcd"}
    assert {thread.name for thread in result[0].threads} == set("abcd")


def test_tasks_do_not_nest_in_each_other_and_share_rows(recorded):
    async def job(name, turns):
        with profkit.span(name):
            profkit.push("wait")
            for _ in range(turns):
                await asyncio.sleep(0)
            profkit.pop()

    async def main():
        for _ in range(20):
            await asyncio.gather(job("long", 5), job("short", 1))
        await job("alone", 1)

    with recorded() as result, profkit.span("all"):
        asyncio.run(main())
    concurrent = dict.fromkeys(("long", "long/wait", "short", "short/wait"), 20)
    alone = dict.fromkeys(("all", "all/alone", "all/alone/wait"), 1)
    assert Counter(paths(result[0])) == concurrent | alone
    assert len(result[0].threads) == 3


def test_host_memory_sees_what_stays_and_what_was_temporary(recorded):
    with recorded(host_memory=True) as result:
        with profkit.span("keeps"):
            kept = np.ones(2**20, "u1")
        with profkit.span("temporary"):
            np.ones(2**22, "u1").sum()
    trace, memory = result[0], result[0].memory
    for name, grew, stayed in (("keeps", kept.size, kept.size), ("temporary", 2**22, 0)):
        changes = memory.change[memory.parent == paths(trace).index(name)]
        assert changes.clip(0).sum() == pytest.approx(grew, abs=2**18)
        assert changes.sum() == pytest.approx(stayed, abs=2**18)


def test_python_calls_form_the_second_tree(recorded):
    def leaf():
        with profkit.span("x"):
            pass

    @profkit.span("y")
    def branch():
        leaf()
        leaf()

    with recorded(stacks=True) as result:
        branch()
    names = [name.rpartition(": ")[2] for name in result[0].text(result[0].frames.name)]
    first = names.index("branch")
    assert names[first : first + 3] == ["branch", "leaf", "leaf"]
    assert result[0].frames.parent[first + 1 : first + 3].tolist() == [first, first]
    assert sys.getprofile() is None


def test_an_exception_passes_and_the_trace_is_written(recorded, tmp_path):
    with pytest.raises(KeyError), recorded(), profkit.span("x"):
        raise KeyError
    assert os.listdir(tmp_path) == ["run.pb"]
    with pytest.raises(ProfkitError, match="folder does not exist"):
        profkit.record(tmp_path / "missing" / "run.pb").__enter__()


def test_a_fork_and_sigterm_in_process(tmp_path):
    program = """
import os, time, profkit
with profkit.record("run.pb"), profkit.span("parent"):
    if not os.fork():
        with profkit.span("child"):
            pass
        raise SystemExit
    os.wait()
    os.kill(os.getpid(), 15)
    time.sleep(100)
"""
    assert subprocess.call([sys.executable, "-c", program], cwd=tmp_path) == -signal.SIGTERM
    trace = files.read(tmp_path / "run.pb", Keep.TIMES)
    assert sorted(paths(trace)) == ["child", "parent"]
    assert len({thread.pid for thread in trace.threads}) == 2


def test_a_program_that_handles_sigterm_finds_the_default_and_can_go_back_to_it(tmp_path):
    program = """
import os, signal, time, profkit
def save_and_die(number, frame):
    profkit.mark("saved")
    signal.signal(number, before)
    os.kill(os.getpid(), number)
with profkit.record("run.pb"):
    assert signal.getsignal(15) is signal.SIG_DFL
    before = signal.signal(15, save_and_die)
    assert before is signal.SIG_DFL and signal.getsignal(15) is save_and_die
    os.kill(os.getpid(), 15)
    time.sleep(100)
"""
    assert subprocess.call([sys.executable, "-c", program], cwd=tmp_path) == -signal.SIGTERM
    assert paths(files.read(tmp_path / "run.pb", Keep.TIMES)) == ["saved"]


def test_a_handler_that_raises_after_sigterm_does_not_lose_the_trace(tmp_path):
    """As a DataLoader's does, when the same signal has killed its workers."""
    program = """
import signal, time, profkit
from profkit.formats import files
def write(*args, plain=files.write):
    signal.raise_signal(signal.SIGCHLD)
    return plain(*args)
files.write = write
signal.signal(signal.SIGCHLD, lambda *_: 1 / 0)
with profkit.record("run.pb"), profkit.span("x"):
    signal.raise_signal(15)
    time.sleep(100)
"""
    assert subprocess.call([sys.executable, "-c", program], cwd=tmp_path) == -signal.SIGTERM
    assert paths(files.read(tmp_path / "run.pb", Keep.TIMES)) == ["x"]


def test_sigterm_ends_a_child_that_was_forked_a_moment_ago(tmp_path):
    program = """
import os, time, profkit
with profkit.record("run.pb"):
    for _ in range(100):
        if not (child := os.fork()):
            time.sleep(20)
            os._exit(0)
        os.kill(child, 15)
        assert os.waitpid(child, 0)[1] == 15
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_steps_hold_their_iterations_and_lie_inside_epochs(recorded):
    with recorded() as result:
        for _ in range(2):
            with profkit.span("epoch"):
                for _ in range(2):
                    with profkit.span("batch"):
                        profkit.step()
    steps = [f"epoch/ProfilerStep#{number}" for number in range(4)]
    assert [p for p in paths(result[0]) if p.endswith("batch")] == [f"{s}/batch" for s in steps]
    assert not result[0].warnings


@settings(max_examples=200)
@given(st.text("()s", max_size=40))
def test_steps_never_cross_a_slice(program):
    stack, slices, ends = [], [], []
    for time, symbol in enumerate(f"{program}s" + ")" * 40):
        if symbol == "s":
            ends.append(10 * time + 10)
        elif symbol == "(":
            stack.append(10 * time + 10)
        elif stack:
            slices.append((stack.pop(), 10 * time + 10))
    start, end = np.array(slices, np.int64).reshape(-1, 2).T
    placed = list(zip(*steps.place(5, np.array(ends), start, end), strict=True))
    for first, last in placed:
        assert not any(a < first < b < last or first < a < last < b for a, b in slices)
    assert sorted(np.ravel(placed)) == np.ravel(placed).tolist()


def test_a_version_1_journal_opens_and_damage_gives_a_table_or_a_refusal():
    data = gzip.decompress(JOURNAL.read_bytes()).rstrip(b"\0") + bytes(16)
    assert paths(read_bytes(data))[:3] == [
        *("ProfilerStep#0", "ProfilerStep#0/outer", "ProfilerStep#0/outer/inner")
    ]
    chance = random.Random(0)
    for _ in range(300):
        damaged = bytearray(data[: chance.choice([len(data), chance.randrange(16, len(data))])])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        with contextlib.suppress(ProfkitError):
            read_bytes(bytes(damaged))
