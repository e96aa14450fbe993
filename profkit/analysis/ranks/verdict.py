"""Stragglers in words."""

from collections import defaultdict
from typing import NamedTuple

from profkit.analysis.ranks.activities import ALL_KERNELS, Activity
from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.analysis.ranks.differences import MOST, Difference, range_around
from profkit.analysis.ranks.straggler import Straggler
from profkit.analysis.ranks.untraced import AT_LINE, IN_CALL
from profkit.enrich.names import in_prose
from profkit.enrich.typical import HABIT
from profkit.model.ranks import listed
from profkit.model.units import counted, time_text

_ADVICE = {
    "untraced": "No event covers that time: look for logging, checkpoints, data loading, garbage "
    "collection or a sleep that only this rank has.",
    "more": "Give each rank the same work: even out batches and sequence lengths, or share out "
    "what only this rank does.",
    "kernel": "The work is the same, so check the device: its clocks, temperature and power limit, "
    "and whether another process shares it.",
    "either": "See whether this rank gets more work, which record_shapes=True shows, or its host "
    "is slower: cores shared with other ranks or loader workers, NUMA placement.",
    "host": "Check its host: cores shared with other ranks or loader workers, NUMA placement, "
    "and other processes.",
}
_TO_NAME_IT = " Under `profkit record`, or with with_stack=True, the Python code is named here."


class LateRank(NamedTuple):
    rank: int
    saving_ns: int
    evidence: str
    advice: str


def verdicts(job: AlignedRanks, found: list[Straggler], step_ns: float) -> list[LateRank]:
    """Ranks that are late for the same reason, as those of one host may be, share one."""
    alike: dict[Activity | None, list[Straggler]] = defaultdict(list)
    for one in found:
        alike[one.causes[0].activity if one.causes else None].append(one)
    result = []
    for one, *others in alike.values():
        sentences = [_waiting(job, one, step_ns), _doing(job, one)]
        if others:
            sentences.append(
                f"{listed([other.rank for other in others]).capitalize()} "
                f"{'are' if others[1:] else 'is'} late in the same way."
            )
        elif found[1:]:
            sentences.append("The step gains all of it only once the other late ranks keep up too.")
        if job.has_steps and one.steps < HABIT:
            sentences.append(
                "Waiting for a profiler that started later is not counted. "
                f"With only {counted(one.steps, 'step')}, this may be an accident."
            )
        result.append(LateRank(one.rank, one.saving_ns, " ".join(sentences), _advice(one)))
    return result


def _per(job: AlignedRanks) -> str:
    return " a step" if job.has_steps else ""


def _waiting(job: AlignedRanks, one: Straggler, step_ns: float) -> str:
    whole = "the step" if job.has_steps else "the recording"
    facts = [f"late in {one.late_steps:,} of {one.steps:,} steps"] if one.steps > 1 else []
    if 2 * one.last > one.collectives:
        facts.append(f"last into {one.last:,} of {counted(one.collectives, 'collective')}")
    others = "other rank waits" if len(job.ranks) == 2 else "other ranks wait"
    return (
        f"The {others} {time_text(one.late_ns)}{_per(job)} for rank {one.rank}, "
        f"{one.late_ns / step_ns:.0%} of {whole}."
    ) + (f" It was {' and '.join(facts)}." if facts else "")


def _doing(job: AlignedRanks, one: Straggler) -> str:
    if not one.causes:
        single = [d for d in one.differences if d.activity.kind not in ("range", ALL_KERNELS.kind)]
        most = f"; it spends {_words(single[0], _per(job))}" if single else ""
        return f"No one thing accounts for that{most}."
    text = ", and ".join(_words(cause, _per(job)) for cause in one.causes)
    first = one.causes[0]
    around = range_around(one.differences, MOST * first.excess_ns)
    if around and first.activity.kind in ("operator", "call"):
        text += f", inside {in_prose(around.activity.name)}"
    return f"Compared with its peers, it spends {text}."


def _words(one: Difference, per: str) -> str:
    kind, name, (own, peers) = one.activity.kind, one.activity.name, one.times
    amount = f"{time_text(one.excess_ns)} more{per}"
    if kind == "untraced":
        return f"{amount} on untraced time {name}"
    name = in_prose(name)
    what = {"kernel": f"the kernel {name}", "range": f"the range {name}"}.get(kind, name)
    if not one.peers.calls:
        how = "which they do not run"
    elif one.has_more_calls:
        how = f"{one.own.calls:,.4g} calls against {one.peers.calls:,.4g}"
    elif one.has_larger_inputs:
        how = f"on {one.own.elements / one.peers.elements:.1f} times the input"
    else:
        how = f"{time_text(own)} against {time_text(peers)}"
    return f"{amount} in {what} ({how})"


def _advice(one: Straggler) -> str:
    if not one.causes:
        return _ADVICE["host"]
    cause = one.causes[0]
    if cause.activity.kind == "untraced":
        is_named = AT_LINE in cause.activity.name or IN_CALL in cause.activity.name
        return _ADVICE["untraced"] + _TO_NAME_IT * (not is_named)
    if cause.has_more_calls or cause.has_larger_inputs or cause.activity.kind == "range":
        return _ADVICE["more"]
    if not cause.is_device_work:
        return _ADVICE["either"]
    return _ADVICE["more" if any(d.has_larger_inputs for d in one.differences) else "kernel"]
