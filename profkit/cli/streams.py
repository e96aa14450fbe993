"""Standard streams that are closed, or that fail."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO


def stand_in_for_closed() -> None:
    """Input and output then fail as they should, and messages go nowhere.

    In this order each takes its own descriptor, which a later file would otherwise get.
    """
    for name, mode, access in (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            stream = open(os.open(os.devnull, access), mode, errors="replace")  # noqa: SIM115
            setattr(sys, name, stream)


def discard(stream: TextIO) -> None:
    """Drop what a failed stream still holds, or Python fails again when it exits."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


@contextmanager
def standard_error() -> Iterator[None]:
    """A message that cannot be written changes neither the result nor the status."""
    try:
        yield
    except OSError:
        discard(sys.stderr)
