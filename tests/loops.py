"""Invented training loops for `diff`, whose true costs are known. Times are microseconds."""

import json
import random
from typing import NamedTuple

from profkit.analysis.diff.reduce import reduce
from profkit.analysis.diff.report import Listing, against_base
from profkit.formats.keep import Keep
from profkit.model.limits import Gates, time_limit
from support import alloc, kernel, launch, op, read_bytes, span, step, trace_of, write_trace


class Op(NamedTuple):
    name: str
    time: float
    shapes: tuple = (32, 64)
    kernels: tuple = ()  # of (name, time)
    thread: int = 1  # the step waits for 2, and not for 3
    stream: int = 7
    dtype: str = "float"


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
        self.events, self.now, self.free_at = [], 1000, {7: 0}
        self.speed, self.shapes = speed, shapes

    def play(self, items):
        for item in items:
            start = self.now
            if isinstance(item, Range):
                self.now += item.time * self.speed()
                self.play(item.inside)
                self.events.append(span(item.name, start, round(self.now - start, 3)))
            elif isinstance(item, Sync):
                self.now = max(self.now + 5, *self.free_at.values())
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
        dims = (
            {"Input Dims": [list(item.shapes)], "Input type": [item.dtype]} if self.shapes else {}
        )
        self.events.append(op(item.name, self.now, time, tid=item.thread, **dims))
        for number, (name, duration) in enumerate(item.kernels):
            link, start = len(self.events), max(self.free_at.get(item.stream, 0), self.now + time)
            self.events.append(launch(link, self.now + 1 + number, tid=item.thread))
            self.events.append(kernel(name, link, round(start, 3), duration, stream=item.stream))
            self.free_at[item.stream] = start + duration
        self.now += time * (item.thread != 3)


def loop(program, steps=8, speed=1, noise=0, seed=0, marks=True, shapes=True, start=0):
    """The events of a run. `program` is what a step does, or a function of its number."""
    rng = random.Random(seed)
    clock = _Clock(lambda: speed * (1 + noise * rng.random()), shapes)
    clock.now += start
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


def in_turn(base, new, machines=("a", "a"), count=3):
    """Both sides, each given as the options of `loop`, recorded one run after the other."""
    sides = [], []
    for turn in range(2 * count):
        events = loop(seed=turn, start=10**7 * turn, **(base, new)[turn % 2])
        text = json.dumps({"host_name": machines[turn % 2], "traceEvents": events})
        sides[turn % 2].append(reduce(read_bytes(text.encode(), Keep.DETAILS)))
    return sides


def gated(base, new, limit="3%"):
    return against_base(base, new, Gates(limit and time_limit(limit)), Listing())


def judged(base, new, limit="3%"):
    """The tables of a gate on two lists of runs."""
    tables = {table.name: list(table) for table in gated(base, new, limit).tables}
    assert sum(row["delta_ns"] for row in tables["changes"]) == tables["summary"][0]["delta_ns"]
    for row in tables["changes"][:-1]:
        assert abs(row["delta_ns"]) <= max(row["base_ns"], row["new_ns"]) + 1
    summary = tables["summary"][0]
    assert summary["proven_ns"] >= min(summary["delta_ns"], 0) - len(tables["changes"])
    return tables


def blamed(base, new, limit="3%"):
    """Name, kind and microseconds of each regression."""
    rows = judged(base, new, limit)["regressions"]
    return [(row["name"], row["kind"], round(row["delta_ns"] / 1000)) for row in rows]


def changed(model, name, **fields):
    return tuple(one._replace(**fields) if one.name == name else one for one in model)


def doubts(base, new):
    return {row["name"]: row["doubt"] for row in judged(base, new)["changes"]}
