"""Ask each cause, replay its remedy, and rank what would help."""

from collections.abc import Iterable
from importlib import import_module
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.causes import CAUSES, LEAST_SHARE, Suspect
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.typical import HABIT
from profkit.model.arrays import Ints
from profkit.model.table import Table
from profkit.model.units import time_text

_NEARLY_ALL = 0.8  # of the saving; with this much in one step, the mean misleads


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
        *([] if rows else [f"Nothing large: no known cause costs {LEAST_SHARE:.0%} of the step."]),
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
        savings = replay.savings(*suspect.remedy) if suspect.remedy else np.zeros(1, np.int64)
        saving = replay.mean_saving(savings, suspect.remedy)
        if not suspect.remedy or saving >= max(LEAST_SHARE * replay.step_ns, 1):
            share = 100 * saving / max(replay.step_ns, 1)
            evidence = suspect.evidence + _one_off(replay, savings)
            found.append(Finding(cause, saving, evidence, suspect.advice, None, share))
            remedies += suspect.remedy
    notes = []
    if np.count_nonzero([finding.saving_ns for finding in found]) > 1:
        notes.append(
            "Each saving is for that fix alone, and they do not add up. "
            f"All together would save {time_text(replay.saving_ns(*remedies))}."
        )
    return findings_table(found, notes)


def _one_off(replay: Replay, savings: Ints) -> str:
    if len(savings) < HABIT or savings.max() < _NEARLY_ALL * savings.sum():
        return ""
    step = replay.scope.times.steps.number[replay.steady][savings.argmax()]
    return f" Nearly all of the saving is in step {step}: record more steps to see if it recurs."
