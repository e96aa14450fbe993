"""The program's source files, and what each of their lines calls."""

import ast
import os
import warnings
from binascii import crc32
from pathlib import Path

from profkit.agent.own_files import MAX_SOURCE_BYTES

Call = tuple[int, int, str]
"""The first line of the function, the line itself, and a name such as `softmax` or `add`."""

UNREADABLE = (OSError, ValueError, SyntaxError, RuntimeError, MemoryError)
INDEXING = "[]"
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.MatMult: "matmul",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def read(file: str, checksum: int | None) -> bytes | None:
    """A trace may come from anyone, and name any file. So the file must have the checksum that the
    recorder noted or, failing a note, lie under the current folder."""
    if file.startswith(("//", "\\\\")):  # on Windows, a look at that goes to another machine
        return None
    path = Path(os.path.expanduser(file)).resolve()
    if path.suffix != ".py" or not (checksum is not None or path.is_relative_to(Path.cwd())):
        return None
    if not path.is_file() or path.stat().st_size > MAX_SOURCE_BYTES:
        return None
    data = path.read_bytes()
    return data if checksum in (None, crc32(data)) else None


def parse(source: bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def first_line(function: ast.FunctionDef | ast.AsyncFunctionDef) -> int:
    return min(one.lineno for one in (function, *function.decorator_list))


def calls_in(node: ast.AST, function: int = 0) -> list[Call]:
    """In the order in which they run: arguments before their call."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return [call for part in node.body for call in calls_in(part, first_line(node))]
    found = [call for part in ast.iter_child_nodes(node) for call in calls_in(part, function)]
    match node:
        case ast.Call(func=ast.Attribute(attr=name, end_lineno=int(line))):
            found.append((function, line, name))
        case ast.Call(func=ast.Name(id=name)) | ast.Attribute(attr="T" as name):
            found.append((function, node.lineno, name))
        case ast.Subscript():
            found.append((function, node.lineno, INDEXING))
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.UnaryOp(op=op) | ast.Compare(ops=[op]):
            found.append((function, node.lineno, _OPERATORS.get(type(op), "")))
    return found
