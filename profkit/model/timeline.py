"""Steps as a page or a terminal draws them, and the places in them that findings point to."""

from typing import NamedTuple

import numpy as np

from profkit.model import intervals
from profkit.model.intervals import Intervals

NOWHERE = intervals.of(np.zeros(0, np.int64), np.zeros(0, np.int64))


class Evidence(NamedTuple):
    """Stretches of one trace, in every step in which they occur. Times are on the host's clock."""

    host: Intervals = NOWHERE  # by thread
    device: Intervals = NOWHERE  # by stream
    example: tuple[int, int] | None = None  # the start and end of the one that the words name
