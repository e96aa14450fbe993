"""The file that a process writes while it runs. `formats/journal/` reads it.

After the header come records of 16 bytes: an operation and a number, a track, and a value that
is usually the monotonic clock. They are written straight into mapped pages of the file, so the
kernel keeps them however the process ends, and no thread has to flush them.
"""

from __future__ import annotations

import mmap
import os
import sys
from _thread import RLock, _local, get_native_id
from itertools import count, islice
from struct import Struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Label = str | tuple[str, str]  # the name of a range, or a name and its kind
    Page = tuple[mmap.mmap | bytearray, Iterator[int]]  # and the offsets that are still free

MAGIC, VERSION = b"profkit journal\n", 2
JOURNAL_SUFFIX = ".journal"
HEADER = Struct("<16sQQ")  # the magic, the version, and whether the disk filled
RECORD = Struct("<IIq")
OPERATION_BITS = 4
PAGE_BYTES = 2**18
MAX_NAME_LENGTH = 4096

# 0 is unused space.
TEXT = 1  # the other 12 bytes continue a stream of JSON lines
ENTER, EXIT, PUSH, POP, CALL, RETURN = range(2, 8)
MARK, TIMER_START, TIMER_STOP, TIMER_CANCEL = range(8, 12)
STEP = 12  # one has ended; the number says how it was found
TASK = 13  # the track is an asyncio task, and the value is its thread's track
PEAK, LEVEL = 14, 15  # host memory: the highest since the last sample, and at the next record

MODEL_KIND = "model"
"""Of the spans that stand for the forward pass, should model calls turn out to be the steps."""
LAYER_KIND = "layer"
"""Of a CALL and its RETURN. The name has three lines: the layer, the program's line that called
it, and its `forward` if that is the program's own. The last two may be empty."""
SAMPLE_KIND = "sample"
"""Of a CALL without a RETURN: the line that was running at that moment."""

_TEXT_HEAD = TEXT.to_bytes(4, "little")
_CACHED_LABELS = 2**14
_FULL: Page = (bytearray(), iter(()))


def say(message: str) -> None:
    """One write, so that the lines of several ranks do not mix."""
    try:  # noqa: SIM105 - contextlib is slow to import
        os.write(2, f"profkit: {message}\n".encode(errors="replace"))
    except OSError:
        pass


class _Labels(dict["Label", int]):
    """The number of each label, shifted to make room for an operation."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._numbers = journal, count(1)

    def __missing__(self, label: Label) -> int:
        if len(self) >= _CACHED_LABELS:  # names made from data must not fill the memory
            self.clear()
        name, kind = label if isinstance(label, tuple) else (label, "range")
        number: int = next(self._numbers) % 2 ** (32 - OPERATION_BITS)
        self._journal.note(label=[number, name[:MAX_NAME_LENGTH], kind])
        self[label] = number << OPERATION_BITS
        return number << OPERATION_BITS


class Journal:
    """The file appears with the first record. `on_stop` is told when it wants no more."""

    def __init__(self, path: str, on_stop: Callable[[], None], **facts: object) -> None:
        self.path, self.size = path, 0
        self.limit: int | None = None
        """The size at which to call `on_stop`."""
        self.open_page = _FULL
        """Taking an offset is atomic under the GIL. With none left, use `put_event`."""
        self.sample: Callable[[], bytes] | None = None
        """Gives records that go before each event."""
        self._page: Page | None = _FULL  # None once the disk has failed
        self._on_stop, self._lock = on_stop, RLock()
        self._waiting: list[dict[str, object]] = [facts]
        self._late: list[bytes] | None = None  # what comes while a page is being turned
        self._tasks: dict[int, int] = {}
        self._tracks = count(1)
        self.labels = _Labels(self)
        self.thread = _local()  # a subclass could set itself up, but is slower to read

    def put(self, records: bytes) -> None:
        """Write records side by side, whatever the state of the page."""
        with self._lock:
            if self._late is not None:  # from a signal handler or a finalizer
                self._late.append(records)
                return
            while self._page:
                page, free = self._page
                taken = list(islice(free, len(records) // RECORD.size))
                if len(taken) * RECORD.size == len(records):
                    page[taken[0] : taken[0] + len(records)] = records
                    return
                self._turn_page()

    def put_event(self, record: bytes) -> None:
        self.put(self.sample() + record if self.sample else record)

    def note(self, lazily: bool = False, **facts: object) -> None:
        """Write a line of JSON. With `lazily`, that alone does not make the file."""
        if lazily and not self.size:
            self._waiting.append(facts)
            return
        from json import dumps

        # A lone surrogate, which a file name can hold, is no UTF-8.
        text = dumps(facts, ensure_ascii=False).encode(errors="replace") + b"\n"
        parts = (text[at : at + 12].ljust(12) for at in range(0, len(text), 12))
        self.put(b"".join(_TEXT_HEAD + part for part in parts))

    def thread_track(self) -> int:
        if not hasattr(self.thread, "track"):
            threading = sys.modules.get("threading")
            name = threading.current_thread().name if threading else "MainThread"
            self.thread.track = next(self._tracks)
            self.note(thread=[self.thread.track, get_native_id(), name])
        track: int = self.thread.track
        return track

    def task_track(self) -> int:
        """The track of the task that this thread is running, else the thread's own."""
        asyncio = sys.modules["asyncio"]
        loop = asyncio._get_running_loop()
        if loop is None or (task := asyncio.current_task(loop)) is None:
            return self.thread_track()
        key = id(task)
        if key not in self._tasks:
            self._tasks[key] = next(self._tracks)
            task.add_done_callback(lambda _: self._tasks.pop(key, None))
            self.put(RECORD.pack(TASK, self._tasks[key], self.thread_track()))
        return self._tasks[key]

    def _turn_page(self) -> None:
        late = self._late = []
        try:
            self._add_page()
        except OSError as error:
            self._give_up(error)
            return
        finally:
            self._late = None
        while self._waiting:
            self.note(False, **self._waiting.pop(0))
        for records in late:
            self.put(records)
        if self.limit is not None and self.size > self.limit:
            self._on_stop()

    def _add_page(self) -> None:
        with open(self.path, "r+b" if self.size else "w+b") as file:
            file.seek(self.size)
            file.write(bytes(PAGE_BYTES))  # a hole would turn a full disk into SIGBUS
            file.flush()
            page = mmap.mmap(file.fileno(), PAGE_BYTES, offset=self.size)
        if not self.size:
            page.write(HEADER.pack(MAGIC, VERSION, False))
            self._first_page = page
        self.size += PAGE_BYTES
        self._page = page, iter(range(page.tell(), PAGE_BYTES, RECORD.size))
        self.open_page = _FULL if self.sample else self._page

    def _give_up(self, error: OSError) -> None:
        self._page = None
        if self.size:
            self._first_page[: HEADER.size] = HEADER.pack(MAGIC, VERSION, True)
        say(f"stopped recording spans: {self.path}: {error.strerror}")
        self._on_stop()
