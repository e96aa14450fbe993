"""What a journal says of the program's layers and lines, as frames."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from profkit.agent import journal
from profkit.enrich import source_files
from profkit.enrich.frames import FUNCTION, GRADIENT, LAYER, LINE, SAMPLE
from profkit.enrich.source_files import Call
from profkit.formats.journal.log import Log
from profkit.model import tree
from profkit.model.arrays import Interner, Ints, find, runs
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

_INSET_NS = 10  # so that the three frames of one call nest, on any clock and in any viewer


def frames(
    log: Log, names: Interner[str], calls: HostEvents, label: Ints, samples: HostEvents
) -> HostEvents:
    """`label` is the number of each call's."""
    labels = [one for one in log.facts["label"] if one[2] == journal.LAYER_KIND]
    parts = [(name + "\n\n").split("\n") for _, name, _ in labels]
    which, rename = find(np.array([one[0] for one in labels]), label), _renamer(log)
    texts = {
        LINE: [one[1] for one in parts],
        LAYER: [rename(one[0]) for one in parts],
        FUNCTION: [one[2] for one in parts],
    }
    samples.category[:] = names[SAMPLE]
    tables = [samples]
    for depth, (category, text) in enumerate(texts.items()):
        table = calls.take(np.arange(len(calls)))
        table.name, table.category[:] = names.numbers(text)[which], names[category]
        table.role[:] = Role.MODULE if category == LAYER else Role.NONE
        table.start += depth * _INSET_NS
        table.end = np.maximum(table.end - depth * _INSET_NS, table.start)
        tables.append(table.take(table.name != names[""]))
    return HostEvents.join(tables)


def sources(log: Log) -> dict[str, tuple[int, list[Call]]]:
    found: dict[str, tuple[int, list[Call]]] = {}
    for short, checksum, path in log.facts["source"]:
        calls = []
        with suppress(*source_files.UNREADABLE):
            source = source_files.read(path, int(checksum)) or b""
            calls = source_files.calls_in(source_files.parse(source))
        found[short.replace("\\", "/")] = checksum, calls
    return found


def _renamer(log: Log) -> Callable[[str], str]:
    """The recorder may learn only afterwards which model a layer belongs to."""
    better = {old: new for names in log.facts["layer_names"] for old, new in names.items()}

    def renamed(name: str) -> str:
        root = name.partition(" (")[0].partition(".")[0]
        return str(better.get(root, root)) + name[len(root) :]

    return renamed


def with_gradients(log: Log, trace: Trace) -> Trace:
    """Put a frame around each operator of the backward passes whose order the recorder noted."""
    if not log.facts["backward_order"]:
        return trace
    host, rename = trace.host, _renamer(log)
    names = Interner({name: number for number, name in enumerate(trace.names)})
    orders = {
        tuple(node for node, _ in order): names.numbers(rename(layer) for _, layer in order)
        for order in log.facts["backward_order"]
    }
    stage = tree.nearest(host.parent, host.is_a(Kind.STAGE) & (host.role == Role.BACKWARD))
    rows = np.flatnonzero(trace.is_top_operator & (stage >= 0))
    rows = rows[~trace.name_matches(host.name[rows], lambda name: "Accumulation" in name)]
    layer = np.full(len(rows), names[""])
    for one in runs(stage[rows]):
        nodes = tuple(name.removeprefix("Global_") for name in trace.text(host.name[rows[one]]))
        layer[one] = orders.get(nodes, names[""])
    marked = host.take(rows[layer != names[""]])
    marks = HostEvents.of(
        start=marked.start,
        end=marked.end,
        thread=marked.thread,
        name=layer[layer != names[""]],
        kind=Kind.FRAME,
        category=names[GRADIENT],
    )
    return replace(trace, frames=marks, names=list(names))
