"""Tell the ranks of a job from repeated runs, by what each file states."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from profkit.enrich.steps import steps_of
from profkit.errors import ProfkitError
from profkit.model.notices import Notices
from profkit.model.ranks import listed
from profkit.model.trace import Trace, Window
from profkit.model.units import counted

Value = TypeVar("Value")

MAX_RANKS = 2**19
_RANK_IN_NAME = re.compile(r"(?<![a-z])(?:rank|worker|trainer)[-_=.]?(\d{1,6})(?!\d)", re.I)
_REPLICA_IN_NAME = re.compile(r"(?<![a-z])dp[-_]?(\d{1,6})(?!\d)", re.I)


@dataclass
class Reduced(Generic[Value]):
    """What is left of one file once it has been read."""

    path: str
    rank: int | None
    world_size: int | None
    span: Window
    events: int
    first_step: int | None
    warnings: Notices
    value: Value

    @classmethod
    def of(cls, path: str, trace: Trace, value: Value) -> "Reduced[Value]":
        rank, size = trace.info.rank, trace.info.world_size
        if max(rank or 0, size or 0) > MAX_RANKS:
            raise ProfkitError(f"it states more than the limit of {MAX_RANKS:,} ranks")
        events = len(trace.host) + len(trace.device)
        first = int(steps.number[0]) if len(steps := steps_of(trace)) else None
        return cls(path, rank, size, trace.span, events, first, trace.warnings, value)


Run = dict[int, Reduced[Value]]
"""The files of one recording, by rank."""


def runs_of(traces: Sequence[Reduced[Value]], notices: Notices) -> list[Run[Value]]:
    """Oldest first. Files that are no ranks of a job are each a run of one rank."""
    traces = _of_one_replica(traces, notices)
    if not (ranked := of_job(traces, notices)):
        return [{one.rank or 0: one} for one in _without_copies(traces)]
    runs = [{one.rank or 0: one for one in sorted(run, key=_rank)} for run in _split(ranked)]
    return sorted(runs, key=lambda run: max(one.span.start for one in run.values()))


def _of_one_replica(traces: Sequence[Reduced[Value]], notices: Notices) -> Sequence[Reduced[Value]]:
    """A server's data-parallel replicas each count their ranks from 0, and share no collective."""
    replicas = defaultdict(list)
    for one in traces:
        if not (found := _REPLICA_IN_NAME.search(os.path.basename(one.path))):
            return traces
        replicas[int(found[1]), found[0]].append(one)
    ranks = [{one.rank for one in own} for own in replicas.values()]
    if sum(map(len, ranks)) == len(set().union(*ranks)) or None in ranks[0]:
        return traces
    first, second, *_ = sorted(replicas)
    message = (
        f"these are {len(replicas)} data-parallel (DP) replicas, which do not wait for each other. "
        f"This is {first[1]}; a pattern such as '*{second[1]}[-_.]*' names another"
    )
    notices.add("several_replicas", message)
    return replicas[first]


def _without_copies(traces: Sequence[Reduced[Value]]) -> list[Reduced[Value]]:
    """A converted copy beside its original is the same recording."""
    unique: dict[Hashable, Reduced[Value]] = {}
    for one in traces:
        unique.setdefault(one.path if one.rank is None else (one.rank, one.span, one.events), one)
    return list(unique.values())


def of_job(traces: Sequence[Reduced[Value]], notices: Notices) -> list[Reduced[Value]]:
    """The traces with their ranks, or none if they are not of several ranks."""
    traces = _without_copies(traces)
    ranked = [one for one in traces if one.rank is not None]
    if len({one.rank for one in ranked}) < 2:
        ranked = _ranked_by_name(traces, notices)
    if not ranked:
        return []
    if len(ranked) < len(traces):
        name = next(os.path.basename(one.path) for one in traces if one.rank is None)
        message = f"{name} states no rank and was left out"
        notices.add("no_rank", message, len(traces) - len(ranked))
    sizes = sorted({one.world_size for one in ranked if one.world_size})
    if len(sizes) > 1:
        raise ProfkitError(
            f"these traces are of different jobs, with {sizes[0]} and with {sizes[-1]} ranks: "
            "name the files of one"
        )
    return ranked


def _rank(one: Reduced[Value]) -> int:
    return one.rank or 0


def _ranked_by_name(traces: Sequence[Reduced[Value]], notices: Notices) -> list[Reduced[Value]]:
    """All the traces, if each one's name gives a rank that it does not contradict; else none."""
    top = os.path.commonpath([os.path.abspath(one.path) for one in traces])
    named = []
    for one in traces:
        numbers = set(map(int, _RANK_IN_NAME.findall(os.path.relpath(one.path, top))))
        if len(numbers) != 1 or one.rank not in (None, *numbers) or max(numbers) > MAX_RANKS:
            return []
        named.append(replace(one, rank=numbers.pop()))
    if len({one.rank for one in named}) < 2:
        return []
    notices.add(
        "rank_from_name", "the traces state no rank, so the numbers in their names are used"
    )
    return named


def _split(traces: list[Reduced[Value]]) -> list[list[Reduced[Value]]]:
    """A rank with several files was recorded several times. Say which files belong together."""
    counts = Counter(map(_rank, traces))
    seen, nth = Counter[int](), {}
    for one in sorted(traces, key=lambda one: one.span.start):
        nth[one.path] = seen[_rank(one)]
        seen[_rank(one)] += 1
    ways: list[Callable[[Reduced[Value]], Hashable]] = [
        lambda one: None,
        lambda one: os.path.dirname(one.path),
        lambda one: nth[one.path] if len(set(counts.values())) == 1 else None,
        lambda one: one.first_step,
    ]
    for way in ways:
        runs = defaultdict(list)
        for one in traces:
            runs[way(one)].append(one)
        if all(len(set(map(_rank, run))) == len(run) for run in runs.values()) and (
            max(map(len, runs.values())) > 1
        ):
            return list(runs.values())
    (most, many), (least, few) = counts.most_common()[0], counts.most_common()[-1]
    raise ProfkitError(
        f"{listed([most])} has {many} traces and {listed([least])} has {counted(few, 'trace')}, "
        "so it is unclear which belong together: name the files of one run"
    )
