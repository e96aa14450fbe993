"""Turn the pickle on standard input into flat columns on standard output.

A few bytes of a pickle can take gigabytes, run for hours or crash the interpreter, so this runs as
a process of its own, under limits. It uses only the standard library, and calls nothing that the
pickle names. Its answer is marshalled: a dict of columns, or the reason for a refusal.
"""

import gc
import marshal
import os
import pickle
import sys
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, compress, repeat
from typing import Any, NoReturn

ACTIONS = (
    *("alloc", "free", "oom"),
    *("segment_alloc", "segment_free", "segment_map", "segment_unmap"),
)
"""An entry's action is its position here, counted from 1. Other entries are left out."""

_LEAST_ENTRY_BYTES = 8  # Only a file that repeats one entry by reference has more of them.
_LONGEST_TEXT = 400
_NO_FRAMES: list[Any] = []
Columns = dict[str, Any]


class Refusal(Exception):
    pass


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        named = f"{module}.{name}"[:60]
        raise Refusal(
            f"the pickle names a class or function ({named!r}), which a memory snapshot never "
            "does; nothing in it was run"
        )


def _numbers(values: Any) -> bytes:
    return array("q", values).tobytes()


def _column(rows: list[Any], key: str, default: Any = None) -> list[Any]:
    return list(map(dict.get, rows, repeat(key), repeat(default)))


def _text(value: Any) -> str:
    """The end of a path says most. A file name can hold bytes that are no UTF-8."""
    return str.encode(value[-_LONGEST_TEXT:], errors="replace").decode()


class _Stacks:
    """Numbers the distinct stacks. PyTorch shares one dict among all uses of a frame."""

    def __init__(self) -> None:
        self.frames: dict[tuple[str, int, str], int] = {}
        self.stacks: dict[tuple[int, ...], int] = {}
        self._frame_at: dict[int, int] = {}
        self._stack_at: dict[tuple[int, ...], int] = {}

    def number(self, frames: list[Any]) -> int:
        identities = tuple(map(id, frames))
        if (known := self._stack_at.get(identities)) is None:
            stack = tuple(map(self._frame, frames))
            known = self._stack_at[identities] = self.stacks.setdefault(stack, len(self.stacks))
        return known

    def numbers(self, stacks: list[list[Any]]) -> Iterator[int]:
        """A loop repeats its stacks in order, and a comparison is quicker than a look-up."""
        following: dict[int, tuple[list[Any], int]] = {}
        number = -1
        for frames in stacks:
            guess = following.get(number)
            if not guess or guess[0] != frames:
                guess = following[number] = frames, self.number(frames)
            number = guess[1]
            yield number

    def _frame(self, frame: dict[str, Any]) -> int:
        if (known := self._frame_at.get(id(frame))) is None:
            key = (
                _text(frame["filename"]),
                int.__and__(frame["line"], 2**32 - 1),
                _text(frame["name"]),
            )
            known = self._frame_at[id(frame)] = self.frames.setdefault(key, len(self.frames))
        return known


def _history(entries: list[Any], stacks: _Stacks) -> Columns:
    codes = {action: code for code, action in enumerate(ACTIONS, 1)}
    words = _column(entries, "action")
    # Another stream may use a block until its free completes, but a recording can skip those.
    codes["free_completed" if "free_completed" in words else "free_requested"] = codes["free"]
    actions = list(map(codes.get, words, repeat(0)))
    entries, actions = list(compress(entries, actions)), list(filter(None, actions))
    # The stack of a free says where the block was let go, which names no owner.
    asking = list(compress(entries, map({codes["alloc"], codes["oom"]}.__contains__, actions)))
    failed = list(compress(entries, map(codes["oom"].__eq__, actions)))
    return {
        "action": _numbers(actions),
        "address": _addresses(_column(entries, "addr", 0)),
        "size": _numbers(_column(entries, "size", 0)),
        "time_us": _numbers(_column(entries, "time_us", 0)),
        "stack": _numbers(stacks.numbers(_column(asking, "frames", _NO_FRAMES))),
        "device_free": _numbers(_column(failed, "device_free", -1)),
    }


def _addresses(values: list[Any]) -> bytes:
    """Intel's GPUs use the top bit, which some releases write as a sign."""
    try:
        return array("Q", values).tobytes()
    except OverflowError:
        return _numbers(values)


