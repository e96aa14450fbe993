"""Line up the same work in every run of both sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import NamedTuple

from msgspec.structs import replace

from profkit.enrich import identity
from profkit.model.run import Line, Run, Work

_SUMMED = ("calls", "fewest", "most", "ns", "low_ns", "mean_ns", "total_ns")


class Key(NamedTuple):
    on_device: bool
    name: str
    owner: str = ""


@dataclass
class Side:
    """One name in the runs of one side: None in a run that does not have it."""

    runs: list[Work | None]
    steps: int  # the counted ones of all the runs
    with_shapes: bool

    @cached_property
    def present(self) -> list[Work]:
        return [work for work in self.runs if work]

    def each(self, field: str) -> list[float]:
        return [getattr(work, field) if work else 0 for work in self.runs]

    def per_step(self, field: str) -> float:
        """Work that runs in only some steps is spread over all."""
        return median(getattr(work, field) * work.share if work else 0 for work in self.runs)

    @cached_property
    def calls(self) -> float:
        return median(self.each("calls")) if self.fewest else self.per_step("calls")

    @cached_property
    def ns(self) -> float:
        return median(self.each("ns")) if self.fewest else self.per_step("ns")

    @cached_property
    def mean_ns(self) -> float:
        return fmean(self.each("mean_ns"))

    @cached_property
    def fewest(self) -> float:
        return min(self.each("fewest"))

    @cached_property
    def most(self) -> float:
        return max(self.each("most"))

    @cached_property
    def lines(self) -> list[Line]:
        """The calls that every step of every run makes alike."""
        found = defaultdict(list)
        for work in self.present:
            for line in _joined(work.lines, self.with_shapes):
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

    @cached_property
    def varies(self) -> bool:
        """Whether it has calls, or shapes, that differ from step to step or run to run."""
        steady = sum(line.calls for line in self.lines)
        return self.most > steady or (bool(self.present) and not steady)


class Pair(NamedTuple):
    key: Key
    work: Work  # for its name and kind
    base: Side
    new: Side


def pairs(base: Sequence[Run], new: Sequence[Run]) -> list[Pair]:
    runs = [*base, *new]
    with_shapes = len({"shapes" in run.options for run in runs}) == 1
    steps = [sum(run.steps for run in side) for side in (base, new)]
    indexes = _indexes(runs)
    found = []
    for key in sorted(set().union(*indexes)):
        each = [index.get(key) for index in indexes]
        present = [work for work in each if work]
        # Releases that spell a name differently also list its inputs differently.
        shaped = with_shapes and len({work.name for work in present}) == 1
        before, after = each[: len(base)], each[len(base) :]
        sides = (
            Side(before, steps[0], shaped),
            Side(after, steps[1], shaped),
        )
        found.append(Pair(key, present[-1], *sides))
    return found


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
                name = spelling.identity(name, work.kind == "stage")
            key = Key(work.on_device, name, spelling.identity(work.owner))
            index[key] = _added(index[key], work) if key in index else work
        indexes.append(index)
    return indexes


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
    lines = _joined([*one.lines, *other.lines], True)
    return replace(one, share=max(one.share, other.share), lines=lines, **sums)


def _joined(lines: list[Line], with_shapes: bool) -> list[Line]:
    joined: dict[tuple[str, str], Line] = {}
    for line in lines:
        key = line.path, line.shapes if with_shapes else ""
        so_far = joined.get(key, Line(*key, 0, 0, line.cheapest_ns))
        cheapest = min(so_far.cheapest_ns, line.cheapest_ns)
        joined[key] = Line(*key, so_far.calls + line.calls, so_far.ns + line.ns, cheapest)
    return list(joined.values())
