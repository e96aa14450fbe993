"""Record small programs with PyTorch's profiler, unchanged and with planted regressions.

    python benchmarks/gate/record.py OUT [--models mlp,cnn] [--plants added,padded] [--load 2]

Each run is a forked process. A round records every regression once and the unchanged program
nine times, in a random order.
"""

import argparse
import ctypes
import gc
import json
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import models
import torch
import torch._inductor.config  # The profiler imports this, which takes seconds.
from plants import AMOUNTS, Tail
from torch.profiler import ProfilerAction, profile

SHARES = (5, 12)  # of the step, in percent
OF_THE_MODEL = ("float64", "longer", "much_longer", "padded", "recomputed", "busy_thread")
UNCHANGED_RUNS = 9
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3
LOAD = """
import random, time
while True:
    until = time.time() + random.uniform(0.05, 2)
    while time.time() < until:
        bytes(bytearray(2**25))
    time.sleep(random.uniform(0, 0.7))
"""


def spin():
    while True:
        pass


def stepper(program, plant, steps):
    """A function that runs one step of the program."""
    model = program.model.double() if plant == "float64" else program.model
    optimizer = program.optimizer and program.optimizer(model.parameters(), 1e-4)
    draw, phase = random.Random(program.seed), random.randrange(5)
    ends_short = program.untidy and random.random() < 0.5

    def run(step):
        length = max(program.lengths) if plant == "padded" else draw.choice(program.lengths)
        length *= {"longer": 1.2, "much_longer": 1.5}.get(plant, 1)
        batch = program.batch(round(length / 3 if ends_short and step == steps - 1 else length))
        batch = batch.double() if plant == "float64" and batch.is_floating_point() else batch
        if program.untidy:
            models.housekeeping(model, step, phase)
        with torch.no_grad():
            for _ in range((plant == "recomputed") + (not optimizer)):
                model(batch)
        if optimizer:
            model(batch).square().mean().backward()
            if step % program.accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()

    return run


def record(make, plant, amount, path):
    random.seed()
    torch.manual_seed(random.getrandbits(32))
    program, steps = make(), random.randrange(12, 17)
    run, tail, times = stepper(program, plant, steps), Tail(plant, amount), []
    for step in range(0 if program.untidy else -1, 0):
        run(step * program.accumulate)
        tail(1)
    if plant == "busy_thread":
        sys.setswitchinterval(1e-4)
        threading.Thread(target=spin, daemon=True).start()
    schedule = (lambda _: ProfilerAction.RECORD) if program.marks else None
    with profile(schedule=schedule, record_shapes=program.shapes) as profiler:
        for step in range(steps):
            start = time.perf_counter_ns()
            run(step)
            middle = time.perf_counter_ns()
            tail(step)
            times.append((middle - start, time.perf_counter_ns() - middle))
            profiler.step()
    path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(path.with_suffix(".json")))
    path.with_suffix(".times").write_text(json.dumps(times))


def in_a_process(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(f"{arguments} failed")


def own_clock(path):
    """The mean time of the model and of the tail, in the median cycle of four steps."""
    times = json.loads(path.with_suffix(".times").read_text())
    cycles = [times[first : first + 4] for first in range(0, len(times) - 3, 4)]
    return [statistics.median(sum(t[part] for t in c) / 4 for c in cycles) for part in (0, 1)]


def variants(make, plants, scratch):
    """Each regression's name, plant and amount. A trial run of each plant sets its amounts."""

    def trial(plant, amount):
        in_a_process(record, make, plant, amount, scratch)
        return own_clock(scratch)

    model_ns, tail_ns = map(min, zip(trial(None, 0), trial(None, 0), strict=True))
    found = []
    for plant, amount in ((name, AMOUNTS[name]) for name in AMOUNTS if name in plants):
        each = max(trial(plant, amount)[1] - tail_ns, 10_000) / amount
        for share in SHARES:
            wanted = share / 100 * (model_ns + tail_ns)
            found.append((f"{plant}-{share}", plant, max(round(wanted / each), 1)))
    plants = set(plants) - ({"padded"} if len(make().lengths) == 1 else set())
    return found + [(name, name, 0) for name in OF_THE_MODEL if name in plants]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--models", help="all by default")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--load", type=int, default=0, help="processes that compete, in bursts")
    parser.add_argument("--plants", default=",".join([*AMOUNTS, *OF_THE_MODEL]))
    options = parser.parse_args()
    os.environ["KINETO_LOG_LEVEL"] = "6"
    torch.set_num_threads(1)
    # Otherwise one large tensor changes how glibc allocates all others, and a plant can save time.
    ctypes.CDLL(None).mallopt(TRIM_THRESHOLD, 2**30)
    ctypes.CDLL(None).mallopt(MMAP_THRESHOLD, 2**25)
    torch.optim.SGD([torch.zeros(1)])  # The first optimizer also imports for seconds.
    gc.freeze()
    load = [subprocess.Popen([sys.executable, "-c", LOAD]) for _ in range(options.load)]
    try:
        for make in (*models.TUNED, *models.KEPT_ASIDE):
            if options.models and make.__name__ not in options.models.split(","):
                continue
            out = options.out / make.__name__
            todo = variants(make, options.plants.split(","), out / "trial")
            todo += [("same", None, 0)] * UNCHANGED_RUNS
            for number in range(options.rounds):
                for turn, (name, plant, amount) in enumerate(random.sample(todo, len(todo))):
                    in_a_process(record, make, plant, amount, out / name / f"{number}-{turn:02}")
    finally:
        for process in load:
            process.kill()


if __name__ == "__main__":
    main()
