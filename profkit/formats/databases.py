"""Tell the profilers that write SQLite apart, by their tables."""

from profkit.errors import ProfkitError
from profkit.formats.database import opened
from profkit.formats.inputs import Input
from profkit.formats.keep import Keep
from profkit.formats.nsys import reader as nsys
from profkit.formats.rocprof import rocpd
from profkit.model.trace import Trace

_OTHER_TOOLS = {
    "StringTable": "an nvprof file; record with `nsys profile`, and export that as SQLite",
    "rocpd_op": "a file of ROCm's rpd tracer; record with `rocprofv3 --runtime-trace` instead",
}


def read(source: Input, keep: Keep) -> Trace:
    with opened(source) as database:
        for table in _OTHER_TOOLS.keys() & database.tables:
            raise ProfkitError(f"this is {_OTHER_TOOLS[table]}")
        producer = rocpd if rocpd.runs_in(database) else nsys
        trace: Trace = producer.read(database, keep)
        if database.has_unsaved_changes:
            message = (
                "a program has not yet saved its changes to the database, so they were not read"
            )
            trace.warnings.add("unsaved_changes", message)
        return trace
