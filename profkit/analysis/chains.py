"""Runs of memory-bound kernels, and what one kernel in place of each run would save."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.keys import NO_SHAPES, Key
from profkit.analysis.views import Request
from profkit.enrich.code import code_of
from profkit.enrich.derived import derived
from profkit.enrich.fusion import chains_of
from profkit.enrich.roofline import SHORTEST_KERNEL_NS
from profkit.enrich.work import work_of
from profkit.model import tree
from profkit.model.arrays import MISSING, Interner, Ints, lookup, objects, run_starts
from profkit.model.groups import Groups, percent
from profkit.model.kinds import Kind, Role
from profkit.model.table import Table
from profkit.model.trace import Trace

_OPERATORS_NAMED = 4


class Times(NamedTuple):
    """One value for each chain."""

    now_ns: Ints
    fused_ns: Ints  # if one kernel moved only the chain's input and output
    longest_ns: Ints  # of its calls


@derived
def times_of(trace: Trace) -> Times:
    (members, chain), left, _ = chains_of(trace)
    chains, time = Groups(chain), work_of(trace).calls.time_ns[members]
    now, longest = chains.sum(time), chains.max(time)
    fused = np.where(np.isnan(left), longest, now * np.nan_to_num(left)).astype(np.int64)
    return Times(now, np.maximum(fused, np.minimum(longest, SHORTEST_KERNEL_NS)), longest)


def operators_in(trace: Trace, calls: Ints) -> str:
    """Such as `pow, mean, add, rsqrt, ...`."""
    names = trace.text(work_of(trace).calls.name[calls[: _OPERATORS_NAMED + 1]]).tolist()
    names[_OPERATORS_NAMED:] = ["..."] * (len(calls) > _OPERATORS_NAMED)
    return ", ".join(name.removeprefix("aten::") for name in names)


@derived
def names_of(trace: Trace) -> Key:
    """For each chain: the class of its layer, else its range, else its operators."""
    host, code, calls = trace.host, code_of(trace), work_of(trace).calls
    (members, chain), _, optimizer = chains_of(trace)
    first = np.flatnonzero(run_starts(chain))
    rows, sizes = calls.host[members[first]], np.bincount(chain)
    is_range = host.is_a(Kind.RANGE) & (host.role != Role.OPTIMIZATION)
    ranges = tree.nearest(host.parent, is_range)[rows]
    around = lookup(host.name, np.where(optimizer >= 0, optimizer, ranges), -1)
    leading = (
        np.where(n < sizes, calls.name[members[np.minimum(first + n, len(chain) - 1)]], -1)
        for n in range(_OPERATORS_NAMED + 1)
    )
    alike, names = Groups(code.layer[rows], around, *leading), Interner[str]()

    def name(one: int) -> str:
        if (layer := code.layer[rows[one]]) >= 0 and optimizer[one] < 0:
            return str(code.layers[layer].kind or code.layers[layer].name)
        if around[one] >= 0:
            return trace.names[int(around[one])]
        return operators_in(trace, members[first[one] : first[one] + sizes[one]])

    return Key(names.numbers(map(name, alike.example.tolist()))[alike.of_row], objects(names))


def chains(trace: Trace, request: Request) -> Table:
    calls, ((members, chain), left, _) = work_of(trace).calls, chains_of(trace)
    times, names, on_device = times_of(trace), names_of(trace), trace.has_device_work
    rows, each = Groups(names.number), Groups(chain)
    time, saving = rows.sum(times.now_ns), rows.sum(times.now_ns - times.fused_ns)
    kernels, nothing = rows.sum(each.sum(calls.kernels[members])), np.full(len(rows), MISSING)
    longest = np.lexsort((times.now_ns, rows.of_row))[np.cumsum(rows.sizes) - 1]
    first = np.cumsum(each.sizes) - each.sizes
    examples = [members[first[one] : first[one] + each.sizes[one]] for one in longest.tolist()]
    columns = {
        "name": names.shown(rows.example),
        "chains": rows.sizes,
        "kernels": kernels if on_device else nothing,
        "device_ns": time if on_device else nothing,
        "cpu_ns": nothing if on_device else time,
        "device_saving_ns": saving if on_device else nothing,
        "cpu_saving_ns": nothing if on_device else saving,
        "saving_pct": percent(saving, work_of(trace).total_ns),
        "launches_saved": kernels - rows.sizes if on_device else nothing,
        "operators": objects(operators_in(trace, one) for one in examples),
        "source": objects(code_of(trace).place(calls.host[one]) for one in examples),
    }
    shown = ["name", "device_saving_ns", "cpu_saving_ns", "device_ns", "cpu_ns", "chains"]
    shown += ["launches_saved", "saving_pct", "operators", "source"]
    notes = ["No two memory-bound operators follow each other in one layer or range."]
    if len(rows):
        notes = ["A saving is the most that fusing could give. `profkit explain` estimates it."]
        notes += [NO_SHAPES] * bool(np.isnan(left).all())
    table = Table("chains", "Chains of memory-bound operators", columns, shown, notes)
    return table.ranked("device_saving_ns" if on_device else "cpu_saving_ns")
