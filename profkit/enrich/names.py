"""Shorten long names, C++ kernel names above all, so that they stay distinct."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from os.path import commonprefix

LONGEST_NAME = 4096
"""Real names have said all that matters by here, and a longer one must not slow a search."""
PROSE_WIDTH = 72
"""A name in a sentence gets about one line of a terminal."""

_MOST_RIVALS = 200  # each name is compared with every rival, so the work grows with the square
_NAMESPACE = re.compile(r"\(anonymous namespace\)::|\b\w++::(?!operator|\{)")
_RETURN_TYPE = re.compile(r"^(?:void |std::enable_if<.*?>::type )")
_NOT_NARROW = re.compile(r"[^ -~µ×…─-▟]")
_WORD = re.compile(r"[A-Za-z_]\w*+|-?\d++")
# Template arguments that say how a kernel is wired and not what it computes.
_PLUMBING = re.compile(
    r"\w{0,3}|.*(?:Array|array|Offset|Cast|Iterator|Tensor(?:Info|List)|gpu_kernel|func_wrapper).*"
    r"|(?:[AB]?Unary|Binary)Functor|ReduceOp|lambda|operator|const|unsigned|char|true|false|long"
    r"|float|double|bool|void|Half|BFloat16|Scalar|\d+"
)
_MANGLED_PIECE = re.compile(
    r"L[a-z](?P<number>n?\d+)E|(?<=[E_])(?P<member>\d+)E(?![a-z])|(?P<length>\d{1,4})"
    r"|(?P<type>DF16[b_]|Dh|[fd])|[ST][0-9A-Z]*_|(?P<other>.)"
)
_MANGLED_TYPES = {"DF16b": "bf16", "DF16_": "f16", "Dh": "f16", "f": "float", "d": "double"}
_TENSILE = re.compile(r"(?:Custom_)?Cijk_")
_TILE = re.compile(r"MT\d+x")


def width_of(text: str) -> int:
    if text.isascii() or not _NOT_NARROW.search(text):
        return len(text)
    from rich.cells import cell_len  # slow to import, and seldom needed

    return cell_len(text)


def clip(text: str, width: int, tail: int | None = None) -> str:
    """Take out the middle, keeping `tail` characters of the end (by default two fifths)."""
    room = width
    while width_of(shown := _clipped(text, room, tail)) > width and room > 1:
        room -= 1  # wide characters take two columns
    return shown


def _clipped(text: str, room: int, tail: int | None) -> str:
    if len(text) <= room:
        return text
    tail = min(room * 2 // 5 if tail is None else tail, room - 1)
    return text[: room - 1 - tail] + "…" + text[len(text) - tail :]


def _demangled(name: str) -> str:
    """A mangled C++ name as `space::function<arguments>`, with the arguments in a flat list."""
    if not name.startswith("_Z"):
        return name
    path: list[str] = []
    arguments: list[str] = []
    words, at, is_nested = path, 2, name.startswith("_ZN")
    while piece := _MANGLED_PIECE.match(name, at):
        at = piece.end()
        if piece["length"]:
            words.append(name[at : (at := at + int(piece["length"]))])
        elif words is arguments and not piece["other"]:
            value = piece["number"] or piece["member"] or _MANGLED_TYPES.get(piece["type"], "")
            arguments += [re.sub("^n", "-", value)] * bool(value)
        elif piece["other"] == "." or (words is path and path and piece["other"] != "I"):
            if piece["other"] in (".", "E") or not is_nested:
                break
        elif piece["other"] == "I":
            words = arguments
    function = "::".join(word for word in path if not word.startswith("_GLOBAL__N"))
    return function + f"<{', '.join(arguments)}>" * bool(arguments) if function else name


def function_of(name: str) -> str:
    """A kernel's function with its namespaces, but with no return type and no arguments."""
    bare = re.sub(r"\(anonymous namespace\)::|<unnamed>::", "", _demangled(name[:LONGEST_NAME]))
    return re.split("[<(]", _RETURN_TYPE.sub("", bare), maxsplit=1)[0]


def _without_parameters(name: str) -> str:
    if name.endswith(")") and re.search(r"<|::|^void |^\w+\(", name):
        depth = 0
        for position in range(len(name) - 1, 0, -1):
            depth += {")": 1, "(": -1}.get(name[position], 0)
            if not depth:
                return name if name[position - 1] == " " else name[:position]
    return name


def _simplified(name: str) -> str:
    """A C++ function without its return type, parameters and namespaces."""
    bare = _without_parameters(name)
    if bare == name and "<" not in name:
        return name.replace("autograd::engine::evaluate_function", "eval")
    bare = _RETURN_TYPE.sub("", bare)
    return _NAMESPACE.sub("", bare)


