"""The programs that `run.py` measures. Each prints its findings as JSON.

python programs.py cost none|framework|record|paired
python programs.py lines WIDTH
"""

import contextlib
import json
import sys
from collections import defaultdict
from statistics import median
from time import perf_counter

import torch
from torch import nn

WARM_UP, STEPS = 4, 24
PYTHON_SECONDS = {"1 ms": 0.001, "3 ms": 0.003, "10 ms": 0.01}


def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 4, enable_nested_tensor=False), torch.randn(4, 32, 64)


def cnn():
    def block(wide):
        return nn.Conv2d(wide, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()

    layers = [layer for wide in (3, 16, 16, 16, 16, 16) for layer in block(wide)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))
    return model, torch.randn(4, 3, 16, 16)


def cost(mode):
    """`paired` runs under `record`, and turns lines and layers off for every other two steps."""
    jobs = {make.__name__: make() for make in (transformer, cnn)}
    optimizers = {name: torch.optim.SGD(job[0].parameters(), 1e-3) for name, job in jobs.items()}
    profiler = torch.autograd.profiler.profile(
        use_kineto=True, record_shapes=True, profile_memory=True
    )
    times = defaultdict(list)
    with contextlib.ExitStack() as stack:
        if mode == "framework":
            stack.enter_context(profiler)
        for step in range(WARM_UP + STEPS * (1 + (mode == "paired"))):
            is_off = mode == "paired" and step // 2 % 2
            if mode == "paired":
                from profkit.agent import layer_hook, session

                layer_hook.follow(session.current.journal, not is_off)
            for name, (model, batch) in jobs.items():
                start = perf_counter()
                model(batch).square().mean().backward()
                optimizers[name].step()
                optimizers[name].zero_grad()
                if step >= WARM_UP:
                    times[name + " off" * is_off].append(perf_counter() - start)
    print(json.dumps({name: median(values) for name, values in times.items()}))


class Block(nn.Module):
    """Each line has an operator of its own, so the right line of every call is known."""

    def __init__(self, width):
        super().__init__()
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, width)

    def forward(self, x):
        y = self.norm(x)  # aten::layer_norm
        scores = torch.mm(y, y.T)  # aten::mm
        scores = scores / 8  # aten::div
        scores = scores.softmax(-1)  # aten::softmax
        y = torch.matmul(scores, y)  # aten::matmul
        y = torch.tanh(y)  # aten::tanh
        y = self.out(y)  # aten::linear
        y = torch.sigmoid(y)  # aten::sigmoid
        return x + y  # aten::add


def lines(width):
    model = nn.Sequential(*(Block(int(width)) for _ in range(6)))
    optimizer, spent = torch.optim.SGD(model.parameters(), 1e-3), defaultdict(list)
    short, middling, long = PYTHON_SECONDS.values()
    for _ in range(15):
        marks = [perf_counter()]
        any(perf_counter() > marks[-1] + short for _ in iter(int, 1))  # 1 ms
        marks += [perf_counter()]
        batch = torch.randn(int(width), int(width))
        marks += [perf_counter()]
        any(perf_counter() > marks[-1] + middling for _ in iter(int, 1))  # 3 ms
        marks += [perf_counter()]
        model(batch).square().mean().backward()
        marks += [perf_counter()]
        any(perf_counter() > marks[-1] + long for _ in iter(int, 1))  # 10 ms
        marks += [perf_counter()]
        optimizer.step()
        for name, start, end in zip(PYTHON_SECONDS, marks[::2], marks[1::2], strict=True):
            spent[name].append(end - start)
    print(json.dumps({name: sum(times[3:13]) for name, times in spent.items()}))


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"cost": cost, "lines": lines}[sys.argv[1]](sys.argv[2])
