"""Questions such as `gemm=2x`, and their answers."""

import re
from typing import NamedTuple

import numpy as np

from profkit.analysis.arrange import name_test
from profkit.analysis.explain.replay import Change, Replay
from profkit.analysis.stages import find_stages
from profkit.errors import ProfkitError
from profkit.model import intervals, tree
from profkit.model.arrays import Mask, lookup
from profkit.model.intervals import Intervals
from profkit.model.kinds import STAGES, Kind, Role
from profkit.model.table import Row, Table
from profkit.model.units import counted

_SYNTAX = re.compile(
    r"\s*(?:(?P<side>host|device):(?!:))?(?P<name>.*?)\s*=\s*"
    r"(?:(?P<free>0|free)|(?P<speed>\d{1,9}\.?\d*|\.\d+)\s*[x×])\s*",
    re.IGNORECASE | re.DOTALL,
)
_STAGES = {role.name.lower(): role for role in STAGES} | {"optimizer": Role.OPTIMIZATION}
_SLOWEST = 0.001


class Question(NamedTuple):
    text: str
    name: str  # empty for everything
    side: str | None
    factor: float


def parse(text: str) -> Question:
    found = _SYNTAX.fullmatch(text)
    if not found or not (found["name"] or found["side"]):
        raise ProfkitError(
            f"--what-if {text!r}: write NAME=2x for twice as fast, or NAME=0 for free"
        )
    if not found["free"] and float(found["speed"]) < _SLOWEST:
        raise ProfkitError(f"--what-if {text!r}: the least speed is {_SLOWEST}x; NAME=0 is free")
    name, side = found["name"], found["side"] and found["side"].lower()
    if name.lower() in ("host", "device"):
        name, side = "", name.lower()
    return Question(text, name, side, 0 if found["free"] else 1 / float(found["speed"]))


def what_if(replay: Replay, questions: list[Question]) -> Table:
    def row(name: str, matched: str | None, *changes: Change) -> Row:
        saving = replay.saving_ns(*changes)
        share = 100 * saving / replay.step_ns if replay.step_ns else None
        return dict(zip(keys, (name, matched, replay.step_ns - saving, saving, share), strict=True))

    keys = ["change", "matched", "step_ns", "saving_ns", "saving_pct"]
    answers = [_change(replay, question) for question in questions]
    rows = [row(q.text, *answer) for q, answer in zip(questions, answers, strict=True)]
    if len(rows) > 1:
        rows.append(row("(all together)", None, *(change for _, change in answers)))
    shown = ["change", "saving_ns", "step_ns", "saving_pct", "matched"]
    return Table.of_rows("what_if", "What if", keys, rows, shown=shown, limit=None)


def _change(replay: Replay, question: Question) -> tuple[str, Change]:
    """What the question matched, in words, and the change that it asks for."""
    host, work = _match(replay, question.name)
    if question.side == "device":
        host = host.take(np.zeros(0, int))
    if question.side == "host":
        work = np.zeros_like(work)
    host = intervals.merge(host)
    counts = {"host range": len(host.start), "device event": int(work.sum())}
    if not any(counts.values()):
        where = f"on the {question.side}" if question.side else "in the trace"
        raise ProfkitError(
            f"--what-if {question.text!r} matches nothing {where}; "
            "`profkit summarize` lists the names of operators and kernels"
        )
    # What is gone no longer waits for anything. A host of no cost still has to.
    gone = host if question.name and not question.side and not question.factor else None
    matched = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    return matched, Change(question.factor, host, work, gone)


def _match(replay: Replay, name: str) -> tuple[Intervals, Mask]:
    """Host time, and device work that has the name or was launched under it."""
    trace, work = replay.trace, replay.work
    host, frames, launch = trace.host, trace.frames, work.events.launch
    word = re.sub(r"[\s_-]", "", name.lower())
    if not name:
        whole = intervals.of(*(np.array([time]) for time in trace.span))
        return replay.on_all_threads(whole), np.ones(len(work), bool)
    if word == "communication":
        return replay.host_spans(host.is_a(Kind.COMMUNICATION)), work.is_collective
    if word in _STAGES and len((stages := find_stages(trace)).of(role := _STAGES[word]).start):
        return replay.on_all_threads(stages.of(role)), stages.at(trace, launch, work.turn) == role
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
    launched = lookup(under, launch, False) | (
        intervals.covered(joins, work.turn - 1, work.turn) > 0
    )
    named = trace.name_matches(work.events.name, test)
    return intervals.union(spans, replay.on_all_threads(joins)), launched | named
