"""The compressed formats that profkit reads and writes."""

import re
import sys
from importlib import import_module
from typing import Any, NamedTuple

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class Codec(NamedTuple):
    name: str
    magic: bytes  # This is a regular expression.
    suffix: str
    module: str

    def starts(self, data: bytes) -> bool:
        return bool(re.match(self.magic, data))

    def open(self, file: object, mode: str) -> Any:
        library = import_module(self.module)
        # By default it would use the slowest level, and store the file's name.
        if self.name == "gzip":
            return library.GzipFile("", mode, 4, file, mtime=0)
        return library.open(file, mode)


CODECS = (
    Codec("gzip", b"\x1f\x8b", ".gz", "gzip"),
    # pzstd starts with a frame that decoders skip.
    Codec("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", ".zst", ZSTD),
    Codec("xz", b"\xfd7zXZ\x00", ".xz", "lzma"),
    Codec("bzip2", b"BZh", ".bz2", "bz2"),
)