def _pool(segments: list[Any], stacks: _Stacks) -> Columns:
    live = []
    for segment in segments:
        blocks = segment["blocks"]
        starts = accumulate(_column(blocks, "size"), initial=segment["address"])
        for block, start in zip(blocks, starts, strict=False):
            if block["state"] != "inactive":
                # Before PyTorch 2.1, a block's request and stack are in its own history.
                old = (block.get("history") or [{}])[0]
                asked = block.get("requested_size") or old.get("real_size") or block["size"]
                stack = stacks.number(block.get("frames") or old.get("frames") or _NO_FRAMES)
                live.append((block.get("address", start), asked, block["size"], stack))
    address, asked, size, stack_numbers = zip(*live, strict=True) if live else [()] * 4
    return {
        "segment_address": _addresses(_column(segments, "address")),
        "segment_size": _numbers(_column(segments, "total_size")),
        "is_expandable": _numbers(map(bool, _column(segments, "is_expandable"))),
        "block_address": _addresses(list(address)),
        "block_request": _numbers(asked),
        "block_size": _numbers(size),
        "block_stack": _numbers(stack_numbers),
    }


def _flattened(snapshot: Any, size: int) -> Columns:
    if isinstance(snapshot, list):  # from torch.cuda.memory_snapshot()
        snapshot = {"segments": snapshot}
    segments, histories = snapshot["segments"], snapshot.get("device_traces") or []
    notes = snapshot.get("external_annotations") or []
    count = sum(map(len, [segments, notes, *histories, *_column(segments, "blocks")]))
    if count * _LEAST_ENTRY_BYTES > size:
        raise Refusal("the snapshot is damaged: it repeats its entries by reference")
    by_device: dict[int, list[Any]] = {n: [] for n, entries in enumerate(histories) if entries}
    for segment in segments:
        if not 0 <= int.__index__(device := segment.get("device", 0)) < 2**31:
            raise ValueError(device)
        by_device.setdefault(device, []).append(segment)
    stacks = _Stacks()
    devices = {
        number: _pool(own, stacks)
        | _history(histories[number] if number < len(histories) else [], stacks)
        for number, own in sorted(by_device.items())
    }
    annotations = [
        (int(note["device"]), int(note["time_us"]), note["stage"] == "START", _text(note["name"]))
        for note in notes
        if note.get("stage") in ("START", "END") and "name" in note
    ]
    return {
        "devices": devices,
        "frames": list(stacks.frames),
        "stacks": list(stacks.stacks),
        "annotations": annotations,
    }


def _limit(most_bytes: int, seconds: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    # Past this, the system might end another process to make room.
    most_bytes = min(most_bytes, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4)
    wanted = {resource.RLIMIT_AS: most_bytes, resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}
    for which, amount in wanted.items():
        soft, hard = resource.getrlimit(which)
        if soft == resource.RLIM_INFINITY or amount < soft:
            with suppress(ValueError):  # macOS has no limit on address space.
                resource.setrlimit(which, (amount, hard))


def _answer(size: int, most_bytes: int) -> bytes:
    try:
        try:
            snapshot = _PlainData(sys.stdin.buffer).load()
        except (Refusal, MemoryError):
            raise
        except Exception as error:  # Damage can show as nearly any error.
            is_cut = isinstance(error, EOFError) or "truncated" in str(error)
            raise Refusal(f"the pickle is {'cut short' if is_cut else 'damaged'}") from error
        _KEPT.append(snapshot)
        return marshal.dumps(_flattened(snapshot, size))
    except Refusal as refusal:
        reason = str(refusal)
    except MemoryError:
        limit = f"{most_bytes >> 20:,} MiB"
        reason = f"the pickle needs more memory than is free, or than its limit of {limit}"
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        reason = "this is a pickle, but not in the layout of a PyTorch memory snapshot"
    return marshal.dumps(reason)


_KEPT: list[Any] = []  # Freeing the snapshot would take a third as long as loading it.

if __name__ == "__main__":
    gc.disable()
    file_size, memory_limit, time_limit = map(int, sys.argv[1:])
    _limit(memory_limit, time_limit)
    sys.stdout.buffer.write(_answer(file_size, memory_limit))
    sys.stdout.buffer.flush()
    os._exit(0)
