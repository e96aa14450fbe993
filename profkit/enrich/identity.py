"""Names that stay the same from run to run, and say nothing of the machine they came from."""

import re
from collections.abc import Callable
from typing import NamedTuple

from profkit.model.kinds import Role
from profkit.model.privacy import anonymous

ANY = "*"
"""Stands for an id."""

_LONGEST = 2000  # saved baselines hold names that were cut here, so this must not change
_SOURCE_FOLDER = re.compile(
    r"(?<![\w.:/\\])(?:[A-Za-z]:|~)?(?:[/\\][^/\\\s]+)+[/\\](?=[^/\\\s]+\.py\b)"
)
_ID = re.compile(
    r"\b0x[0-9a-fA-F]{5,}|(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?=[a-f]*\d)[0-9a-f]{12,}|(?=[a-z]*\d)[0-9a-z]{50,52})(?![0-9a-z])"
)
_NUMBERS = re.compile(r"\b(?=[a-f]*\d)[0-9a-f]{6,}\b|[\d*]+")
_LAST_NUMBER = re.compile(r"(?<=[_.])\d+$")

# Paddle has spelt one operator `relu`, `relu dygraph` and `pd_op.relu_`, and its gradient
# `relu_grad grad_node`, `ReluGradNode` and `Global_ReluGradNode` around `Local_ReluGradNode`.
_PADDLE_DRESS = re.compile(
    r"^(?:Global_|Local_|pd_op\.)| (?:dygraph|grad_node)$|(?<=Grad)Node(?:Final)?$"
)
_PADDLE_OLD = re.compile(r"^(?:elementwise|reduce)|v2(?=(?:grad)?$)")
_PADDLE_RENAMED = {
    "fillconstant": "full",
    "fillanylike": "fulllike",
    "flattencontiguousrange": "flatten",
    "gaussianrandom": "gaussian",
    "lookuptable": "embedding",
    "meanall": "mean",
    "mul": "multiply",
    "div": "divide",
    "sub": "subtract",
    "reshape2": "reshape",
    "softmaxwithcrossentropy": "crossentropywithsoftmax",
    "squeeze2": "squeeze",
    "transpose2": "transpose",
    "uniformrandom": "uniform",
    "unsqueeze2": "unsqueeze",
}
_PADDLE_GLUE = re.compile(r" pybind_\w+_func$|^PhiKernelInstruction::|^default-\d+$")
_PADDLE_EAGER = re.compile(r" dygraph$|GradNode")
_PADDLE_GRADIENT = re.compile(r"_grad\b")
_PADDLE_OPTIMIZER = re.compile(
    r"\b(?:merged_|fused_|lars_)?(?:sgd|momentum|adam[wax]*|adagrad|adadelta|lamb|rmsprop)_?\b"
)
_DECORATION = re.compile(
    r"^(?:(?:\w+::)+(?:\w+: )?|pd_op\.|Global_)|(?: dygraph| grad_node|(?<=Grad)Node(?:Final)?)$"
)


def without_private(text: str) -> str:
    """Without host names in addresses, home folders, and the folders of source files."""
    return anonymous(_SOURCE_FOLDER.sub("", text))


def clean(name: str) -> str:
    """A name without its private parts, and without addresses, hashes and UUIDs."""
    return _ID.sub(ANY, without_private(name[:_LONGEST]))


def family(name: str, on_device: bool = False) -> str:
    """What names share if they differ only in numbers. In a kernel's name only the last may."""
    return (_LAST_NUMBER if on_device else _NUMBERS).sub(ANY, name)


def undecorated(name: str) -> str:
    """An operator's type, without the namespace or suffix that a framework adds to it."""
    return _DECORATION.sub("", name)


class Spelling(NamedTuple):
    """How one producer names its host events, from release to release."""

    of_operator: Callable[[str], str] = str
    of_stage: Callable[[str], str] = str
    is_glue: Callable[[str], object] = lambda name: False  # a range that only some releases have
    step_prefix: str = "ProfilerStep"
    static_role: Callable[[str], Role] = lambda name: Role.NONE  # of an operator in a whole graph

    def identity(self, name: str, is_stage: bool = False) -> str:
        return self.of_stage(name) if is_stage else self.of_operator(name)


def _paddle_operator(name: str) -> str:
    bare = _PADDLE_OLD.sub("", re.sub("[_:]", "", _PADDLE_DRESS.sub("", name)).lower())
    stem = bare.removesuffix("grad")
    return _PADDLE_RENAMED.get(stem, stem) + bare[len(stem) :]


def _paddle_stage(name: str) -> str:
    """A layer was once called `max_pool2d_0`, and is now called `MaxPool2D`."""
    return "stage " + _LAST_NUMBER.sub("", name).replace("_", "").lower()


def _paddle_static_role(name: str) -> Role:
    if _PADDLE_EAGER.search(name):
        return Role.NONE
    if _PADDLE_OPTIMIZER.search(name):
        return Role.OPTIMIZATION
    return Role.BACKWARD if _PADDLE_GRADIENT.search(name) else Role.FORWARD


_SPELLINGS = {
    "Paddle": Spelling(
        _paddle_operator, _paddle_stage, _PADDLE_GLUE.search, "ProfileStep", _paddle_static_role
    )
}


def spelling_of(producer: str) -> Spelling:
    return _SPELLINGS.get(producer, Spelling())
