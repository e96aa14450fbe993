"""One module a cause, each with `find(replay) -> Suspect | None`."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.names import in_prose
from profkit.model.arrays import Ints, Mask, append
from profkit.model.groups import Groups
from profkit.model.kinds import Kind
from profkit.model.units import counted, time_text

CAUSES = (
    "input_pipeline",
    "launch_bound",
    "host_syncs",
    "host_work",
    "small_operators",
    "pageable_copy",
    "exposed_copies",
    "no_tensor_cores",
    "misaligned_gemm",
    "allocator_churn",
    "exposed_communication",
    "memory_leak",
)
LEAST_SHARE = 0.02
"""Of the step. A smaller saving is within the noise of a rerun, so it is no finding."""


class Suspect(NamedTuple):
    """It becomes a finding if replaying the remedy saves enough, or if it has no remedy."""

    evidence: str
    advice: str
    remedy: tuple[Change, ...] = ()


def quoted(name: str) -> str:
    return f"'{in_prose(name)}'"


def a_step(replay: Replay) -> str:
    return "a step" if replay.scope.has_steps else "in all"


def time_a_step(replay: Replay, durations: Ints) -> str:
    return f"{time_text(int(durations.sum()) / replay.count)} {a_step(replay)}"


def number(replay: Replay, total: int, noun: str) -> str:
    """How many there are in a step."""
    each = total / replay.count
    return counted(round(each), noun) if round(each, 1) >= 1 else f"{each:.1f} {noun}s"


def when(replay: Replay, time: int) -> str:
    """A time and a step, in the form that `--window` and `--steps` take."""
    step = int(replay.scope.times.steps.at(np.array([time]))[0])
    in_step = (
        f" in step {replay.scope.times.steps.number[step]}"
        if step >= 0 and replay.scope.has_steps
        else ""
    )
    return f"at {(time - replay.trace.origin) / 1e6:.3f} ms{in_step}"


def heaviest(key: Ints, durations: Ints) -> int:
    """The longest row of the key that has the most time."""
    groups = Groups(key)
    return int(np.where(groups.of_row == groups.sum(durations).argmax(), durations, -1).argmax())


def host_example(replay: Replay, rows: Ints) -> str:
    """The host event to look at first, and who called it."""
    trace, host = replay.trace, replay.trace.host
    caller = owners(trace)[rows]
    caller = np.where((caller == rows) & (host.parent[rows] >= 0), host.parent[rows], caller)
    at = heaviest(
        np.where(host.kind[caller] == Kind.STEP, 0, host.name[caller]), host.duration[rows]
    )
    row, above = rows[at], caller[at]
    text = quoted(trace.names[host.name[row]])
    if above != row and host.kind[above] != Kind.STEP:
        text += f" in {quoted(trace.names[host.name[above]])}"
    return f"{text}, {time_text(host.duration[row])} {when(replay, host.start[row])}"


def work_example(replay: Replay, which: Mask) -> str:
    events = replay.work.events.take(which)
    row = heaviest(events.name, events.duration)
    name, start = replay.trace.names[events.name[row]], events.start[row] - replay.work.clock_shift
    return f"{quoted(name)}, {time_text(events.duration[row])} {when(replay, start)}"


def overhead(replay: Replay) -> str:
    """For causes that the profiler makes worse, since it slows the host at every event."""
    trace = replay.trace
    events = int(replay.in_steps(append(trace.host.start, trace.frames.start)).sum())
    stacks = ", Python calls among them" if len(trace.frames) else ""
    return (
        "The profiler's own overhead may be much of this: it recorded "
        f"{number(replay, events, 'host event')} {a_step(replay)}{stacks}. "
        "Time a step without it first."
    )
