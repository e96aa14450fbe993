"""Where in the user's program each host event comes from: its layer and its line."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from profkit.enrich import own_code
from profkit.enrich.backward import backward_of
from profkit.enrich.derived import derived
from profkit.enrich.frames import traced_frames
from profkit.enrich.layers import Layer, layers_of
from profkit.enrich.lines import Lines, lines_of
from profkit.enrich.own_code import Line
from profkit.enrich.scopes import scope_of
from profkit.model import tree
from profkit.model.arrays import INT_MIN, Array, Ints, Mask, lookup, objects, sum_by
from profkit.model.intervals import Intervals
from profkit.model.kinds import Role
from profkit.model.trace import Trace

HOW_TO_RECORD = (
    "`profkit record` records lines and layers; PyTorch's own profiler needs with_stack=True."
)


@dataclass(eq=False)
class Code:
    """Backward work has the layer and line of the forward call that made it."""

    layers: list[Layer]
    lines: list[Line]
    layer: Ints  # for each host row, into `layers`, or -1
    line: Ints  # for each host row, into `lines`, or -1
    is_backward: Mask
    is_guess: Mask  # no sample saw it, so its line is a neighbour's
    work_layer: Ints  # for each device event
    work_line: Ints
    work_is_backward: Mask

    @cached_property
    def line_labels(self) -> list[str]:
        """`train.py:21` for each of `lines`."""
        return own_code.labels(self.lines)

    def layer_names(self, rows: Ints) -> Array:
        """None where it is not known, as for row -1."""
        names = objects([*(layer.name for layer in self.layers), None])
        return names[lookup(self.layer, rows, -1)]

    def line_names(self, rows: Ints) -> Array:
        """None where it is not known, as for row -1."""
        return objects([*self.line_labels, None])[lookup(self.line, rows, -1)]

    def place(self, rows: Ints, weights: Ints | None = None) -> str | None:
        """Such as `encoder.up at train.py:21`: the line with the most weight among host rows,
        and the innermost layer that holds most of that line's."""
        weights = np.ones(len(rows), np.int64) if weights is None else weights
        line, layer = lookup(self.line, rows, -1), lookup(self.layer, rows, -1)
        chosen = _heaviest(line, weights, len(self.lines))
        weights = np.where(line == chosen, weights, 0)
        held = sum_by(layer, weights, len(self.layers))
        for number in reversed(range(len(self.layers))):
            if 2 * held[number] > weights.sum():
                name = self.layers[number].name
                return f"{name} at {self.line_labels[chosen]}" if chosen >= 0 else name
            if (parent := self.layers[number].parent) >= 0:
                held[parent] += held[number]
        return self.line_labels[chosen] if chosen >= 0 else None


def _heaviest(number: Ints, weights: Ints, count: int) -> int:
    sums = sum_by(number, weights, count)
    return int(sums.argmax()) if sums.any() else -1


@derived
def code_of(trace: Trace) -> Code:
    if trace.part and _names_code(trace.whole):
        whole, (_, rows, work, _) = code_of(trace.whole), trace.part
        of_host = (whole.layer, whole.line, whole.is_backward, whole.is_guess)
        of_work = (whole.work_layer, whole.work_line, whole.work_is_backward)
        columns: list[Array] = [*(one[rows] for one in of_host), *(one[work] for one in of_work)]
        return Code(whole.layers, whole.lines, *columns)
    layers, lines, (node, forward) = layers_of(trace), lines_of(trace), backward_of(trace)
    called = lookup(layers.calls.name, layers.call, -1)
    # A checkpointed layer runs again inside the backward pass, and is then its own source.
    runs_again = lookup(layers.calls.start, layers.call, INT_MIN) > lookup(
        trace.host.start, node, 0
    )
    source = np.where((forward >= 0) & ~runs_again, forward, np.arange(len(node), dtype=np.int32))
    source = source[source]  # the gradient of a gradient
    layer = _or_else(layers.host.layer, _or_else(layers.host.layer, called)[source])
    is_backward = (node >= 0) | layers.host.is_backward
    if len(lines.in_backward):
        source = np.where(_in_hook(trace, lines), np.arange(len(node)), source)
    line = lines.of_row[source]
    owner = trace.charged_to
    # XLA says it only of kernels, and the operator that launched them is theirs.
    layer, line = _as_work(layer, owner, layers.device.layer), _as_work(line, owner, lines.of_work)
    return Code(
        layers.all,
        lines.all,
        layer,
        line,
        is_backward,
        lines.is_guess[source],
        _or_else(layers.device.layer, lookup(layer, owner, -1)),
        _or_else(lines.of_work, lookup(line, owner, -1)),
        layers.device.is_backward | lookup(is_backward, owner, False),
    )


def _names_code(trace: Trace) -> bool:
    """If not, a part has nothing to learn from the whole, which may be much larger."""
    return bool(len(trace.frames)) or any(
        "stack" in one or any(scope_of(one)) for one in trace.details
    )


def _in_hook(trace: Trace, lines: Lines) -> Mask:
    """Backward work that the user's own Python did. A native node's name ends in a digit."""
    host = trace.host
    is_native = trace.name_matches(host.name, lambda name: name.isalnum() and name[-1].isdigit())
    native = tree.nearest(host.parent, is_native & (host.role == Role.BACKWARD))
    return np.isin(lines.of_row, lines.in_backward) & (native < 0)


def _as_work(of_row: Ints, owner: Ints, of_work: Ints) -> Ints:
    """Give a host row that has none the number that all of its work has."""
    if (of_work < 0).all():
        return of_row
    shared = np.full(len(of_row) + 1, -1, np.int32)
    shared[owner] = of_work
    shared[owner[shared[owner] != of_work]] = -1
    return _or_else(of_row, shared[:-1])


def _or_else(number: Ints, other: Ints) -> Ints:
    return np.where(number >= 0, number, other)


def has_stacks(trace: Trace) -> bool:
    """Whether every Python call was recorded, which slows the program down."""
    return bool(traced_frames(trace).any())


def line_during(trace: Trace, spans: Intervals) -> str | None:
    """`train.py:21` for the line that ran for most of some time, whose groups are threads."""
    times = lines_of(trace.whole).time_in(spans)
    is_known = 2 * times.sum() > (spans.end - spans.start).sum()
    return code_of(trace).line_labels[int(times.argmax())] if is_known else None
