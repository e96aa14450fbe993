"""Read Chrome events, from JSON text or from packed batches, on every core."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from profkit.errors import ProfkitError
from profkit.formats.chrome import dialects
from profkit.formats.chrome.batch import Batch
from profkit.formats.chrome.collect import Collector
from profkit.formats.chrome.decode import decode
from profkit.formats.chrome.dialects.base import Dialect
from profkit.formats.chrome.document import MAX_EVENT_BYTES, Document, Header
from profkit.formats.chrome.mend import TOO_DEEP
from profkit.formats.chrome.rows import Rows, args_struct, extract, shapeless_args
from profkit.formats.chrome.skim import Buffer, skim
from profkit.formats.inputs import Input, Stretch
from profkit.formats.keep import Keep
from profkit.formats.pool import ordered_map
from profkit.model.notices import Notices
from profkit.model.trace import Info, Trace

_SAMPLE_BYTES = 2**17  # This holds hundreds of events, which is enough to recognise the producer.
_CUT_SHORT = "the file is cut short: only the events before the cut count"


class _Parsed(NamedTuple):
    rows: Rows
    frame: bytes | None
    used: int
    closed: bool
    refusal: str = ""


def read(source: Input, keep: Keep) -> Trace:
    try:
        return _read(source, keep)
    except RecursionError:
        raise ProfkitError(TOO_DEEP) from None


def _read(source: Input, keep: Keep) -> Trace:
    notices = Notices()
    document = Document(source, notices)
    pieces = document.pieces()
    # One piece may hold a single event, which is too little to recognise a producer from.
    first = b"".join(map(bytes, islice(pieces, 2)))
    sample = decode(first[:_SAMPLE_BYTES], bracketed=document.bracketed, keep_rest=False)
    found = Collector(dialects.recognise(sample.batch), keep, notices)
    # A producer whose first events cannot be skimmed would cost a wasted try on every piece.
    skims = keep < Keep.EVERYTHING and skim(first[: sample.used - sample.closed]) is not None
    parse = partial(
        _parse, bracketed=document.bracketed, skims=skims, dialect=found.dialect, keep=keep
    )

    def take(parsed: _Parsed) -> None:
        if parsed.refusal:
            raise ProfkitError(parsed.refusal)
        source.count_events(parsed.rows.count)
        found.add(parsed.rows, parsed.frame)

    # A piece is parsed on the guess that the one before ended between events. When that proves
    # wrong, what was left over is parsed again with it. Waiting for twice as much text each
    # time keeps a huge event linear.
    left, tried, closed = bytearray(), 0, False
    views = (memoryview(p) if isinstance(p, bytes) else p for p in chain([first], pieces))
    with closing(ordered_map(parse, views)) as results:
        for piece, parsed in results:
            if left:
                left += bytes(piece)
                if len(left) < min(2 * tried, MAX_EVENT_BYTES):
                    continue
                piece = memoryview(bytes(left))
                parsed = parse(piece)
            take(parsed)
            unused = bytes(piece)[parsed.used :] if parsed.used < len(piece) else b""
            left, closed = bytearray(unused), parsed.closed
            tried = len(left)
            if closed:
                break
            if tried > MAX_EVENT_BYTES:
                raise ProfkitError(f"an event is over the limit of {MAX_EVENT_BYTES >> 20} MiB")
        if not closed:
            parsed = parse(bytes(left), is_last=True)
            take(parsed)
            left, closed = left[parsed.used :], parsed.closed
        if closed:
            whole = document.read_trailer(
                chain([bytes(left)], (bytes(piece) for piece, _ in results))
            )
        else:  # The format allows a bare list to stay open.
            whole = not (left or document.is_object)
    if source.cut_short or not whole:
        if not found.count:
            raise ProfkitError("the file is cut short before its first event")
        notices.add("cut_short", _CUT_SHORT)
    elif not found.count and "unreadable_event" in notices:
        raise ProfkitError("this is not a trace: nothing in the JSON list is a trace event")
    trace = found.finish(document.header)
    # Every profiler that has a dialect closes its list.
    is_left_open = document.bracketed and not closed and trace.info.producer != Info.producer
    if is_left_open and "cut_short" not in trace.warnings:
        trace.warnings.add("cut_short", _CUT_SHORT)
    return trace


def _parse(
    piece: Buffer | Stretch,
    *,
    bracketed: bool,
    skims: bool,
    dialect: Dialect,
    keep: Keep,
    is_last: bool = False,
) -> _Parsed:
    piece = bytes(piece) if isinstance(piece, Stretch) else piece
    may_be_shapeless = skims and keep == Keep.SHAPES and dialect.shape_signs
    if may_be_shapeless and (batch := skim(piece, shapeless_args(dialect))):
        return _Parsed(extract(batch, dialect, Keep.TIMES), None, len(piece), False)
    shape = dialect.slice_args and args_struct(dialect, keep)
    if skims and (batch := skim(piece, shape)):
        return _Parsed(extract(batch, dialect, keep), None, len(piece), False)
    keep_rest = keep == Keep.EVERYTHING
    decoded = decode(bytes(piece), bracketed=bracketed, keep_rest=keep_rest, is_last=is_last)
    frame = None
    if keep_rest:
        from profkit.formats.chrome.chunks import pack  # Protobuf is slow to import.

        frame = pack(decoded.batch)
    rows = extract(decoded.batch, dialect, keep)
    rows.notices.extend(decoded.notices)
    return _Parsed(rows, frame, decoded.used, decoded.closed, decoded.refusal)


def read_chunks(header: Header, frames: Iterable[bytes], keep: Keep) -> Trace:
    """Read packed batches, as the .pb extension and `replay.events_of` hold them."""
    from profkit.formats.chrome.chunks import pack, unpack

    remaining: Iterator[bytes] = iter(frames)
    first = next(remaining, None) or pack(Batch.empty())
    found = Collector(dialects.recognise(unpack(first)), keep, Notices())

    def parse(frame: bytes) -> Rows:
        return extract(unpack(frame), found.dialect, keep)

    with closing(ordered_map(parse, chain([first], remaining))) as results:
        for frame, rows in results:
            found.add(rows, frame)
    return found.finish(header)
