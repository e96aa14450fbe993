"""Lines and layers of real programs, and that noting them changes nothing."""

import contextlib
import gc
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import pytest
from recording import JAX, PADDLE, python, record

from profkit.agent import own_files
from profkit.agent.journal import Journal
from profkit.agent.sampler import Sampler
from support import by_name, tables

TORCH_PROGRAM = """import copy, gc, pickle, sys, time, weakref, torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 32), nn.Linear(32, 8)
    def forward(self, x):
        y = self.up(x)
        y = y.sort(-1).values
        return self.down(y)
class Broken(Block):
    def forward(self, x):
        y = self.up(x)
        torch._dynamo.graph_break()
        return self.down(y)
def count(graph, inputs):
    print("compiled", len(graph.graph.nodes))
    return graph.forward
torch.manual_seed(0)
model = nn.Module()  # as under Lightning, nothing calls the model itself
model.blocks, model.loss = nn.Sequential(Block(), Block()), nn.MSELoss()
model.fast = torch.compile(Broken(), backend=count)
optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.ones(4, 8)
for step in range(16):
    loss = model.loss(model.fast(model.blocks(x)), x)
    loss.backward()
    optimizer.step()
    time.sleep(0.015)
    if step == 1:
        twin = pickle.loads(pickle.dumps(copy.deepcopy(model.blocks)))
        twin(x)
        twin = weakref.ref(twin)
gc.collect()
print(loss.item(), twin(), sys.getswitchinterval(), gc.get_threshold())
"""

PADDLE_PROGRAM = """import paddle
from paddle import nn
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.small, self.large = nn.Linear(256, 2), nn.Linear(256, 1024)
    def forward(self, x):
        small = self.small(x)
        large = self.large(x)
        return small.sum() + large.exp().exp().sum()
class Branches(nn.Layer):
    def forward(self, x):
        return x * 2 if x.sum() > 1 else x
net, branches = Net(), nn.Sequential(Branches())
prepare = paddle.jit.to_static(lambda x: branches(x + 0))
optimizer = paddle.optimizer.SGD(0.0, parameters=net.parameters())
for _ in range(14):
    net(prepare(paddle.zeros([128, 256]))).backward()
    optimizer.step()
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
print(*(code.co_filename for code in OpcodeExecutorCache().cache))
"""

JAX_PROGRAM = """import jax, jax.numpy as jnp
def loss(weights, x):
    with jax.named_scope("up"):
        x = jnp.tanh(x @ weights)
    return x.sum()
step = jax.jit(lambda weights, x: weights - jax.grad(loss)(weights, x))
weights = x = jnp.ones((128, 128))
for _ in range(15):
    weights = step(weights, x).block_until_ready()
"""


def views(folder):
    with contextlib.chdir(folder):
        found = tables("run.pb", "lines", "layers")
    return by_name(found["lines"], "line"), by_name(found["layers"])


