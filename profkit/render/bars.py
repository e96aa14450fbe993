"""Bars and sparklines out of block characters."""

from collections.abc import Sequence

import numpy as np

from profkit.model.arrays import Array

_EIGHTHS = " ▏▎▍▌▋▊▉"
_HEIGHTS = "▁▂▃▄▅▆▇█"

AS_ASCII = str.maketrans(
    dict(zip(_HEIGHTS + _EIGHTHS + "µ×…─→·├┤│", "__.-=+*#" + "    ####" + "ux~->'|||", strict=True))
)
"""Replacements for a terminal whose encoding lacks these characters."""


def bars(values: Sequence[float | None], width: int) -> list[str]:
    """The largest value fills `width`."""
    sizes = [max(value or 0, 0) for value in values]
    largest = max(sizes, default=0) or 1
    lengths = (divmod(round(8 * width * size / largest), 8) for size in sizes)
    return [("█" * whole + _EIGHTHS[part]).rstrip() for whole, part in lengths]


def sparkline(values: Array, width: int) -> str:
    """Heights count from zero. A character that stands for several values shows the largest."""
    starts = np.arange(min(width, len(values))) * len(values) // min(width, len(values))
    peaks = np.maximum(np.maximum.reduceat(values, starts), 0)
    return heights(peaks / (peaks.max() or 1))


def heights(shares: Array) -> str:
    """A character for each share from 0 to 1."""
    return "".join(_HEIGHTS[n] for n in np.rint(shares * (len(_HEIGHTS) - 1)).astype(int))
