"""What a snapshot's pickle holds, as columns, from a process that the pickle cannot escape."""

import marshal
import os
import subprocess
import sys
import tempfile
from typing import IO, Any, NamedTuple

import numpy as np

from profkit.errors import ProfkitError
from profkit.formats.inputs import BLOCK_BYTES, Input
from profkit.formats.snapshot import unpack
from profkit.model.arrays import Ints

MAX_BYTES = 2**32
# Real snapshots take 4 to 12 times their size in memory, and load at 50 MB a second or more.
_LEAST_MEMORY, _MEMORY_A_BYTE = 2**27, 24
_LEAST_SECONDS, _BYTES_A_SECOND = 2, 2**21
_MAX_SIZE = 2**44  # No block or segment is larger, so sums cannot overflow.
MAX_DEVICES = 1024

Frame = tuple[str, int, str]
"""A file, a line and a function."""


class Device(NamedTuple):
    # The final state: its segments, and the live blocks in them.
    segment_address: Ints
    segment_size: Ints
    is_expandable: Ints
    block_address: Ints
    block_request: Ints
    block_size: Ints
    block_stack: Ints
    # The history.
    action: Ints
    address: Ints
    size: Ints
    time_us: Ints  # 0 where there is none
    stack: Ints  # only of allocations and failures
    device_free: Ints  # only of failures

    def does(self, *actions: str) -> Any:
        """Which entries of the history have one of these actions."""
        return np.array([False, *(one in actions for one in unpack.ACTIONS)])[self.action]


class Annotation(NamedTuple):
    device: int
    time_us: int
    is_start: bool
    name: str


class Contents(NamedTuple):
    devices: dict[int, Device]
    frames: list[Frame]
    stacks: list[tuple[int, ...]]  # of frames, the innermost first
    annotations: list[Annotation]


def contents_of(source: Input) -> Contents:
    if source.path:
        with source.path.open("rb") as file:
            return _checked(_unpacked(file))
    with tempfile.TemporaryFile() as copy:
        while copy.tell() <= MAX_BYTES and (block := source.read(BLOCK_BYTES)):
            copy.write(block)
        copy.seek(0)
        return _checked(_unpacked(copy))


def _unpacked(file: IO[bytes]) -> dict[str, Any]:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        raise ProfkitError(
            f"the snapshot is over the limit of {MAX_BYTES >> 30} GiB; record with a smaller "
            "max_entries"
        )
    limits = _LEAST_MEMORY + _MEMORY_A_BYTE * size, _LEAST_SECONDS + size // _BYTES_A_SECOND
    command = [sys.executable, "-I", "-S", unpack.__file__, *map(str, (size, *limits))]
    done = subprocess.run(command, stdin=file, capture_output=True)
    if done.returncode:
        raise ProfkitError(
            "the pickle is nested too deeply, or is over the limit on the memory or time to load it"
        )
    answer: dict[str, Any] | str = marshal.loads(done.stdout)
    if isinstance(answer, str):
        raise ProfkitError(answer)
    return answer


def _checked(found: dict[str, Any]) -> Contents:
    if len(found["devices"]) > MAX_DEVICES:
        raise ProfkitError(f"the snapshot has more than the limit of {MAX_DEVICES:,} devices")
    devices = {
        number: Device(**{key: np.frombuffer(data, np.int64) for key, data in columns.items()})
        for number, columns in found["devices"].items()
    }
    for one in devices.values():
        # A program can ask for any size, and fail.
        entries = one.size[~one.does("oom")]
        sizes = np.concatenate([one.segment_size, one.block_request, one.block_size, entries])
        is_wild = ((sizes < 0) | (sizes > _MAX_SIZE)).any() or sizes.sum(dtype=float) > 2**61
        if is_wild:
            raise ProfkitError("the snapshot is damaged: it has a size that no device could hold")
    annotations = list(map(Annotation._make, found["annotations"]))
    return Contents(devices, found["frames"], found["stacks"], annotations)
