"""Any trace as packed Chrome events, which is what both writers put in a file.

A trace that came as Chrome events gives back those very events. Any other is described anew.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from profkit.formats.chrome import generate
from profkit.formats.chrome.batch import Batch
from profkit.formats.chrome.chunks import pack
from profkit.formats.chrome.cutting import cut
from profkit.formats.chrome.dialects.base import HeaderValues
from profkit.formats.chrome.document import Header
from profkit.formats.chrome.source import FORMAT_VERSION, Source, stated_warnings
from profkit.formats.pool import ordered_map
from profkit.model.notices import INCOMPLETE
from profkit.model.trace import Trace

_CHANGED_TIMES = ("open_slice", "negative_duration", "inflated_kernel", "lost_host_time")


class Events(NamedTuple):
    header: Header
    base: int  # Each ts counts from this time.
    frames: Iterator[bytes]


def events_of(trace: Trace) -> Events:
    source = trace.source
    if not isinstance(source, Source) or (trace.window and not source.exact_times):
        stated = {"info": asdict(trace.info), "warnings": list(trace.warnings)}
        header = _with_stated({"displayTimeUnit": Raw(b'"ns"')}, stated)
        return Events(header, 0, _made(generate.all_parts(trace)))

    tracks = source.thread_tracks, source.stream_tracks
    names = generate.track_names(trace, *tracks, named=source.named)
    added: Iterator[generate.Part] = iter([lambda: [names]])
    if trace.window or not source.has_arrows:
        added = chain(added, generate.arrows(trace, *tracks, source.base))
    # A viewer would draw a graph launch's one flow only to its first kernel.
    elif not source.has_our_arrows:
        added = chain(added, generate.arrows(trace, *tracks, source.base, but_first=True))
    stated = HeaderValues(source.header).get("profkit", dict[str, Any], {})
    # Other warnings are found again by whoever reads the events. These would be forgotten.
    codes = {*INCOMPLETE, *(one.code for one in stated_warnings(source.header))}
    frames = iter(source.chunks)
    if trace.window:
        frames = _packed(cut(trace, source, trace.window))
        stated["children_first"] = source.children_first
        codes.update(_CHANGED_TIMES)
    lost = [one for one in trace.warnings if one.code in codes]
    header = _with_stated(source.header, stated | {"warnings": lost})
    return Events(header, source.base, chain(frames, _made(added)))


def _with_stated(header: Header, stated: dict[str, Any]) -> Header:
    return header | {"profkit": Raw(msgspec.json.encode(stated | {"version": FORMAT_VERSION}))}


def _made(parts: Iterator[generate.Part]) -> Iterator[bytes]:
    listed = list(parts)
    with closing(ordered_map(lambda n: list(_packed(listed[n]())), range(len(listed)))) as results:
        for _, frames in results:
            yield from frames


def _packed(batches: Iterable[Batch]) -> Iterator[bytes]:
    return (pack(batch) for batch in batches if len(batch))
