"""The compressed formats that profkit reads and writes."""

import sys
from importlib import import_module
from typing import Any, NamedTuple

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class Codec(NamedTuple):
    name: str
    magic: bytes
    suffix: str
    module: str

    def open(self, file: object, mode: str) -> Any:
        library = import_module(self.module)
        if self.name == "gzip":  # its defaults are the slowest level, and to store the file's name
            return library.GzipFile("", mode, 4, file, mtime=0)
        return library.open(file, mode)


CODECS = (
    Codec("gzip", b"\x1f\x8b", ".gz", "gzip"),
    Codec("zstd", b"\x28\xb5\x2f\xfd", ".zst", ZSTD),
    Codec("xz", b"\xfd7zXZ\x00", ".xz", "lzma"),
    Codec("bzip2", b"BZh", ".bz2", "bz2"),
)
