"""Each operator's achieved rates, against the peaks of its device."""

import numpy as np

from profkit.analysis.keys import NO_SHAPES
from profkit.analysis.views import Request
from profkit.enrich.categories import Category
from profkit.enrich.roofline import SHORTEST_KERNEL_NS, Bound, Roofline, roofline_of
from profkit.enrich.roofs import roofs_of
from profkit.enrich.shapes import Inputs, shapes
from profkit.enrich.vocabulary import Call, is_call
from profkit.enrich.work import PRECISIONS, Assumed, work_of
from profkit.model.arrays import MISSING, Array, Interner, Mask, objects
from profkit.model.groups import Groups, ratio
from profkit.model.table import Table, measured
from profkit.model.trace import Trace

_ASSUMPTIONS = {
    Assumed.DTYPE: "Types were not recorded for {} of the time, so float32 is assumed.",
    Assumed.NOT_CAUSAL: "For {} of the time the trace does not say whether attention is causal. "
    "If it is, it has half the FLOPs.",
    Assumed.BOTH_GRADIENTS: "For {} of the time the trace does not say which gradients were "
    "computed, so both are counted.",
}


def roofline(trace: Trace, request: Request) -> Table:
    line, distinct = roofline_of(trace), shapes(trace).distinct
    calls, on_device = line.work.calls, trace.has_device_work
    # Calls that differ only in a scalar, such as a learning rate, share a row.
    texts = Interner[tuple[str | None, str | None]]()
    look = texts.numbers((str(inputs) or None, _dtypes(inputs)) for inputs in distinct)[calls.shape]
    peak = np.nan_to_num(line.call_ideal_ns, nan=-1).view(np.int64)
    amounts = (np.maximum(amount, -1) for amount in (calls.flops, calls.moved_bytes))
    groups = Groups(calls.name, look, *amounts, calls.precision, peak)
    one, time = groups.example, groups.sum(calls.time_ns)
    flops, moved, looks = calls.flops[one], calls.moved_bytes[one], list(texts)
    ideal = line.call_ideal_ns[one] * groups.sizes
    kernels = groups.sum(calls.kernels)
    # No kernel gets quicker than the shortest one, however little it has to do.
    gain = np.clip(time - np.maximum(ideal, SHORTEST_KERNEL_NS * groups.sizes * on_device), 0, time)
    nothing = np.full(len(groups), MISSING)
    bounds = objects(bound.name.lower() if bound else None for bound in Bound)
    flops_or_nan, moved_or_nan = (np.where(x == MISSING, np.nan, x) for x in (flops, moved))
    columns = {
        "name": trace.text(calls.name[one]),
        "shape": objects(looks[number][0] for number in look[one].tolist()),
        "dtypes": objects(looks[number][1] for number in look[one].tolist()),
        "category": objects(category.label for category in Category)[calls.category[one]],
        "calls": groups.sizes,
        "kernels": kernels if on_device else nothing,
        "device_ns": time if on_device else nothing,
        "cpu_ns": nothing if on_device else time,
        "flops": flops,
        "moved_bytes": moved,
        "tflops": ratio(flops_or_nan * groups.sizes / 1000, time),
        "moved_gbps": ratio(moved_or_nan * groups.sizes, time),
        "bound": bounds[line.call_bound[one]],
        "roof_pct": 100 * ratio(ideal, time),
        "above_roof_ns": measured(np.rint(np.nan_to_num(gain)).astype(np.int64), ideal >= 0),
        "precision": objects(PRECISIONS)[calls.precision[one]],
        "peak_tflops": np.where(flops > 0, line.peak_tflops[one], np.nan),
        "peak_gbps": line.peak_gbps[one],
    }
    time_key = "device_ns" if on_device else "cpu_ns"
    shown = ["name", "shape", time_key, "above_roof_ns", "roof_pct", "bound", "calls", "tflops"]
    shown += ["moved_gbps", "dtypes", "flops", "moved_bytes"]
    table = Table("roofline", "Roofline", columns, shown, _notes(trace, line, columns["roof_pct"]))
    table = table.ranked(*["above_roof_ns"] * bool((ideal >= 0).any()), time_key)
    if unowned := line.work.total_ns - int(time.sum()):
        table = table.with_remainder({"name": "(no operator)", time_key: unowned})
    return table


