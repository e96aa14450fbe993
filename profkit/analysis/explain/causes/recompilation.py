"""A function that was compiled before is compiled again, mostly for a new shape."""

import re
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import host_example, time_a_step
from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.shapes import Tensor, shapes
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import CALLS_COMPILED, COMPILED_REGION, COMPILES
from profkit.model import tree
from profkit.model.arrays import Ints, Mask, last_not_after, lookup
from profkit.model.arrays import find as find_first
from profkit.model.groups import Groups
from profkit.model.kinds import Role
from profkit.model.trace import Trace
from profkit.model.units import counted

_MOST_NAMED = 3
_FIRST_ROWS = 64  # the inputs of a compiled region show in its first few operators


class Compilations(NamedTuple):
    rows: Ints  # on the host
    is_repeat: Mask
    region: Ints  # the compiled code that ran next on the thread, or -1


@kept
def compilations(replay: Replay) -> Compilations:
    trace, host = replay.trace, replay.trace.host
    rows = np.flatnonzero(trace.name_matches(host.name, COMPILES.fullmatch))
    if not len(rows):
        return Compilations(rows, rows > 0, rows)
    # JAX traces and lowers a function in the call that then compiles it.
    is_call = trace.name_matches(host.name, CALLS_COMPILED.match)
    call = tree.nearest(host.parent, is_call & ~lookup(is_call, host.parent, False))[rows]
    rows = trace.outermost(np.unique(np.where(call >= 0, call, rows)))
    first = find_first(host.name, host.name[rows])
    was_called = is_call[rows] & (host.end[first] <= host.start[rows])

    regions = np.flatnonzero(trace.name_matches(host.name, COMPILED_REGION.fullmatch))
    following = last_not_after(host.thread[regions], -regions, host.thread[rows], -rows)
    region = lookup(regions, following, -1)
    is_later_version = np.array([_version(trace, row) > 0 for row in region.tolist()], bool)
    is_late = host.start[rows] >= replay.scope.end[0]
    is_repeat = was_called | is_later_version | is_late
    # What is compiled in most steps was not new in the first one that was recorded either.
    alike = Groups(host.name[rows])
    steps = alike.distinct(replay.scope.times.steps.at(host.start[rows]))[alike.of_row]
    return Compilations(rows, is_repeat | (steps > max(replay.count / 2, HABIT)), region)


def _named(trace: Trace, region: int) -> re.Match[str] | None:
    return COMPILED_REGION.fullmatch(trace.names[trace.host.name[region]]) if region >= 0 else None


def _version(trace: Trace, region: int) -> int:
    return int(found["version"] or 0) if (found := _named(trace, region)) else 0


def find(replay: Replay) -> Suspect | None:
    host, (rows, is_repeat, region) = replay.trace.host, compilations(replay)
    seen = is_repeat & replay.in_steps(host.start[rows])
    if not seen.any():
        return None
    example, spans = host_example(replay, rows[seen]), replay.host_spans(rows[is_repeat])
    # The backward pass of a function is compiled later, when it first runs.
    forward = seen & (host.role[owners(replay.trace)[rows]] != Role.BACKWARD)
    steps = len(np.unique(replay.scope.times.steps.at(host.start[rows[seen]])))
    where = f" in {steps:,} of {counted(replay.count, 'step')}" * (replay.count > 1)
    return Suspect(
        f"Code is compiled again {counted(max(int(forward.sum()), 1), 'time')}{where}, which takes "
        f"{time_a_step(replay, host.duration[rows[seen]])}. See {example}."
        + _changes(replay.trace, region[forward]),
        program_of(replay.trace).advice(
            "Pad the inputs to one size, or to a few.",
            torch="Or compile once for all sizes, with torch.compile(dynamic=True) or "
            "torch._dynamo.mark_dynamic(). TORCH_LOGS=recompiles says what changed.",
            jax="Call jit once, outside the loop, and keep static arguments the same. "
            "JAX_EXPLAIN_CACHE_MISSES=1 says what changed.",
            server="Send requests of these sizes before taking traffic, so that they are compiled.",
        ),
        (Change(host=replay.with_helpers(spans)),),
        example,
    )


def _inputs(trace: Trace, region: int) -> list[Tensor]:
    details = trace.host.details[region : min(trace.stop[region], region + _FIRST_ROWS)]
    return next(filter(None, (shapes(trace).of(number).tensors for number in details)), [])


def _changes(trace: Trace, regions: Ints) -> str:
    """How the inputs differ from those of the same function's call before."""
    every = np.flatnonzero(trace.name_matches(trace.host.name, COMPILED_REGION.fullmatch))
    function = {row: found["function"] for row in every.tolist() if (found := _named(trace, row))}
    changes = []
    for region in np.unique(regions[regions >= 0])[:_MOST_NAMED].tolist():
        before = [row for row in function if row < region and function[row] == function[region]]
        pairs = zip(
            _inputs(trace, before[-1]) if before else [], _inputs(trace, region), strict=False
        )
        changes += [f"from {old} to {new}" for old, new in pairs if old.dims != new.dims][:1]
    return f" An input's shape changed {', then '.join(changes)}." if changes else ""
