"""What to change so that the program of a snapshot needs less memory, and what that frees."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain.findings import Finding
from profkit.analysis.memory import allocated_level, peak_rows, rows_by_place
from profkit.analysis.snapshot import summary
from profkit.analysis.snapshot.holdings import Holdings
from profkit.analysis.snapshot.pool import FRAGMENTED_SHARE, blame, last_failures, pools, shortfall
from profkit.errors import ProfkitError
from profkit.model.arrays import Mask
from profkit.model.kinds import Role
from profkit.model.pools import Pool
from profkit.model.table import Report, Row, Table
from profkit.model.trace import Trace
from profkit.model.units import counted, size_text

LEAST_SHARE = 0.05
"""Of the memory in use. A smaller saving is not worth a change to the program."""
_LEAST_LEAK_BYTES = 2**14  # A turn; a leak counts however small it still is, since it grows.
_WORKING_SHARE = 0.25  # A forward pass that saves nothing still holds its layer's inputs.
_LARGE_SHARE = 0.1  # of the memory in use, for one block
_KEYS = ("cause", "place", "saving_bytes", *Finding._fields[1:])


class _Found(NamedTuple):
    cause: str
    saving_bytes: int
    evidence: str
    advice: str


def explain(trace: Trace, what_ifs: Sequence[str] = ()) -> Report:
    """For each device on which a request failed, or else for the fullest."""
    if what_ifs:
        raise ProfkitError("a memory snapshot has no work that could be made faster")
    failed, level, peaks = last_failures(trace), allocated_level(trace), peak_rows(trace)
    moments = {place: one.time for place, one in failed.items()}
    if peaks and not failed:
        place = max(peaks, key=lambda place: level[peaks[place]])
        moments[place] = int(trace.memory.start[peaks[place]])
    rows, notes = list[Row](), list[str]()
    for place, time in moments.items():
        held = Holdings(trace.whole, place, time, place in failed)
        pool = failed.get(place) or next((p for p in pools(trace, "peak") if p.time == time), None)
        for one in _findings(trace, place, held, pool):
            whole = pool.reserved_bytes if pool and one.cause == "fragmentation" else held.level
            share = min(100 * one.saving_bytes / max(whole, 1), 100)
            rows.append(one._asdict() | {"place": place, "saving_ns": 0, "saving_pct": share})
        notes += _limits(trace, held, failed.get(place), bool(rows))
    rows.sort(key=lambda row: (-_urgency(row, failed.get(row["place"])), -row["saving_bytes"]))
    if not rows:
        notes.insert(0, f"No known cause holds {LEAST_SHARE:.0%} of the memory.")
    elif len(rows) > 1:
        notes.insert(0, "Each saving is the most for that fix alone, and they do not add up.")
    shown = ["cause", "saving_bytes", "place", "saving_pct", "evidence", "advice"]
    table = Table.of_rows("findings", "Findings", _KEYS, rows, shown=shown, notes=notes, limit=None)
    return Report([table], summary.headline(trace), trace.warnings)


def _urgency(row: Row, failure: Pool | None) -> int:
    """While a leak goes on, any other saving only puts the failure off."""
    if not failure:
        return 0
    causes = {
        "fragmentation": "fragmentation",
        "limit": "memory_limit",
        "request": "large_temporary",
    }
    if causes.get(blame(failure)) == row["cause"]:
        return 2
    return int(row["cause"] == "memory_leak" and row["saving_pct"] >= 100 * LEAST_SHARE)


def _limits(
    trace: Trace, held: Holdings, failure: Pool | None, has_findings: bool
) -> Iterator[str]:
    if failure and (lacking := shortfall(failure)) > 0:
        yield (
            f"On {failure.place}, this request needed {size_text(lacking)} more. "
            "The rest of the step may need more again."
        )
    if held.level and not has_findings:
        yield f"Most is held by {held.owners(held.alive)}."
    unknown = held.bytes(~held.is_seen & ~held.has_stack)
    if unknown >= LEAST_SHARE * max(held.level, 1) and trace.info.options.get("stacks"):
        yield (
            f"{size_text(unknown)} is from before the history and has no stack, as is usual for "
            f"weights. To see its owners, {summary.HOW_TO_RECORD}."
        )


def _findings(trace: Trace, place: str, held: Holdings, pool: Pool | None) -> Iterator[_Found]:
    if pool:
        yield from _fragmentation(pool)
    if pool and pool.moment == "failure":
        yield from _request(pool)
    # A leak shows best at the end, unless the program has let go of it by then.
    last = int(trace.memory.start[rows_by_place(trace)[place][-1]])
    yield from list(_leak(held)) or _leak(Holdings(trace.whole, place, last))
    rest = ~held.leak()[0]
    for find in (_activations, _optimizer, _gradients, _temporary, _weights):
        yield from (
            one for one in find(held, rest) if one.saving_bytes >= max(LEAST_SHARE * held.level, 1)
        )


def _fragmentation(pool: Pool) -> Iterator[_Found]:
    failed = pool.moment == "failure"
    # Before it fails, the allocator gives back all that it can.
    free = pool.free_bytes if failed else pool.fragmented_bytes
    is_large = free >= FRAGMENTED_SHARE * pool.reserved_bytes
    matters = (
        free >= pool.request_bytes or (is_large and shortfall(pool) <= 0) if failed else is_large
    )
    if not matters or not free:
        return
    advice = (
        "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the allocator use the "
        "gaps. Or keep tensor sizes the same from step to step, or run the largest batch first."
    )
    if pool.is_expandable:
        advice = (
            "Expandable segments are already on. Each stream and CUDA graph has a pool of its own, "
            "so use fewer, or let graphs share one. Allocate long-lived tensors before the loop."
        )
    yield _Found(
        "fragmentation",
        free,
        f"At the {pool.moment}, {size_text(free)} of the {size_text(pool.reserved_bytes)} reserved "
        f"was free but could not be given back. The largest free piece was "
        f"{size_text(pool.largest_free_bytes)}.",
        advice,
    )


def _request(failure: Pool) -> Iterator[_Found]:
    outside, asked = failure.device_free_bytes or 0, size_text(failure.request_bytes)
    if blame(failure) == "limit":
        yield _Found(
            "memory_limit",
            outside,
            f"The device had {size_text(outside)} free, and the request for {asked} still failed.",
            "Raise the limit that torch.cuda.set_per_process_memory_fraction or the allocator's "
            "settings give this process.",
        )
    if failure.request_bytes >= max(_LARGE_SHARE * failure.reserved_bytes, 1):
        yield _Found(
            "large_temporary",
            failure.request_bytes,
            f"{failure.line} asked for {asked} at once, with "
            f"{size_text(failure.allocated_bytes)} in use.",
            "Check the shapes on that line for an unwanted broadcast. " + _IN_PIECES,
        )


_IN_PIECES = (
    "Compute it in chunks or in place, or use a fused operator that never stores it, such as "
    "scaled_dot_product_attention."
)


def _leak(held: Holdings) -> Iterator[_Found]:
    leaked, turns = held.leak()
    each = held.bytes(leaked & held.is_seen) // max(turns, 1)
    if each >= _LEAST_LEAK_BYTES:
        noun = "forward passes" if held.has_passes else "turns of a loop"
        yield _Found(
            "memory_leak",
            held.bytes(leaked) - each,
            f"Each of {turns:,} {noun} left about {size_text(each)} behind, from "
            f"{held.owners(leaked)}.",
            "Look for a list, cache or running total that keeps tensors or their graph: store "
            ".item() or .detach().cpu(), or nothing. A cache that grows by design looks the same.",
        )


def _activations(held: Holdings, rest: Mask) -> Iterator[_Found]:
    awaited = held.is_freed & (held.phase[held.died] == Role.BACKWARD) & held.is_seen
    is_loss = awaited & (held.role == Role.NONE)  # computed outside the model
    kept = rest & ~held.temporary & ((held.role == Role.FORWARD) | is_loss)
    if not held.bytes(kept):
        return
    advice = (
        "Recompute them in the backward pass with torch.utils.checkpoint, which frees all but "
        "about one layer's. Half the batch, with gradients accumulated, frees half, and so does "
        "autocast if they are 32-bit."
    )
    if not (held.role == Role.BACKWARD).any():
        if held.bytes(kept) < _WORKING_SHARE * held.level:
            return
        advice = (
            "No backward pass was recorded. If none follows, run the model under "
            "torch.inference_mode(), or shorten its cache. If one does: "
            f"{advice[0].lower()}{advice[1:]}"
        )
    yield _Found(
        "kept_activations",
        held.saving(kept),
        f"The forward pass keeps {size_text(held.bytes(kept))} in "
        f"{counted(int((kept & held.alive).sum()), 'block')}, most at {held.owners(kept)}.",
        advice,
    )


def _optimizer(held: Holdings, rest: Mask) -> Iterator[_Found]:
    own = rest & (held.role == Role.OPTIMIZATION)
    state = own & (~held.is_freed | (held.turn[held.died] > held.turn[held.born]))
    if size := held.bytes(state):
        yield _Found(
            "optimizer_state",
            size * 3 // 4,
            f"The optimizer keeps {size_text(size)}, from {held.owners(state)}.",
            "An 8-bit optimizer frees three quarters of 32-bit state, and so does sharding it over "
            "four GPUs with FSDP or ZeroRedundancyOptimizer. Adafactor frees nearly all.",
        )
    if size := held.bytes(own & ~state):
        yield _Found(
            "optimizer_temporaries",
            held.saving(own & ~state),
            f"The optimizer's step needs {size_text(size)} for a moment, at "
            f"{held.owners(own & ~state)}.",
            "Give the optimizer fused=True, or foreach=False, or update its tensors in place.",
        )


def _gradients(held: Holdings, rest: Mask) -> Iterator[_Found]:
    old = rest & (held.role == Role.BACKWARD) & (held.turn[held.born] < held.turn[held.died])
    if size := held.bytes(old & (held.turn[held.born] < held.turn[held.now])):
        yield _Found(
            "kept_gradients",
            min(held.saving(old), size),
            f"{size_text(size)} from an earlier backward pass is still alive in this pass.",
            "Call optimizer.zero_grad(set_to_none=True) before the forward pass, unless the "
            "gradients are being accumulated.",
        )


def _temporary(held: Holdings, rest: Mask) -> Iterator[_Found]:
    brief = held.temporary & rest & (held.role != Role.OPTIMIZATION)
    large = brief & (held.size >= _LARGE_SHARE * held.level)
    if size := held.bytes(large):
        # The same line makes such a block again in every layer and step.
        alike = brief & np.isin(held.stack.of_row, held.stack.of_row[large & held.alive])
        yield _Found(
            "large_temporary",
            held.saving(alike),
            f"{size_text(size)} of the peak lives only for a moment: {held.owners(large)}.",
            _IN_PIECES,
        )


def _weights(held: Holdings, rest: Mask) -> Iterator[_Found]:
    weights = held.role == Role.PARAMETERS
    if size := held.bytes(weights):
        yield _Found(
            "weights",
            size // 2,
            f"Weights and buffers take {size_text(size)}, from {held.owners(weights)}.",
            "Half as many bits free half: use bfloat16 for 32-bit weights, or quantize them. So "
            "does sharding them over two GPUs.",
        )