@pytest.mark.frameworks
def test_pytorch(tmp_path):
    (job := tmp_path / "job.py").write_text(TORCH_PROGRAM)
    plain, recorded = python(tmp_path, job), record(tmp_path, job)
    assert recorded.out == plain.out
    assert plain.out.count("compiled") == 2
    lines, layers = views(tmp_path)
    assert {"blocks.0", "blocks.1.down", "fast", "loss"} <= set(layers)
    up = layers["blocks.1.up"]
    assert (up["calls"], up["class"], up["flops"] // (10 * 2 * 4 * 8 * 32)) == (10, "Linear", 3)
    assert up["backward_ns"] > 0
    assert lines[9]["allocated_bytes"] >= 2 * 10 * 4 * 32 * (4 + 8)  # values and indices
    assert (lines[9]["file"], lines[9]["text"]) == ("job.py", "y = y.sort(-1).values")
    assert lines[28]["python_ns"] >= 0.1e9


@pytest.mark.frameworks
def test_paddle(tmp_path):
    translated = record(tmp_path, PADDLE_PROGRAM, imports=PADDLE).out.split()
    assert {Path(file).name for file in translated} == {"job.py", "container.py"}
    lines, layers = views(tmp_path)
    # Its backward pass reaches the small layer first, which is not the reverse of the forward pass.
    assert layers["small"]["allocated_bytes"] * 20 < layers["large"]["allocated_bytes"]
    assert lines[8]["allocated_bytes"] == layers["small"]["allocated_bytes"]
    assert lines[8]["backward_ns"] == layers["small"]["backward_ns"] > 0


@pytest.mark.frameworks
def test_jax(tmp_path):
    record(tmp_path, JAX_PROGRAM, imports=JAX)
    lines, layers = views(tmp_path)
    assert layers["up"]["forward_ns"] > 0
    assert layers["up"]["backward_ns"] == lines[4]["backward_ns"] > 0


def test_a_programs_own_threads_keep_their_turns(tmp_path):
    def spin(is_done):
        due = time.monotonic() + 20
        while not is_done() and time.monotonic() < due:
            sum(range(100))
        return is_done()

    journal, theirs = Journal(str(tmp_path / "j"), bool), sys.getswitchinterval()
    sampler, done = Sampler(journal, own_files.Names(journal)), threading.Event()
    other = threading.Thread(target=spin, args=[done.is_set])
    try:
        assert spin(lambda: sys.getswitchinterval() < theirs)
        other.start()
        assert spin(lambda: sys.getswitchinterval() == theirs)
        done.set()
        assert spin(lambda: sys.getswitchinterval() < theirs)
    finally:
        done.set()
        sampler.stop()
    assert sys.getswitchinterval() == theirs


STACK_PROGRAM = """import os, signal, sys, time, traceback, warnings, torch
class Tree(torch.nn.Module):
    def forward(self, x, depth):
        if depth:
            return self(x, depth - 1)
        warnings.warn("old", DeprecationWarning, stacklevel=4)
        return len(traceback.extract_stack())
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
model, optimizer = Tree(), torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)
for step in range(15):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        print(model(None, 200) - model(None, 0), [one.lineno for one in caught])
    optimizer.step()
    if step == 6:
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.02)
        print(signal.sigwait({signal.SIGUSR1}))
"""


@pytest.mark.frameworks
def test_the_stack_is_no_deeper_and_a_blocked_signal_waits_for_the_program(tmp_path):
    plain = python(tmp_path, STACK_PROGRAM).out
    assert plain.startswith("600 [5, 13]")
    assert record(tmp_path, STACK_PROGRAM).out == plain


def test_the_sampler_holds_no_frame_while_it_reads_a_file(tmp_path):
    reads, may_go_on, freed = threading.Event(), threading.Event(), []

    class SlowNames(own_files.Names):
        def of(self, *line):
            reads.set()
            may_go_on.wait(20)
            return super().of(*line)

    def work():
        local = threading.Event()
        weakref.finalize(local, freed.append, True)
        sampler.tracks[threading.get_ident()] = journal.thread_track()
        assert reads.wait(20)

    journal, threshold = Journal(str(tmp_path / "j"), bool), gc.get_threshold()
    sampler = Sampler(journal, SlowNames(journal))
    try:
        work()
        assert (freed, gc.get_threshold()) == ([True], threshold)
    finally:
        may_go_on.set()
        sampler.stop()


def test_a_timeout_of_the_programs_gets_through_the_naming_of_a_file(tmp_path, monkeypatch):
    def time_out(*_):
        raise TimeoutError

    names = own_files.Names(Journal(str(tmp_path / "j"), bool))
    assert names.of("gone.py", 1, "f") == "gone.py(1): f"
    monkeypatch.setattr(own_files, "crc32", lambda _: signal.raise_signal(signal.SIGUSR1))
    theirs = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            names.of(__file__, 1, "f")
    finally:
        signal.signal(signal.SIGUSR1, theirs)


@pytest.mark.frameworks
def test_a_thread_that_calls_no_layer_is_sampled(tmp_path):
    program = """import threading, time, jax
step = jax.jit(lambda x: x + 1)
step(1)
def serve():
    for _ in range(15):
        time.sleep(0.02)
        step(1).block_until_ready()
thread = threading.Thread(target=serve)
thread.start()
thread.join()
"""
    record(tmp_path, program, imports=JAX)
    assert views(tmp_path)[0][6]["python_ns"] > 0.05e9
