"""The layers that the name of a graph's node or operator spells out."""

import re
from typing import NamedTuple

from profkit.model.details import Details

Chain = tuple[tuple[str, str | None], ...]
"""The name and class of each layer around a piece of work, from the outermost in."""

MAX_DEPTH = 64
_LONGEST = 4096
_COMPILED = re.compile(r"\b(?:p?jit|pmap|xla_call)\([^()]*\)")
_TRANSFORM = re.compile(r"\b\w+\(|\)")
_NO_LAYER = re.compile(
    r"|while|body|cond|scan|branch_\d+_fun|checkpoint|remat\d*|rematted_computation|closed_call"
    r"|core_call|shard_map|custom_[jv][vj]p_call\w*|.*->.*|gradient_tape|gradients(?:_\d+)?"
    r"|(?:Stateful)?PartitionedCall(?:_\d+)?|.+_grad"
)
_BACKWARD = re.compile(r"\btranspose\(|(?:^|/)(?:gradient_tape|gradients(?:_\d+)?)/")
_SCRIPTED = re.compile(r"(\w+)\((\w+)\)::")


class Scope(NamedTuple):
    chain: Chain = ()
    is_backward: bool = False


def dotted(parts: list[str], kinds: list[str | None] | None = None) -> Chain:
    names = (".".join(parts[: depth + 1]) for depth in range(min(len(parts), MAX_DEPTH)))
    return tuple(zip(names, kinds or [None] * len(parts), strict=False))


def scope_of(details: Details) -> Scope:
    if isinstance(stated := details.get("layers"), list):
        pairs = (one for one in stated[:MAX_DEPTH] if isinstance(one, list) and len(one) == 2)
        return Scope(tuple((str(name), str(kind) if kind else None) for name, kind in pairs))
    if scripted := _SCRIPTED.findall(_text(details.get("module"))):
        inner = [one for one in scripted if one[0].upper() not in ("TOP", "SELF")]
        chain = dotted([name for name, _ in inner], [kind for _, kind in inner])
        return Scope(((scripted[0][1], scripted[0][1]), *chain))
    if node := _text(details.get("node")):
        # A node outside every scope is all that there is to call a layer.
        return (
            _of_path(node.removeprefix("fused "))
            if "/" in node.strip("/")
            else Scope(dotted([node.strip("/")]))
        )
    operator = _text(details.get("long_name"))
    # For XLA's own operators that is the text of the instruction.
    return _of_path(_text(details.get("tf_op")) or ("" if " " in operator else operator))


def _text(value: object) -> str:
    return value[:_LONGEST] if isinstance(value, str) else ""


def _of_path(path: str) -> Scope:
    """Such as `jit(step)/transpose(jvp(encoder))/up/dot_general` or `/layer1/layer1.0/Conv`."""
    path = path.partition(";")[0]  # XLA joins the names of operators that it has merged
    parts: list[str] = []
    for part in _TRANSFORM.sub("", _COMPILED.sub("", path)).split("/")[:-1]:
        if parts and part.startswith(f"{parts[-1]}."):  # how ONNX names the items of a list
            parts.append(part[len(parts[-1]) + 1 :])
        elif not _NO_LAYER.fullmatch(part):
            parts.append(part)
    return Scope(dotted(parts), bool(_BACKWARD.search(path)))
