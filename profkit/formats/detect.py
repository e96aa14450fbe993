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


_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_SNAPSHOT_KEY = rb".*?(?:segments|device_traces|total_size)"

# The first match wins. A protobuf file starts with a line feed, so JSON comes last.
_READERS = (
    (rb"\n[\x01-\x1f]\d[ -~]{0,30}(?:\x10|\Z)|\n\x00\x10", "paddle.reader"),
    (rb"\n%b(?:\x08%b)?\x12%b[/#A-Za-z][ -~]{2}" % ((_VARINT,) * 3), "xplane.reader"),
    # An event's name, start and end; or a file with no events.
    (
        rb"(?:\n[\x80-\xff]{0,2}[\x00-\x7f]\n[\x80-\xff]?[\x00-\x7f][^\x00-\x1f]*)?"
        rb"\x10%b\x18" % _VARINT,
        "paddle.legacy",
    ),
    (rb"SQLite format 3\x00", "databases"),
    (rb'(?:\xef\xbb\xbf)?\s*+\{\s*+"rocprofiler-sdk-tool"', "rocprof.results"),
    (rb"\x80[\x02-\x05]", "snapshot.reader"),
    (rb"profkit journal\n", "journal.reader"),
    (rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff|[\s\x00])*+[\[{]", "chrome.reader"),
)

_NOT_READ = (
    (
        rb"NVIDIA Tegra Profiler Report",
        "an Nsight Systems report; export it with `nsys export --type sqlite` and read that",
    ),
    (
        rb"NVR\x00",
        "an Nsight Compute report, which has no timeline; record with `nsys profile` and export "
        "it with `nsys export --type sqlite`",
    ),
    (
        rb"\x89HDF\r\n",
        "an HDF5 file; if Nsight Systems wrote it, export with `nsys export --type sqlite`",
    ),
    (rb"PAR1|ARROW1", "a Parquet or Arrow table; name the trace that it was made from"),
    (
        rb".{12}\t.{8}\x1a\rbrain\.Event:",
        "a TensorBoard event file; the traces are under plugins/profile/ beside it",
    ),
    (
        rb"(?:\n\x04\x08.\x10.){1,2}[\n\x12]",
        "a pprof profile, such as JAX's of device memory, which has no timeline; "
        "record with jax.profiler.trace()",
    ),
    (
        rb"\x08[\x03-\x10]\x12.(?:pytorch|onnx|tf2onnx|skl2onnx|optimum|PaddlePaddle)",
        "an ONNX model; run it with SessionOptions.enable_profiling and read the JSON it writes",
    ),
    (
        rb"\x80[\x02-\x05](?!%b)" % _SNAPSHOT_KEY,
        "a Python pickle, but no PyTorch memory snapshot",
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

# A formatter may have put the mark last, far beyond the head.
_BASELINE = re.compile(
    rb'"profkit_baseline"\s*:|\A\s*\{\s*"(?:runs|work)"\s*:\s*\[.*"(?:skipped_steps|lines)"\s*:',
    re.DOTALL,
)


def is_baseline(source: Input) -> bool:
    text = source.head_text
    return bool(_BASELINE.search(text)) and not re.search(rb'"(?:traceEvents|ph)"\s*:', text)


def is_snapshot(source: Input) -> bool:
    return bool(re.match(rb"\x80[\x02-\x05]%b" % _SNAPSHOT_KEY, source.head, re.DOTALL))


def reader_for(source: Input) -> Reader:
    if not source.head.strip():
        cause = "the compressed data is cut short" if source.cut_short else "the file is empty"
        raise ProfkitError(cause)
    if is_baseline(source):
        raise ProfkitError("this is a profkit baseline, which only `profkit diff` reads")
    for pattern, description in _NOT_READ:
        if re.match(pattern, source.head, re.DOTALL):
            raise ProfkitError(f"this is {description}")
    for pattern, module in _READERS:
        if re.match(pattern, source.head, re.DOTALL):
            read: Reader = import_module(f"profkit.formats.{module}").read
            return read
    raise ProfkitError("this is not a trace in any format that profkit reads")
