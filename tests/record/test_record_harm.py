"""`profkit record` leaves the program alone: its output, its status and its devices."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from recording import (
    PADDLE,
    PROGRAMS,
    TEN_STEPS,
    TRANSFORMERS,
    by_step,
    operators,
    python,
    record,
    record_fresh,
    steps,
)

import profkit
from profkit.collector.files import write_traces
from support import ROOT, SHARED, run

frameworks = pytest.mark.frameworks


@frameworks
@pytest.mark.parametrize("first", [0, 46])
def test_random_programs_give_the_same_output_and_status(first, tmp_path):
    printed = python(tmp_path, PROGRAMS / "at_random.py", first, first + 2, tmp_path).out
    results = list(map(json.loads, printed.splitlines()))
    assert [result for result in results if result[1] != "same"] == []
    assert len(results) == 3
    written = [
        write_traces(tmp_path / f, str(tmp_path / "run.pb"), True, True) for f, *_ in results
    ]
    # Whether they have operators depends on the machine's load, since most stop after 20 ms.
    assert any(written)


@frameworks
@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "options", "kept"),
    [
        ("epoch_range", ["--skip=20"], list(range(20, 30))),
        ("optimizer_in_backward", [], TEN_STEPS),
        ("slow_backward", ["--max-seconds=5"], TEN_STEPS),
        ("forks", [], TEN_STEPS),
        ("own_profiler", [], list(range(20))),
        ("slow_lines", [], TEN_STEPS),
        ("chooses_gpu", [], []),
    ],
)
def test_programs_that_once_crashed_hung_or_lost_steps(name, options, kept, tmp_path):
    script = SHARED / f"programs/{name}.py"
    assert (
        record(tmp_path, script, options=options, environment={"DEVICE": "1"}).out == "finished\n"
    )
    assert steps(tmp_path / "run.pb") == kept
    for command in ("summarize", "explain"):
        run(command, tmp_path / "run.pb")


@frameworks
@pytest.mark.parametrize(
    ("name", "passes"), [("hugging_face_trainer", 2), ("lightning", 1), ("compiled", 1)]
)
def test_the_loops_of_libraries(name, passes, tmp_path):
    script = ROOT / "benchmarks/gpu/programs.py"
    if name == "compiled":  # the compiler is imported after the recorder has begun
        record_fresh(tmp_path, script, name, "cpu")
    else:
        record(tmp_path, script, name, "cpu", imports=TRANSFORMERS)
    assert by_step(tmp_path / "run.pb", "aten::embedding") == dict.fromkeys(TEN_STEPS, passes)
    assert "Backward" in run("explain", tmp_path / "run.pb").out


@frameworks
def test_a_collective_that_is_always_under_way_does_not_crash_the_program(tmp_path):
    program = """
import os, time, torch, profkit, torch.distributed as dist
rank = int(not os.fork())
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
x, pending = torch.ones(3), None
for step in range(20):
    time.sleep(0.02 * rank)
    for _ in range(150):
        x.add(1)
    if pending:
        pending.wait()
    pending = dist.all_reduce(x, async_op=True)
    profkit.step()
pending.wait()
assert x[0] == 2**20 and not torch.autograd._profiler_enabled()
os._exit(0 if rank else os.wait()[1])
"""
    record(tmp_path, program)
    assert by_step(tmp_path / "run.rank0.pb", "c10d::allreduce_") == dict.fromkeys(TEN_STEPS, 1)


@frameworks
def test_the_cap_does_not_interrupt_a_blocking_call_in_native_code(tmp_path):
    program = "import ctypes, torch; torch.ones(1); print(ctypes.CDLL(None).usleep(900_000))"
    done = record(tmp_path, program, options=["--max-seconds=0.3"])
    assert done.out == "0\n"


@frameworks
def test_a_range_that_outlasts_our_profiler_may_end_under_the_programs(tmp_path):
    program = """
import gc, torch, profkit
for _ in range(5000):
    torch.ones(1)
with torch.profiler.record_function("epoch"):
    gc.freeze()
    for _ in range(20):
        profkit.step()
    theirs = torch.profiler.profile().__enter__()
theirs.__exit__(None, None, None)
"""
    record(tmp_path, program)
    assert steps(tmp_path / "run.pb") == TEN_STEPS


@frameworks
def test_a_recording_inside_the_programs_profiler_leaves_it_its_events(tmp_path):
    program = """
import torch, profkit
with torch.profiler.profile() as theirs, profkit.record("run.pb"), profkit.span("mine"):
    torch.ones(1)
assert "aten::ones" in [event.name for event in theirs.events()]
"""
    assert "the program's own profiler was running" in python(tmp_path, program).err


A_GPU_BUILD = """
import torch, profkit
from unittest import mock
from profkit.agent import gpu_driver
torch.version.cuda, started, asked = "13.0", [], []
gpu_driver.is_installed = lambda _: True
gpu_driver.is_started = lambda _: bool(started)
torch.cuda.is_available = lambda: bool(started)
plain, config = torch.autograd.profiler.profile.__init__, torch._C._profiler._ExperimentalConfig
def init(self, use_device=None, **settings):
    asked.append(use_device)
    profkit.agent.session.current.steer()  # as counting the GPUs would
    plain(self, **settings)
