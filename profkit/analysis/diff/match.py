"""Line up the same work in every run of both sides."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from operator import add
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from profkit.enrich import identity
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import Call
from profkit.model.run import Line, Run, Work

_SUMMED = ("calls", "fewest", "most", "ns", "low_ns", "mean_ns", "total_ns")
_RUNTIME_CALL = re.compile(r"(?:cuda|cu|hip)([A-Z][A-Za-z0-9]*)(?:_v\d+|_pt[sd][sz]|_spt)*")


class Key(NamedTuple):
    on_device: bool
    name: str
    owner: str = ""


@dataclass
class Side:
    """One name in the runs of one side: None in a run that does not have it."""

    runs: list[Work | None]
    of: Sequence[Run]
    with_shapes: bool
    with_cycles: bool

    def __post_init__(self) -> None:
        self.present = [work for work in self.runs if work]
        self.calls, self.ns = median(self.each("calls")), median(self.each("ns"))
        self.mean_ns = fmean(self.each("mean_ns"))
        self.fewest, self.most = min(self.each("fewest")), max(self.each("most"))
        self.lines = self._steady_lines()
        steady = sum(line.most for line in self.lines)
        self.varies = self.most > steady or (bool(self.present) and not steady)
        """Whether it has calls, or shapes, that differ from step to step or run to run."""

    @property
    def steps(self) -> int:
        return sum(run.steps for run in self.of)

    def each(self, field: str) -> list[float]:
        return [getattr(work, field) if work else 0 for work in self.runs]

    @property
    def is_regular(self) -> bool:
        """Whether every step or cycle of every run makes the same number of calls, if any."""
        counts = {work and (work.calls, work.period) for work in self.runs}
        periods = self.each("period")
        in_order = min(periods) > 0 and (self.with_cycles or max(periods) == 1)
        return len(counts) == 1 and (in_order or not self.present)

    def _steady_lines(self) -> list[Line]:
        """The calls that every step or cycle of every run makes alike."""
        found = defaultdict(list)
        for work in self.present:
            steady = [line for line in work.lines if self.with_cycles or line.calls == line.most]
            for line in _joined(steady, self.with_shapes):
                found[line.path, line.shapes, line.calls].append(line)
        return [
            replace(
                same[0],
                ns=round(median(line.ns for line in same)),
                cheapest_ns=round(median(line.cheapest_ns for line in same)),
            )
            for same in found.values()
            if len(same) == len(self.runs)
        ]


class Pair(NamedTuple):
    key: Key
    work: Work  # for its name and kind
    base: Side
    new: Side


def pairs(base: Sequence[Run], new: Sequence[Run]) -> list[Pair]:
    runs = [*base, *new]
    with_shapes = len({"shapes" in run.options for run in runs}) == 1
    indexes = _indexes(runs)
    found = []
    for key in sorted(set().union(*indexes)):
        each = [index.get(key) for index in indexes]
        present = [work for work in each if work]
        # Releases that spell a name differently also list its inputs differently.
        shaped = with_shapes and len({work.name for work in present}) == 1
        cyclic = _shows_cycle(each, runs)
        sides = (
            Side(each[: len(base)], base, shaped, cyclic),
            Side(each[len(base) :], new, shaped, cyclic),
        )
        found.append(Pair(key, present[-1], *sides))
    return found


def _shows_cycle(each: list[Work | None], runs: Sequence[Run]) -> bool:
    """Whether a cycle came often enough, and the runs that lack it would have shown it."""
    cycles = [work.period if work and work.period > 1 else 0 for work in each]
    seen, longest = 0, max(cycles)
    for work, run, period in zip(each, runs, cycles, strict=True):
        if period:
            seen += run.steps // period
        elif run.steps <= longest or (work and work.strays):
            return False
    return seen >= HABIT


def _indexes(runs: Sequence[Run]) -> list[dict[Key, Work]]:
    host = _with_ids([{w.name for w in run.work if not w.on_device} for run in runs], False)
    device = _with_ids([{w.name for w in run.work if w.on_device} for run in runs], True)
    indexes = []
    for run in runs:
        index, spelling = dict[Key, Work](), identity.spelling_of(run.producer)
        for work in run.work:
            name = (device if work.on_device else host).get(work.name, work.name)
            if name != work.name or work.owner in host:
                work = replace(work, name=name, owner=host.get(work.owner, work.owner))
            if not work.on_device:
                name = _runtime_call(name) or spelling.identity(name, work.kind == "stage")
            key = Key(work.on_device, name, spelling.identity(work.owner))
            index[key] = _added(index[key], work) if key in index else work
        indexes.append(index)
    return indexes


def _runtime_call(name: str) -> str | None:
    """What a call into a device's runtime is called, whichever vendor and release spelt it."""
    if not (found := _RUNTIME_CALL.fullmatch(name)):
        return None
    return "Launch" if re.search(Call.LAUNCH.value, name) else found[1].replace("Ctx", "Device")


def _with_ids(by_run: list[set[str]], on_device: bool) -> dict[str, str]:
    """Names that differ only in numbers are one name, unless some run has them all."""
    family = {name: identity.family(name, on_device) for name in set().union(*by_run)}
    sizes = Counter(family.values())
    for used in by_run:
        for shared, count in Counter(family[name] for name in used).items():
            if count == sizes[shared]:
                del sizes[shared]
    return {name: shared for name, shared in family.items() if shared in sizes}


def _added(one: Work, other: Work) -> Work:
    sums = {field: getattr(one, field) + getattr(other, field) for field in _SUMMED}
    count = max(len(one.sizes), len(other.sizes))
    sizes = (islice(cycle(work.sizes), count) for work in (one, other))
    dearer = max(one, other, key=lambda work: work.ns)
    return replace(
        one,
        period=one.period if one.period == other.period else 0,
        strays=one.strays or other.strays,
        waits=None if one.waits is None else one.waits + (other.waits or 0),
        paid=dearer.paid,
        sizes=list(map(add, *sizes)),
        lines=_joined([*one.lines, *other.lines], True),
        **sums,
    )


def _joined(lines: list[Line], with_shapes: bool) -> list[Line]:
    joined: dict[tuple[str, str], Line] = {}
    for line in lines:
        key = line.path, line.shapes if with_shapes else ""
        line = line if with_shapes else replace(line, shapes="", size=None)
        if other := joined.get(key):
            line = replace(
                other,
                calls=line.calls + other.calls,
                most=line.most + other.most,
                ns=line.ns + other.ns,
                cheapest_ns=min(line.cheapest_ns, other.cheapest_ns),
                size=line.size and other.size and line.size + other.size,
            )
        joined[key] = line
    return list(joined.values())
