"""What a command would print as a warning, a library call raises as one."""

import warnings
from collections.abc import Iterable

from profkit.model.notices import Notice
from profkit.model.privacy import anonymous
from profkit.render.cells import printable


def warn(subject: object, notices: Iterable[Notice]) -> None:
    """Call this from the function that the user called, so that their line is named."""
    for notice in notices:
        warnings.warn(printable(f"{subject}: {anonymous(notice.message)}"), stacklevel=3)
