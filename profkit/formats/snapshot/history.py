"""One device's memory events, from its history and its final state.

A history can start late or wrap around, so it is completed backwards from the final state.
"""

from dataclasses import dataclass, replace

import numpy as np

from profkit.formats.snapshot.contents import Device
from profkit.model.arrays import Ints, Mask, find, run_starts
from profkit.model.notices import Notices
from profkit.model.repair import MAX_TIME_NS

NO_STACK = -1
_UNPAIRED = (
    "an allocation has no free, or a free no allocation, so levels and owners may be off; "
    "record without skip_actions, and take the snapshot before recording stops"
)


@dataclass
class Changes:
    """Allocations and frees, or growth and shrinkage of the pool."""

    entry: Ints  # of the history. -1 is before it, and its length is after it.
    address: Ints
    change: Ints
    stack: Ints
    is_implied: Mask  # The history does not hold it, but it must have happened.

    @classmethod
    def implied(
        cls, entry: Ints | int, address: Ints, change: Ints, stack: Ints | int
    ) -> "Changes":
        entry, stack = (np.broadcast_to(values, len(change)) for values in (entry, stack))
        return cls(entry, address, change, stack, np.ones(len(change), bool))

    @classmethod
    def in_order(cls, *parts: "Changes") -> "Changes":
        """By entry. Within one, the order of `parts` holds."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        joined = cls(*map(np.concatenate, columns))
        return joined.take(np.argsort(joined.entry, kind="stable"))

    def take(self, rows: Ints | Mask | slice) -> "Changes":
        return Changes(*(column[rows] for column in vars(self).values()))


def stack_of_entry(device: Device) -> Ints:
    stack = np.full(len(device.action), NO_STACK)
    stack[device.does("alloc", "oom")] = device.stack
    return stack


def blocks(device: Device, notices: Notices) -> Changes:
    """Every block has its allocation and, unless it is in the final state, one free."""
    allocates, frees = device.does("alloc"), device.does("free")
    entry = np.flatnonzero((allocates | frees) & (device.size > 0))
    entry = entry[np.argsort(device.address[entry], kind="stable")]
    address, size, is_new = device.address[entry], device.size[entry], allocates[entry]
    is_first = run_starts(address)
    is_last, was_live = np.roll(is_first, -1), np.roll(is_new, 1) & ~is_first
    size = np.where(was_live & ~is_new, np.roll(size, 1), size)
    stack = stack_of_entry(device)[entry]
    final = find(device.block_address, address)
    # With context="state", only the final blocks have stacks.
    survives = is_last & is_new & (final >= 0)
    stack[survives] = np.maximum(stack[survives], device.block_stack[final[survives]])
    seen = Changes(entry, address, np.where(is_new, size, -size), stack, np.zeros_like(is_new))

    def of_final_state(which: Mask, when: int) -> Changes:
        columns = (device.block_address, device.block_request, device.block_stack)
        live = (column[which] for column in columns)
        return Changes.implied(when, *live)

    untouched = ~np.isin(device.block_address, address[is_first])
    older = is_first & ~is_new
    unfreed = is_new & np.where(is_last, final < 0, np.roll(is_new, -1))
    freed_again = ~is_new & ~is_first & ~was_live
    unallocated = np.isin(device.block_address, address[is_last & ~is_new])
    notices.add("unpaired_memory", _UNPAIRED, unfreed.sum() + freed_again.sum() + unallocated.sum())
    next_use = np.where(is_last, len(device.action), np.roll(entry, -1))
    return Changes.in_order(
        of_final_state(untouched, -1),
        Changes.implied(-1, address[older], size[older], NO_STACK),
        Changes.implied(next_use[unfreed], address[unfreed], -size[unfreed], NO_STACK),
        seen.take(~freed_again),
        of_final_state(unallocated, len(device.action)),
    )


def segments(device: Device) -> Changes:
    """The pool that the history starts with is one change, with no address."""
    grows = device.does("segment_alloc", "segment_map")
    entry = np.flatnonzero(grows | device.does("segment_free", "segment_unmap"))
    change = np.where(grows[entry], device.size[entry], -device.size[entry])
    seen = Changes.implied(entry, device.address[entry], change, NO_STACK)
    start = max(device.segment_size.sum() - change.sum(), -np.cumsum(change).min(initial=0))
    return Changes.in_order(
        Changes.implied(-1, np.array([-1]), np.array([start]), NO_STACK),
        replace(seen, is_implied=np.zeros(len(entry), bool)),
    )


def has_time(device: Device) -> Mask:
    return (device.time_us > 0) & (device.time_us < MAX_TIME_NS // 2000)


def entry_times(device: Device, otherwise_ns: int | None) -> Ints:
    """A time for each entry, then for after them, then for before them, at index -1.

    A device with no times takes `otherwise_ns`. With None, entries are a microsecond apart.
    """
    count, known = len(device.action), has_time(device)
    if otherwise_ns is None:
        return 1000 * (np.roll(np.arange(count + 2), -1) + 1)
    first = 1000 * device.time_us[known.argmax()] if known.any() else otherwise_ns
    stated = np.where(known, 1000 * device.time_us, first)
    return np.concatenate([np.maximum.accumulate(np.concatenate([stated, [first]])), [first]])
