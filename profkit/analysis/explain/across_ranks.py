"""Explain a job: its stragglers, and what the ranks' own findings are worth when all must wait."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain import breakdown, replayed
from profkit.analysis.explain.causes import LEAST_SHARE
from profkit.analysis.explain.causes.exposed_communication import ASK_ALL_RANKS
from profkit.analysis.explain.causes.pipeline_bubble import HALVED
from profkit.analysis.explain.findings import FIXED, Finding, findings, findings_table
from profkit.analysis.explain.limits import limits
from profkit.analysis.explain.what_if import ALL_TOGETHER, changes_for, parse, what_if
from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.differences import total
from profkit.analysis.ranks.digest import Digest, digest
from profkit.analysis.ranks.tables import Analysis, by_rank
from profkit.errors import ProfkitError
from profkit.model.arrays import MISSING, sum_by
from profkit.model.notices import INCOMPLETE
from profkit.model.ranks import listed
from profkit.model.table import Report, Table
from profkit.model.trace import Trace

_OF_THE_JOB = ("findings", "what_if", "ranks")  # any other view has each rank's own rows


class Explained(NamedTuple):
    """One rank, as if the others always kept up."""

    digest: Digest
    step_ns: int
    findings: list[Finding]
    notes: list[str]
    savings: dict[str, int]  # for each question that matches something here
    tables: list[Table]
    is_whole: bool


def of_rank(trace: Trace, what_ifs: Sequence[str], views: Sequence[str]) -> Explained:
    replay, questions = replayed(trace), []
    for question in map(parse, what_ifs):
        with suppress(ProfkitError):  # another stage of a pipeline may have it
            changes_for(replay, question)
            questions.append(question)
    savings = {row["change"]: row["saving_ns"] for row in what_if(replay, questions)}
    if len(questions) == 1:
        savings[ALL_TOGETHER] = savings[questions[0].text]
    found = findings(replay)
    tables = [getattr(breakdown, view)(replay) for view in views if view not in _OF_THE_JOB]
    is_whole = not any(notice.code in INCOMPLETE for notice in trace.warnings)
    return Explained(
        digest(trace), replay.step_ns, found, limits(replay), savings, tables, is_whole
    )


def explain(
    job: AlignedRanks, ranks: Mapping[int, Explained], what_ifs: Sequence[str], views: Sequence[str]
) -> Report:
    analysis = Analysis(job)
    fit = _fit(job, ranks)
    step_ns = max(round(median(one.step_ns for one in fit.values())), 1)
    spare = dict(zip(job.ranks, analysis.late.slack_ns.tolist(), strict=True))
    least = min(spare[rank] for rank in fit)
    slack = {rank: spare[rank] - least for rank in fit}
    exposed = _exposed(job)
    found = _findings(analysis, fit, slack, step_ns, exposed)
    tables = {
        "findings": findings_table(found, _notes(analysis, fit, found)),
        "what_if": _what_if(fit, what_ifs, slack, step_ns, found, exposed),
        "ranks": analysis.ranks(),
    }
    own = {rank: one.tables for rank, one in ranks.items()}
    chosen = [tables[view] if view in tables else by_rank(own, view) for view in views or tables]
    return Report(chosen, [analysis.headline()])


def _fit(job: AlignedRanks, ranks: Mapping[int, Explained]) -> Mapping[int, Explained]:
    """The ranks whose own findings count. In a trace that is cut short, waits look like work."""
    if not job.has_steps:  # the job's figures are then for the whole recording
        ranks = {rank: _for_all_steps(one) for rank, one in ranks.items()}
    return {rank: one for rank, one in ranks.items() if one.is_whole} or ranks


def _for_all_steps(one: Explained) -> Explained:
    steps = max(len(one.digest.step_numbers), 1)
    return one._replace(
        step_ns=one.step_ns * steps,
        findings=[_with_saving(f, f.saving_ns * steps) for f in one.findings],
        savings={text: saving * steps for text, saving in one.savings.items()},
    )


def _with_saving(finding: Finding, saving: int) -> Finding:
    """Its range keeps its proportions."""
    scale = saving / max(finding.saving_ns, 1)
    least, most = (
        n and round(n * scale) for n in (finding.least_saving_ns, finding.most_saving_ns)
    )
    return finding._replace(saving_ns=saving, least_saving_ns=least, most_saving_ns=most)


class Exposed(NamedTuple):
    """The time of a step in which a rank communicates and computes nothing."""

    transfer_ns: int  # on the rank that has the most
    wait_ns: int  # for other ranks, on the one that has the least


def _exposed(job: AlignedRanks) -> Exposed:
    calls, exposed = job.calls, job.column("exposed")
    rank = np.where((calls.step != MISSING) | (not job.has_steps), calls.rank, -1)
    steps = np.array([len(one.start) if job.has_steps else 1 for one in job.digests])
    transfer = np.minimum(exposed, calls.end - calls.start - job.wait)
    moving, waiting = (
        sum_by(rank, ns, len(steps)) // steps for ns in (transfer, exposed - transfer)
    )
    return Exposed(int(moving.max()), int(waiting.min()))


def _saving(own: Mapping[int, int], slack: Mapping[int, float]) -> int:
    """The job saves only what its slowest rank does. A rank that waited has that time to spare."""
    return round(min(own.get(rank, 0) + spare for rank, spare in slack.items()))


def _findings(
    analysis: Analysis,
    ranks: Mapping[int, Explained],
    slack: Mapping[int, float],
    step_ns: int,
    exposed: Exposed,
) -> list[Finding]:
    found = [
        Finding("straggler", one.saving_ns, one.evidence, one.advice, one.rank)
        for one in analysis.verdicts
    ]
    found[:1] = [one._replace(what_if=f"straggler={FIXED}") for one in found[:1]]
    by_cause: dict[str, dict[int, Finding]] = defaultdict(dict)
    for rank, one in ranks.items():
        for finding in one.findings:
            by_cause[finding.cause][rank] = finding
    for cause, having in by_cause.items():
        if cause == "host_work" and not (having := _without_lateness(having, analysis)):
            continue
        saving = _saving({rank: one.saving_ns for rank, one in having.items()}, slack)
        rank = min(having, key=slack.__getitem__)
        finding = _with_saving(having[rank], saving * (having[rank].saving_ns > 0))
        if cause == "exposed_communication":
            finding = _with_saving(finding, min(saving, exposed.transfer_ns))
        if cause == "pipeline_bubble" and analysis.job.matched.any():
            saving = round(HALVED * exposed.wait_ns)
            finding = finding._replace(saving_ns=saving, most_saving_ns=exposed.wait_ns)
        if finding.saving_ns >= LEAST_SHARE * step_ns or not having[rank].saving_ns:
            evidence = _where(list(having), len(analysis.job.ranks), rank) + finding.evidence
            only = None if having.keys() - {rank} else rank
            found.append(finding._replace(evidence=evidence.replace(ASK_ALL_RANKS, ""), rank=only))
    phase = analysis.job.digests[0].phase
    return [f._replace(saving_pct=100 * f.saving_ns / step_ns, phase=phase) for f in found]


def _notes(analysis: Analysis, ranks: Mapping[int, Explained], found: list[Finding]) -> list[str]:
    notes = [] if analysis.verdicts else [analysis.no_straggler()]
    if len(found) > 1:
        notes.append("Each saving is the job's, for that fix alone on every rank that needs it.")
    first, *others = (one.notes for one in ranks.values())
    return notes + [note for note in first if all(note in own for own in others)]


def _without_lateness(having: dict[int, Finding], analysis: Analysis) -> dict[int, Finding]:
    """A straggler's finding already has the time outside operators that makes it late."""
    late = {one.rank: one.causes for one in analysis.stragglers if one.causes}
    if having.keys() <= late.keys():
        return {}
    rest = {}
    for rank, finding in having.items():
        told = [one for one in late.get(rank, ()) if one.activity.kind in ("untraced", "range")]
        if (saving := finding.saving_ns - round(total(told))) > 0:
            rest[rank] = _with_saving(finding, saving)
    return rest


