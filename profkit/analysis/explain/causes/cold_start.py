"""What only the first calls pay: loading kernels, starting libraries and compiling."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.causes.recompilation import compilations
from profkit.analysis.explain.examples import span_example
from profkit.analysis.explain.owners import owners
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.frames import traced_frames
from profkit.enrich.launches import LONGEST_DISPATCH_NS
from profkit.enrich.shapes import shapes
from profkit.enrich.typical import HABIT, UNLIKE_RATIO, Omission
from profkit.enrich.vocabulary import Call, calls_to, is_call
from profkit.model import intervals
from profkit.model.arrays import INT_MAX, Ints, Mask, append, lookup, sum_by
from profkit.model.events import HostEvents
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind
from profkit.model.timeline import NOWHERE
from profkit.model.units import counted, time_text

_BEYOND_DOUBT_NS = 100_000_000  # one call that takes this long is no hiccup of the host


@kept
def set_up(replay: Replay) -> Intervals:
    """The times in the first step that were slow only because they came first."""
    trace, (compiled, is_repeat, _) = replay.trace, compilations(replay)
    calls = _slow_runtime_calls(replay)
    # The operator around such a call also starts its library, outside any call.
    operators = np.where(trace.operator_of[calls] >= 0, trace.operator_of[calls], calls)
    others = _slow_dispatches(replay)
    loads = np.count_nonzero(~is_call(trace, calls, Call.ALLOCATE, Call.FREE, Call.MAP, Call.UNMAP))
    is_sure = loads + len(others.start) >= HABIT
    is_sure |= trace.host.duration[calls].max(initial=0) > _BEYOND_DOUBT_NS
    if len(others.start):  # The very first operator also starts the device and its profiler.
        is_sure |= others.start.min() < trace.host.end[trace.is_operator].min(initial=INT_MAX)
    first_calls = (replay.host_spans(operators), others) if is_sure else ()
    return intervals.union(replay.host_spans(compiled[~is_repeat]), *first_calls)


def _slow_runtime_calls(replay: Replay) -> Ints:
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
    return rows[_is_slow_first(replay, host.take(rows), is_slow, alike)]


def _slow_dispatches(replay: Replay) -> Intervals:
    """Operators and Python calls that feed a device, and are slow in their own code just once.

    One that is never called again counts only if it launches work, and so computes nothing itself.
    """
    trace, host, frames = replay.trace, replay.trace.host, replay.trace.frames
    if not len(replay.work):
        return NOWHERE
    launches = trace.device_total_ns[owners(trace)] > 0
    return intervals.union(
        _slow_once(replay, host, host.is_a(Kind.OPERATOR), launches),
        _slow_once(replay, frames, traced_frames(trace), False),
    )


def _slow_once(replay: Replay, events: HostEvents, which: Mask, launches: Mask | bool) -> Intervals:
    own = events.duration - sum_by(events.parent, events.duration, len(events))
    is_slow = which & (own > LONGEST_DISPATCH_NS)
    if not is_slow.any():
        return NOWHERE
    alike = Groups(events.name, shapes(replay.trace).of_details[events.details])
    found = _is_slow_first(replay, events, is_slow, alike) & (2 * own > events.duration)
    found &= (alike.sum(is_slow) == 1)[alike.of_row]
    found &= (alike.sizes >= HABIT)[alike.of_row] | launches
    return intervals.of(events.start, events.end, events.thread).take(found)


def _is_slow_first(replay: Replay, events: HostEvents, is_slow: Mask, alike: Groups) -> Mask:
    is_first = events.start == -alike.max(-events.start)[alike.of_row]
    recurs = alike.sum(is_slow & (events.start >= replay.scope.end[0])) > 0
    found: Mask = is_slow & is_first & ~recurs[alike.of_row]
    # A call that was slow while the device worked waited for room in the queue.
    start, end = events.start[found], events.end[found]
    found[found] = 2 * intervals.covered(replay.idle, start, end) > end - start
    return found


def find(replay: Replay) -> Suspect | None:
    spans = set_up(replay)
    if not len((seen := spans.take(replay.in_steps(spans.start))).start):
        return _warm_up(replay)
    duration = seen.end - seen.start
    example = span_example(replay, seen, int(duration.argmax()))
    return Suspect(
        f"The recording begins cold: {counted(len(duration), 'first call')} to load a kernel, "
        f"start a library or compile, for {time_text(int(duration.sum()))} in all. A program "
        f"pays that only once. See {example}.",
        "Run a few steps before recording, to see what the program costs once it is warm. "
        + _for_start_up(replay),
        (Change(host=replay.with_helpers(spans)),),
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
