"""Host time, device time and memory by line of the user's own code."""

import re

import numpy as np

from profkit.analysis import line_text
from profkit.analysis.usage import allocations, host_spans, working_time
from profkit.analysis.views import Request
from profkit.enrich.code import HOW_TO_RECORD, Code, code_of, has_stacks
from profkit.enrich.lines import lines_of
from profkit.model import intervals, tree
from profkit.model.arrays import Array, Ints, Mask, lookup, objects, sum_by
from profkit.model.groups import percent
from profkit.model.table import Table, measured
from profkit.model.trace import Trace
from profkit.model.units import counted

NO_LINE = "(no line of yours)"
_WAITS = re.compile(r"(?i)np\.asarray\(jax|PjitFunction|.*block_?(?:host)?until_?ready")


def lines(trace: Trace, request: Request) -> Table:
    code, memory, on_device = code_of(trace), trace.memory, trace.has_device_work
    count = len(code.lines) + 1  # the last stands for no line

    def total(line: Ints, values: Array, where: Mask | bool = True) -> Ints:
        return sum_by(line % count, np.where(where, values, 0), count)

    tops, own = np.flatnonzero(trace.is_top_operator), lines_of(trace.whole)
    is_backward, duration = code.is_backward[tops], trace.host.duration[tops]
    # These ran at some other line than the one that they are charged to.
    is_moved = is_backward | own.is_stated[trace.part.host_rows[tops] if trace.part else tops]
    spans = _own_time(trace, tops[is_moved], tops[is_backward])
    inside = intervals.covered_in_group(spans, own.pieces)
    in_operators = intervals.covered_in_group(host_spans(trace, tops[~is_moved]), own.pieces)
    is_placed = own.of_piece >= 0
    python = total(own.of_piece, np.maximum(inside - in_operators, 0), is_placed)
    host = python + total(own.of_piece, in_operators, is_placed)
    # A checkpoint's backward work is one operator, with that of many lines inside it.
    top = np.searchsorted(tops, tree.nearest(trace.host.parent, trace.is_top_operator), "right") - 1
    moved = np.flatnonzero(lookup(is_moved, top, False))
    moved_line, moved_ns = code.line[moved], trace.cpu_self_ns[moved]
    host += total(moved_line, moved_ns)
    host[-1] += duration[~is_moved].sum() - in_operators[is_placed].sum()
    device = total(code.work_line, trace.work_ns)
    if on_device:
        backward = total(code.work_line, trace.work_ns, code.work_is_backward)
        is_guess = lookup(code.is_guess, trace.charged_to, False)
        guessed = total(code.work_line, trace.work_ns, is_guess)
    else:
        backward = total(moved_line, moved_ns, is_backward[top[moved]])
        guessed = total(own.of_piece, inside, own.piece_is_guess)
        guessed += total(moved_line, moved_ns, code.is_guess[moved])
    rows = allocations(trace)
    allocated = total(lookup(code.line, memory.parent[rows], -1), memory.change[rows])
    main = device if on_device else host
    numbers = {
        "cpu_ns": host,
        "cpu_pct": percent(host),
        "python_ns": measured(python, bool(len(own.of_piece))),
        "device_ns": measured(device, on_device),
        "device_pct": percent(measured(device, on_device)),
        "backward_ns": measured(backward, bool(backward.any())),
        "allocated_bytes": measured(allocated, bool(len(memory))),
        "guessed_pct": percent(measured(guessed, own.sample_count > 0), main),
    }
    used = np.flatnonzero((host | device | allocated)[:-1])
    found = [code.lines[number] for number in used.tolist()]
    text = line_text.texts(trace, found)
    columns: dict[str, Array] = {
        "name": objects(code.line_labels)[used],
        "file": objects(line.file for line in found),
        "line": np.array([line.number for line in found], np.int64),
        "function": objects(line.function for line in found),
        **{key: values[used] for key, values in numbers.items()},
        "text": objects(text.get(line) or None for line in found),
    }
    shown = ["name", "cpu_ns", "device_ns" if on_device else "python_ns"]
    shown += ["text" if text else "function", "allocated_bytes"]
    notes = _notes(trace, code, 100 * guessed.sum() / max(main.sum(), 1), bool(len(used)))
    if found and trace.info.sources and not text:
        notes.append(
            "The lines' text shows in the program's folder, while its files are unchanged."
        )
    table = Table("lines", "Lines of your code", columns, shown, notes)
    # A line is as dear as the longer of its two times, since they run side by side.
    table.columns["time_ns"] = np.maximum(host, device)[used]
    if trace.is_snapshot:  # It has no work, and so no times.
        for key in ("cpu_ns", "time_ns"):
            table.columns[key] = measured(table.columns[key], False)
        numbers = {"allocated_bytes": allocated}
    table = table.ranked("allocated_bytes" if trace.is_snapshot else "time_ns")
    if len(used) and (host[-1] or device[-1] or allocated[-1]):
        table = table.with_remainder({"name": NO_LINE} | {k: v[-1] for k, v in numbers.items()})
    return table


def _own_time(trace: Trace, moved: Ints, backward: Ints) -> intervals.Intervals:
    """Without the waits for work that another thread does: a backward pass, or XLA's."""
    spans, host = working_time(trace), trace.host
    threads = np.unique(trace.whole.frames.thread)
    threads = threads[np.isin(threads, spans.group)]

    def on_each_thread(rows: Ints) -> intervals.Intervals:
        start, end, _ = intervals.merge(intervals.of(host.start[rows], host.end[rows]))
        count = len(threads)
        return intervals.of(np.tile(start, count), np.tile(end, count), threads.repeat(len(start)))

    calls = host_spans(trace, np.flatnonzero(trace.name_matches(host.name, _WAITS.match)))
    waits = intervals.intersect(calls, on_each_thread(moved))
    away = intervals.join(on_each_thread(backward), waits, host_spans(trace, moved))
    return intervals.subtract(spans, away)


def _notes(trace: Trace, code: Code, guessed_pct: float, has_rows: bool) -> list[str]:
    own = lines_of(trace.whole)
    if not has_rows:
        if has_stacks(trace) or own.sample_count:
            return ["Every recorded call is Python's or a library's, so no line is your own."]
        return [f"The trace has no lines of source code. {HOW_TO_RECORD}"]
    notes = []
    if own.sample_count:
        side = "device" if trace.has_device_work else "host"
        samples = counted(own.sample_count, "sample")
        note = f"The lines that call layers are exact, and the others come from {samples}."
        if guessed_pct >= 0.5:
            note += (
                f" {guessed_pct:.0f}% of the {side} time was in no sample, and went to a line "
                "nearby. More steps lower that."
            )
        notes.append(note)
    elif own.is_stated.any() and len(own.of_piece):
        notes.append("Python time is by function, under its first line.")
    elif len(own.of_piece):
        notes.append(
            "This profiler records functions, so a row is a whole function under its first line. "
            "`profkit record` tells the lines apart."
        )
    if own.sample_count and own.is_stated.any():
        notes.append("Operators run beside Python, so the times can add up to more than the trace.")
    if code.is_backward.any():
        notes.append("A line's times include the backward work of what it computed.")
    return notes
