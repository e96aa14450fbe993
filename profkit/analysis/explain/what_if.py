"""Questions such as `gemm=2x`, and their answers."""

import re
from typing import NamedTuple

import numpy as np

from profkit.analysis.arrange import name_test
from profkit.analysis.explain.causes import CAUSES, saving_ns, suspect
from profkit.analysis.explain.findings import FIXED
from profkit.analysis.explain.overhead import profiler_time
from profkit.analysis.explain.replay import Change, Remedy, Replay
from profkit.enrich.stages import stages_of
from profkit.errors import ProfkitError
from profkit.model import intervals, tree
from profkit.model.arrays import Mask, lookup
from profkit.model.intervals import Intervals
from profkit.model.kinds import STAGES, Kind, Role
from profkit.model.table import Row, Table
from profkit.model.timeline import NOWHERE

ALL_TOGETHER = "(all together)"
CAUSES_OF_JOBS = ("straggler",)
_PROFILER = "profiler"

_SYNTAX = re.compile(
    r"\s*(?:(?P<side>host|device):(?!:))?(?P<name>.*?)\s*=\s*"
    r"(?:(?P<free>0|free)|(?P<fixed>fixed)|(?P<speed>\d{1,9}\.?\d*|\.\d+)\s*[x×])\s*",
    re.IGNORECASE | re.DOTALL,
)
_STAGES = {role.name.lower(): role for role in STAGES} | {"optimizer": Role.OPTIMIZATION}
_SLOWEST = 0.001  # anything slower could overflow the replay's times


class Question(NamedTuple):
    text: str
    name: str  # empty for everything
    side: str | None
    factor: float | None  # None for the remedy of the cause with that name


def parse(text: str) -> Question:
    found = _SYNTAX.fullmatch(text)
    if not found or not (found["name"] or found["side"]):
        raise ProfkitError(
            f"--what-if {text!r}: write NAME=2x for twice as fast, or NAME=0 for free"
        )
    if found["fixed"]:
        if found["side"] or found["name"].lower() not in (*CAUSES, *CAUSES_OF_JOBS):
            raise ProfkitError(
                f"--what-if {text!r}: only the cause of a finding can be {FIXED}; "
                "for anything else write NAME=2x or NAME=0"
            )
        return Question(text, found["name"].lower(), None, None)
    if not found["free"] and float(found["speed"]) < _SLOWEST:
        raise ProfkitError(f"--what-if {text!r}: the least speed is {_SLOWEST}x; NAME=0 is free")
    name, side = found["name"], found["side"] and found["side"].lower()
    if name.lower() in ("host", "device"):
        name, side = "", name.lower()
    return Question(text, name, side, 0 if found["free"] else 1 / float(found["speed"]))


def what_if(replay: Replay, questions: list[Question]) -> Table:
    asked = [changes_for(replay, question) for question in questions]
    # Only a question about the profiler itself has that time in its answer.
    is_gross = [question.name == _PROFILER for question in questions]
    rows = [_row(replay, q.text, asked[n], is_gross[n]) for n, q in enumerate(questions)]
    if len(rows) > 1:
        rows.append(_row(replay, ALL_TOGETHER, sum(asked, ()), any(is_gross)))
    keys = ["change", "matched_host_ns", "matched_device_ns", "step_ns", "saving_ns", "saving_pct"]
    shown = ["change", "saving_ns", "step_ns", "saving_pct", *keys[1:3]]
    return Table.of_rows("what_if", "What if", keys, rows, shown=shown, limit=None)


def _row(replay: Replay, name: str, changes: Remedy, is_gross: bool) -> Row:
    saving = replay.saving_ns(*changes) if is_gross else saving_ns(replay, changes)
    host = intervals.union(NOWHERE, *(change.host for change in changes if change.host is not None))
    steps = replay.scope.start[replay.counted], replay.scope.end[replay.counted]
    work = replay.counted_work & np.any([c.work for c in changes if c.work is not None], axis=0)
    on_device = int(replay.work.events.duration[work].sum()) // replay.count
    return {
        "change": name,
        "matched_host_ns": int(intervals.covered(host, *steps).sum()) // replay.count,
        "matched_device_ns": on_device if len(replay.work) else None,
        "step_ns": replay.step_ns - saving,
        "saving_ns": saving,
        "saving_pct": 100 * saving / max(replay.step_ns, 1),
    }


def changes_for(replay: Replay, question: Question) -> Remedy:
    if question.factor is None:
        found = suspect(replay, question.name) if question.name in CAUSES else None
        if not found:
            raise ProfkitError(f"--what-if {question.text!r}: the trace shows no such cause")
        return found.remedy
    if question.name == _PROFILER:
        if not len((spans := profiler_time(replay)).start):
            raise ProfkitError(
                f"--what-if {question.text!r}: the trace has too few nested operators to tell "
                "what the profiler costs"
            )
        return (Change(question.factor, spans),)
    return (_by_name(replay, question, question.factor),)


def _by_name(replay: Replay, question: Question, factor: float) -> Change:
    host, work = _match(replay, question.name)
    if question.side == "device":
        host = host.take(np.zeros(0, int))
    if question.side == "host":
        work = np.zeros_like(work)
    if not len(host.start) and not work.any():
        where = f"on the {question.side}" if question.side else "in the trace"
        raise ProfkitError(
            f"--what-if {question.text!r} matches nothing {where}; "
            "`profkit summarize` lists the names of operators and kernels"
        )
    # What is gone no longer waits for anything, but a host that costs nothing still waits.
    gone = host if question.name and not question.side and not factor else None
    return Change(factor, host, work, gone)


def _match(replay: Replay, name: str) -> tuple[Intervals, Mask]:
    """Host time, and device work that has the name or was launched under it."""
    trace, work = replay.trace, replay.work
    host, frames, owner = trace.host, trace.frames, trace.charged_to[work.rows]
    word = re.sub(r"[\s_-]", "", name.lower())
    if not name:
        whole = intervals.of(*(np.array([time]) for time in trace.span))
        return replay.on_all_threads(whole), np.ones(len(work), bool)
    if word == "communication":
        return replay.host_spans(host.is_a(Kind.COMMUNICATION)), work.is_collective
    if word in _STAGES and len((stages := stages_of(trace)).of(role := _STAGES[word]).start):
        return replay.on_all_threads(stages.of(role)), stages.at(trace, owner, work.turn) == role
    test = name_test(name)
    rows = trace.name_matches(host.name, test) & ~host.is_a(Kind.MARK)
    calls = trace.name_matches(frames.name, test)
    under = tree.nearest(host.parent, rows) >= 0
    if calls.any():
        under |= lookup(tree.nearest(frames.parent, calls), trace.frame_of, -1) >= 0
    # A launching call's name says nothing of the kernel that it launched.
    under &= ~(rows & host.is_a(Kind.RUNTIME)) | lookup(under, host.parent, False)
    spans = intervals.union(
        replay.host_spans(rows), intervals.of(frames.start, frames.end, frames.thread).take(calls)
    )
    # What other threads did while the main one waited for them in a range belongs to the range.
    joins = intervals.intersect(spans, replay.joins)
    launched = lookup(under, owner, False) | (
        intervals.covered(joins, work.turn - 1, work.turn) > 0
    )
    named = trace.name_matches(work.events.name, test)
    return replay.with_helpers(spans), launched | named
