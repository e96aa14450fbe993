"""Read a trace for questions now, and keep what it takes to write it later.

All that a writer needs of Chrome JSON takes several times as long to read as all that a question
needs, and most traces are never written. The file may be gone by then, so its text is kept.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

from profkit.formats import packing
from profkit.formats.chrome import reader as chrome
from profkit.formats.detect import reader_for
from profkit.formats.inputs import Input
from profkit.formats.keep import Keep
from profkit.model.trace import Trace

_LEVEL = -3  # The copy is scratch data, so it may be a third larger for being made sooner.


def read_writable(source: Input) -> tuple[Trace, Callable[[], Trace] | None]:
    """The trace, and if a writer cannot use that, a function that gives one which it can."""
    read = reader_for(source)
    if read is not chrome.read:
        return read(source, Keep.EVERYTHING), None
    copy = packing.Store()
    source.on_read = lambda data: copy.append(packing.compress(data, _LEVEL))
    trace = read(source, Keep.DETAILS)
    return trace, cache(partial(_read_again, copy, source.cut_short))


def _read_again(copy: packing.Store, cut_short: bool) -> Trace:
    def blocks() -> Iterator[bytes]:
        yield from filter(None, map(packing.decompress, copy))
        if cut_short:
            raise EOFError

    remaining, left = blocks(), memoryview(b"")

    def read(size: int) -> bytes:
        nonlocal left
        left = left or memoryview(next(remaining, b""))
        data, left = left[:size], left[size:]
        return bytes(data)

    return chrome.read(Input(read), Keep.EVERYTHING)
