"""What the file says of the recording and its devices."""

from dataclasses import asdict

from profkit.analysis.views import Request
from profkit.model.table import Table
from profkit.model.trace import Trace


def info(trace: Trace, request: Request) -> Table:
    facts = asdict(trace.info)
    facts |= {f"recorded {option}": value for option, value in facts.pop("options").items()}
    del facts["pools"], facts["sources"], facts["booted_ns"]
    extra, devices = facts.pop("extra_info"), facts.pop("device_properties")
    facts |= {"start_ns": trace.span.start, "duration_ns": trace.span.end - trace.span.start}
    facts |= {"threads": len(trace.threads), "host events": len(trace.host)}
    facts |= {"device events": len(trace.device), "memory events": len(trace.memory)}
    facts |= {"python frames": len(trace.frames)}
    facts |= {f"extra: {key}": value for key, value in sorted(extra.items())}
    for position, device in enumerate(devices):
        number = device.pop("id", position)
        facts |= {f"gpu:{number} {key}": value for key, value in device.items()}
    rows = [{"name": key, "value": str(value)} for key, value in facts.items() if value is not None]
    return Table.of_rows("info", "Recording", ["name", "value"], rows, limit=None)
