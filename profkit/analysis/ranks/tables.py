"""The views of a job, and the default report that says which rank is late and why."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from profkit.analysis import summarize
from profkit.analysis.arrange import arrange
from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.collectives import collectives, matches
from profkit.analysis.ranks.digest import Digest, digest
from profkit.analysis.ranks.lateness import lateness
from profkit.analysis.ranks.straggler import Straggler, stragglers
from profkit.analysis.ranks.verdict import LateRank, verdicts
from profkit.analysis.views import VIEWS, Request
from profkit.enrich.typical import HABIT
from profkit.model import intervals
from profkit.model.arrays import MISSING, Array, Ints, Mask, sum_by
from profkit.model.groups import percent
from profkit.model.table import Report, Table, as_column, measured
from profkit.model.trace import Trace
from profkit.model.units import counted, time_text

Summary = tuple[Digest, list[Table]]

_HINT = "--view matches lists each collective. --view operators compares ranks."
# These keep the report to one screen.
_DIFFERENCES, _RANKS_SHOWN, _VERDICTS_SHOWN = 10, 16, 3
_DIFFERENCE_KEYS = ("rank", "kind", "name", "delta_ns", "own_ns", "peers_ns", "calls", "peer_calls")


def summary(trace: Trace, names: Sequence[str], request: Request) -> Summary:
    """One rank's part of a report. A view of single traces is cut to what can be shown of it."""
    tables = [summarize.view(trace, name, request) for name in names if name in VIEWS]
    return digest(trace), [arrange([t], request._replace(sort=None, top=None))[0] for t in tables]


