"""The model's layers, and the one that each event ran in."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from profkit.agent.layer_names import as_called
from profkit.enrich.derived import derived
from profkit.enrich.frames import GRADIENT, LAYER, innermost, is_noted, nested
from profkit.enrich.scopes import Chain, dotted, scope_of
from profkit.model import tree
from profkit.model.arrays import Ints, Mask, lookup
from profkit.model.events import HostEvents
from profkit.model.kinds import Role
from profkit.model.trace import Trace

_COMPILED_REGION = ".GraphModule"  # what torch.compile runs in place of the layer that calls it


class Layer(NamedTuple):
    name: str  # as the model names it, such as `encoder.up`
    kind: str | None  # its class
    parent: int  # an earlier layer, or -1


class Stated(NamedTuple):
    """What the events of one table say of themselves."""

    layer: Ints
    is_backward: Mask


class Layers(NamedTuple):
    all: list[Layer]
    calls: HostEvents  # a tree, whose names are numbers into `all`
    call: Ints  # for each host row, the innermost that was running, or -1
    host: Stated
    device: Stated


class _Tree:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._numbers: dict[tuple[int, str], int] = {}

    def add(self, chain: Chain, parent: int = -1) -> int:
        for name, kind in chain:
            number = self._numbers.setdefault((parent, name), len(self.layers))
            if number == len(self.layers):
                self.layers.append(Layer(name, kind, parent))
            elif kind and not self.layers[number].kind:
                self.layers[number] = Layer(name, kind, parent)
            parent = number
        return parent


def module_frames(trace: Trace) -> Mask:
    """The calls of layers. Where both sorts are there, the recorder's have the better names."""
    noted = is_noted(trace, LAYER)
    return noted if noted.any() else trace.frames.role == Role.MODULE


@derived
def layers_of(trace: Trace) -> Layers:
    found, host, frames = _Tree(), trace.host, trace.frames
    calls = nested(frames, module_frames(trace))
    gradients = nested(frames, is_noted(trace, GRADIENT))
    if is_noted(trace, LAYER).any():
        _name_as_noted(trace, found, calls, gradients)
    else:
        _name_by_nesting(trace, found, calls)
        gradients.name[:] = -1

    used = np.zeros(len(trace.details), bool)
    used[host.details], used[trace.device.details] = True, True
    layer, is_backward = np.full(len(used), -1, np.int32), np.zeros(len(used), bool)
    for number in np.flatnonzero(used).tolist():
        chain, is_backward[number] = scope_of(trace.details[number])
        layer[number] = found.add(chain)
    in_host = Stated(layer[host.details], is_backward[host.details])
    if (states := (in_host.layer >= 0) | in_host.is_backward).any():
        around = tree.nearest(host.parent, states)
        in_host = Stated(lookup(in_host.layer, around, -1), lookup(in_host[1], around, False))
    if len(gradients):
        marked = lookup(gradients.name, innermost(gradients, host.thread, host.start), -1)
        in_host = in_host._replace(layer=np.where(marked >= 0, marked, in_host.layer))
    in_device = Stated(layer[trace.device.details], is_backward[trace.device.details])
    return Layers(
        found.layers, calls, innermost(calls, host.thread, host.start), in_host, in_device
    )


def _split(label: str) -> tuple[str, str]:
    name, _, kind = label.removesuffix(")").rpartition(" (")
    return name or kind, kind


def _as_called(trace: Trace, calls: HostEvents) -> tuple[list[tuple[str, str]], Ints]:
    """The name and class of each distinct nest of calls, and the number of each call's."""
    path = tree.paths(calls.parent, calls.depth, calls.name)
    spelt: list[tuple[str, str]] = []
    for call in np.unique(path, return_index=True)[1].tolist():
        name, kind = _split(trace.names[calls.name[call]])
        if (above := calls.parent[call]) >= 0:
            caller = spelt[path[above]]
            if name.endswith(_COMPILED_REGION):
                name, kind = caller
            else:
                name = as_called(name, _split(trace.names[calls.name[above]])[0], caller[0])
        spelt.append((name, kind))
    return spelt, path


def _name_as_noted(trace: Trace, found: _Tree, calls: HostEvents, gradients: HostEvents) -> None:
    """`Net.encoder.up (Linear)` is `encoder.up`, unless another model has an `encoder` too."""
    spelt, of_call = _as_called(trace, calls)
    labels, of_gradient = np.unique(gradients.name, return_inverse=True)
    of_gradient += len(spelt)
    spelt += map(_split, trace.text(labels))
    paths = [name.split(".") for name, _ in spelt]
    tops = {(path[0], path[1]) for path in paths if len(path) > 1}
    holders = Counter([*(child for _, child in tops), *{path[0] for path in paths}])
    unclear = {root for root, child in tops if holders[child] > 1 or child.isdecimal()}
    is_alone = len({root for root, _ in tops}) == 1
    number = np.full(len(spelt), -1, np.int32)
    for at, ((root, *rest), (_, kind)) in enumerate(zip(paths, spelt, strict=True)):
        is_qualified = root in unclear and not is_alone
        *outer, last = dotted([root, *rest]) if is_qualified else dotted([root]) + dotted(rest)
        number[at] = found.add((*outer, (last[0], kind)))
    calls.name, gradients.name = number[of_call], number[of_gradient]


def _name_by_nesting(trace: Trace, found: _Tree, calls: HostEvents) -> None:
    """PyTorch's own profiler knows only a class and a count: `nn.Module: Linear_3`."""
    path = tree.paths(calls.parent, calls.depth, calls.name)
    numbers: list[int] = []
    for call in np.unique(path, return_index=True)[1].tolist():
        name = trace.names[calls.name[call]].removeprefix("nn.Module: ")
        above = numbers[path[calls.parent[call]]] if calls.parent[call] >= 0 else -1
        numbers.append(found.add(((name, name.rpartition("_")[0] or name),), above))
    calls.name = np.array(numbers, np.int32)[path]
