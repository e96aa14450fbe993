"""What the records of AMD's profilers mean, in whichever of their three formats."""

import re
from collections.abc import Sequence

import numpy as np

from profkit.formats.chrome.dialects import nvtx
from profkit.formats.chrome.dialects.base import Meaning
from profkit.model.arrays import last_not_after, lookup
from profkit.model.details import Details
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

HIP, HSA, ROCTX = "HIP API", "HSA API", "roctx"
"""The categories that host events get."""

_SYMBOL_SUFFIX = re.compile(r" \[clone \.kd\]$|\.kd$")
# The runtime makes some copies and all fills with kernels of its own.
_BLITS = {"__amd_rocclr_copy": Kind.COPY, "__amd_rocclr_fill": Kind.FILL}
_DIRECTION = re.compile(r"(?i)(?:memory_)?copy_?(host|device)_?to_?(host|device)")


def kernel(name: str) -> Meaning:
    kind = next((kind for start, kind in _BLITS.items() if name.startswith(start)), Kind.KERNEL)
    return Meaning(kind, _SYMBOL_SUFFIX.sub("", name), category="")


def launch(threads: Sequence[int | None], block: Sequence[int | None]) -> Details:
    """AMD's grid counts threads, where profkit's counts blocks."""
    sizes = [(all_, size) for all_, size in zip(threads, block, strict=True) if all_ and size]
    if len(sizes) < len(block):
        return {}
    return {"grid": [-(-all_ // size) for all_, size in sizes], "block": list(block)}


def copy(name: str, between_gpus: bool = False) -> Meaning:
    """Named as PyTorch names it, which also gives the direction."""
    if sides := _DIRECTION.fullmatch(name):
        direction = "PtoP" if between_gpus else f"{sides[1][0].upper()}to{sides[2][0].upper()}"
        name = f"Memcpy {direction}"
    return Meaning(Kind.COPY, name, category="")


def marker(text: str, is_mark: bool) -> tuple[Meaning, Details]:
    """PyTorch's emit_nvtx() writes the same texts to roctx as to NVTX."""
    meaning, details = nvtx.meaning(text, "")
    return (Meaning(Kind.MARK, meaning.name) if is_mark else meaning)._replace(
        category=ROCTX
    ), details


def link_to_hip_calls(trace: Trace) -> None:
    """Where HSA is traced too, work has the id of an HSA call inside the program's own call."""
    host, device = trace.host, trace.device
    inner = np.flatnonzero(trace.name_matches(host.category, HSA.__eq__) & (host.correlation >= 0))
    if not len(inner):
        return
    outer = np.flatnonzero(trace.name_matches(host.category, HIP.__eq__))
    found = last_not_after(
        host.correlation[inner], host.start[inner], device.correlation, device.start
    )
    work, call = np.flatnonzero(found >= 0), inner[found[found >= 0]]
    found = last_not_after(
        host.thread[outer], host.start[outer], host.thread[call], host.start[call]
    )
    around = lookup(outer, found, -1)
    is_inside = (around >= 0) & (host.end[around] >= host.end[call])
    device.launch[work[is_inside]] = around[is_inside]
