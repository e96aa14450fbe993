"""`profkit record` on real PyTorch and Paddle programs, against each one's own profiler."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from recording import (
    ENVIRONMENT,
    PADDLE,
    PROGRAMS,
    TORCH,
    by_step,
    operators,
    parents,
    python,
    record,
    record_fresh,
)

import profkit
from profkit.agent import profilers
from profkit.agent.profilers import TICK
from profkit.collector import segments
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind
from profkit.model.trace import Thread, Trace
from support import SHARED, by_name, tables

STAGES = ["Dataloader", "Forward", "Backward", "Optimization", "(other)"]
frameworks = pytest.mark.frameworks


@frameworks
@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_the_same_operator_calls_as_the_frameworks_own_profiler(framework, tmp_path):
    imports = TORCH if framework == "torch" else PADDLE
    printed = python(tmp_path, PROGRAMS / "own_profiler.py", framework, imports=imports).out
    theirs = json.loads(printed.splitlines()[-1])
    recorder = record if framework == "torch" else record_fresh  # other tests import PyTorch anew
    done = recorder(tmp_path, PROGRAMS / f"{framework}_train.py")
    assert done.out.startswith("loss ")
    assert "recording-" not in done.err
    assert operators(tmp_path / "run.pb") == theirs
    trace = profkit.load(tmp_path / "run.pb")
    assert [row["step"] for row in trace.steps] == list(range(3, 13))
    assert all(row[f"{stage.lower()}_ns"] for row in trace.steps for stage in STAGES[:4])
    assert list(trace.memory)
    assert trace.metadata.options == {"shapes": True, "memory": True}
    assert not trace.warnings
    header = getattr(files.read(tmp_path / "run.pb", Keep.EVERYTHING).source, "header", {})
    assert not {"host_name", "traceName"} & set(header)


@frameworks
def test_two_gloo_ranks_get_a_file_each_and_their_launcher_and_workers_none(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = "from torch.distributed import run; run.main()"
    launch = ("--nproc-per-node=2", "--master-addr=127.0.0.1", "--start-method=fork", "--run-path")
    script = (PROGRAMS / "torch_train.py", "--distributed", "--workers=1")
    record(tmp_path, torchrun, *launch, f"--master-port={port}", *script)
    assert sorted(os.listdir(tmp_path)) == ["run.rank0.pb", "run.rank1.pb"]
    for rank in (0, 1):
        path = tmp_path / f"run.rank{rank}.pb"
        info = profkit.load(path).metadata
        assert (info.producer, info.rank, info.world_size) == ("PyTorch", rank, 2)
        assert by_step(path, "c10d::allreduce_") == dict.fromkeys(range(3, 13), 1)


@frameworks
def test_a_static_graph_has_steps_and_stages_and_stop_ends_the_program(tmp_path):
    done = record(
        tmp_path, PROGRAMS / "paddle_train.py", "--static", imports=PADDLE, options=("--stop",)
    )
    assert done.out == ""
    assert operators(tmp_path / "run.pb")["pd_op.matmul_grad"] == 10
    assert [row["name"] for row in profkit.load(tmp_path / "run.pb").stages] == STAGES[1:]


@frameworks
def test_spans_nest_exactly_in_paddles_tree_until_its_own_profiler_starts(tmp_path):
    program = """
import paddle, profkit, paddle_train
x = paddle.ones([1])
with profkit.record("spans.pb"):
    for _ in range(1000):
        paddle.cos(x)
        with profkit.span("mine"):
            paddle.sin(x)
with profkit.record("workers.pb", skip=1, steps=2):
    paddle_train.train(*paddle_train.build(workers=1))
with profkit.record("minimize.pb", skip=1, steps=2):
    network, loader, optimizer = paddle_train.build()
    model = paddle.Model(network)
    model.prepare(optimizer, paddle.nn.CrossEntropyLoss())
    model.fit(loader, verbose=0)
with profkit.record("aside.pb"), paddle.profiler.Profiler(on_trace_ready=lambda _: 0) as theirs:
    paddle.sin(x)
assert theirs.profiler_result.get_data()
"""
    assert "runs Paddle's profiler itself" in python(tmp_path, program, imports=PADDLE).err
    assert parents(tmp_path / "spans.pb", "sin pybind_imperative_func") == {"mine": 1000}
    assert parents(tmp_path / "spans.pb", "cos pybind_imperative_func") == {None: 1000}
    assert by_step(tmp_path / "workers.pb", "conv2d dygraph") == {1: 1, 2: 1}
    for path in (tmp_path / "workers.pb", tmp_path / "minimize.pb"):
        assert by_step(path, "Optimization Step") == {1: 1, 2: 1}


@frameworks
def test_sigterm_through_a_shell_saves_the_unfinished_step(tmp_path):
    (tmp_path / "job.py").write_text("""
import itertools, time, torch, torch_train
count = itertools.count()
def after_step():
    if next(count) == 4:
        torch.ones(2).cumsum(0)
        print("ready", flush=True)
        while True: time.sleep(0.01)
