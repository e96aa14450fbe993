"""Graph captures and out-of-memory errors, with stand-ins for what PyTorch's GPU build has."""

import os

import pytest
from recording import by_step, record

import profkit
from support import run

pytestmark = pytest.mark.frameworks

GRAPHS = """
import time, torch
from profkit.agent import torch_graphs
class Graph:
    def capture_begin(self):
        assert torch.autograd._profiler_enabled()
    def capture_end(self):
        assert torch.autograd._profiler_enabled()
    def replay(self):
        torch.ones(1).cumsum(0)
torch.cuda.CUDAGraph = Graph
torch_graphs.follow()
model, graph = torch.nn.Linear(2, 2), Graph()
optimizer = torch.optim.SGD(model.parameters())
def train():
    model(torch.ones(2)).sum().backward()
    optimizer.step()
def capture(seconds=0):
    graph.capture_begin()
    torch.ones(1).cumprod(0)
    time.sleep(seconds)
    train()
    graph.capture_end()
def repeat(action, count):
    for _ in range(count):
        action()
"""


@pytest.mark.parametrize(
    ("program", "options", "first"),
    [
        ("repeat(train, 2); capture()", [], 3),
        ("repeat(train, 11); capture()", [], 12),
        ("time.sleep(1); capture(1)", ["--max-seconds=0.4"], 3),
        ("repeat(train, 12); capture()", ["--skip=20"], 20),
    ],
)
def test_a_capture_is_kept_outside_the_steps_which_are_its_replays(
    program, options, first, tmp_path
):
    record(tmp_path, f"{GRAPHS}{program}; repeat(graph.replay, 25)", options=options)
    numbers = range(first, first + 10)
    assert by_step(tmp_path / "run.pb", "aten::cumsum") == dict.fromkeys(numbers, 1)
    assert by_step(tmp_path / "run.pb", "aten::addmm") == dict.fromkeys(numbers, 0)
    nodes = list(profkit.load(tmp_path / "run.pb").walk())
    names = [node.name for node in nodes if node.parent is None]
    assert (names.count("aten::cumprod"), names.count("aten::linear")) == (1, 1)


OUT_OF_MEMORY = """
import sys, torch
from profkit.agent import torch_out_of_memory
observers, history = [], []
torch._C._cuda_attach_out_of_memory_observer = observers.append
torch.cuda.memory._record_memory_history = lambda *_, **__: history.append(1)
block = dict(address=0, size=2**30, requested_size=2**30, state="active_allocated", frames=[])
segment = dict(device=0, address=0, total_size=2**30, stream=0, blocks=[block])
torch.cuda.memory._snapshot = lambda: {"segments": [segment], "device_traces": [[]]}
for call, _ in torch.cuda._queued_calls:
    if call.__module__ == torch_out_of_memory.__name__:
        call()
torch.ones(1)
observers[0](0, 3 * 2**30, 2**32, 2**20)
print(history)
sys.exit(int(sys.argv[1]))
"""


def test_a_snapshot_is_kept_only_if_the_program_fails(tmp_path):
    assert record(tmp_path, OUT_OF_MEMORY, "0", options=["--memory-history"]).out == "[1]\n"
    assert os.listdir(tmp_path) == ["run.pb"]
    for _ in range(2):
        done = record(tmp_path, OUT_OF_MEMORY, "1", status=1)
        assert sorted(os.listdir(tmp_path)) == ["run.oom.pickle", "run.pb"]
    assert done.out == "[]\n"
    said = run("summarize", tmp_path / "run.oom.pickle").out
    assert "3.00 GiB" in said
    assert "job.py:14" in said


def test_a_snapshot_of_the_programs_own_is_left_alone(tmp_path):
    (tmp_path / "run.oom.pickle").write_text("mine")
    record(tmp_path, OUT_OF_MEMORY, "1", status=1)
    assert (tmp_path / "run.oom.pickle").read_text() == "mine"
    assert (tmp_path / "run.profkit.oom.pickle").exists()
