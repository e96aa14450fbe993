"""Large copies to or from pageable memory, which are slow and hold up the host."""

import numpy as np

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import (
    time_a_step,
    work_example,
)
from profkit.analysis.explain.program import program_of
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.launches import SLACK_NS
from profkit.enrich.vocabulary import Call, calls_to, is_pageable
from profkit.model.arrays import Ints, Mask, append
from profkit.model.kinds import Kind, Role, among
from profkit.model.units import size_text

_LARGE_BYTES = 2**16  # CUDA stages a smaller copy at once, and returns
_FULL_SPEED_BYTES = 2**20  # the time of a smaller copy is mostly latency
_PINNED_GBPS = {8: 24, 9: 48}  # what PCIe 4 and 5 deliver, by the GPU's generation
_OLD_PINNED_GBPS = 12  # PCIe 3


def slow_copies(replay: Replay) -> Mask:
    events = replay.work.events
    pageable = is_pageable(replay.trace)[replay.work.rows]
    if not pageable.any():
        return pageable
    size = replay.trace.detail_numbers(events.details, "bytes")
    return pageable & np.where(np.isnan(size), events.duration > SLACK_NS, size > _LARGE_BYTES)


def blocked_calls(replay: Replay, copies: Mask) -> Ints:
    """The calls that made these copies, and the synchronisations that finish them."""
    host, rows = replay.trace.host, replay.work.events.launch[copies]
    rows = rows[rows >= 0]
    after = np.intersect1d(rows + 1, calls_to(replay.trace, Call.SYNC))
    together = (host.parent[after] == host.parent[after - 1]) & (
        replay.trace.operator_of[after] >= 0
    )
    return append(rows, after[together])


def find(replay: Replay) -> Suspect | None:
    events, copies = replay.work.events, slow_copies(replay)
    seen = copies & replay.counted_work
    if not events.duration[seen].any():
        return None
    size = replay.trace.detail_numbers(events.details, "bytes")
    moved = np.nansum(size[seen])
    rate, pinned = moved / events.duration[seen].sum(), _pinned_gbps(replay, copies)
    # The host needs what it reads back, so it still waits for that.
    uploads = blocked_calls(replay, copies & (events.role == Role.HOST_TO_DEVICE))
    speed = f", moving {size_text(moved / replay.count)} at {rate:.1f} GB/s" if moved else ""
    example = work_example(replay, seen)
    return Suspect(
        f"Copies with pageable memory take {time_a_step(replay, events.duration[seen])}{speed}, "
        f"and the host waits for them and for all work before them. "
        f"See {example}.",
        program_of(replay.trace).advice(
            "Copy from pinned memory, and ahead of time.",
            torch="Use pin_memory() or the loader's pin_memory=True, and non_blocking=True.",
            jax="Call jax.device_put() on the next batch while this one runs.",
            server="Keep the host's side of these copies in pinned memory.",
        )
        + (f" The saving assumes {max(pinned, rate):.0f} GB/s." if moved else ""),
        (
            Change(
                min(rate / pinned, 1) if moved else 1,
                work=copies,
                unblocked=replay.host_spans(uploads),
            ),
        ),
        example,
    )


def _pinned_gbps(replay: Replay, pageable: Mask) -> float:
    """As the trace's other large copies show, else as is usual for the device."""
    events = replay.work.events
    size = replay.trace.detail_numbers(events.details, "bytes")
    pinned = events.is_a(Kind.COPY) & among(events.role, (Role.HOST_TO_DEVICE, Role.DEVICE_TO_HOST))
    pinned &= ~pageable & (size >= _FULL_SPEED_BYTES) & (events.duration > 0)
    if pinned.any():
        return float(np.median(size[pinned] / events.duration[pinned]))
    return _PINNED_GBPS.get(min(replay.generation or 0, max(_PINNED_GBPS)), _OLD_PINNED_GBPS)
