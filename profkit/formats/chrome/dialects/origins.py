"""What says where in the model an operator comes from, but is not among its event's args."""

import numpy as np

from profkit.formats.chrome.batch import Label, text_of
from profkit.formats.chrome.dialects.base import HeaderValues, text_keys
from profkit.model.arrays import Ints
from profkit.model.groups import Groups
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

XLA_KEY = "xlaOperators"


def add_xla_origins(trace: Trace, header: HeaderValues) -> None:
    """From what `xplane/programs.py` found."""
    programs = header.get(XLA_KEY, dict[str, dict[str, tuple[str, str]]], {})
    for details in trace.details if programs else ():
        program = programs.get(text_of(details.get("hlo_module")), {})
        path, frame = program.get(text_of(details.get("hlo_op")), ("", ""))
        if path and "/" not in text_of(details.get("tf_op")):
            details["tf_op"] = path
        if frame:
            details["stack"] = [frame]


def add_node_names(trace: Trace, labels: list[Label], key: Ints) -> None:
    """ONNX Runtime names an event after its node. `key` has the `text_keys` of the host's names."""
    texts = [text_of(label.name) for label in labels]
    names = dict(zip(text_keys(texts).tolist(), texts, strict=True))
    host, rows = trace.host, np.flatnonzero(trace.host.is_a(Kind.OPERATOR))
    groups, first = Groups(host.details[rows], key[rows]), len(trace.details)
    for row in rows[groups.example].tolist():
        node = names.get(int(key[row]), "").removesuffix("_kernel_time")
        trace.details.append(trace.details[host.details[row]] | {"node": node})
    host.details[rows] = first + groups.of_row
