"""Transfers between ranks that no computation hides. Waiting for another rank is no transfer."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.cores import most_overlap_ns, why_no_overlap
from profkit.analysis.explain.examples import (
    Example,
    heaviest,
    host_example,
    number,
    time_a_step,
    work_example,
)
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Remedy, Replay, kept
from profkit.analysis.ranks.calls import POINT_TO_POINT, calls_of
from profkit.enrich.stages import stages_of
from profkit.enrich.vocabulary import SENDS_OR_RECEIVES
from profkit.model import intervals
from profkit.model.arrays import Array, Floats, Ints, Mask, append, lookup, objects
from profkit.model.arrays import find as find_first
from profkit.model.kinds import Kind, Role

ASK_ALL_RANKS = (
    " Some of that may be waiting for a late rank: to tell, explain the folder with the traces of "
    "all ranks."
)
# No network between GPUs is slower than this, so the rest of a longer kernel is waiting.
_MOST_LATENCY_NS, _LEAST_GBPS = 500_000, 0.1
_FEW_BUCKETS = 3
_NEEDS_A_CORE = " On a CPU, overlapping only helps if a core is free for the transfer."


class Transfers(NamedTuple):
    """The collectives of the device, or else those of the host."""

    rows: Ints  # into Replay.work, or else into the host's events
    on_device: bool
    duration: Ints
    is_counted: Mask
    operation: Array
    size: Ints  # in bytes, or -1
    is_between_stages: Mask

    def example(self, replay: Replay, which: Mask) -> Example:
        if not self.on_device:
            return host_example(replay, self.rows[which])
        return work_example(replay, np.isin(np.arange(len(replay.work)), self.rows[which]))

    def shortened(self, replay: Replay, which: Mask, share: Floats) -> Remedy:
        """These keep a share of their time."""
        if not self.on_device:
            start, end, thread = replay.host_spans(self.rows[which])
            start = start + (share * self.duration)[which].astype(np.int64)
            return (Change(host=intervals.of(start, end, thread)),)
        left = np.ones(len(replay.work))
        left[self.rows[which]] = share[which]
        return (Change(1, work=left < 1, left=left),)


@kept
def transfers(replay: Replay) -> Transfers:
    trace, work, host = replay.trace, replay.work, replay.trace.host
    if on_device := bool(work.is_collective.any()):
        rows = np.flatnonzero(work.is_collective)
        events, is_counted = trace.device.take(work.rows[rows]), replay.counted_work[rows]
        start, duration = events.start, events.duration
    else:
        # Where kernels carry the data, the host's part is only their launch.
        rows = np.flatnonzero(host.is_a(Kind.COMMUNICATION))
        rows = rows[trace.device_total_ns[rows] == 0] if len(rows) else rows
        start, duration = host.start[rows], host.duration[rows]
        is_counted = replay.in_steps(start)
    if not len(rows):
        return Transfers(rows, on_device, duration, is_counted, objects([]), rows, is_counted)
    calls = calls_of(trace, replay.scope.times.steps)
    call = find_first(calls.start, start - trace.origin)
    signature = lookup(calls.signature, call, -1)
    operation = objects([*(one.operation for one in calls.signatures), ""])[signature]
    # An all-to-all runs the same kernel as a send, so the host must have asked for one.
    is_between = np.array([name in POINT_TO_POINT for name in operation], bool)
    is_between &= trace.name_matches(host.name, SENDS_OR_RECEIVES.match).any()
    size = lookup(calls.size, call, -1)
    return Transfers(rows, on_device, duration, is_counted, operation, size, is_between)


def find(replay: Replay) -> Suspect | None:
    every = transfers(replay)
    if not (seen := every.is_counted & ~every.is_between_stages).any():
        return None
    moving = every.duration
    if every.on_device:
        longest = _MOST_LATENCY_NS + np.minimum(every.size / _LEAST_GBPS, moving).astype(np.int64)
        moving = np.where(every.size > 0, np.minimum(moving, longest), moving)
    example, taken = every.example(replay, seen), moving[seen]
    if not every.on_device:  # Gloo runs several at once.
        host, rows = replay.trace.host, every.rows[seen]
        taken = np.array([intervals.length(intervals.of(host.start[rows], host.end[rows]))])
    competing: Remedy = ()
    advice = _advice(replay, every, seen) + _NEEDS_A_CORE * (not every.on_device)
    if not every.on_device and (reason := why_no_overlap(replay, taken.sum() // replay.count)):
        advice = program_of(replay.trace).advice(
            f"{reason}, and a transfer needs one, so overlapping it would save little. Send less, "
            "or less often.",
            torch="To accumulate gradients, use no_sync()." * program_of(replay.trace).trains,
        )
        # What ran beside the transfer had to share its core, and may get faster without it.
        start, end, thread = replay.host_spans(every.rows)
        beside = intervals.of(start, end, np.full_like(thread, replay.scope.main))
        competing = (Change(0.5, beside),)
    elif not every.on_device:
        hidden = min(most_overlap_ns(replay) * replay.count / max(taken.sum(), 1), 1)
        moving = (moving * hidden).astype(np.int64)
    left = 1 - moving / np.maximum(every.duration, 1)
    remedy = every.shortened(replay, ~every.is_between_stages, left)
    return Suspect(
        f"Communication takes {time_a_step(replay, taken)}, in "
        f"{number(replay, int(seen.sum()), 'collective')}, and the step waits for part of it. "
        f"See {example}.{ASK_ALL_RANKS}",
        advice,
        remedy,
        example,
        least=(),
        most=remedy + competing if competing else None,
    )


def _advice(replay: Replay, every: Transfers, seen: Mask) -> str:
    program = program_of(replay.trace)
    kinds = np.unique(every.operation[seen], return_inverse=True)[1]
    operation = every.operation[seen][heaviest(kinds, every.duration[seen])]
    if operation == "all_to_all":
        return (
            "Split the batch, and compute one part while the other is exchanged. Or send a "
            "narrower type, and keep ranks that exchange much on one machine."
        )
    if program.trains and operation in ("all_gather", "reduce_scatter"):
        return program.advice(
            "Gather each layer's weights while the layer before it runs, send them in 16 bits, "
            "or shard within a machine only.",
            torch="FSDP has set_modules_to_forward_prefetch() and reshard_after_forward=False.",
        )
    if program.trains and operation == "all_reduce":
        return _for_gradients(replay, every, seen & (every.operation == operation))
    return program.advice(
        "Start it earlier, and wait for it only where its result is needed. Or send less.",
        torch="Collectives take async_op=True.",
        server="Each layer waits for this exchange, so spread the model over fewer GPUs if it "
        "fits, and run more replicas instead. Keep those GPUs on one machine's fast links.",
    )


def _for_gradients(replay: Replay, every: Transfers, seen: Mask) -> str:
    """Smaller buckets only help if there are few, and a backward pass to hide them behind."""
    trace, rows = replay.trace, every.rows[seen]
    issued = replay.work.issue[rows] if every.on_device else trace.host.start[rows]
    backward = stages_of(trace).of(Role.BACKWARD)
    is_bucket = intervals.covered(backward, issued - _MOST_LATENCY_NS, issued + 1) > 0
    in_backward = intervals.covered(backward, replay.scope.start, replay.scope.end)[replay.counted]
    has_room = append(in_backward, 0).sum() > every.duration[seen].sum()
    less = "Send gradients in 16 bits, or less often by accumulating them."
    in_torch = "Accumulate under no_sync()."
    if not is_bucket.any():
        less = f"Start it earlier, and wait for it only where its result is needed. {less}"
        in_torch = "Collectives take async_op=True."
    elif has_room and is_bucket.sum() <= _FEW_BUCKETS * replay.count:
        less = f"Use smaller buckets, so that sending starts earlier in the backward pass. {less}"
        in_torch = "DistributedDataParallel has bucket_cap_mb and no_sync()."
    return program_of(trace).advice(less, torch=in_torch)