torch.autograd.profiler.profile.__init__ = init
"""


@frameworks
def test_the_profiler_waits_for_the_program_to_start_the_gpu(tmp_path):
    """With a stand-in for CUDA, this shows only what is asked of PyTorch, and when."""
    program = """
with profkit.record("never.pb"):
    model = torch.nn.Linear(1, 1)
    for _ in range(3):
        model(torch.ones(1))
    assert not asked
    started.append(True)  # after the last step
    profkit.agent.session.current.steer()
assert len(profkit.load("never.pb").steps) == 3
del started[:], asked[:]
from profkit.agent import torch_profiler
torch_profiler.used_gpu, torch_profiler._offers = lambda: True, lambda _: True
spy = mock.patch.object(torch._C._profiler, "_ExperimentalConfig", wraps=config)
with spy as configured, profkit.record("run.pb"):
    torch.ones(1)
    started.append(True)
    for call, _ in torch.cuda._queued_calls:
        if call.__module__.startswith("profkit"):
            call()
    torch.zeros(1)
assert asked == ["cuda"]
configured.assert_called_once_with(enable_cuda_sync_events=True)
"""
    errors = python(tmp_path, A_GPU_BUILD + program).err
    assert "never.pb: PyTorch's profiler did not run: it would have started the GPU" in errors
    assert "run.pb: the program used a GPU, but no kernel was recorded" in errors
    assert {"aten::ones", "aten::zeros"} & operators(tmp_path / "run.pb").keys() == {"aten::zeros"}
    assert "no_kernels" in [notice.code for notice in profkit.load(tmp_path / "run.pb").warnings]


@frameworks
def test_paddles_gpu_build_is_not_synchronised_before_it_is_used_and_its_children_end(tmp_path):
    program = """
import os, sys, paddle, profkit, paddle_train
from profkit.agent import gpu_driver, paddle_profiler
contexts = []
paddle_profiler._is_cuda_build, gpu_driver.thread_has_context = lambda: True, lambda: bool(contexts)
def after_step():
    assert paddle_profiler.is_running() == (len(contexts) > 0) or len(contexts) > 4
    contexts.append(1)
    if len(contexts) == 3:
        if not os.fork():
            sys.exit(5)
        assert os.wait()[1] == 5 << 8
with profkit.record("run.pb", skip=3, steps=2, device="cpu"):
    paddle_train.train(*paddle_train.build(), after_step)
"""
    python(tmp_path, program, imports=PADDLE)
    assert by_step(tmp_path / "run.pb", "conv2d dygraph") == {3: 1, 4: 1}


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_asking_about_the_driver_does_not_start_it(tmp_path):
    source = """
        static int started;
        int cuInit(unsigned flags) { started = 1; return 0; }
        int cuDeviceGetCount(int *count) { return started ? 0 : 3; }
        int cuCtxGetCurrent(void **context) { *context = 0; return started ? 0 : 3; }
    """
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=source, text=True, check=True)
    program = """
import ctypes
from profkit.agent.gpu_driver import is_installed, is_started, thread_has_context
assert is_installed(False) and not thread_has_context() and not is_started(False)
ctypes.CDLL("libcuda.so.1").cuInit(0)
assert is_started(False) and not thread_has_context()
"""
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@frameworks
def test_an_empty_trace_does_not_replace_an_earlier_recording(tmp_path):
    with profkit.record(tmp_path / "run.pb"):
        profkit.mark("old")
    before = (tmp_path / "run.pb").read_bytes()
    assert "nothing was recorded" in record(tmp_path, "import torch", status=2).err
    assert (tmp_path / "run.pb").read_bytes() == before


@frameworks
def test_stop_spares_the_workers_of_a_pool(tmp_path):
    program = """
import multiprocessing, torch
model = torch.nn.Linear(2, 2)
def evaluate(_):
    return len([model(torch.ones(2)) for _ in range(20)])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(evaluate, range(2)).get(60))
"""
    assert record(tmp_path, program, options=["--stop"]).out == "[20, 20]\n"


@frameworks
@pytest.mark.parametrize("is_first", [True, False])
def test_a_handler_that_c_code_installed_stays(is_first, tmp_path):
    program = f"""
import faulthandler, signal, torch, profkit
def install():
    faulthandler.register(signal.SIGTERM)
    faulthandler.register(2)
{is_first} and install()
with profkit.record("run.pb", steps=10):
    {is_first} or install()
    for _ in range(20):
        torch.ones(1)
        profkit.step()
signal.raise_signal(signal.SIGTERM)
signal.raise_signal(2)
print("survived")
"""
    assert python(tmp_path, program).out == "survived\n"
