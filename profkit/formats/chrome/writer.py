"""Write Chrome JSON: always valid, exact to the nanosecond, one event a line."""

from contextlib import closing
from typing import BinaryIO

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome import times, viewer
from profkit.formats.chrome.batch import EMPTY, Batch, Label
from profkit.formats.chrome.chunks import unpack
from profkit.formats.chrome.replay import events_of
from profkit.formats.chrome.source import BASE_KEY, Source
from profkit.formats.pool import ordered_map
from profkit.model.notices import Notices
from profkit.model.trace import Trace

# Viewers read ts as a double and multiply it by 1000, which is exact up to about here.
_EXACT_IN_A_DOUBLE_NS = 4 * 10**15
# Events in no table, such as the profiler's own span, can come first. Viewers drop a negative ts.
_MARGIN_NS = 3600 * 10**9


def write(trace: Trace, file: BinaryIO) -> Notices:
    header, base, frames = events_of(trace)
    shift = 0
    if trace.span.end - base > _EXACT_IN_A_DOUBLE_NS:
        shift = (trace.span.start - base - _MARGIN_NS) // 10**9 * 10**9
    header = header | {BASE_KEY: Raw(b"%d" % (base + shift))}
    members = msgspec.json.format(msgspec.json.encode(header), indent=-1)
    file.write(members[:-1] + b',\n"traceEvents":[\n')
    separator = b""
    # Other tools count on a producer's own rows, so a whole trace from JSON keeps them.
    source = trace.source
    keep_rows = isinstance(source, Source) and source.exact_times and not trace.window
    notices = Notices()
    pieces = viewer.pieces(trace, base, frames, notices, keep_rows=keep_rows)

    def text_of(piece: viewer.Piece) -> bytes:
        return lines(piece.shown(unpack(piece.frame)), shift)

    with closing(ordered_map(text_of, pieces)) as results:
        for _, text in results:
            if text:
                file.writelines((separator, text))
                separator = b",\n"
    file.write(b"\n]}\n")
    return notices


def _members(label: Label) -> bytes:
    """The label's keys, each after a comma."""
    values = {key: value for key, value in label._asdict().items() if value is not None}
    for key in values.keys() & {"pid", "tid"}:
        # Perfetto would read the number as 0.
        if isinstance(values[key], int) and values[key] >= 2**32:
            values[key] = str(values[key])
    return _after_comma(msgspec.json.encode(values))


def _after_comma(members: bytes) -> bytes:
    return b"," + members[1:-1] if len(members) > 2 else b""


def lines(batch: Batch, shift: int) -> bytes:
    """The events as JSON, parted by commas, with `shift` taken off their times."""
    has_time = batch.ts > times.NOT_A_TIME
    is_metadata = np.array([label.ph == "M" for label in batch.labels], bool)[batch.label]
    ts = np.where(is_metadata, np.maximum(batch.ts, shift), batch.ts) - shift
    heads = list(map(_members, batch.labels))
    columns = (
        map(heads.__getitem__, batch.label.tolist()),
        times.as_text(b"ts", np.where(has_time, ts, times.ABSENT)),
        times.as_text(b"dur", batch.dur),
        (b"" if rest == EMPTY else _after_comma(bytes(rest)) for rest in batch.rest or ()),
        (b"" if args == EMPTY else b',"args":%b' % args for args in batch.args),
    )
    # Paddle and XLA end their lists with {}, which Perfetto counts as an error.
    events = filter(None, map(b"".join, zip(*columns, strict=True)))
    return b",\n".join(b"{%b}" % members[1:] for members in events)
