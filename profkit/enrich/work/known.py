"""What the names of a trace's operators mean."""

from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.work.operators import Operator, operator_named
from profkit.model.arrays import (
    Array,
    Interner,
    Ints,
)
from profkit.model.kinds import Kind
from profkit.model.trace import Trace


class Operators(NamedTuple):
    distinct: list[Operator]
    of_host: Ints  # for each host row, its position in `distinct`, or -1

    def column(self, values: list[object], default: object) -> Array:
        """For each host row, from one value for each of `distinct`."""
        return np.array([*values, default], np.int8)[self.of_host]

    @property
    def category(self) -> Ints:
        """-1 for an event that is no known operator."""
        return self.column([one.category for one in self.distinct], -1)


@derived
def operators_of(trace: Trace) -> Operators:
    host, distinct = trace.host, Interner[Operator | None]({None: 0})
    is_operator = host.is_a(Kind.OPERATOR)
    used = np.flatnonzero(np.bincount(host.name[is_operator]))
    position = np.full(len(trace.names), -1, np.int16)
    names = trace.text(used)
    spelling = trace.info.producer, any(name.startswith("aten::") for name in names)
    position[used] = distinct.numbers(operator_named(name, *spelling) for name in names) - 1
    return Operators(list(filter(None, distinct)), np.where(is_operator, position[host.name], -1))
