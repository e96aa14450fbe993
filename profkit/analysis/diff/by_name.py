"""The calls of a trace, added up for each name."""

from collections import defaultdict

import numpy as np

from profkit.analysis.diff.by_step import ByStep
from profkit.analysis.diff.calls import Calls, Collector
from profkit.analysis.diff.sources import sources_of, untraced_sources
from profkit.analysis.diff.timing import NOTICEABLE_SHARE
from profkit.enrich.vocabulary import Call, calls_to
from profkit.model import tree
from profkit.model.arrays import (
    INT_MAX,
    Floats,
    Interner,
    Ints,
    Mask,
    lookup,
    run_starts,
    sort_order,
)
from profkit.model.groups import Groups
from profkit.model.run import MOST_SIZES, Line, Work


def work_by_name(
    collector: Collector, calls: Calls, odd: int, paid: dict[int, float]
) -> tuple[list[Work], Mask]:
    """Also the steps in which the dearest of the work that comes in a cycle is due."""
    names, texts, steps = list(collector.names), list(collector.texts), len(collector.steps)
    groups = Groups(calls.name)
    by_step = ByStep(groups, calls.step, steps, odd)
    places = Groups(calls.name, calls.path)
    order = sort_order(calls.name[places.example], -places.sum(calls.ns))
    heaviest = places.example[order][run_starts(calls.name[places.example][order])]
    ns = by_step.cells.sum(calls.ns)
    typical_ns = by_step.typical(ns)
    columns = {
        "background": 2 * groups.sum(calls.ns, calls.background) > groups.sum(calls.ns),
        "period": by_step.period,
        "calls": by_step.typical(by_step.cells.sizes).round(6),
        "fewest": by_step.fewest,
        "most": by_step.most,
        "strays": by_step.highest > by_step.most,
        "ns": _whole(typical_ns),
        "low_ns": _whole(by_step.typical(ns, 0.25)),
        "mean_ns": groups.sum(calls.ns) // steps,
        "total_ns": _whole(by_step.typical(by_step.cells.sum(calls.total_ns))),
    }
    lines = _lines(collector, calls, odd, by_step.period[groups.of_row])
    types, waits = _types(collector, calls, odd), _waits(collector, odd)
    sizes, sources = _sizes(calls, by_step), sources_of(collector, calls, groups)
    work = [
        Work(
            **names[name]._asdict(),
            path=texts[calls.path[heaviest[group]]],
            waits=waits.get(name, 0),
            paid=paid.get(name),
            types=sorted(types[name]),
            sizes=sizes[group],
            sources=untraced_sources(collector)
            if name == collector.untraced
            else sources[group][:1],
            lines=sorted(lines[name], key=lambda line: (line.path, line.shapes)),
            **{key: column[group].item() for key, column in columns.items()},
        )
        for group, name in enumerate(calls.name[groups.example].tolist())
    ]
    cyclic_ns = typical_ns - by_step.typical(ns * ~by_step.is_due)
    due = np.zeros(steps, bool)
    if cyclic_ns.max(initial=0) > NOTICEABLE_SHARE * typical_ns.sum():
        due[by_step.step[by_step.is_due & (by_step.group == cyclic_ns.argmax())]] = True
    return work, due


def _whole(times: Floats) -> Ints:
    return times.round().astype(np.int64)


def _rounded(size: float) -> float:
    """To as many digits as a baseline keeps."""
    return float(f"{min(size, 1e30):.4g}")


def _lines(collector: Collector, calls: Calls, odd: int, period: Ints) -> dict[int, list[Line]]:
    """Shapes that vary can fall into a cycle by chance, so only that of the name counts."""
    groups, texts = Groups(calls.name, calls.path, calls.shapes), list(collector.texts)
    by_step = ByStep(groups, calls.step, len(collector.steps), odd, period[groups.example])
    cheapest = np.full(len(groups), INT_MAX)
    np.minimum.at(cheapest, groups.of_row, calls.ns)
    count, ns = (by_step.typical(c) for c in (by_step.cells.sizes, by_step.cells.sum(calls.ns)))
    size = count * np.bincount(groups.of_row, calls.size) / groups.sizes
    lines, sources = defaultdict(list), sources_of(collector, calls, groups)
    for group in np.flatnonzero(by_step.period).tolist():
        row = groups.example[group]
        line = Line(
            texts[calls.path[row]],
            texts[calls.shapes[row]],
            round(float(count[group]), 6),
            int(by_step.most[group]),
            round(ns[group]),
            int(cheapest[group]),
            _rounded(size[group]),
            sources[group],
        )
        lines[int(calls.name[row])].append(line)
    return lines


def _sizes(calls: Calls, by_step: ByStep) -> list[list[float]]:
    first = by_step.step < MOST_SIZES
    sizes = np.zeros((len(by_step.seen), min(by_step.steps, MOST_SIZES)))
    of_cell = np.bincount(by_step.cells.of_row, calls.size)
    sizes[by_step.group[first], by_step.step[first]] = of_cell[first]
    varies = np.ptp(sizes, axis=1) > 0
    return [list(map(_rounded, row if varies[n] else row[:1])) for n, row in enumerate(sizes)]


def _types(collector: Collector, calls: Calls, odd: int) -> dict[int, set[str]]:
    kinds = Interner[frozenset[str]]()
    of_text = kinds.numbers(frozenset(collector.types.get(n, ())) for n in collector.texts.values())
    groups, known = Groups(calls.name, of_text[calls.shapes]), list(kinds)
    types = defaultdict[int, set[str]](set)
    for row in groups.example[ByStep(groups, calls.step, len(collector.steps), odd).period > 0]:
        types[int(calls.name[row])] |= known[of_text[calls.shapes[row]]]
    return types


def _waits(collector: Collector, odd: int) -> dict[int, int]:
    """A wait goes by the operator that the program called, such as `item`."""
    trace = collector.trace
    rows = calls_to(trace, Call.SYNC, Call.SYNCHRONOUS_COPY)
    if not len(rows):
        return {}
    top = tree.nearest(trace.host.parent, trace.is_top_operator)[rows]
    rows = collector.charged[np.where(top >= 0, top, rows)]
    rows = rows[lookup(collector.own, rows, False)]
    groups = Groups(collector.name[rows])
    fewest = ByStep(groups, collector.step[rows], len(collector.steps), odd).fewest
    return dict(zip(collector.name[rows[groups.example]].tolist(), fewest.tolist(), strict=True))
