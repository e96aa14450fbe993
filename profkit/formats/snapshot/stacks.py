"""What a stack says of an allocation: whose line asked for it, and what for."""

import re
from typing import NamedTuple

from profkit.enrich.own_code import Line, is_own, labels
from profkit.formats.snapshot.contents import Contents
from profkit.model.kinds import Role

UNKNOWN, BACKWARD_PASS = "(no stack)", "(backward pass)"

_IS_PYTHON = re.compile(r"\.py$|\.ipynb$|^<(?!invalid|unknown).*>")
_IS_PLUMBING = re.compile(r"(?:^|/)(?:torch|torchinductor_[^/]*)/|/lib/python[\d.]*/[^/]*$|^<")
_GRADIENT = re.compile(r"torch::autograd::(?:generated::(\w+Backward\d*)|(AccumulateGrad))::apply")
# Each is matched against `file:function`.
_ROLES = {
    Role.BACKWARD: re.compile(
        r"torch::autograd::Engine::|torch/autograd/(?:__init__|graph)\.py:"
        r"(?:backward|grad|_engine_run_backward)$|\.py:(?:backward|recompute_fn)$"
    ),
    Role.OPTIMIZATION: re.compile(r"torch/(?:distributed/)?optim/|(?:optim|/zero/)[^:]*\.py:step$"),
    Role.PARAMETERS: re.compile(
        r"torch/nn/modules/\w+\.py:(?:_apply|__init__)$|:(?:from_pretrained|load_state_dict)$"
    ),
    Role.FORWARD: re.compile(r"\.py:(?:forward|_call_impl|training_step|closure)$"),
}


class Origin(NamedTuple):
    name: str
    library: str  # the line of a library, or the gradient's node, through which it was asked for
    role: Role
    stack: list[str]  # the Python frames, from the outermost in
    model_line: Line | None  # where the outermost module's `forward` stood


class _Frame(NamedTuple):
    line: Line
    text: str | None  # of a Python frame
    role: Role
    is_own: bool
    is_library: bool
    gradient: str


def _frame(file: str, number: int, function: str) -> _Frame:
    file = file.replace("\\", "/")
    is_python = bool(_IS_PYTHON.search(file))
    role = next((r for r, sign in _ROLES.items() if sign.search(f"{file}:{function}")), Role.NONE)
    own, node = is_python and is_own(file), _GRADIENT.search(function)
    return _Frame(
        Line(file, number, function),
        f"{file}({number}): {function}" if is_python else None,
        role,
        own,
        is_python and not own and not _IS_PLUMBING.search(file),
        node[1] or node[2] if node else "",
    )


def origins(contents: Contents) -> list[Origin]:
    """One for each stack, and then one for no stack."""
    frames = [_frame(*one) for one in contents.frames]
    python = [frame.line for frame in frames if frame.text]
    label = dict[Line, str]()
    for own in (True, False):  # A library's model.py must not lengthen the name of the user's.
        lines = [line for line in python if is_own(line.file) == own]
        label |= zip(lines, labels(lines), strict=True)
    found = [_origin([frames[n] for n in stack], label) for stack in contents.stacks]
    return [*found, _origin([], label)]


def _origin(frames: list[_Frame], label: dict[Line, str]) -> Origin:
    """`frames` are from the innermost out."""
    python = [frame for frame in frames if frame.text]
    roles = [frame.role for frame in frames if frame.role]
    # A closure runs the model inside the optimizer, so the innermost sign counts. But checkpoints
    # run it again inside the backward pass.
    role = roles[0] if roles else Role.NONE
    role = Role.BACKWARD if role == Role.FORWARD and Role.BACKWARD in roles else role
    library = next((frame for frame in python if frame.is_own or frame.is_library), None)
    chosen = next((frame for frame in python if frame.is_own), library or next(iter(python), None))
    if chosen:
        name = f"{label[chosen.line]} in {chosen.line.function}"
    else:
        name = BACKWARD_PASS if role == Role.BACKWARD else UNKNOWN
    through = label[library.line] if library and library is not chosen else ""
    through = through or next((frame.gradient for frame in frames if frame.gradient), "")
    forwards = (frame.line for frame in reversed(python) if frame.line.function == "forward")
    stack = [frame.text or "" for frame in reversed(python)]
    return Origin(
        name, through, role, stack, next(forwards, None) if role == Role.FORWARD else None
    )