def _where(having: list[int], count: int, example: int) -> str:
    if len(having) == 1:
        return f"On rank {example}: "
    return f"On {'every rank' if len(having) == count else listed(having)}, as on rank {example}: "


def _what_if(
    ranks: Mapping[int, Explained],
    what_ifs: Sequence[str],
    slack: Mapping[int, float],
    step_ns: int,
    found: list[Finding],
    exposed: Exposed,
) -> Table:
    rows: list[tuple[str, int, int, int, float]] = []
    of_findings = {finding.cause: finding.saving_ns for finding in reversed(found)}
    waiting = 0
    for text in [*what_ifs, *[ALL_TOGETHER] * (len(what_ifs) > 1)]:
        own = {rank: one.savings[text] for rank, one in ranks.items() if text in one.savings}
        saving, question = _saving(own, slack), None if text == ALL_TOGETHER else parse(text)
        if question and question.factor is None and question.name in of_findings:
            saving = of_findings[question.name]
        elif not own:
            raise ProfkitError(f"--what-if {text!r} matches nothing on any rank")
        elif question and question.name.lower() in ("communication", "exposed_communication"):
            # However fast the network, a rank still waits for the others to compute.
            gain = round(exposed.transfer_ns * (1 - (question.factor or 0)))
            waiting = max(waiting, saving - gain)
            saving = min(saving, gain, key=abs)
        elif not question:
            saving = max(saving - waiting, min(saving, *(row[3] for row in rows)))
        rows.append((text, len(own) or 1, step_ns - saving, saving, 100 * saving / step_ns))
    keys = ("change", "ranks", "step_ns", "saving_ns", "saving_pct")
    return Table.of_rows(
        "what_if", "What if", keys, [dict(zip(keys, row, strict=True)) for row in rows], limit=None
    )
