"""Collectives matched across ranks: waiting apart from transfer, and bandwidth."""

import numpy as np

from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.calls import POINT_TO_POINT
from profkit.model.arrays import MISSING, Array, Floats, Interner, Ints, objects, sort_order
from profkit.model.groups import Groups, percent, ratio
from profkit.model.table import Table, measured

# As nccl-tests define them: the size is that of the whole array, and the bus carries this many
# times (n - 1) / n of it. For the other operations it carries the size itself.
_GATHERS = ("all_gather", "gather")
_PASSES = {"all_reduce": 2} | dict.fromkeys(
    (*_GATHERS, "reduce_scatter", "scatter", "all_to_all"), 1
)
_CARRIES_ALL = ("broadcast", "reduce", *POINT_TO_POINT)


class _Each:
    """One value for each collective."""

    def __init__(self, job: AlignedRanks) -> None:
        groups, calls = job.collectives, job.calls
        self.present, self.example = groups.sizes, groups.example
        self.matched = self.present > 1
        signature = job.signature[self.example]
        names = [
            "send_recv" if one.operation in POINT_TO_POINT else one.operation
            for one in job.signatures
        ]
        kinds = Interner[tuple[str, str | None]]()
        self.kind = kinds.numbers(zip(names, (s.group for s in job.signatures), strict=True))
        self.kind = self.kind[signature]
        self.name, self.group = (objects(k[n] for k in kinds)[self.kind] for n in (0, 1))
        stated = np.array([one.group_size or 0 for one in job.signatures], np.int64)[signature]
        self.ranks = np.where(stated > 0, stated, _unstated_size(job, self.present))
        self.ranks[calls.direction[self.example] > 0] = 2

        def by_name(values: dict[str, int]) -> Ints:
            known: Ints = np.array([values.get(name, 0) for name in names], np.int64)[signature]
            return known

        own = np.maximum(groups.max(job.column("size")), 0).astype(float)
        size = own * np.where(by_name(dict.fromkeys(_GATHERS, 1)), self.ranks, 1)
        self.size = np.where(size < 2**62, size, 0).astype(np.int64)
        passes = by_name(_PASSES) * ratio(self.ranks - 1, self.ranks)
        self.on_bus: Floats = np.where(by_name(dict.fromkeys(_CARRIES_ALL, 1)), 1, passes) * size
        self.time = groups.sum(calls.end - calls.start) // self.present
        self.transfer = -groups.max(calls.start - calls.end)
        self.longest_wait = groups.max(job.wait)
        self.last = groups.max(np.where(job.is_last, np.array(job.ranks)[calls.rank], MISSING))


def _unstated_size(job: AlignedRanks, present: Ints) -> Ints:
    """All ranks, where the job has one group, or does not say and all that are here took part."""
    counts = {one.group_count for one in job.digests}
    is_everyone = counts == {1} or (counts == {None} and present == len(job.ranks))
    return np.where(is_everyone, job.world_size or len(job.ranks), 0 * present)


def collectives(job: AlignedRanks) -> Table:
    each = _Each(job)
    rows = Groups(each.kind, each.ranks, each.size)
    matched, example = rows.sum(each.matched), rows.example
    transfer = rows.sum(each.transfer, each.matched)
    wait = rows.sum(each.time - each.transfer)
    last_rank, last_times = _most_often(rows, each.last)
    mean_transfer = ratio(transfer, matched)
    columns: dict[str, Array] = {
        "name": each.name[example],
        "group": each.group[example],
        "ranks": measured(each.ranks, each.ranks > 0)[example],
        "size_bytes": measured(each.size, each.size > 0)[example],
        "calls": rows.sizes,
        "matched": matched,
        "total_ns": rows.sum(each.time),
        "wait_ns": measured(wait, matched > 0),
        "transfer_ns": measured(transfer, matched > 0),
        "unmatched_ns": rows.sum(each.time, ~each.matched),
        "max_wait_ns": measured(rows.max(each.longest_wait), matched > 0),
        "algorithm_gbps": _rate(each.size[example], mean_transfer),
        "bus_gbps": _rate(each.on_bus[example], mean_transfer),
        "last_rank": last_rank,
        "last_pct": percent(last_times, matched),
    }
    shown = ["name", "size_bytes", "calls", "wait_ns", "transfer_ns", "bus_gbps", "last_rank"]
    shown += ["total_ns"] * bool(not each.matched.all())
    shown += ["ranks", "group", "last_pct", "max_wait_ns"]
    return Table("collectives", "Collectives", columns, shown, _notes(job, each)).sort("total_ns")


def matches(job: AlignedRanks) -> Table:
    each, calls = _Each(job), job.calls
    start = -job.collectives.max(-calls.start)
    columns: dict[str, Array] = {
        "step": calls.step[each.example],
        "name": each.name,
        "group": each.group,
        "start_ns": start - job.origin,
        "ranks": measured(each.ranks, each.ranks > 0),
        "ranks_seen": each.present,
        "size_bytes": measured(each.size, each.size > 0),
        "wait_ns": measured(each.time - each.transfer, each.matched),
        "max_wait_ns": measured(each.longest_wait, each.matched),
        "transfer_ns": measured(each.transfer, each.matched),
        "bus_gbps": _rate(each.on_bus, each.transfer * each.matched),
        "last_rank": each.last,
    }
    shown = ["step", "name", "start_ns", "wait_ns", "transfer_ns", "last_rank", "size_bytes"]
    shown += ["bus_gbps", "ranks_seen", "max_wait_ns", "group"]
    table = Table("matches", "Each collective", columns, shown, _notes(job, each))
    return table.sort("start_ns", descending=False)


def _rate(size: Array, nanos: Array) -> Floats:
    return ratio(np.where(size > 0, size, np.nan), nanos)


def _most_often(rows: Groups, rank: Ints) -> tuple[Ints, Ints]:
    """For each row, the commonest of the known ranks and how often it stands."""
    known = np.flatnonzero(rank != MISSING)
    pairs = Groups(rows.of_row[known], rank[known])
    example = known[pairs.example]
    order = sort_order(pairs.sizes, -rank[example])  # the last to be assigned stays
    commonest, times = np.full((2, len(rows)), MISSING)
    commonest[rows.of_row[example[order]]] = rank[example[order]]
    times[rows.of_row[example[order]]] = pairs.sizes[order]
    return commonest, times


def _notes(job: AlignedRanks, each: _Each) -> list[str]:
    if not len(each.kind):
        return [job.why_no_calls]
    if len(job.ranks) == 1:
        return ["Waiting can be told from transfer only with the traces of other ranks."]
    notes = []
    if alone := int((~each.matched).sum()):
        notes.append(f"{alone:,} of {len(job.signature):,} calls have no match on another rank.")
    if job.missing:
        notes.append("Time spent waiting for a rank that has no trace counts as transfer.")
    if ((each.ranks == 0) & each.matched).any():
        notes.append(
            "The traces do not say in which process group a call ran, so groups are told apart by "
            "when their calls end, and bus bandwidth is unknown."
        )
    elif not each.size.any():
        notes.append("Bandwidth needs sizes, which PyTorch records with record_shapes=True.")
    return notes
