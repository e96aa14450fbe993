"""The list of `summarize` views. A new one is a function of its name, and a line here.

The command line imports this to print its help, so it must stay free of NumPy.
"""

from typing import NamedTuple


class View(NamedTuple):
    module: str
    about: str
    group_by: tuple[str, ...] = ()
    needs_details: bool = False


_BY_CALL = ("shape", "thread", "stack", "step", "phase")

VIEWS = {
    "operators": View("operators", "host and device time by operator", _BY_CALL),
    "detail": View("tree", "the phases and kernels under each operator"),
    "kernels": View(
        "kernels", "device time by kernel", ("operator", "launch", "step", "phase"), True
    ),
    "categories": View("categories", "device time as matmul, attention and so on", (), True),
    "roofline": View("roofline", "FLOPs and bytes by operator, against the GPU's peaks", (), True),
    "chains": View("chains", "runs of memory-bound kernels, and what fusing would save", (), True),
    "copies": View("copies", "copies and fills, with bytes and bandwidth", (), True),
    "runtime": View("operators", "CUDA and HIP API calls", ("thread", "stack", "step", "phase")),
    "ranges": View("operators", "your own ranges", ("thread", "stack", "step", "phase")),
    "internals": View(
        "operators", "the framework's own ranges", ("thread", "stack", "step", "phase")
    ),
    "tree": View("tree", "the call tree, by module where there are modules", ("thread",)),
    "lines": View("lines", "time and memory by line of your own code", (), True),
    "layers": View("layers", "forward, backward, FLOPs and memory by layer", ("block",), True),
    "overview": View("overview", "time by kind of event", ("category",)),
    "steps": View("steps", "one row a step"),
    "stages": View("stages", "Dataloader, Forward, Backward and Optimization", ("step",)),
    "devices": View("devices", "how busy and how well used each GPU was", (), True),
    "distributed": View("distributed", "communication against computation, by step"),
    "memory": View("memory", "allocations and frees by operator", ("step", "phase")),
    "peaks": View("memory", "the most memory in use at each place"),
    "at_peak": View("blocks", "what held that memory"),
    "allocations": View("blocks", "each allocation, and what freed it"),
    "levels": View("levels", "memory in use over time"),
    "pool": View("snapshot.pool", "a snapshot's fragmented and cached memory"),
    "failures": View("snapshot.pool", "a snapshot's failed requests"),
    "at_failure": View("snapshot.pool", "what held the memory then"),
    "counters": View("counters", "counter events"),
    "events": View("events", "the plain list of events, with their parents"),
    "info": View("info", "what the file says of the recording and its devices"),
}

EXPLAIN_VIEWS = (
    *("findings", "what_if", "breakdown", "idle"),
    *("operators", "critical_path", "steps", "ranks"),
)

GROUPINGS = tuple(dict.fromkeys(name for view in VIEWS.values() for name in view.group_by))
GROUPINGS_WITH_DETAILS = ("shape", "stack")


class Request(NamedTuple):
    """What a user can ask of a view."""

    group_by: tuple[str, ...] = ()
    filter: str | None = None
    kinds: tuple[str, ...] = ()
    sort: str | None = None
    reverse: bool = False
    top: int | None = None
