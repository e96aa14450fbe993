"""Calls that one fused kernel could replace: chains of memory-bound ones, and attention."""

import math
import re
from typing import NamedTuple

import numpy as np

from profkit.enrich.categories import Category
from profkit.enrich.code import code_of
from profkit.enrich.derived import derived
from profkit.enrich.shapes import Inputs, Tensor, shapes
from profkit.enrich.stages import stages_of
from profkit.enrich.vocabulary import BATCHED_PRODUCT, FUSED_UPDATE
from profkit.enrich.work import work_of
from profkit.enrich.work.call import FLOAT32
from profkit.enrich.work.calls import is_wrapper
from profkit.enrich.work.known import operators_of
from profkit.model import tree
from profkit.model.arrays import MISSING, Floats, Ints, Mask, lookup, run_starts
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Role, among
from profkit.model.trace import Trace

_MEMORY_BOUND = (Category.ELEMENTWISE, Category.REDUCTION, Category.NORMALIZATION, Category.COPY)
# Kernels that a compiler or a library has fused already, and lists of unrelated tensors.
_FUSED = re.compile(rf"triton_|(?!aten::).*::|{FUSED_UPDATE.pattern}|.*(?:fusion|_scalar_dense)")
_ON_LISTS = re.compile(r"foreach")
_SOFTMAX = re.compile(r"(?i)(?<!log_)(?<!log)softmax")
_BOOKKEEPING_NS = 50_000  # on a CPU, a view or an allocation takes less than this
_LONGEST_CHAIN = 16  # a longer series is a loop over tensors, each of which must still be moved
# Of the bytes of an update: a fused one moves the weights, the gradient and each state once.
_LEFT_OF_ADAM, _LEFT_OF_MOMENTUM = 7 / 19, 5 / 8


class Fusible(NamedTuple):
    """One value for each call that belongs to a group. Groups are numbered from 0, in order."""

    calls: Ints  # into `work_of(trace).calls`
    group: Ints


class Chains(NamedTuple):
    members: Fusible
    left: Floats  # for each chain, the share of its bytes that one kernel would move, or NaN
    optimizer: Ints  # for each chain, the host row of the optimizer's step that it is in, or -1


