"""What each framework's profiler saved, as a trace that can join the journal's events.

The dialects of JAX and ONNX Runtime read no events of profkit's. So their traces are merged from
the model, on the journal's clock and threads, as the program's own spans are.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median_low

import msgspec
import numpy as np

from profkit.agent.profilers import TICK
from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.journal.log import Log
from profkit.formats.keep import Keep
from profkit.model.arrays import Ints, lookup
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

JAX, ONNX_RUNTIME = ON_THE_JOURNALS_CLOCK = "JAX", "ONNX Runtime"


def traces(framework: str, path: Path, log: Log) -> list[Trace]:
    if framework not in ON_THE_JOURNALS_CLOCK:
        return [files.read(path, Keep.EVERYTHING)]
    found = [_of_jax(path, log)] if framework == JAX else _of_sessions(path)
    if log.step_source:  # the journal's steps take the place of theirs
        kind = Kind.RANGE if framework == JAX else Kind.INTERNAL
        for trace in found:
            trace.host.kind[trace.host.is_a(Kind.STEP)] = kind
    return found


def retimed(trace: Trace, clock: Callable[[Ints], Ints]) -> Trace:
    slices = {key: getattr(trace, key) for key in ("host", "device", "frames", "timers")}
    moments = {key: getattr(trace, key) for key in ("memory", "counters")}
    return replace(
        trace,
        **{
            key: replace(one, start=clock(one.start), end=clock(one.end))
            for key, one in slices.items()
        },
        **{key: replace(one, start=clock(one.start)) for key, one in moments.items()},
    )


def _of_jax(path: Path, log: Log) -> Trace:
    """XLA numbers threads in its own way. Those that we know are those on which clocks ticked."""
    trace = files.read(path, Keep.DETAILS)
    host, ours, tid_of = trace.host, dict(log.facts["ticks"]), dict(log.facts["ticked_on"])
    ticks = host.take(trace.name_matches(host.name, lambda name: name.startswith(TICK)))
    names, first = np.unique(trace.text(ticks.name), return_index=True)
    threads = [thread._replace(pid=log.process["pid"], process_name="") for thread in trace.threads]
    leads = []
    for name, row in zip(names.tolist(), first.tolist(), strict=True):
        thread, starts = ticks.thread[row], ticks.start[ticks.name == ticks.name[row]]
        threads[thread] = threads[thread]._replace(tid=tid_of[name])
        leads.append(
            max(
                before - start
                for (before, _), start in zip(ours[name], starts.tolist(), strict=False)
            )
        )
    lead = median_low(leads) if leads else -log.process["wall_clock"]
    return retimed(replace(trace, threads=threads), partial(np.add, lead))


def _of_sessions(listing: Path) -> list[Trace]:
    try:
        listed = msgspec.json.decode(listing.read_bytes(), type=dict[str, list[int]])
    except (OSError, msgspec.DecodeError) as error:
        raise ProfkitError(f"{listing}: the list of sessions is missing") from error
    found = []
    for name, returns in listed.items():
        trace = files.read(listing.with_name(name), Keep.DETAILS)
        # Each run ended before it returned, and some run only just.
        ends = np.sort(trace.host.end[trace.host.is_a(Kind.STEP)])
        if count := min(len(ends), len(returns)):
            lead = (np.sort(returns)[:count] - ends[:count]).min()
            found.append(retimed(trace, partial(np.add, lead)))
    _add_up_memory(found)
    return found


def _add_up_memory(sessions: list[Trace]) -> None:
    """Each session reports the level of its own arena, and a place has only one level."""
    for column in ("allocated", "reserved") if len(sessions) > 1 else ():
        totals = [_total(sessions, trace, column) for trace in sessions]
        for trace, total in zip(sessions, totals, strict=True):
            setattr(trace.memory, column, total)
            trace.memory.peak_allocated[:] = -1


def _total(sessions: list[Trace], trace: Trace, column: str) -> Ints:
    memory = trace.memory
    total: Ints = getattr(memory, column).copy()
    for other in (one for one in sessions if one is not trace):
        for place in set(trace.text(memory.name)):
            here = (trace.text(memory.name) == place) & (total >= 0)
            there = other.memory.take(other.text(other.memory.name) == place)
            last = np.searchsorted(there.start, memory.start[here], "right") - 1
            total[here] += lookup(getattr(there, column), last, 0).clip(0)
    return total