def _dtypes(inputs: Inputs) -> str | None:
    names = (tensor.dtype.name for tensor in inputs.tensors if tensor.dtype and tensor.dims)
    return " ".join(dict.fromkeys(names)) or None


def _notes(trace: Trace, line: Roofline, shares: Array) -> list[str]:
    calls, total = line.work.calls, line.work.total_ns
    if not total:
        return ["The trace has no operators and no device work."]

    def share(which: Mask) -> str:
        return f"{calls.time_ns[which].sum() / total:.1%}"

    is_modelled = calls.moved_bytes != MISSING
    what = "device time" if trace.has_device_work else "the operators' time"
    notes = [f"Work is modelled for {share(is_modelled)} of {what}."]
    if len(calls.shape) and not calls.shape.any() and not is_modelled.any():
        is_xla = any("hlo_op" in one for one in trace.details)
        notes.append("XLA states the work only of operators on a TPU." if is_xla else NO_SHAPES)
    notes += _unowned_notes(trace)
    if is_modelled.any():
        notes += _roof_notes(trace, line)
    notes += [
        text.format(share(which))
        for flag, text in _ASSUMPTIONS.items()
        if (which := calls.assumed & flag > 0).any()
    ]
    if (shares > 100).any():
        notes.append(
            "A share above 100% means that less was done than the shapes say: the inputs were "
            "still in a cache or only partly read, a convolution used Winograd's method or FFTs, "
            "or the roof is that of another device or precision."
        )
    return notes


def _unowned_notes(trace: Trace) -> list[str]:
    work, launch = work_of(trace), trace.device.launch
    unowned = np.flatnonzero((work.of_device < 0) & trace.is_work)
    linked = unowned[launch[unowned] >= 0]
    unlinked, is_earlier = unowned[launch[unowned] < 0], np.zeros(len(launch), bool)
    if trace.part:
        is_earlier = trace.whole.device.launch[trace.part.device_rows] >= 0
    causes = {
        "was replayed from graphs, whose operators only the trace of their capture can tell: "
        "name it with --capture": linked[is_call(trace, launch[linked], Call.GRAPH_LAUNCH)],
        "has no launch in the trace, and so no operator": unlinked[~is_earlier[unlinked]],
        "was launched before the window, which leaves out its operators: --steps keeps them": (
            unlinked[is_earlier[unlinked]]
        ),
    }
    shares = {cause: trace.work_ns[rows].sum() / work.total_ns for cause, rows in causes.items()}
    return [f"{share:.1%} {cause}." for cause, share in shares.items() if share >= 0.001]


def _roof_notes(trace: Trace, line: Roofline) -> list[str]:
    calls, roofs = line.work.calls, roofs_of(trace)
    used = [roofs.get(device) for device in np.unique(calls.device).tolist()]
    notes = []
    for roof in {roof.name: roof for roof in used if roof}.values():
        names = (PRECISIONS[number] for number in np.unique(calls.precision[calls.flops > 0]))
        peaks = [
            f"{roof.peak(name):,g} TFLOP/s in {name}"
            if roof.peak(name) > 0
            else f"no known peak in {name or 'an unknown type'}"
            for name in names
        ]
        notes.append(f"Peaks of {roof.name}: {', '.join([*peaks, f'{roof.gbps:,g} GB/s'])}.")
    if None in used:
        unknown = "The device's" if trace.has_device_work else "The CPU's"
        notes.append(
            f"{unknown} peaks are not known, so there is no share of the roof. "
            "Give them with --roof, as in --roof A100 or --roof tflops=2,gbps=80."
        )
    return notes