@derived
def _working_calls(trace: Trace) -> Ints:
    """The calls that compute or move something, thread by thread in the order of the program."""
    calls = work_of(trace).calls
    works = lookup(trace.is_operator, calls.host, False)
    works &= calls.name == lookup(trace.host.name, calls.host, -1)
    if not trace.has_device_work:
        is_known = ~among(calls.category, (Category.OTHER, Category.COPY))
        # An operator such as `dropout` leaves most of its time to those that it calls.
        computes = calls.time_ns > np.maximum(_BOOKKEEPING_NS, trace.host.duration[calls.host] // 2)
        works &= is_known | (calls.moved_bytes != MISSING) | computes
        works &= ~lookup(is_wrapper(trace), calls.host, False)
        works &= ~_converts_a_number(trace)
    return np.flatnonzero(works)


def _converts_a_number(trace: Trace) -> Mask:
    """On a CPU, an operator that is given a Python number copies it into a tensor first."""
    calls = work_of(trace).calls
    is_number = [not tensor.dims for tensor in _largest(trace)]
    converts: Mask = np.array(is_number)[calls.shape] & (calls.category == Category.COPY)
    return converts


@derived
def _largest(trace: Trace) -> list[Tensor]:
    """For each of the distinct inputs."""
    return [max(one.tensors, key=_bytes, default=Tensor((0,))) for one in shapes(trace).distinct]


def _bytes(tensor: Tensor) -> float:
    return float(tensor.elements * (tensor.dtype or FLOAT32).bytes)


def _fills(product: Inputs, scores: Tensor) -> bool:
    """Whether a batched product's result has the size of the scores."""
    *_, left, right = [Tensor(()), Tensor(()), *(t for t in product.tensors if len(t.dims) > 2)]
    return (
        len(left.dims) > 2
        and scores.dims[-2] == left.dims[-2]
        and scores.dims[-1] in right.dims[-2:]  # the product may transpose it
        and scores.elements == math.prod(left.dims[:-1]) * scores.dims[-1]
    )


def _takes(product: Inputs, scores: Tensor) -> bool:
    return any(
        tensor.elements == scores.elements and sorted(tensor.dims[-2:]) == sorted(scores.dims[-2:])
        for tensor in product.tensors
    )


@derived
def unfused_attention(trace: Trace) -> Fusible:
    """A product, a softmax over its result and a product of that. The backward pass has four."""
    calls, order, distinct = work_of(trace).calls, _working_calls(trace), shapes(trace).distinct
    name, shape, category = calls.name[order], calls.shape[order], calls.category[order]
    softmax = np.flatnonzero(trace.name_matches(name, _SOFTMAX.search))
    walls = np.flatnonzero(~among(category, _MEMORY_BOUND))
    at = np.searchsorted(walls, softmax)
    has_both = (at > 0) & (at < len(walls)) & run_starts(at)
    softmax, at = softmax[has_both], at[has_both]
    is_product = (category == Category.MATMUL) & (
        trace.name_matches(name, BATCHED_PRODUCT.search) | (shape > 0)
    )
    before, after, thread = walls[at - 1], walls[at], trace.host.thread[calls.host[order]]
    fits = is_product[before] & is_product[after] & (thread[before] == thread[after])
    alike = Groups(shape[before], shape[softmax], shape[after])
    fits &= np.array(
        [
            _is_attention(*(distinct[shape[rows[one]]] for rows in (before, softmax, after)))
            for one in alike.example.tolist()
        ],
        bool,
    )[alike.of_row]
    softmax, at = softmax[fits], at[fits]
    if not len(softmax):
        return Fusible(softmax, softmax)

    wider = trace.name_matches(name[softmax], re.compile("(?i)backward|grad").search)
    first, last = (
        walls[np.maximum(at - 1 - wider, 0)],
        walls[np.minimum(at + wider, len(walls) - 1)],
    )
    first, last = (
        np.where(is_product[far], far, walls[n]) for far, n in ((first, at - 1), (last, at))
    )
    every = np.arange(len(order))
    group = np.searchsorted(first, every, "right") - 1
    # Copies of the values may lie in between, and fusing does not remove them.
    elements = np.array([tensor.elements for tensor in _largest(trace)])[shape]
    is_member = (every <= lookup(last, group, -1)) & (
        is_product | (elements >= elements[softmax[group]])
    )
    return Fusible(order[is_member], Groups(group[is_member]).of_row)


def _is_attention(before: Inputs, softmax: Inputs, after: Inputs) -> bool:
    if not softmax.tensors:  # no shapes were recorded, so the names decide
        return not before.tensors
    scores = softmax.tensors[0]
    return len(scores.dims) > 2 and _fills(before, scores) and _takes(after, scores)


@derived
def chains_of(trace: Trace) -> Chains:
    """Two or more memory-bound calls in a row, in one call of a layer or else in one range."""
    host, calls, order = trace.host, work_of(trace).calls, _working_calls(trace)
    rows, name, shape = calls.host[order], calls.name[order], calls.shape[order]
    optimizer = tree.nearest(host.parent, host.role == Role.OPTIMIZATION)[rows]
    # An optimizer that is given a closure runs both passes inside its step.
    optimizer[stages_of(trace).at(trace, rows, host.start[rows]) != Role.OPTIMIZATION] = -1
    is_member = among(calls.category[order], _MEMORY_BOUND) & ~calls.crosses_bus[order]
    is_member &= ~trace.name_matches(name, _FUSED.match)
    is_member &= (optimizer >= 0) | ~trace.name_matches(name, _ON_LISTS.search)
    is_member &= ~np.isin(order, unfused_attention(trace).calls)

    code, known = code_of(trace), operators_of(trace)
    around = tree.nearest(host.parent, host.is_a(Kind.STEP, Kind.STAGE, Kind.RANGE))[rows]
    starts = run_starts(
        is_member, host.thread[rows], around, optimizer, code.layer[rows], code.is_backward[rows]
    )
    # To change a tensor of another size in place is to go on to the next one of a loop.
    largest = _largest(trace)
    elements = np.array([tensor.elements for tensor in largest])[shape]
    in_place = known.column([one.is_in_place for one in known.distinct], False)[rows] > 0
    is_apart = optimizer < 0  # a fused optimizer takes all of its tensors at once
    in_place &= is_apart & (calls.category[order] == Category.ELEMENTWISE)
    starts |= in_place & run_starts(elements)
    every = np.arange(len(order))
    position = every - np.maximum.accumulate(np.where(starts, every, 0))
    starts |= is_apart & (position % _LONGEST_CHAIN == 0)
    series = Groups(np.cumsum(starts))
    is_member &= (series.sum(run_starts(series.of_row, name)) > 1)[series.of_row]
    chains = Groups(series.of_row[is_member])
    members, last = order[is_member], chains.example

    # Traces do not say which tensors are the same, so take one input and one output.
    size = np.array(list(map(_bytes, largest)))[shape[is_member]]
    moved = np.where(calls.moved_bytes[members] == MISSING, 2 * size, calls.moved_bytes[members])
    read = np.zeros(len(chains))
    np.maximum.at(read, chains.of_row, size)
    written = np.clip(moved - size, 0, size)[last]
    total = np.bincount(chains.of_row, moved, len(chains))
    left = np.divide(read + written, total, out=np.full(len(chains), np.nan), where=total > 0)
    optimizer = optimizer[is_member][last]
    is_adam: Mask = trace.name_matches(lookup(host.name, optimizer, 0), re.compile("Adam").search)
    left = np.where(optimizer >= 0, np.where(is_adam, _LEFT_OF_ADAM, _LEFT_OF_MOMENTUM), left)
    return Chains(Fusible(members, chains.of_row), np.minimum(left, 1), optimizer)
