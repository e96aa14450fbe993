"""Collect what a reader's workers return."""

from collections.abc import Mapping

import numpy as np

from profkit.model.arrays import Array

# Each move copies a whole column, while room that is never written takes no memory. So a column
# grows eightfold up to this many rows, and then doubles, which keeps the address space in bounds.
_FEW_ROWS = 2**20


class Pile:
    """Columns that grow. Joining many small arrays at the end would double the memory."""

    def __init__(self) -> None:
        self._columns: dict[str, Array] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, columns: Mapping[str, Array]) -> None:
        """Append rows. Where a column is absent, before or now, it holds -1."""
        start, stop = self._count, self._count + len(next(iter(columns.values()), ()))
        for key in columns.keys() - self._columns.keys():
            self._columns[key] = np.full(start, -1, columns[key].dtype)
        for key, data in self._columns.items():
            if stop > len(data):
                room = max(min(8 * stop, _FEW_ROWS), 2 * stop)
                full, data = data, np.empty(room, data.dtype)
                data[:start], self._columns[key] = full[:start], data
            data[start:stop] = columns.get(key, -1)
        self._count = stop

    def drain(self) -> dict[str, Array]:
        columns, self._columns = self._columns, {}
        return {key: data[: self._count] for key, data in columns.items()}
