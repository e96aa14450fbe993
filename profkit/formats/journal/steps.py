"""From the moments at which steps ended to slices that nest with everything else."""

import numpy as np

from profkit.model.arrays import Interner, Ints, append
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind
from profkit.model.trace import Trace


def place(first_start: int, ends: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The starts and ends of the steps, given those of the other slices on their thread."""
    ends = np.maximum.accumulate(ends)
    first, stop = np.searchsorted(ends, start, "right"), np.searchsorted(ends, end)
    # A range around one iteration, or around the optimizer, belongs to the step that ends in it.
    once = stop == first + 1
    np.maximum.at(ends, first[once], end[once] + 1)
    starts = append(first_start, ends[:-1])
    early = (start <= first_start) & (first_start <= end) & (end < ends[0])
    starts[0] = start[early].min(initial=first_start) - 1
    # A range around several, such as an epoch, holds its steps whole.
    many = stop > first + 1
    np.maximum.at(starts, first[many], start[many] + 1)
    more = many & (stop < len(ends))
    np.maximum.at(starts, stop[more], end[more] + 1)
    return np.minimum(starts, ends), ends


def add(trace: Trace, prefix: str, numbers: Ints, start: Ints, end: Ints, thread: int) -> None:
    names = Interner({name: number for number, name in enumerate(trace.names)})
    name = names.numbers(f"{prefix}#{number}" for number in numbers.tolist())
    steps = HostEvents.of(start=start, end=end, name=name, kind=Kind.STEP, thread=thread)
    trace.names, trace.host = list(names), HostEvents.join([steps, trace.host])
