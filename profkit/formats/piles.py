"""Collect what a reader's workers return."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from profkit.model.arrays import Array


class Pile:
    """Columns that grow in place. Joining many small arrays at the end would double the memory."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[np.dtype[Any], bytearray]] = {}
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, columns: Mapping[str, Array]) -> None:
        """Append rows. Where a column is absent, before or now, it holds -1."""
        count = len(next(iter(columns.values()), ()))
        for key in columns.keys() - self._columns.keys():
            dtype = columns[key].dtype
            self._columns[key] = dtype, bytearray(np.full(self._count, -1, dtype).data)
        for key, (dtype, data) in self._columns.items():
            values = columns[key] if key in columns else np.full(count, -1)
            data += np.ascontiguousarray(values, dtype).data
        self._count += count

    def drain(self) -> dict[str, Array]:
        columns, self._columns = self._columns, {}
        return {key: np.frombuffer(data, dtype) for key, (dtype, data) in columns.items()}
