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
    still_idle,
)
from profkit.analysis.explain.limits import headline, limits
from profkit.analysis.explain.phases import other_phases, time_a_token
from profkit.analysis.explain.replay import Replay
from profkit.analysis.explain.what_if import parse, what_if
from profkit.errors import ProfkitError
from profkit.model.table import Report
from profkit.model.timeline import Evidence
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
    judged = [(one, findings(one)) for one in (replay, *other_phases(replay))]
    notes = [*all_together(*judged[0]), *still_idle(*judged[0]), *limits(replay)]
    clean = [str(one.scope.times.phase) for one, found in judged if not found]
    if 0 < len(clean) < len(judged):
        notes.insert(0, f"No known cause costs much in {' or '.join(clean)} steps.")
    table = findings_table((finding for _, found in judged for finding in found), notes)
    shares = (breakdown.breakdown, breakdown.idle, breakdown.operators, breakdown.critical_path)
    tables = [table, answers, *(share(replay) for share in shares), breakdown.steps(replay)]
    first, *rest = headline(replay)
    first = " ".join([first, *(line for one, _ in judged for line in time_a_token(one))])
    report = Report(tables, [first, *rest], trace.warnings)
    for one, found in judged:
        report.critical_path = report.critical_path.joined(breakdown.path_taken(one))
        for cause, places in evidence(one, found).items():
            report.evidence[cause] = places.joined(report.evidence.get(cause, Evidence()))
    return report
