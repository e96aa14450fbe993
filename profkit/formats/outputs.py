"""Files that are written whole or not at all."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from profkit.errors import ProfkitError


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside `path` and rename on success. An OSError becomes a line naming the file."""
    try:
        target = Path(path)
        if target.exists() and not target.is_file():  # /dev/stdout, a named pipe
            with target.open("wb") as stream:
                yield stream
        else:
            with _replacing(Path(os.path.realpath(target))) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ProfkitError(f"{path}: cannot write: {error.strerror or error}") from error


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    partial = target.with_name(f".profkit-{os.urandom(6).hex()}.part")
    try:
        with partial.open("xb") as file:
            with suppress(FileNotFoundError):  # a private file stays private
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()
