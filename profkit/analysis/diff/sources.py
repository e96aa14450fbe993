"""The layer and line of a change. They are only shown, so a line that moved is no change."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from profkit.analysis.diff.calls import Calls, Collector
from profkit.analysis.diff.match import Pair, Side
from profkit.enrich.code import code_of
from profkit.enrich.identity import ANY, clean
from profkit.enrich.lines import lines_of
from profkit.model.arrays import lookup, sort_order
from profkit.model.groups import Groups
from profkit.model.run import Source

_MOST_KEPT = 8  # for one group of calls; repeated blocks would make a baseline long
_MOST_NAMED = 3
_NUMBER = re.compile(r"\d+")


def sources_of(collector: Collector, calls: Calls, groups: Groups) -> dict[int, list[Source]]:
    """For each group, the dearest first."""
    code, found = code_of(collector.trace), defaultdict[int, list[Source]](list)
    if not code.layers and not code.lines:
        return found
    layer, line = (lookup(column, calls.host, -1) for column in (code.layer, code.line))
    rows = np.flatnonzero((layer >= 0) | (line >= 0))
    layers = [*(_plain(one.name) for one in code.layers), ""]
    lines = [*map(_plain, code.line_labels), ""]
    places = Groups(groups.of_row[rows], layer[rows] + 1, line[rows] + 1)
    group, share = groups.of_row[rows[places.example]], places.sizes / len(collector.steps)
    for place in sort_order(group, -places.sum(calls.ns[rows])).tolist():
        row = rows[places.example[place]]
        found[int(group[place])].append(Source(layers[layer[row]], lines[line[row]], share[place]))
    return defaultdict(list, {number: _few(sources) for number, sources in found.items()})


def untraced_sources(collector: Collector) -> list[Source]:
    """The lines that ran outside every event, each with its share of that one call."""
    gaps, labels = collector.gaps, code_of(collector.trace).line_labels
    on_main = gaps._replace(group=np.full(len(gaps.start), collector.main))
    times = lines_of(collector.trace.whole).time_in(on_main)
    shares = (times / max((gaps.end - gaps.start).sum(), 1)).round(2)
    largest = np.argsort(-shares, kind="stable")[:_MOST_KEPT].tolist()
    return [Source("", _plain(labels[n]), float(shares[n])) for n in largest if shares[n]]


def untraced_line(pair: Pair, ns: float) -> str:
    """The line that has most of a change in the untraced time, if one has."""

    def times(side: Side) -> dict[str, float]:
        found = defaultdict[str, float](float)
        for work in side.present:
            for one in work.sources:
                found[one.line] += one.calls * work.ns / len(side.present)
        return found

    slow, quick = (pair.new, pair.base) if ns > 0 else (pair.base, pair.new)
    after, before = times(slow), times(quick)
    # A line that the quick side lacks may have moved there, or have had no sample.
    unmatched = quick.ns - sum(time for line, time in before.items() if line in after)
    gains = {line: time - before.get(line, unmatched) for line, time in after.items()}
    line = max(gains, key=gains.__getitem__, default="")
    return line if 2 * gains.get(line, 0) > abs(ns) else ""


def _plain(text: str) -> str:
    return " ".join(clean(text).split())


def _few(sources: list[Source]) -> list[Source]:
    calls = defaultdict[tuple[str, str], float](float)
    for one in sources:
        layer = _NUMBER.sub(ANY, one.layer) if len(sources) > _MOST_KEPT else one.layer
        calls[layer, one.line] += one.calls
    return [Source(*key, round(float(n), 2)) for key, n in calls.items()][:_MOST_KEPT]


def _common(layers: list[str]) -> str:
    """`blocks.*.mlp.0` for `blocks.0.mlp.0` and `blocks.1.mlp.0`."""
    parts = zip(*(layer.split(".") for layer in layers), strict=True)
    name = ".".join(p[0] if len(set(p)) == 1 else _NUMBER.sub(ANY, p[0]) for p in parts)
    return ", ".join(sorted(layers)) if name == ANY else name  # A Sequential's have only numbers.


def gained(these: Sequence[Source], others: Sequence[Source]) -> tuple[str, str]:
    """The layer and line of the calls that `these` have and `others` lack.

    If lines moved, more than one may fit.
    """
    layers, lines = Counter[str](), Counter[tuple[str, str]]()
    for sign, sources in ((1, these), (-1, others)):
        for one in sources:
            layers[one.layer] += sign * round(100 * one.calls)
            lines[one.layer, one.line] += sign * round(100 * one.calls)
    if not these:
        return "", ""
    layer = max((one.layer for one in these), key=layers.__getitem__)
    most, pattern = layers[layer], _NUMBER.sub(ANY, layer)
    alike = [n for n in layers if 2 * layers[n] > most > 0 and _NUMBER.sub(ANY, n) == pattern]
    name = _common(alike or [layer])
    gains = {one.line: lines[layer, one.line] for one in these if one.layer == layer and one.line}
    if not others:
        return name, next(iter(gains), "")
    # Lines are sampled, so a few calls may have been taken for those of a neighbour.
    likely = [line for line, gain in gains.items() if 2 * gain > max(gains.values())]
    return name, " or ".join((likely or list(gains)[:1])[:_MOST_NAMED])
