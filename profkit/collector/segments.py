"""The traces that a framework saved for one process, and how its clock ran against ours."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from profkit import agent
from profkit.agent.profilers import OBSTACLES, TICK
from profkit.collector import saved
from profkit.enrich.identity import spelling_of
from profkit.errors import ProfkitError
from profkit.formats.chrome import generate, times
from profkit.formats.chrome.batch import Batch, Label
from profkit.formats.chrome.chunks import pack, unpack
from profkit.formats.chrome.reader import read_chunks
from profkit.formats.chrome.source import Source
from profkit.formats.journal.code import with_gradients
from profkit.formats.journal.log import Log
from profkit.formats.keep import Keep
from profkit.model.arrays import Ints
from profkit.model.kinds import Kind, Role
from profkit.model.notices import INCOMPLETE, Notices
from profkit.model.trace import Trace

_NODE = re.compile(rb'^\{"node":\d+,?')
_OUR_FOLDER = f"{Path(agent.__file__).parents[2]}{os.sep}"


class Segment(NamedTuple):
    trace: Trace
    start: int  # on the journal's clock
    end: int
    reason: str  # why it ended
    framework: str


def read(log: Log, folder: Path, warnings: Notices) -> list[Segment]:
    ended = {name: (time, reason) for name, reason, time in log.facts["ended"]}
    if theirs := log.last("stepped_aside"):
        message = f"the program runs {theirs}'s profiler itself, so operators were not recorded"
        warnings.add("events_lost", message)
        return []
    segments = []
    for name, framework, start in log.facts["began"]:
        end, reason = ended.get(name, (0, ""))
        if reason == "dropped":
            continue
        try:
            traces = saved.traces(framework, folder / name, log)
            segments += [Segment(trace, start, end, reason, framework) for trace in traces]
        except ProfkitError:
            cause = (
                "could not save its trace" if reason else "was still running when its process ended"
            )
            warnings.add("events_lost", f"{framework}'s profiler {cause}: operators are missing")
    return [one._replace(trace=with_gradients(log, one.trace)) for one in segments]


def obstacles(log: Log) -> list[str]:
    """Why a profiler that was wanted had still not started by the last step, or by the end."""
    last = log.value[log.step_rows].max() if len(log.step_rows) else log.end
    latest = {name: key for name, key, time in log.facts["held_back"] if time <= last}
    return [
        f"{name}'s profiler did not run: {OBSTACLES[key]}" for name, key in latest.items() if key
    ]


def give_static_operators_roles(trace: Trace) -> None:
    """One call runs a whole static graph, so only names can tell its stages apart."""
    host, role_of = trace.host, spelling_of(trace.info.producer).static_role
    rows = np.flatnonzero(host.is_a(Kind.OPERATOR) & (host.role == Role.NONE))
    names, position = np.unique(host.name[rows], return_inverse=True)
    host.role[rows] = np.array(list(map(role_of, trace.text(names))), np.int8)[position]


def has_operators(segments: list[Segment]) -> bool:
    hosts = (
        (one.trace, one.trace.host.take(one.trace.host.is_a(Kind.OPERATOR))) for one in segments
    )
    return any(not trace.name_matches(host.name, _is_tick).all() for trace, host in hosts)


def _is_tick(name: object) -> bool:
    return isinstance(name, str) and name.startswith(TICK)


class Clock:
    """Turns the journal's monotonic times into the framework's.

    Both have the same empty ranges, at each step. The framework's time of one lies between the
    two that the journal has, which pins the difference down to a few hundred nanoseconds.
    """

    def __init__(self, log: Log, segments: list[Segment]) -> None:
        theirs: dict[str, list[tuple[int, int]]] = {}
        for trace in (segment.trace for segment in segments):
            ticks = trace.host.take(trace.name_matches(trace.host.name, _is_tick))
            columns = (trace.text(ticks.name), ticks.start.tolist(), ticks.end.tolist())
            for name, start, end in zip(*columns, strict=True):
                theirs.setdefault(name, []).append((start, end))
        points = []
        for name, ours in log.facts["ticks"]:
            if len(theirs.get(name, ())) == len(ours):
                at_most, at_least = (np.array(theirs[name]) - ours).T
                points.append((ours[0][0], (int(at_most.min()) + int(at_least.max())) // 2))
        self._at, self._offset = np.array(sorted(points) or [(0, log.process["wall_clock"])]).T

    def __call__(self, time: Ints) -> Ints:
        at, offset = self._at, self._offset
        drift = np.interp(time - at[0], at - at[0], offset - offset[0]) if len(at) > 1 else 0
        converted: Ints = time + offset[0] + np.rint(drift).astype(np.int64)
        return converted

    def at(self, time: int) -> int:
        return int(self(np.array([time]))[0])


def merge(own: Trace, traces: list[Trace]) -> Trace:
    """One tree of the frameworks' events and of `own`, which gives the info and the warnings."""
    sources = [trace.source for trace in traces if isinstance(trace.source, Source)]
    header, base = (dict(sources[0].header), sources[0].base) if sources else ({}, 0)
    for private in ("traceName", "host_name"):  # the first is the path of the scratch file
        header.pop(private, None)
    for trace in traces:
        own.warnings.extend(one for one in trace.warnings if one.code in INCOMPLETE)
    stated = {"info": asdict(own.info), "warnings": list(own.warnings)}
    ours: dict[str, object] = {"profkit": stated}
    if sources and own.info.rank is not None:  # where other tools look for it
        ours["distributedInfo"] = {"rank": own.info.rank, "world_size": own.info.world_size}
    header |= {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in ours.items()}
    theirs = chain.from_iterable(_batches(trace, base) for trace in traces)
    batches = chain(theirs, map(_without_tree, _batches(own, base)))
    merged = read_chunks(header, (pack(one) for one in batches if len(one)), Keep.EVERYTHING)
    if not sources:
        merged.source = None  # the model holds it all, and is written with its tree
    return merged


def _without_tree(batch: Batch) -> Batch:
    """Were every event to state its place in a tree, they would not be nested by time."""
    batch.args = [msgspec.Raw(_NODE.sub(b"{", bytes(args))) for args in batch.args]
    return batch


def _without_our_folder(label: Label) -> Label:
    """PyTorch names the recorder's Python calls by their whole path, often one in a home."""
    if isinstance(label.name, str) and label.name.startswith(f"{_OUR_FOLDER}profkit{os.sep}"):
        return label._replace(name=label.name.removeprefix(_OUR_FOLDER))
    return label


def _batches(trace: Trace, base: int) -> Iterator[Batch]:
    source = trace.source if isinstance(trace.source, Source) else None
    for batch in map(unpack, source.chunks) if source else generate.all_events(trace):
        shift = (source.base if source else 0) - base
        batch.ts = np.where(batch.ts > times.NOT_A_TIME, batch.ts + shift, batch.ts)
        batch.labels = list(map(_without_our_folder, batch.labels))
        ticks = np.array([_is_tick(label.name) for label in batch.labels], bool)
        yield batch.take(np.flatnonzero(~ticks[batch.label])) if ticks.any() else batch
