"""Ask each cause, replay its remedy, and rank what would help."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain import causes
from profkit.analysis.explain.causes import CAUSES, LEAST_SHARE, Suspect
from profkit.analysis.explain.replay import Replay
from profkit.enrich.typical import HABIT
from profkit.model import intervals
from profkit.model.arrays import Ints
from profkit.model.table import Table
from profkit.model.timeline import NOWHERE, Evidence
from profkit.model.units import time_text

FIXED = "fixed"
"""`--what-if CAUSE=fixed` asks for the remedy of a finding."""
_NEARLY_ALL = 0.8  # of the saving; with this much in one step, the mean misleads


class Finding(NamedTuple):
    cause: str
    saving_ns: int  # per step
    evidence: str
    advice: str
    rank: int | None = None
    saving_pct: float | None = None
    least_saving_ns: int | None = None
    most_saving_ns: int | None = None
    what_if: str | None = None
    phase: str | None = None
    start_ns: int | None = None  # of the example, from the start of the trace
    end_ns: int | None = None
    event: str | None = None
    source: str | None = None


def findings_table(found: Iterable[Finding], notes: Iterable[str] = ()) -> Table:
    """The largest saving first, within each phase. The phases keep their order."""
    found = list(found)
    phases = list(dict.fromkeys(finding.phase for finding in found))
    found.sort(key=lambda finding: (phases.index(finding.phase), -finding.saving_ns))
    rows = [one._replace(advice=one.advice + _about_saving(one))._asdict() for one in found]
    shown = ["cause", "rank", "phase", "saving_ns", "saving_pct", "evidence", "advice"]
    table = Table.of_rows("findings", "Findings", Finding._fields, rows, shown=shown, limit=None)
    table.notes = [
        *([] if rows else [f"No known cause costs {LEAST_SHARE:.0%} of the step."]),
        *notes,
    ]
    return table


def _about_saving(finding: Finding) -> str:
    least, most = finding.least_saving_ns, finding.most_saving_ns
    text = ""
    if least is not None and most is not None and least < most:
        lead = "The saving is an upper bound: expect" if most == finding.saving_ns else "Expect"
        text = f" {lead} {time_text(least)} to {time_text(most)}."
    if finding.what_if:
        phase = f"--phase {finding.phase} " if finding.phase else ""
        text += f" To reproduce the saving: {phase}--what-if {finding.what_if}"
    return text


def findings(replay: Replay) -> list[Finding]:
    judged = (_judged(replay, cause, causes.suspect(replay, cause)) for cause in CAUSES)
    return [finding for finding in judged if finding]


def _judged(replay: Replay, cause: str, suspect: Suspect | None) -> Finding | None:
    if not suspect:
        return None
    finding = Finding(cause, 0, suspect.evidence, suspect.advice, saving_pct=0.0)
    finding = finding._replace(phase=replay.scope.times.phase)
    if example := suspect.example:
        start, end = (time - replay.trace.origin for time in (example.start, example.end))
        finding = finding._replace(
            start_ns=start, end_ns=end, event=example.event, source=example.source
        )
    if not suspect.remedy:
        return finding
    bar = max(LEAST_SHARE * replay.step_ns, 1)
    if replay.ceiling_ns(*suspect.remedy) < bar:
        return None
    savings = causes.savings(replay, suspect.remedy)
    if (saving := replay.mean_saving(savings, suspect.remedy)) < bar:
        return None
    least, most = (
        saving if remedy is None else causes.saving_ns(replay, remedy)
        for remedy in (suspect.least, suspect.most)
    )
    return finding._replace(
        saving_ns=saving,
        saving_pct=100 * saving / max(replay.step_ns, 1),
        evidence=suspect.evidence + _one_off(replay, savings),
        least_saving_ns=min(least, saving),
        most_saving_ns=max(most, saving),
        what_if=f"{cause}={FIXED}",
    )


def _one_off(replay: Replay, savings: Ints) -> str:
    if len(savings) < HABIT or savings.max() < _NEARLY_ALL * savings.sum():
        return ""
    step = replay.scope.times.steps.number[replay.steady][savings.argmax()]
    return f" Nearly all of the saving is in step {step}: record more steps to see if it recurs."


def _suspects(replay: Replay, found: list[Finding]) -> dict[str, Suspect]:
    return {f.cause: one for f in found if (one := causes.suspect(replay, f.cause))}


def all_together(replay: Replay, found: list[Finding]) -> list[str]:
    """A note, if there are several savings."""
    suspects = [one for one in _suspects(replay, found).values() if one.remedy]
    if len(suspects) < 2:
        return []
    remedy = tuple(change for one in suspects for change in one.remedy)
    saving = causes.saving_ns(replay, remedy)
    saving = max(saving, *(finding.saving_ns for finding in found))
    phase = replay.scope.times.phase
    return [
        "Each saving is for that fix alone, and they do not add up. "
        f"All together would save {time_text(saving)}{f' of a {phase} step' if phase else ''}."
    ]


def still_idle(replay: Replay, found: list[Finding]) -> list[str]:
    """A note, if the findings leave a device idle for most of the step."""
    idle = intervals.length(replay.idle) / replay.count
    explained = causes.without_profiler(replay)[1].mean() + sum(one.saving_ns for one in found)
    if not len(replay.work) or 2 * (idle - explained) <= replay.step_ns:
        return []
    return [
        f"The device is idle for {idle / replay.step_ns:.0%} of the step, and no known cause "
        "explains most of that. The idle table shows what it waited for."
    ]


def evidence(replay: Replay, found: list[Finding]) -> dict[str, Evidence]:
    """Where a timeline shows each finding: all that its remedy changes."""
    events, places = replay.work.events, {}
    on_device = intervals.of(events.start, events.end, events.stream)
    for cause, one in _suspects(replay, found).items():
        host = (spans for c in one.remedy for spans in (c.host, c.unblocked) if spans is not None)
        work = np.zeros(len(events), bool)
        for change in one.remedy:
            work |= False if change.work is None else change.work
        places[cause] = Evidence(intervals.union(NOWHERE, *host), on_device.take(work))
    return places