def _with_telling_argument(name: str, rivals: list[str], width: int, also: str = "") -> str:
    """`function<Argument>`, with the argument that best tells it from its rivals."""
    function, _, arguments = name.partition("<")
    words = list(dict.fromkeys(_WORD.findall(arguments)))
    if not function or not words:
        return clip(name, width)
    shared = Counter(word for rival in rivals for word in set(_WORD.findall(rival)))
    telling = [word for word in words if not _PLUMBING.fullmatch(word)]
    word = min(telling or words, key=shared.__getitem__)
    if not telling and len(rivals) == 1:
        return clip(function, width - 3) + "<…>"
    also = "," + clip(also, 9, tail=0) if also and also != word else ""
    room = width - 2 - len(also) - min(len(function), max(width // 3, 8))
    word = clip(word, max(room, 4), tail=0) + also
    return f"{clip(function, max(width - 2 - width_of(word), 2), tail=0)}<{word}>"


def _with_telling_settings(name: str, rivals: list[str], width: int) -> str:
    """Tensile lists a hundred settings. Keep the tile size, and those in which rivals differ."""
    words = name.split("_")
    kept = {0, *(n for n, word in enumerate(words) if _TILE.match(word))}

    def shown(positions: set[int]) -> str:
        parts = (("_" if n - 1 in positions else "…") + words[n] for n in sorted(positions))
        return "".join(parts)[1:] + "…" * (len(words) - 1 not in positions)

    alike = [set(rival.split("_")) for rival in rivals if rival != name]
    alike = [other for other in alike if all(words[n] in other for n in kept)]
    for n, word in enumerate(words):
        if any(word not in other for other in alike) and len(shown(kept | {n})) <= width:
            kept.add(n)
            alike = [other for other in alike if word in other]
    for n in range(len(words)):  # the layout and the types come first
        if len(shown(kept | {n})) > width:
            break
        kept.add(n)
    return shown(kept)


def _first_differences(names: list[str]) -> list[str]:
    """For each name, its word at the first place where it differs from the most similar one."""
    words = [_WORD.findall(name) for name in names]
    splits = (
        max((len(commonprefix([own, other])) for other in words if other != own), default=0)  # noqa: RUF071
        for own in words
    )
    return ["".join(own[split : split + 1]) for own, split in zip(words, splits, strict=True)]


def _around_difference(name: str, rivals: list[str], width: int) -> str:
    """The start, then the stretch where it first differs from the most similar rival."""
    split = max(len(commonprefix([name, rival])) for rival in rivals if rival != name)  # noqa: RUF071
    head = width // 3
    start = max(split - 6, head)
    return clip(name[:head] + "…" + name[start:] if start > head else name, width, tail=0)


def shorten(names: Sequence[str], width: int) -> list[str]:
    """Equal names stay equal, different ones stay different, and each fits `width`."""
    plain = {
        name: name if width_of(name) <= width else _simplified(_demangled(name[:LONGEST_NAME]))
        for name in dict.fromkeys(names)
    }
    by_function = defaultdict(list)
    for name in plain.values():
        by_function[name.partition("<")[0]].append(name)
    short, tensile = {}, list(filter(_TENSILE.match, plain.values()))[:_MOST_RIVALS]
    for name, text in plain.items():
        if width_of(text) > width and _TENSILE.match(text):
            text = _with_telling_settings(text, tensile, width)
        elif width_of(text) > width:
            text = _with_telling_argument(
                text, by_function[text.partition("<")[0]][:_MOST_RIVALS], width
            )
        short[name] = clip(text, width)

    for clashing in _clashes(short):
        rivals = list(dict.fromkeys(plain[name] for name in clashing))
        if not 1 < len(rivals) <= _MOST_RIVALS or _TENSILE.match(rivals[0]):
            continue
        differences = dict(zip(rivals, _first_differences(rivals), strict=True))
        for name, text in ((name, plain[name]) for name in clashing):
            if "<" in text:
                kin = by_function[text.partition("<")[0]][:_MOST_RIVALS]
                text = _with_telling_argument(text, kin, width, differences[text])
            else:
                text = _around_difference(text, rivals, width)
            short[name] = clip(text, width)
    number = 0
    while clashes := _clashes(short):
        for clashing in clashes:
            for position, name in enumerate(clashing, number + 1):
                mark = f" #{position}"
                short[name] = clip(short[name], max(width - len(mark), 1)) + mark
        number += max(map(len, clashes))
    return [short[name] for name in names]


def in_prose(name: str) -> str:
    """One name, short enough for a sentence."""
    return shorten([name], PROSE_WIDTH)[0]


def without_address(frame: str) -> str:
    """The addresses of built-in methods differ from one object to the next."""
    return re.sub(r" at 0x[0-9a-f]+", "", frame)


def _clashes(short: dict[str, str]) -> list[list[str]]:
    by_text = defaultdict(list)
    for name, text in short.items():
        by_text[text].append(name)
    return [names for names in by_text.values() if len(names) > 1]