class Analysis:
    def __init__(self, job: AlignedRanks) -> None:
        self.job, self.late = job, lateness(job)

    @cached_property
    def stragglers(self) -> list[Straggler]:
        return stragglers(self.job, self.late)

    @cached_property
    def verdicts(self) -> list[LateRank]:
        return verdicts(self.job, self.stragglers, self.late.step_ns)

    def headline(self) -> str:
        job = self.job
        if job.has_steps:
            steps = counted(
                self.late.excess.shape[1], f"{job.digests[0].phase or ''} step".lstrip()
            )
            # The table of ranks has means, and must not seem to contradict this line.
            median = time_text(self.late.step_ns)
            mean = time_text(np.mean([np.mean(one.end - one.start) for one in job.digests]))
            return f"{job}, {steps}: median {median}{f', mean {mean}' * (mean != median)}."
        return f"{job}. Steps were not recorded, so times are for the whole recording."

    def no_straggler(self) -> str:
        job = self.job
        if not job.matched.any():
            why = job.why_no_calls if not len(job.signature) else "No calls match across ranks."
            return f"The traces do not show which rank is late. {why}"
        if job.has_steps and self.late.excess.shape[1] < HABIT:
            return f"No straggler stands out, but it takes {HABIT} steps or more to tell."
        among = " among the ranks that have a trace" if job.missing else ""
        return f"No straggler{among}: none is later than chance or a busy host would explain."

    def ranks(self) -> Table:
        job, calls, count = self.job, self.job.calls, len(self.job.ranks)
        inside = (calls.step != MISSING) | (not job.has_steps)
        steps = np.array([len(one.start) if job.has_steps else 1 for one in job.digests])
        lengths = [
            d.end - d.start if job.has_steps else [d.end[-1] - d.start[0]] for d in job.digests
        ]
        has_calls = len(job.signature) > 0

        def covered(end: Ints, which: Mask) -> Ints:
            spans = intervals.of(calls.start, end, calls.rank).take(which & inside)
            each_step: Ints = intervals.total(spans, count) // steps
            return each_step

        def per_rank(values: Array) -> Ints:
            return sum_by(np.where(inside, calls.rank, -1), values, count)

        whole, matched = covered(calls.end, inside), covered(calls.end, job.matched)
        wait = covered(calls.start + job.wait, job.matched)
        late = np.array([self.late.typical(position) for position in range(count)])
        columns: dict[str, Array] = {
            "rank": np.array(job.ranks),
            "steps": np.array([len(one.step_numbers) for one in job.digests]),
            "step_ns": np.array([int(np.mean(one)) for one in lengths]),
            "compute_ns": np.array([one.compute_ns for one in job.digests]) // steps,
            "communication_ns": measured(whole, has_calls),
            "wait_ns": measured(wait, matched > 0),
            "transfer_ns": measured(matched - wait, matched > 0),
            "unmatched_ns": measured(whole - matched, has_calls),
            "exposed_ns": measured(per_rank(job.column("exposed")) // steps, has_calls),
            "calls": per_rank(inside),
            "last_pct": percent(per_rank(job.is_last), per_rank(job.needs_all)),
            "late_ns": measured(np.fmax(late, 0).astype(np.int64), (matched > 0) & ~np.isnan(late)),
        }
        shown = ["rank", "step_ns", "compute_ns", "wait_ns", "transfer_ns", "late_ns", "last_pct"]
        shown += ["unmatched_ns"] * bool((whole - matched).any())
        shown += ["exposed_ns", "communication_ns", "steps"]
        title = "Ranks, for each step" if job.has_steps else "Ranks"
        table = Table("ranks", title, columns, shown, limit=_RANKS_SHOWN)
        return table.sort("late_ns") if count > _RANKS_SHOWN else table

    def straggler(self) -> Table:
        named = {verdict.rank for verdict in self.verdicts}
        rows = [
            (
                one.rank,
                *d.activity,
                *map(round, (d.excess_ns, *d.times)),
                d.own.calls,
                d.peers.calls,
            )
            for one in self.stragglers
            if one.rank in named
            for d in one.main_differences[:_DIFFERENCES]
        ]
        return Table.of_rows(
            "straggler",
            "What late ranks do more than their peers" + ", for each step" * self.job.has_steps,
            _DIFFERENCE_KEYS,
            [dict(zip(_DIFFERENCE_KEYS, row, strict=True)) for row in rows],
            notes=[] if rows else [self.no_straggler()],
        )


def report(
    analysis: Analysis,
    own_tables: Mapping[int, list[Table]],
    names: Sequence[str],
    request: Request,
) -> Report:
    job = analysis.job
    makers: dict[str, Callable[[], Table]] = {
        "ranks": analysis.ranks,
        "collectives": lambda: collectives(job),
        "matches": lambda: matches(job),
        "straggler": analysis.straggler,
    }
    if names:
        tables = [makers[n]() if n in makers else by_rank(own_tables, n) for n in names]
        return Report(arrange(tables, request))
    ranks, calls, late = analysis.ranks(), collectives(job), analysis.straggler()
    calls.limit, late.limit, late.notes = 8, 5, []
    return Report(arrange([ranks, calls, late], request), headline(analysis), hint=_HINT)


def headline(analysis: Analysis) -> list[str]:
    verdict = [one.evidence for one in analysis.verdicts[:_VERDICTS_SHOWN]] or [
        analysis.no_straggler()
    ]
    return [analysis.headline(), *verdict]


def by_rank(own_tables: Mapping[int, list[Table]], name: str) -> Table:
    """The ranks' own tables of one view as one table, with a column for the rank."""
    parts = {r: t for r, tables in own_tables.items() for t in tables if t.name == name}
    model = max(parts.values(), key=len)
    parts = {rank: part for rank, part in parts.items() if len(part)} or parts
    columns: dict[str, Array] = {"rank": np.repeat(list(parts), list(map(len, parts.values())))}
    for key in model.columns:
        columns[key] = as_column([v for part in parts.values() for v in _values(part, key)])
    shown = ["rank", *(model.shown or model.columns)]
    notes = [note for note in model.notes if all(note in part.notes for part in parts.values())]
    table = Table(name, model.title, columns, shown, notes)
    if model.sorted_by:  # the ranks' remainder rows go last, where `--top` may hide them
        rests = [np.arange(len(part)) >= len(part) - part.remainders for part in parts.values()]
        columns["rest"] = np.concatenate(rests).astype(int)
        table = table.sort(model.sorted_by).sort("rest", descending=False)
        table.sorted_by = model.sorted_by
        del table.columns["rest"]
    return table


def _values(table: Table, key: str) -> list[object]:
    return table[key] if key in table.columns else [None] * len(table)
