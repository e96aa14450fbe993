"""The default report on a snapshot. It leads with a failed request, if there is one."""

from profkit.analysis.memory import allocated_level, peak_rows
from profkit.analysis.snapshot.pool import (
    allocations_after,
    blame,
    failure_count,
    last_failures,
    missed_peaks,
    shortfall,
)
from profkit.model.kinds import Role
from profkit.model.pools import Pool
from profkit.model.trace import Trace
from profkit.model.units import SIZE_UNITS, counted, size_text, time_text

HOW_TO_RECORD = (
    "use `profkit record --memory-history`, or call torch.cuda.memory._record_memory_history() "
    "before the model is built"
)
NO_TIMES = (
    "A memory snapshot records only the allocator, so it has no operators, kernels or "
    "communication. For those, record a trace."
)
TIMED_VIEWS = (
    *("overview", "operators", "kernels", "stages", "devices"),
    *("distributed", "categories", "roofline"),
)


def default_views(trace: Trace) -> dict[str, int | None]:
    """With the rows that people see of each."""
    failed = last_failures(trace)
    return {
        "failures": 4,
        "at_failure": 6,
        "peaks": None,
        "at_peak": 3 if failed else 8,
        "pool": None,
    }


def headline(trace: Trace) -> list[str]:
    lines = [line for one in last_failures(trace).values() for line in failure_lines(trace, one)]
    if (count := failure_count(trace)) > len(last_failures(trace)):
        lines.append(f"In all, {count:,} requests failed.")
    level, options = allocated_level(trace), trace.info.options
    peaks = {place: int(level[row]) for place, row in peak_rows(trace).items()}
    made = int(((trace.memory.change > 0) & (trace.memory.role == Role.NONE)).sum())
    facts = f"{trace.info.producer} memory snapshot"
    if options.get("history"):
        facts += f" of {counted(made, 'allocation')}"
        length = time_text(trace.span.end - trace.span.start)
        facts += f" in {length}" if trace.has_times else ", with no times"
    if peaks:
        place = max(peaks, key=peaks.__getitem__)
        verb = "peaks at" if options.get("history") else "holds"
        facts += f": {place} {verb} {size_text(peaks[place])}"
    lines.append(f"{facts}.")
    if missing := [what for what in ("history", "stacks") if not options.get(what)]:
        effect = "" if options.get("history") else ", so the peak is only the final state"
        lines.append(
            f"It has no {' and no '.join(missing)}{effect}. To record more, {HOW_TO_RECORD}."
        )
    for place, earlier in list(missed_peaks(trace).items())[:1]:
        lines.append(
            f"The history may have missed the peak: {place} had reserved {size_text(earlier)} "
            f"before it begins. To record more, {HOW_TO_RECORD}, with a large max_entries."
        )
    return lines


def exact(size: int) -> str:
    """As PyTorch's own error gives a size, so that the two can be matched."""
    unit = [name for name, bytes in SIZE_UNITS.items() if bytes <= max(size, 1)][-1]
    return f"{size / SIZE_UNITS[unit]:.2f} {unit}" if unit != "B" else f"{size} B"


def failure_lines(trace: Trace, failure: Pool) -> list[str]:
    outside = failure.device_free_bytes
    lines = [
        f"Out of memory on {failure.place}: {failure.line} asked for "
        f"{exact(failure.request_bytes)} ({failure.request_bytes:,} bytes)"
        + ("." if outside is None else f", and the device had {exact(outside)} free."),
        f"{exact(failure.allocated_bytes)} was allocated, of {exact(failure.reserved_bytes)} "
        f"reserved. {_verdict(failure)}",
    ]
    if later := allocations_after(trace, failure):
        lines.append(f"The program went on, and made {counted(later, 'more allocation')}.")
    return lines


def _verdict(failure: Pool) -> str:
    free, lacking = size_text(failure.free_bytes), shortfall(failure)
    match blame(failure):
        case "fragmentation" if failure.largest_free_bytes >= failure.request_bytes:
            return (
                f"Fragmentation is to blame: the pool had {free} free, but the blocks that were "
                "large enough belong to another stream or a CUDA graph, or may not be split."
            )
        case "fragmentation":
            return (
                f"Fragmentation is to blame: the pool had {free} free, but no piece over "
                f"{size_text(failure.largest_free_bytes)}."
            )
        case "limit":
            return "The device had room, so a limit on the memory of this process is to blame."
        case "request":
            return (
                "The request is to blame: it would not fit even if the program held nothing else."
            )
    if lacking > 0:
        return (
            f"The owners are to blame: all free memory together is {size_text(lacking)} too little."
        )
    return f"The owners are to blame: they left only {free} of the pool free, in pieces."
