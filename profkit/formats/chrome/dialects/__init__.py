"""What each producer means by its events. A new producer is one module, and one line here."""

from collections.abc import Iterable

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Batch, Label
from profkit.formats.chrome.dialects.base import Dialect
from profkit.formats.chrome.dialects.kineto import Kineto
from profkit.formats.chrome.dialects.onnx import OnnxRuntime
from profkit.formats.chrome.dialects.paddle import Paddle
from profkit.formats.chrome.dialects.rocprof import LegacyRocprof
from profkit.formats.chrome.dialects.tensorflow import Timeline
from profkit.formats.chrome.dialects.xla import Xla

# Kineto's categories can turn up anywhere in a merged file, and it reads plain slices as well.
_DIALECTS: tuple[type[Dialect], ...] = (Paddle, Timeline, Xla, OnnxRuntime, LegacyRocprof, Kineto)


def recognise(first: Batch) -> Dialect:
    return next(dialect() for dialect in _DIALECTS if dialect.wrote(first))


def shows_too_late(chosen: Dialect, labels: Iterable[Label], processes: Iterable[str]) -> bool:
    """Whether a whole file names a producer although its first events named none."""
    args = [msgspec.Raw(msgspec.json.encode({"name": name})) for name in processes]
    zeros = np.zeros(len(args), np.int64)
    naming = Label("M", None, "process_name", None, None)
    whole = Batch([naming, *labels], zeros, zeros, zeros, args, None)
    return isinstance(chosen, Kineto) and not isinstance(recognise(whole), Kineto)
