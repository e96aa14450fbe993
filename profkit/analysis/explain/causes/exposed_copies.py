"""Copies between host and device, or between devices, that no computation hides."""

from profkit.analysis.explain.causes import Suspect
from profkit.analysis.explain.examples import (
    number,
    time_a_step,
    work_example,
)
from profkit.analysis.explain.replay import Change, Replay
from profkit.enrich.launches import SLACK_NS
from profkit.enrich.vocabulary import is_pageable
from profkit.model.kinds import Kind, Role, among

_OVER_THE_BUS = (Role.HOST_TO_DEVICE, Role.DEVICE_TO_HOST, Role.PEER_TO_PEER)


def find(replay: Replay) -> Suspect | None:
    events = replay.work.events
    copies = events.is_a(Kind.COPY) & among(events.role, _OVER_THE_BUS)
    copies &= ~is_pageable(replay.trace)[replay.work.rows] & (events.duration > SLACK_NS)
    if not (seen := copies & replay.counted_work).any():
        return None
    example = work_example(replay, seen)
    return Suspect(
        f"Copying to and from the device takes {time_a_step(replay, events.duration[seen])}, in "
        f"{number(replay, int(seen.sum()), 'transfer')}, and the step waits for part of it. "
        f"See {example}.",
        "Copy ahead of time on a second stream, from pinned memory. Or copy less: keep the data "
        "on the device, or send a narrower type.",
        (Change(work=copies),),
        example,
        least=(Change(0.5, work=copies),),
    )
