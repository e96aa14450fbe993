"""Invented training loops for `diff`, whose true costs are known. Times are microseconds."""

import random
from typing import NamedTuple

from profkit.analysis.diff.reduce import reduce
from profkit.analysis.diff.report import Listing, against_base
from profkit.model.limits import Gates, time_limit
from support import alloc, kernel, launch, op, span, step, trace_of, write_trace


class Op(NamedTuple):
    name: str
    time: float
    shapes: tuple = (32, 64)
    kernels: tuple = ()  # of (name, time)
    thread: int = 1  # the step waits for 2, and not for 3


class Range(NamedTuple):
    name: str
    time: float  # of its own
    inside: tuple = ()


class Sync(NamedTuple):
    name: str = "aten::item"


class Alloc(NamedTuple):
    size: int


MODEL = tuple(
    Op(f"aten::{name}", time)
    for name, time in dict(mm=4000, conv=2500, relu=1000, add=1000, norm=900, sum=500).items()
)
"""With the step's own 100, a step of 10 ms."""

GPU_MODEL = tuple(Op(o.name, 20, kernels=((o.name[6:] + "_kernel", o.time),)) for o in MODEL)


class _Clock:
    def __init__(self, speed, shapes):
        self.events, self.now, self.device_free = [], 1000, 0
        self.speed, self.shapes = speed, shapes

    def play(self, items):
        for item in items:
            start = self.now
            if isinstance(item, Range):
                self.now += item.time * self.speed()
                self.play(item.inside)
                self.events.append(span(item.name, start, round(self.now - start, 3)))
            elif isinstance(item, Sync):
                self.now = max(self.now + 5, self.device_free)
                time = round(self.now - start, 3)
                self.events.append(op(item.name, start, time))
                self.events.append(launch(-1, start, time, "cudaStreamSynchronize"))
            elif isinstance(item, Alloc):
                self.events += [
                    alloc(start, item.size, item.size, 1),
                    alloc(start, -item.size, 0, 1),
                ]
            else:
                self.operator(item)
            self.now = round(self.now, 3)

    def operator(self, item):
        time = round(item.time * self.speed(), 3)
        dims = {"Input Dims": [list(item.shapes)]} if self.shapes else {}
        self.events.append(op(item.name, self.now, time, tid=item.thread, **dims))
        for number, (name, duration) in enumerate(item.kernels):
            link, start = len(self.events), max(self.device_free, self.now + time)
            self.events.append(launch(link, self.now + 1 + number, tid=item.thread))
            self.events.append(kernel(name, link, round(start, 3), duration))
            self.device_free = start + duration
        self.now += time * (item.thread != 3)


def loop(program, steps=8, speed=1, noise=0, seed=0, marks=True, shapes=True):
    """The events of a run. `program` is what a step does, or a function of its number."""
    rng = random.Random(seed)
    clock = _Clock(lambda: speed * (1 + noise * rng.random()), shapes)
    for number in range(steps):
        start = clock.now
        clock.play(program(number) if callable(program) else program)
        clock.now += 100 * speed
        clock.events += [step(number, start, round(clock.now - start, 3))] * marks
    # A parent is written before its children.
    return sorted(clock.events, key=lambda event: (event["ts"], -event.get("dur", 0)))


def runs(program, count=1, seed=0, header=None, **options):
    return [
        reduce(trace_of(loop(program, seed=seed + number, **options), **header or {}))
        for number in range(count)
    ]


def folder(path, program, count=1, seed=0, **options):
    path.mkdir()
    for number in range(count):
        write_trace(path / f"run{number}.json", loop(program, seed=seed + number, **options))
    return path


def judged(base, new, limit="3%"):
    """The tables of a gate on two lists of runs."""
    report = against_base(base, new, Gates(limit and time_limit(limit)), Listing())
    tables = {table.name: list(table) for table in report.tables}
    assert sum(row["delta_ns"] for row in tables["changes"]) == tables["summary"][0]["delta_ns"]
    return tables


def blamed(base, new, limit="3%"):
    """Name, kind and microseconds of each regression."""
    rows = judged(base, new, limit)["regressions"]
    return [(row["name"], row["kind"], round(row["delta_ns"] / 1000)) for row in rows]


def changed(model, name, **fields):
    return tuple(one._replace(**fields) if one.name == name else one for one in model)


def doubts(base, new):
    return {row["name"]: row["doubt"] for row in judged(base, new)["changes"]}
