"""Recognise a format by content. A new format is one module with `read`, and one line here."""

import re
from importlib import import_module
from typing import Protocol

from profkit.errors import ProfkitError
from profkit.formats.inputs import Input
from profkit.formats.keep import Keep
from profkit.model.trace import Trace


class Reader(Protocol):
    def __call__(self, source: Input, keep: Keep) -> Trace: ...


# The first match wins. A protobuf file starts with a line feed, so JSON comes last.
_READERS = (
    (rb"\n[\x01-\x1f]\d[ -~]{0,30}(?:\x10|\Z)|\n\x00\x10", "paddle.reader"),
    (rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff|[\s\x00])*+[\[{]", "chrome.reader"),
)

_NOT_READ = (
    (
        rb"NVIDIA Tegra Profiler Report",
        "an Nsight Systems report; export it with `nsys export --type sqlite` and read that",
    ),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, such as a PyTorch memory snapshot, which profkit never loads; "
        "record with profile_memory=True and save with export_chrome_trace()",
    ),
    (rb"PK\x03\x04", "a zip archive or a PyTorch checkpoint; unpack it and name the trace inside"),
    (rb".{257}ustar", "a tar archive; unpack it and name the trace inside"),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the trace with `git lfs pull`"),
    (rb"(?i)\s*<(?:!doctype|html)", "an HTML page; download the trace itself"),
    (
        rb'\s*\{\s*"schema"\s*:\s*"\d.{0,400}?"nodes"|\s*\{.{0,200}?"nodes".*?"ctrl_deps"',
        "a PyTorch execution trace, which has no times; save the profiler's own trace with "
        "export_chrome_trace()",
    ),
)


def reader_for(source: Input) -> Reader:
    if not source.head.strip():
        cause = "the compressed data is cut short" if source.cut_short else "the file is empty"
        raise ProfkitError(cause)
    for pattern, description in _NOT_READ:
        if re.match(pattern, source.head, re.DOTALL):
            raise ProfkitError(f"this is {description}")
    for pattern, module in _READERS:
        if re.match(pattern, source.head, re.DOTALL):
            read: Reader = import_module(f"profkit.formats.{module}").read
            return read
    raise ProfkitError("not a trace in any format that profkit reads")
