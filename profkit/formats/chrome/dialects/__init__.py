"""What each producer means by its events. A new producer is one module, and one line here."""

from profkit.formats.chrome.batch import Batch
from profkit.formats.chrome.dialects.base import Dialect
from profkit.formats.chrome.dialects.kineto import Kineto
from profkit.formats.chrome.dialects.onnx import OnnxRuntime
from profkit.formats.chrome.dialects.paddle import Paddle
from profkit.formats.chrome.dialects.tensorflow import Timeline
from profkit.formats.chrome.dialects.xla import Xla

# Kineto's categories can turn up anywhere in a merged file, and it reads plain slices as well.
_DIALECTS: tuple[type[Dialect], ...] = (Paddle, Timeline, Xla, OnnxRuntime, Kineto)


def recognise(first: Batch) -> Dialect:
    return next(dialect() for dialect in _DIALECTS if dialect.wrote(first))
