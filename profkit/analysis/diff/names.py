"""Names that stay the same from run to run, and say nothing of the machine they came from."""

import re

from profkit.model.privacy import anonymous

ANY = "*"
"""Stands for an id."""

_LONGEST = 2000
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


def without_private(text: str) -> str:
    """Without host names in addresses, home folders, and the folders of source files."""
    return anonymous(_SOURCE_FOLDER.sub("", text))


def clean(name: str) -> str:
    """Also without addresses, hashes and UUIDs."""
    return _ID.sub(ANY, without_private(name[:_LONGEST]))


def family(name: str, on_device: bool = False) -> str:
    """What names share that differ only in numbers. In a kernel's, all but the last mean a lot."""
    return (_LAST_NUMBER if on_device else _NUMBERS).sub(ANY, name)


def identity(producer: str, name: str, is_stage: bool = False) -> str:
    """Equal for the names that a producer's releases give to one host event."""
    if producer != "Paddle":
        return name
    if is_stage:  # a layer was `max_pool2d_0`, and is `MaxPool2D`
        return "stage " + _LAST_NUMBER.sub("", name).replace("_", "").lower()
    bare = _PADDLE_OLD.sub("", re.sub("[_:]", "", _PADDLE_DRESS.sub("", name)).lower())
    stem = bare.removesuffix("grad")
    return _PADDLE_RENAMED.get(stem, stem) + bare[len(stem) :]


def is_glue(producer: str, name: str) -> bool:
    """A range that only some releases put around or inside an operator."""
    return producer == "Paddle" and bool(_PADDLE_GLUE.search(name))
