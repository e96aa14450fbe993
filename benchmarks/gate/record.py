"""Record small training loops with PyTorch's profiler, unchanged and with planted regressions.

    python benchmarks/gate/record.py OUT --rounds 0:12 [--load 3]

Each round is a fresh interpreter, and each run a process forked from it. Every round records the
unchanged program, and every third round the planted ones too.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

PLANTS = ("added", "larger", "repeated", "stalled", "slower")
LOAD = """
import random, time
while True:
    until = time.time() + random.uniform(0.05, 2)
    while time.time() < until:
        bytes(bytearray(2**25))
    time.sleep(random.uniform(0, 0.7))
"""


def mlp(torch, nn):
    layers = nn.Linear(512, 1024), nn.GELU(), nn.LayerNorm(1024), nn.Linear(1024, 256)
    return nn.Sequential(*layers), lambda step, last: torch.randn(128, 512)


def cnn(torch, nn):
    """On two threads, and recorded without shapes."""
    torch.set_num_threads(2)
    first = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*first, nn.Conv2d(32, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    return model, lambda step, last: torch.randn(16, 3, 32, 32)


def transformer(torch, nn):
    """Each batch has a length of its own."""
    model = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return model, lambda step, last: torch.randn(8, random.randrange(32, 97, 8), 128)


def gru(torch, nn):
    """Logs every fifth step, collects garbage now and then, and may end on a partial batch."""
    phase, partial = random.randrange(5), random.random() < 0.5

    class Model(nn.GRU):
        def forward(self, batch):
            return super().forward(batch)[0]

    model = Model(128, 256)

    def batch(step, last):
        if step % 5 == phase:
            with torch.profiler.record_function(f"log step {step}"):
                [parameter.detach().flatten().median() for parameter in model.parameters()]
        if random.random() < 0.1:
            gc.collect()
        return torch.randn(10, 9 if last and partial else 32, 128)

    return model, batch


def embedding(torch, nn):
    """Recorded without step marks."""
    model = nn.Sequential(nn.EmbeddingBag(5000, 128), nn.Linear(128, 512), nn.Tanh())
    return model, lambda step, last: torch.randint(5000, (512, 20))


MODELS = (mlp, cnn, transformer, gru, embedding)


def metrics(torch, plant):
    """The end of each step, where the regressions are planted."""
    scores, square = torch.rand(64, 1024), torch.rand(576, 576)
    history = torch.rand(2400 if plant == "larger" else 100, 1024)
    angles = torch.rand(500, 1024) * (1e30 if plant == "slower" else 1)  # the same work, but slow

    def run():
        history.cumsum(1)
        angles.sin()
        if plant == "added":
            scores.sort()
        elif plant == "repeated":  # an operator that the model calls too
            square @ square
        elif plant == "stalled":
            time.sleep(0.004)

    return run


def record(make, plant, path):
    import torch

    random.seed()
    model, batch = make(torch, torch.nn)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    measure, steps, times = metrics(torch, plant), random.randrange(10, 15), []
    # No warm-up is scheduled, so the first steps are cold, as they are in many real recordings.
    schedule = None if make is embedding else lambda _: torch.profiler.ProfilerAction.RECORD
    with torch.profiler.profile(schedule=schedule, record_shapes=make is not cnn) as profiler:
        for step in range(steps):
            model(batch(step, step == steps - 1)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.profiler.record_function("metrics"):
                start = time.perf_counter_ns()
                measure()
                times.append(time.perf_counter_ns() - start)
            profiler.step()
    path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(path.with_suffix(".json")))
    path.with_suffix(".truth").write_text(json.dumps(statistics.median(times)))


def one_round(out, number):
    import torch
    import torch._inductor.config  # the profiler imports this, which takes seconds

    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # so does the first optimizer
    gc.freeze()
    for make in MODELS:
        for plant in ("same", *(PLANTS if number % 3 == 0 else ())):
            path = out / make.__name__ / plant / f"run{number:02}"
            child = multiprocessing.get_context("fork").Process(
                target=record, args=(make, plant, path)
            )
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(f"{path} failed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rounds", default="0:12", help="from, and up to but not including")
    parser.add_argument("--load", type=int, default=0, help="processes that compete, in bursts")
    options = parser.parse_args()
    os.environ["KINETO_LOG_LEVEL"] = "6"
    load = [subprocess.Popen([sys.executable, "-c", LOAD]) for _ in range(options.load)]
    try:
        for number in range(*map(int, options.rounds.split(":"))):
            child = multiprocessing.Process(target=one_round, args=(options.out, number))
            child.start()
            child.join()
            if child.exitcode:
                sys.exit(1)
    finally:
        for process in load:
            process.kill()


if __name__ == "__main__":
    main()
