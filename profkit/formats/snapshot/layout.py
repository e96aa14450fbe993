"""Where the free memory of a pool lies at one moment, by the rules of PyTorch's allocator."""

from typing import NamedTuple

import numpy as np

from profkit.formats.snapshot.contents import Device
from profkit.formats.snapshot.history import Changes
from profkit.model import intervals
from profkit.model.arrays import Ints, find, lookup, run_starts, sum_by

_BLOCK_STEP = 512
_SMALL = 2**20  # Up to this is a small request. A large block keeps a rest of up to this, too.
_SMALL_PAGE, _LARGE_PAGE = 2 * 2**20, 20 * 2**20  # of expandable segments


class Free(NamedTuple):
    fragmented: int
    cached: int
    largest: int


class Layout:
    def __init__(self, device: Device, blocks: Changes) -> None:
        self._device = device
        self.is_expandable = bool(device.is_expandable.any() or device.does("segment_map").any())
        order = np.argsort(blocks.address, kind="stable")
        made = np.flatnonzero(blocks.change[order] > 0)
        survives = np.roll(run_starts(blocks.address[order]), -1)[made]
        self._born = blocks.entry[order[made]]
        self._died = np.where(survives, np.inf, np.roll(blocks.entry[order], -1)[made])
        self._address = blocks.address[order[made]]
        rounded = -(-blocks.change[order[made]] // _BLOCK_STEP) * _BLOCK_STEP
        final = np.where(survives, find(device.block_address, self._address), -1)
        self._size = np.where(final >= 0, lookup(device.block_size, final, 0), rounded)
        self._may_be_longer = (final < 0) & (rounded > _SMALL)

    def free_after(self, entry: int) -> Free:
        live = (self._born <= entry) & (entry < self._died)
        address, size = self._address[live], self._size[live]
        used = intervals.of(address, address + size)
        start, end = self._segments(entry)
        whole = intervals.of(start, end, np.arange(len(start)))
        gap_start, gap_end, segment = _without(whole, used)
        is_rest = np.isin(gap_start, (address + size)[self._may_be_longer[live]])
        gaps = np.where(is_rest & (gap_end - gap_start <= _SMALL), 0, gap_end - gap_start)
        cached = gaps[gaps == (end - start)[segment]].sum()

        start, end = self._mapped(entry)
        whole = intervals.of(start, end, np.arange(len(start)))
        gap_start, gap_end, segment = _without(whole, used)
        base = start[segment]
        page = np.where((end - start)[segment] % _LARGE_PAGE, _SMALL_PAGE, _LARGE_PAGE)
        pages = (gap_end - base) // page + (base - gap_start) // page
        cached += (np.maximum(pages, 0) * page).sum()
        gaps = np.concatenate([gaps, gap_end - gap_start])
        return Free(int(gaps.sum() - cached), int(cached), int(gaps.max(initial=0)))

    def _undone(self, entry: int, grows: str, shrinks: str) -> tuple[Ints, Ints, Ints]:
        """The final ranges and the later changes, each with 1 if it adds a range and else -1."""
        device = self._device
        final = (device.is_expandable > 0) == (grows == "segment_map")
        later = np.flatnonzero(device.does(grows, shrinks))
        later = later[later > entry]
        start = np.concatenate([device.segment_address[final], device.address[later]])
        size = np.concatenate([device.segment_size[final], device.size[later]])
        sign = np.where(device.does(grows)[later], -1, 1)
        return start, start + size, np.concatenate([np.ones(final.sum(), np.int64), sign])

    def _segments(self, entry: int) -> tuple[Ints, Ints]:
        start, end, sign = self._undone(entry, "segment_alloc", "segment_free")
        ranges, number = np.unique(np.stack([start, end], 1), axis=0, return_inverse=True)
        ranges = ranges[sum_by(number.ravel(), sign, len(ranges)) > 0]
        return ranges[:, 0], ranges[:, 1]

    def _mapped(self, entry: int) -> tuple[Ints, Ints]:
        """Pages are mapped and unmapped in any grouping, so their ranges do not pair."""
        start, end, sign = self._undone(entry, "segment_map", "segment_unmap")
        borders, number = np.unique(np.concatenate([start, end]), return_inverse=True)
        is_mapped = np.cumsum(sum_by(number, np.concatenate([sign, -sign]), len(borders))) > 0
        edges = borders[np.diff(is_mapped, prepend=False)]
        return edges[::2], edges[1::2]


def _without(ranges: intervals.Intervals, used: intervals.Intervals) -> tuple[Ints, Ints, Ints]:
    """The gaps that blocks leave in ascending ranges, each with the number of its range."""
    inside = np.searchsorted(ranges.start, used.start, "right") - 1
    known = inside >= 0
    taken = intervals.of(used.start[known], used.end[known], ranges.group[inside[known]])
    gaps = intervals.subtract(ranges, taken)
    return gaps.start, gaps.end, gaps.group
