"""What only the first calls pay: loading kernels, starting libraries and compiling."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.recompilation import compilations
from profkit.analysis.explain.examples import host_example, span_example
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.launches import LONGEST_DISPATCH_NS
from profkit.enrich.typical import HABIT, UNLIKE_RATIO, Omission
from profkit.enrich.vocabulary import Call, calls_to, is_call
from profkit.model import intervals
from profkit.model.arrays import Ints, append, lookup
from profkit.model.groups import Groups
from profkit.model.kinds import Kind
from profkit.model.units import counted, time_text

_BEYOND_DOUBT_NS = 100_000_000  # one call that takes this long is no hiccup of the host


@kept
def set_up(replay: Replay) -> Ints:
    """The host events of the first step that were slow only because they came first."""
    compiled, is_repeat, _ = compilations(replay)
    calls = _slow_first_calls(replay)
    # The operator around such a call also starts its library, outside any call.
    operators = replay.trace.operator_of[calls]
    rows = append(np.where(operators >= 0, operators, calls), compiled[~is_repeat])
    return replay.trace.outermost(np.unique(rows))


def _slow_first_calls(replay: Replay) -> Ints:
    trace, host, work = replay.trace, replay.trace.host, replay.work
    is_call_here = host.is_a(Kind.RUNTIME)
    is_call_here[calls_to(trace, Call.SYNC, Call.QUERY)] = False
    is_call_here[work.events.launch[work.events.is_a(Kind.COPY) & (work.events.launch >= 0)]] = (
        False
    )
    rows = np.flatnonzero(is_call_here)
    is_slow = host.duration[rows] > LONGEST_DISPATCH_NS
    if not is_slow.any():
        return rows[is_slow]
    # A launch is a first by its kernel, and any other call by its operator.
    purpose = append(lookup(host.name, trace.operator_of, 0), 0)
    purpose[work.events.launch] = work.events.name
    alike = Groups(host.name[rows], purpose[rows])
    is_first = host.start[rows] == -alike.max(-host.start[rows])[alike.of_row]
    recurs = alike.sum(is_slow & (host.start[rows] >= replay.scope.end[0])) > 0
    rows = rows[is_slow & is_first & ~recurs[alike.of_row]]
    # A call that was slow while the device worked waited for room in the queue.
    spans = replay.host_spans(rows)
    rows = rows[2 * intervals.covered(replay.idle, spans.start, spans.end) > host.duration[rows]]
    loads = np.count_nonzero(~is_call(trace, rows, Call.ALLOCATE, Call.FREE, Call.MAP, Call.UNMAP))
    is_sure = loads >= HABIT or host.duration[rows].max(initial=0) > _BEYOND_DOUBT_NS
    first: Ints = rows if is_sure else rows[:0]
    return first


def find(replay: Replay) -> Suspect | None:
    host, rows = replay.trace.host, set_up(replay)
    if not len(seen := rows[replay.in_steps(host.start[rows])]):
        return _warm_up(replay)
    example = host_example(replay, seen)
    return Suspect(
        f"The recording begins cold: {counted(len(seen), 'first call')} to load a kernel, start a "
        f"library or compile, for {time_text(int(host.duration[seen].sum()))} in all. A program "
        f"pays that only once. See {example}.",
        "Run a few steps before recording, to see what the program costs once it is warm. "
        + _for_start_up(replay),
        (Change(host=replay.with_helpers(replay.host_spans(rows))),),
        example,
    )


def _warm_up(replay: Replay) -> Suspect | None:
    """Slow first steps are not counted, so fixing them saves nothing in a steady step."""
    times = replay.scope.times
    is_cold = (times.omission == Omission.WARM_UP) & (times.step_ns > UNLIKE_RATIO * replay.step_ns)
    if not is_cold.any():
        return None
    steps = times.steps.take(is_cold)
    example = span_example(
        replay, intervals.of(steps.start, np.maximum(steps.end, steps.start + 1), steps.thread), 0
    )
    extra = int((times.step_ns[is_cold] - replay.step_ns).sum())
    which = "step takes" if len(steps) == 1 else f"{len(steps):,} steps take"
    return Suspect(
        f"The first {which} {time_text(extra)} longer than the later ones. That is paid once, "
        f"and is in no other figure here. See {example}.",
        f"Nothing needs to change in a long run. {_for_start_up(replay)}",
        example=example,
    )


def _for_start_up(replay: Replay) -> str:
    cache = len(compilations(replay).rows) > 0
    return program_of(replay.trace).advice(
        "If the first result must be quick, run a dummy input at start-up.",
        torch="Keep TORCHINDUCTOR_CACHE_DIR between runs, to compile only once." * cache,
        jax="Set JAX_COMPILATION_CACHE_DIR, to compile only once." * cache,
        server="Send a few requests before taking traffic.",
    )
