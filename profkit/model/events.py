"""Events as rows of NumPy columns. Times are int64 nanoseconds; -1 in a link means none."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from profkit.model.arrays import Array, Floats, Ints, Mask
from profkit.model.kinds import Kind, among


def column(dtype: type[np.generic], fill: int = 0) -> Any:
    """Declare a column, with the value that it has when a reader does not give it."""
    return field(metadata={"dtype": dtype, "fill": fill})


def host_row() -> Any:
    """Declare a link to a host event. `Trace.relink` keeps it true when host rows move."""
    return field(metadata={"dtype": np.int32, "fill": -1, "links_to_host": True})


@dataclass(eq=False)
class Columns:
    start: Ints = column(np.int64)
    name: Ints = column(np.int32)  # into Trace.names
    source_row: Ints = column(np.int32, -1)  # position among the events of a JSON file

    @classmethod
    def of(cls, **given: Any) -> Self:
        """A table from some of its columns. A single value stands for a whole column."""
        count = len(given.get("start", ()))
        made = {}
        for spec in fields(cls):
            values = np.asarray(given.pop(spec.name, spec.metadata["fill"]), spec.metadata["dtype"])
            made[spec.name] = values if values.ndim else np.full(count, values)
        return cls(**made, **given)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        parts = parts or [cls.of()]
        return cls(**{key: np.concatenate([vars(p)[key] for p in parts]) for key in vars(parts[0])})

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Ints | Mask | slice) -> Self:
        """Some rows as a new table. Links are not renumbered."""
        return type(self)(**{key: values[rows] for key, values in vars(self).items()})

    def relink(self, moved_to: Ints) -> None:
        for spec in fields(self):
            if spec.metadata.get("links_to_host"):
                setattr(self, spec.name, moved_to[getattr(self, spec.name)])

    def forget_source(self) -> None:
        """Only a writer needs `source_row`. One value that stands for all takes no memory."""
        self.source_row = np.broadcast_to(np.int32(-1), len(self))

    def reorder(self, order: Ints) -> None:
        """As `take`, but in place and a column at a time, which halves the peak memory."""
        columns: dict[str, Array] = vars(self)
        for key, values in columns.items():
            if not values.any():  # Fresh zeros take no memory until they are written.
                columns[key] = np.zeros(len(order), values.dtype)
            elif not len(order) or values.strides != (0,):
                columns[key] = values.take(order)


@dataclass(eq=False)
class Slices(Columns):
    end: Ints = column(np.int64)
    kind: Ints = column(np.int8)
    role: Ints = column(np.int8)
    repair: Ints = column(np.int8)
    category: Ints = column(np.int32)  # the producer's own word, into Trace.names
    details: Ints = column(np.int32)  # into Trace.details
    correlation: Ints = column(np.int64, -1)

    @property
    def duration(self) -> Ints:
        return self.end - self.start

    def is_a(self, *kinds: Kind) -> Mask:
        return among(self.kind, kinds)


@dataclass(eq=False)
class HostEvents(Slices):
    """Thread by thread in pre-order, so that a subtree is a slice of rows."""

    thread: Ints = column(np.int32)  # into Trace.threads
    parent: Ints = column(np.int32, -1)
    depth: Ints = column(np.int32)
    sequence: Ints = column(np.int32, -1)  # shared by an operator and its gradient's operator


@dataclass(eq=False)
class DeviceEvents(Slices):
    """In order of start. They never nest."""

    stream: Ints = column(np.int32)  # into Trace.streams
    launch: Ints = host_row()  # the runtime call that queued it, else the launching event
    owner: Ints = host_row()  # the operator or range that it is charged to


@dataclass(eq=False)
class MemoryEvents(Columns):
    """In order of time. `name` is the place; the levels are as after the event, or -1."""

    thread: Ints = column(np.int32)
    parent: Ints = host_row()
    role: Ints = column(np.int8)
    address: Ints = column(np.int64, -1)
    change: Ints = column(np.int64)  # bytes, negative for a free
    allocated: Ints = column(np.int64, -1)
    reserved: Ints = column(np.int64, -1)
    peak_allocated: Ints = column(np.int64, -1)
    peak_reserved: Ints = column(np.int64, -1)


@dataclass(eq=False)
class CounterSamples(Columns):
    """In order of time."""

    thread: Ints = column(np.int32)
    value: Floats = column(np.float64)