torch_train.train(*torch_train.build(), after_step)
""")
    ours = [sys.executable, "-m", "profkit", "record", "-o", "run.pb", "--max-seconds=0"]
    command = [*ours, "--", "sh", "-c", f"'{sys.executable}' job.py; true"]
    options = {"cwd": tmp_path, "env": ENVIRONMENT, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        assert process.stdout.readline() == b"ready\n"
        os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert by_step(tmp_path / "run.pb", "aten::addmm") == {3: 1, 4: 1}
    assert operators(tmp_path / "run.pb")["aten::cumsum"] == 1


@frameworks
def test_steps_whose_operators_were_lost_are_not_called_cold(tmp_path):
    program = """
import os, torch, profkit
for _ in range(6):
    profkit.step()
os.kill(os.getpid(), 9)
"""
    done = record(tmp_path, program, options=("--max-seconds=0",), status=137)
    assert "operators are missing" in done.err
    assert "kept steps 0 to 5" in done.err
    assert "cold" not in done.err


@frameworks
def test_a_program_with_no_steps_stops_recording_at_the_cap(tmp_path):
    program = """
import time, torch
while torch.autograd._profiler_enabled():
    torch.ones(1); time.sleep(0.01)
torch.zeros(1)
"""
    done = record(tmp_path, program, options=("--max-seconds=0.5",))
    assert "stopped after 0.5 s without a step" in done.err
    assert operators(tmp_path / "run.pb").keys() == {"aten::ones", "aten::empty", "aten::fill_"}


@frameworks
def test_a_flood_of_operators_stops_long_before_the_time_is_up(tmp_path):
    program = """
import torch, profkit.agent.schedule as schedule, profkit.agent.watch as watch
schedule._STEPLESS_BYTES, watch._GROWTH_BYTES = 2**16, 2**20
x = torch.ones(1)
while torch.autograd._profiler_enabled():
    x = x + 1
"""
    done = record(tmp_path, program, options=("--max-seconds=1000",))
    assert "the trace grew large" in done.err


@frameworks
def test_asking_for_a_gpu_that_is_not_there(tmp_path):
    program = "import torch; print('ran')"
    done = record(
        tmp_path,
        program,
        options=("--device=gpu",),
        status=2,
        environment={"CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.err.endswith("error: a GPU was asked for, but PyTorch finds none\n")
    assert (done.out, os.listdir(tmp_path)) == ("", [])


@frameworks
def test_kinds_of_pytorch_loop(tmp_path):
    assert "runs PyTorch's profiler itself" in python(tmp_path, PROGRAMS / "torch_cases.py").err
    for case, name, count in [
        ("accumulation", "batch", 5),
        ("two_optimizers_with_overflow", "aten::addmm", 4),
        *((case, "aten::addmm", 1) for case in ("inference", "on_a_thread", "compiled")),
        *((case, "aten::addmm", 1) for case in ("failed_step", "wrapped_optimizer")),
        *((case, "AddmmBackward0", 1) for case in ("checkpointed", "evaluation_first")),
        ("interrupted_while_saving", "aten::addmm", 1),
    ]:
        assert by_step(tmp_path / f"{case}.pb", name) == dict.fromkeys((2, 3, 4), count), case
    assert by_step(tmp_path / "long_warm_up.pb", "aten::addmm") == {15: 1, 16: 1, 17: 1}
    assert by_step(tmp_path / "short.pb", "AddmmBackward0") == {0: 1}
    assert parents(tmp_path / "accumulation.pb", "ProfilerStep#4") == {"epoch": 1}
    stages = [row["name"] for row in profkit.load(tmp_path / "inference.pb").stages]
    assert stages == ["Dataloader", "Forward", "(other)"]

    spans = tmp_path / "spans.pb"
    assert parents(spans, "aten::abs_") == {"mine": 2000}
    assert parents(spans, "aten::neg_") == {None: 4000}
    assert by_name(profkit.load(spans).operators)["mine"]["calls"] == 2000


def test_steps_hold_operators_even_if_the_stored_node_ids_do_not_clash():
    def trace(names, kind, start, end):
        name = np.arange(len(names))
        host = HostEvents.of(start=start, end=end, name=name, kind=kind)
        return Trace(names=names, threads=[Thread(1, 1)], host=host)

    theirs = trace([f"{TICK}0", "add"], Kind.OPERATOR, [0, 20_000], [10, 30_000])
    merged = segments.merge(trace(["ProfileStep#0"], Kind.STEP, [10_000], [40_000]), [theirs])
    assert merged.host.parent.tolist() == [-1, 0]


def test_the_recorders_own_calls_do_not_say_where_profkit_is_installed():
    host = HostEvents.of(start=[0], end=[10], name=0, kind=Kind.RANGE)
    theirs = Trace(names=[f"{profilers.__file__}(1): stop"], threads=[Thread(1, 1)], host=host)
    merged = segments.merge(Trace(), [theirs])
    assert list(merged.text(merged.host.name)) == ["profkit/agent/profilers.py(1): stop"]


@pytest.mark.shared
@pytest.mark.parametrize("name", ["tracelens/h100_bert_small.json.gz", "paddle/synthetic_gpu.pb"])
def test_merging_loses_nothing_of_a_gpu_trace(name, tmp_path):
    theirs = files.read(SHARED / name, Keep.EVERYTHING)
    merged = segments.merge(Trace(info=theirs.info), [theirs])
    assert np.count_nonzero(merged.device.is_a(Kind.KERNEL))
    files.write(merged, tmp_path / "merged.pb")
    views = ("operators", "kernels", "memory", "devices", "steps")
    assert tables(tmp_path / "merged.pb", *views) == tables(SHARED / name, *views)
