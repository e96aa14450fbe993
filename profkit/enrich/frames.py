"""The two sorts of Python frames: calls that were traced, and what `record` notes more cheaply."""

import numpy as np

from profkit.model import tree
from profkit.model.arrays import Ints, Mask
from profkit.model.events import HostEvents
from profkit.model.trace import Trace

# The categories of the noted ones. A call of a layer is a LINE, a LAYER and a FUNCTION, each inside
# the last. The outer and the inner one are there only if they are the user's own code.
LINE, LAYER, FUNCTION = "calling line", "layer", "forward function"
SAMPLE = "sampled line"  # of no duration
GRADIENT = "gradient of layer"  # around a backward operator that has no other link to its layer
NOTED = (LINE, LAYER, FUNCTION, SAMPLE, GRADIENT)


def is_noted(trace: Trace, *categories: str) -> Mask:
    return trace.name_matches(trace.frames.category, categories.__contains__)


def traced_frames(trace: Trace) -> Mask:
    """Which frames are Python calls, and not the recorder's notes of lines and layers."""
    return ~is_noted(trace, *NOTED)


def nested(frames: HostEvents, keep: Mask) -> HostEvents:
    """Some frames as a tree of their own. The two sorts cross, so the stored one will not do."""
    kept = frames.take(keep)
    kept.parent = tree.nest(kept.thread, kept.start, kept.end, np.zeros(len(kept), bool))
    kept.depth = tree.depths(kept.parent)
    return kept


def innermost(frames: HostEvents, thread: Ints, time: Ints) -> Ints:
    """The row that was running at each moment, or -1."""
    if not len(frames):
        return np.full(len(time), -1, np.int32)
    return tree.enclosing(frames.parent, frames.thread, frames.start, frames.end - 1, thread, time)
