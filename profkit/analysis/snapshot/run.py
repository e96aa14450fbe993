"""A snapshot reduced to what `diff` compares and a baseline holds."""

from collections import Counter, defaultdict

from profkit.analysis.blocks import at_peak
from profkit.analysis.memory import peak_levels
from profkit.analysis.snapshot.pool import allocations_after, last_failures, missed_peaks
from profkit.analysis.views import Request
from profkit.enrich.identity import without_private
from profkit.errors import ProfkitError
from profkit.model.pools import Held
from profkit.model.run import Peak, Run
from profkit.model.trace import Trace

SHORT_HISTORY = "short history"


def reduced(trace: Trace) -> Run:
    lines: dict[str, Counter[str]] = defaultdict(Counter)
    for row in at_peak(trace, Request()):
        name = " via ".join(filter(None, (row["name"], row["library"])))
        lines[row["place"]][without_private(name)] += max(row["held_bytes"], 0)
    failed = {
        place: one.request_bytes
        for place, one in last_failures(trace).items()
        if not allocations_after(trace, one)
    }
    if not (peaks := peak_levels(trace)):
        raise ProfkitError("cannot be judged: that part of the snapshot has no events")
    options = [option for option in ("history", "stacks") if trace.info.options.get(option)]
    return Run(
        producer=trace.info.producer,
        rank=None,
        world_size=None,
        devices=[],
        options=options + [SHORT_HISTORY] * bool(missed_peaks(trace)),
        marks="none",
        steps=1,
        skipped_steps=0,
        step_ns=0,
        idle_ns=None,
        lost_pct=0,
        peaks={place: Peak(peak, peak, peak) for place, peak in peaks.items()},
        work=[],
        own_work_only=True,
        held={place: Held(dict(lines[place]), failed.get(place)) for place in peaks},
    )
