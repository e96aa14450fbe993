"""Ask each cause, replay its remedy, and rank what would help."""

from collections.abc import Iterable
from importlib import import_module
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.causes import CAUSES, LEAST_SHARE, Suspect
from profkit.analysis.explain.replay import Change, Replay
from profkit.model.table import Table
from profkit.model.units import time_text


class Finding(NamedTuple):
    cause: str
    saving_ns: int  # per step
    evidence: str
    advice: str
    rank: int | None = None
    saving_pct: float | None = None


def findings_table(found: Iterable[Finding], notes: Iterable[str] = ()) -> Table:
    rows = [finding._asdict() for finding in sorted(found, key=lambda f: -f.saving_ns)]
    shown = ["cause", "rank", "saving_ns", "saving_pct", "evidence", "advice"]
    table = Table.of_rows("findings", "Findings", Finding._fields, rows, shown=shown, limit=None)
    table.notes = [
        *([] if rows else ["Nothing large: no known cause costs 2% of the step."]),
        *notes,
    ]
    return table


def findings(replay: Replay) -> Table:
    found: list[Finding] = []
    remedies: list[Change] = []
    for cause in CAUSES:
        suspect: Suspect | None = import_module(f"{__package__}.causes.{cause}").find(replay)
        if not suspect:
            continue
        saving = replay.saving_ns(*suspect.remedy) if suspect.remedy else 0
        if not suspect.remedy or saving >= max(LEAST_SHARE * replay.step_ns, 1):
            share = 100 * saving / max(replay.step_ns, 1)
            found.append(Finding(cause, saving, suspect.evidence, suspect.advice, None, share))
            remedies += suspect.remedy
    notes = []
    if np.count_nonzero([finding.saving_ns for finding in found]) > 1:
        notes.append(
            "Each saving is for that fix alone, and they do not add up. "
            f"All together would save {time_text(replay.saving_ns(*remedies))}."
        )
    return findings_table(found, notes)
