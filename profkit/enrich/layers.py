"""The model's layers, and the one that each host event ran in."""

from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.model import tree
from profkit.model.arrays import Ints, lookup
from profkit.model.kinds import Role
from profkit.model.trace import Trace


class Layer(NamedTuple):
    name: str  # as the model names it, such as `encoder.up`
    kind: str | None  # its class
    parent: int  # an earlier layer, or -1


class Layers(NamedTuple):
    all: list[Layer]
    of_row: Ints  # for each host row, the innermost layer that was running, or -1
    since: Ints  # when that call of it began


@derived
def layers_of(trace: Trace) -> Layers:
    frames = trace.frames
    is_call = frames.role == Role.MODULE
    calls = np.flatnonzero(is_call)
    around = tree.nearest(frames.parent, is_call)
    position = np.cumsum(is_call) - 1
    parent = lookup(position, lookup(around, frames.parent[calls], -1), -1)
    path = tree.paths(parent, tree.depths(parent), frames.name[calls])
    layers = []
    for call in np.unique(path, return_index=True)[1].tolist():
        name = trace.names[frames.name[calls[call]]].removeprefix("nn.Module: ")
        above = int(path[parent[call]]) if parent[call] >= 0 else -1
        layers.append(Layer(name, name.rpartition("_")[0] or name, above))
    call = lookup(position, lookup(around, trace.frame_of, -1), -1)
    return Layers(layers, lookup(path, call, -1), lookup(frames.start[calls], call, 0))
