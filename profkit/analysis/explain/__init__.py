"""Why the step is slow, and what a fix would save."""

from collections.abc import Sequence

import numpy as np

from profkit.analysis.explain import breakdown, snapshot
from profkit.analysis.explain.findings import (
    Finding,
    all_together,
    evidence,
    findings,
    findings_table,
)
from profkit.analysis.explain.limits import headline, limits
from profkit.analysis.explain.phases import other_phases, time_a_token
from profkit.analysis.explain.replay import Replay
from profkit.analysis.explain.what_if import parse, what_if
from profkit.errors import ProfkitError
from profkit.model.table import Report
from profkit.model.trace import Trace

__all__ = ["Finding", "explain", "findings_table"]


def replayed(trace: Trace) -> Replay:
    if not np.any(trace.host.duration) and not trace.work_ns.any():
        raise ProfkitError("the trace has no operators, ranges or device work to explain")
    return Replay(trace)


def explain(trace: Trace, what_ifs: Sequence[str] = ()) -> Report:
    """Every table, the findings first. The result holds nothing of the trace, and pickles."""
    if trace.is_snapshot:
        return snapshot.explain(trace, what_ifs)
    questions = [parse(text) for text in what_ifs]
    replay = replayed(trace)
    answers = what_if(replay, questions)
    found, others = findings(replay), other_phases(replay)
    notes = [*all_together(replay, found), *limits(replay)]
    table = findings_table([*found, *(one for other in others for one in findings(other))], notes)
    shares = (breakdown.breakdown, breakdown.idle, breakdown.operators, breakdown.critical_path)
    tables = [table, answers, *(share(replay) for share in shares), breakdown.steps(replay)]
    lines = headline(replay)
    lines[0] = " ".join(
        [lines[0], *(line for one in (replay, *others) for line in time_a_token(one))]
    )
    report = Report(tables, lines, trace.warnings)
    report.evidence, report.critical_path = evidence(replay, found), breakdown.path_taken(replay)
    return report
