"""The blocks of one device, sorted by why they are still alive at one moment."""

from functools import cached_property

import numpy as np

from profkit.analysis.memory import allocated_level, pair, rows_by_place
from profkit.enrich.typical import HABIT
from profkit.model.arrays import Mask, append, lookup, pack, run_starts, sum_by
from profkit.model.groups import Groups
from profkit.model.kinds import Role
from profkit.model.pools import FORWARD_PASS
from profkit.model.trace import Trace
from profkit.model.units import size_text

_SCALAR_BYTES = 512  # A list of losses is no leak.
_BRIEF_ALLOCATIONS = 32  # A temporary lives for a few operators, and not for a whole layer.


class Holdings:
    """Masks and columns have one value for each block. Rows count the device's own events."""

    def __init__(self, trace: Trace, place: str, time: int, is_failure: bool = False) -> None:
        rows, blocks, host = rows_by_place(trace)[place], pair(trace), trace.host
        events = trace.memory.take(rows)
        own = trace.memory.name[blocks.allocation] == events.name[0]
        self._trace, self._level = trace, allocated_level(trace)[rows]
        self.now = max(int(np.searchsorted(events.start, time, "right")) - 1, 0)
        self.born = np.searchsorted(rows, blocks.allocation[own])
        self.died = np.searchsorted(rows, blocks.release[own])
        # What is freed after a failure is only the error's doing.
        self._stop = self.now + 1 if is_failure else len(rows)
        self.is_freed = (blocks.release[own] >= 0) & (self.died < self._stop)
        self.died[~self.is_freed] = len(rows)
        self.alive = (self.born <= self.now) & (self.now < self.died)
        self.size, self._mark = events.change[self.born], events.parent[self.born]
        self.role = lookup(host.role, self._mark, Role.NONE)
        self.is_seen = events.role[self.born] != Role.IMPLIED
        self.has_stack = lookup(host.details, self._mark, 0) > 0
        self.stack = Groups(*(lookup(c, self._mark, 0) for c in (host.details, host.category)))

        asks = np.flatnonzero((events.role == Role.NONE) & (events.change >= 0))
        self._asked = np.searchsorted(asks, np.arange(len(rows) + 1), "right")
        roles = lookup(host.role, events.parent[asks], Role.NONE)
        self.phase = append(Role.NONE, roles)[self._asked]
        """For each row, what the latest allocation was for."""
        begins = trace.name_matches(host.name, FORWARD_PASS.__eq__)
        passes = host.start[begins & (host.thread == events.thread[0])]
        self.has_passes = bool(len(passes))
        # With no model, a turn of the program's loop shows in that it frees something.
        frees = (events.change < 0) & (events.role == Role.NONE)
        turns = passes if self.has_passes else events.start[frees & run_starts(frees)]
        self.turn = np.searchsorted(np.sort(turns), append(events.start, events.start[-1]), "right")
        """For each row, how many forward passes have begun."""

    @property
    def level(self) -> int:
        return int(self._level[self.now])

    def bytes(self, which: Mask) -> int:
        """Of those that are alive."""
        return int(self.size[which & self.alive].sum())

    def saving(self, which: Mask) -> int:
        """How far the peak would fall without these blocks. It may move to another moment."""
        if self._stop <= self.now + 1:
            return self.bytes(which)
        size, count = self.size[which], len(self._level) + 1
        born = np.where(self.is_seen, self.born, 0)[which]
        gone = np.cumsum(sum_by(born, size, count) - sum_by(self.died[which], size, count))
        return max(
            min(int(self._level.max() - (self._level - gone[:-1]).max()), self.bytes(which)), 0
        )

    def owners(self, which: Mask, count: int = 3) -> str:
        """The lines that hold most of these blocks, in words."""
        host, names = self._trace.host, self._trace.names
        marks = self._mark[which & self.alive]
        name, library = lookup(host.name, marks, 0), lookup(host.category, marks, 0)
        groups = Groups(name, library)
        sizes = groups.sum(self.size[which & self.alive])
        parts = []
        for group in np.argsort(-sizes, kind="stable")[:count]:
            row = groups.example[group]
            through = f" via {names[library[row]]}" if library[row] else ""
            parts.append(f"{names[name[row]]}{through} ({size_text(sizes[group])})")
        return ", ".join(parts)

    @cached_property
    def temporary(self) -> Mask:
        is_brief = self._asked[self.died] - self._asked[self.born] <= _BRIEF_ALLOCATIONS
        in_phase = self.phase[self.died] == self.role
        found: Mask = self.is_seen & self.is_freed & is_brief & in_phase
        return found

    @cached_property
    def _candidates(self) -> Mask:
        """What the backward pass frees was only waiting for it."""
        is_used = self.is_freed & (self.phase[self.died] == Role.BACKWARD)
        is_plain = (self.size > _SCALAR_BYTES) & (self.role != Role.PARAMETERS)
        found: Mask = self.alive & is_plain & ~is_used
        return found

    def leak(self) -> tuple[Mask, int]:
        """The blocks of stacks that keep some from turn after turn, and the most such turns."""
        stack, turn, count = self.stack.of_row, self.turn[self.born], len(self.stack)
        kept = np.flatnonzero(self._candidates & self.is_seen)
        kept = kept[np.unique(pack(stack[kept], turn[kept]), return_index=True)[1]]
        turns = np.bincount(stack[kept], minlength=count)
        first, last = np.full(count, self.turn[-1]), np.zeros(count, np.int64)
        np.minimum.at(first, stack[kept], turn[kept])
        np.maximum.at(last, stack[kept], turn[kept])
        gap = (last - first) / np.maximum(turns - 1, 1)
        goes_on = self.turn[self.now] - last <= 2 * gap
        # A full queue lets its oldest go, and goes on.
        old = (self.died < self.stack.max(self.born)[stack]) & (
            self.turn[self.died] - turn > gap[stack]
        )
        is_queue = 2 * self.stack.sum(self.size, old) >= self.stack.sum(self.size, self._candidates)
        leaks = (turns >= HABIT) & goes_on & ~is_queue
        return leaks[stack] & self._candidates, int(turns[leaks].max(initial=0))
