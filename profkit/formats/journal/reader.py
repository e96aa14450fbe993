"""One journal as a trace. Users meet one only when the process that should convert it died."""

import msgspec
import numpy as np

from profkit.agent.options import MODEL
from profkit.enrich import build
from profkit.errors import ProfkitError
from profkit.formats.inputs import BLOCK_BYTES, DENSE_RATIO_FROM_BYTES, Input
from profkit.formats.journal import code, events, steps
from profkit.formats.journal.log import Log
from profkit.formats.keep import Keep
from profkit.model.trace import Info, Trace

PRODUCER = "profkit"
_CORRUPTION = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
    msgspec.DecodeError,
)


def read(source: Input, keep: Keep) -> Trace:
    source.ratio_from = DENSE_RATIO_FROM_BYTES
    try:
        log = Log(b"".join(iter(lambda: source.read(BLOCK_BYTES), b"")))
        trace = events.tables([log], log.step_source == MODEL)
        if len(rows := log.step_rows):
            thread = events.thread_of(trace, log, int(log.track[rows[0]]))
            others = trace.host.take(trace.host.thread == thread)
            first = int(others.start.min(initial=log.value[rows[0]]))
            bounds = steps.place(first, log.value[rows], others.start, others.end)
            steps.add(trace, "ProfilerStep", np.arange(len(rows)), *bounds, thread)
        trace.info = describe(log, Info(PRODUCER))
    except _CORRUPTION as error:
        raise ProfkitError("the journal is corrupt") from error
    if source.cut_short or not log.facts["closed"]:
        trace.warnings.add("cut_short", "the program did not close its journal: it was killed")
    return build.assemble(trace)


def describe(log: Log, info: Info) -> Info:
    options, alone = log.options, info.producer == PRODUCER
    info.rank, info.world_size = log.last("rank") or (None, None)
    info.sources, info.booted_ns = code.sources(log), log.process.get("wall_clock")
    info.options = {
        "shapes": options.shapes and not alone,
        "memory": options.host_memory or (options.memory and not alone),
        "stacks": options.stacks,
    }
    info.options = {name: True for name, is_on in info.options.items() if is_on}
    return info
