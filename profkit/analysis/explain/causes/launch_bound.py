"""The device finishes each kernel before the host has launched the next."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.allocator_churn import allocator_calls
from profkit.analysis.explain.examples import (
    Example,
    a_step,
    number,
    time_a_step,
    when,
)
from profkit.analysis.explain.program import COMPILE_GENERATION, program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.analysis.explain.scope import is_thinned
from profkit.enrich.code import code_of
from profkit.enrich.launches import LONGEST_DISPATCH_NS
from profkit.enrich.stages import stages_of
from profkit.enrich.vocabulary import Call, is_call
from profkit.model import intervals
from profkit.model.arrays import Ints, append, median
from profkit.model.intervals import Intervals
from profkit.model.kinds import Role
from profkit.model.units import time_text

_LEAST_LAUNCHES = 10  # in a step; with fewer there is little to fuse or capture
_MUCH = 0.1  # of the launches


@kept
def launching(replay: Replay) -> Intervals:
    """The stretches in which launches follow each other closely, on whichever threads."""
    work = replay.work
    times = np.unique(work.issue[work.thread >= 0])
    return intervals.merge(
        intervals.of(times[:-1], times[1:]).take(np.diff(times) <= LONGEST_DISPATCH_NS)
    )


def find(replay: Replay) -> Suspect | None:
    work, host = replay.work, replay.trace.host
    seen = replay.counted_work & (work.events.launch >= 0)
    launches = np.unique(work.events.launch[seen])
    if len(launches) < _LEAST_LAUNCHES * replay.count or is_thinned(replay.trace):
        return None
    starved = intervals.intersect(launching(replay), replay.idle)
    other_causes = append(allocator_calls(replay), np.flatnonzero(host.role == Role.DATALOADER))
    spans = intervals.subtract(replay.on_all_threads(starved), replay.host_spans(other_causes))
    if not len(spans.start):
        return None
    longest = int(np.argmax(starved.end - starved.start))
    start, end = int(starved.start[longest]), int(starved.end[longest])
    example = Example(when(replay, start), start, end, None, code_of(replay.trace).place(launches))
    times = np.sort(host.start[launches])
    most = f" The most come from {example.source}." if example.source else ""
    return Suspect(
        f"The host makes {number(replay, len(launches), 'launch call')} {a_step(replay)}, "
        f"typically {time_text(median(np.diff(times)))} apart, for work of typically "
        f"{time_text(median(work.events.duration[seen]))}. The device is idle between them "
        f"for {time_a_step(replay, starved.end - starved.start)}, longest {example.text}.{most}",
        _advice(replay, launches),
        (Change(host=spans),),
        example,
        least=(Change(0.5, spans),),
    )


def _advice(replay: Replay, launches: Ints) -> str:
    trace, program = replay.trace, program_of(replay.trace)
    if is_call(trace, launches, Call.GRAPH_LAUNCH).any():
        return program.advice(
            "Part of the step is already replayed as a graph. Move these launches into it too, or "
            "give each kernel more work with a larger batch.",
            server="These launches lie outside the graphs that already run. Between the pieces of "
            "a model, capture it whole where its attention allows that. For preparing inputs and "
            "sampling, turn on asynchronous scheduling. Larger batches make both matter less.",
        )
    if program.generates and program.is_torch:
        return f"Generate for more prompts at once, or {COMPILE_GENERATION}"
    stage = stages_of(trace).at(trace, launches, trace.host.start[launches])
    is_looped = (stage == Role.OPTIMIZATION).mean() > _MUCH
    return program.advice(
        "Launch less often: replay the step as a graph, or give each kernel more work with a "
        "larger batch.",
        torch='torch.compile(mode="reduce-overhead") fuses kernels and makes such graphs.'
        + " The optimizer makes many of the launches: give it fused=True." * bool(is_looped),
        jax="Put the whole step under one jit.",
        server="These steps do not run as graphs. Leave graphs on (no --enforce-eager or "
        "--disable-cuda-graph), and capture them for batches of this size. "
        + (
            "Or read more prompts in one step."
            if replay.scope.times.phase == Role.PREFILL.name.lower()
            else "Or serve more requests at once."
        ),
    )
