"""Text from a trace without the names of its user and host, for what gets published."""

import os
import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from profkit.model.arrays import CACHE_SIZE, Array, objects
from profkit.model.kinds import Kind
from profkit.model.notices import Notices
from profkit.model.table import Report, Table
from profkit.model.trace import Trace

HOME, HOST = "~", "HOST"

_SLASH = r"(?:[/\\]++|%2[Ff]|%5[Cc])"
_MOUNT = rf"(?:{_SLASH}[\w.?$+@-]++){{0,8}}?"
_DRIVE = r"(?:(?:\\\\[?.]\\)?[A-Za-z]:)"
_START = r"(?:(?<![\w./\\%-])|(?<=\s-[A-Za-z]))"
# Clusters sort their users into folders: /global/homes/a/ada and /home1/01234/ada.
# So do Windows domains: /home/CORP/ada, /home/local/CORP/ada and /home/corp.example.com/ada.
_DOMAIN = r"(?:local/)?[A-Z][A-Z\d-]++|[\w-]++(?:(?:\.[\w-]++){2,5}|\.(?:com|org|net|edu|local))"
_NO_FILE = r"(?=/[\w@-]++(?:[\w.@-]*+/|(?!\.)))"
_USER = (
    rf"(?:{_SLASH}(?:\w|\d++|(?:{_DOMAIN}){_NO_FILE})(?={_SLASH}\w))?{_SLASH}[\w.@$+-]++(?:'\w++)?"
)
_SURNAMES = r"(?: [\w.'-]++){1,3}"
_FILE_FOLLOWS = r"(?=[/\\][\w./\\-]{0,300}\.[A-Za-z])"
_DISKS = r"(?:mnt|nfs|gpfs|lustre|fsx|afs|net|srv|export|data|scratch|storage)\w*+"
_HOMES = (
    rf"{_START}{_DRIVE}?{_MOUNT}{_SLASH}(?:homes?\d*|Users|Documents and Settings){_USER}"
    rf"(?:{_SURNAMES}(?=\\)|(?: [A-Z][\w.'-]*+){{1,3}}(?=/))?",
    # Addresses and the layers of models have `users` in them too.
    rf"{_START}(?:{_DRIVE}{_MOUNT}|{_SLASH}{_DISKS}{_MOUNT})?{_SLASH}(?i:users){_USER}"
    rf"(?:{_SURNAMES}(?=\\))?",
    rf"(?:{_START}{_MOUNT}{_SLASH}users|(?<![\w-])(?:home|Users)){_USER}{_FILE_FOLLOWS}",
    rf"{_START}(?:(?:/global)?/u[12]?{_USER}{_FILE_FOLLOWS}|(?:/var)?/root|~[A-Za-z][\w.-]*+(?=/))",
)
_HOME_HINTS = ("home", "sers", "USERS", "Settings", "/root", "/u/", "/u1/", "/u2/", "~")
_HOSTS = (
    # The file names that profilers choose begin with the host's name.
    (
        (".pt.trace.json", "_time_", ".xplane.pb"),
        r"(?<![\w.-])[\w.-]+(?=_\d+\.\d+\.pt\.trace\.json|pid_\d+_time_|\.xplane\.pb)",
    ),
    ((".trace.json.gz",), r"(?<![\w.-])[\w.-]+(?<!\.pt)(?=\.trace\.json\.gz)"),
    (("://",), r"(?<=://)[^/\s'\"]+"),
    (("\\\\",), r"(?<=(?<![^\s'\"(=])\\\\)[\w.-]+(?=\\)"),
    (tuple(f":{n}" for n in range(1, 10)), r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?=:\d)"),
)
_FRAMES = " < "
_SHORTEST_HOST = 3  # A shorter name would match by chance inside the names of operators.


def _named(hosts: Iterable[str]) -> str:
    """A pattern for these names, whole or without their domain or port."""
    names = {host.partition(":")[0] for host in hosts}
    names |= {name.partition(".")[0] for name in names if name[:1].isalpha()}
    patterns = [
        rf"\b{name}\b" if name.isalpha() else rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
        for name in sorted(names, key=len, reverse=True)
        if len(name) >= _SHORTEST_HOST and name != "localhost"
    ]
    return "|".join(patterns) or "(?!)"


class _Rule(NamedTuple):
    hints: tuple[str, ...]  # Every match holds one of these, and they are far quicker to look for.
    pattern: str  # It is compiled on first use, which most reports never come to.
    replacement: str


@cache
def _rules() -> list[_Rule]:
    own_home = os.path.expanduser("~").rstrip("/\\") or "/root"
    homes = rf"(?:{_START}{re.escape(own_home)}|{'|'.join(_HOMES)})(?![\w.-])"
    rules = [
        _Rule((own_home, *_HOME_HINTS), homes, HOME),
        # Compilers name their caches after the user.
        _Rule(("torchinductor_",), r"(?<=[/\\]torchinductor_)[\w.-]+(?=[/\\])", "USER"),
        *(_Rule(hints, pattern, HOST) for hints, pattern in _HOSTS),
    ]
    # A machine may well be called `train`, and that word in a report is not about it.
    if not (own_host := platform.node().partition(".")[0]).isalpha():
        rules.append(_Rule((own_host,), _named([platform.node()]), HOST))
    return rules


def anonymous(text: str) -> str:
    # A stack is long, but its frames come again and again.
    return _FRAMES.join(map(_anonymous, text.split(_FRAMES)))


@lru_cache(CACHE_SIZE)
def _anonymous(text: str) -> str:
    for hints, pattern, replacement in _rules():
        if any(map(text.__contains__, hints)):
            text = re.sub(pattern, replacement, text)
    return text


def _distinct(changed: dict[str, str], others: Iterable[str]) -> dict[str, str]:
    """Texts that differed still do: the second to become one text gets ` (2)`."""
    taken, last_number, result = set(others), dict[str, int](), {}
    for old, new in sorted(changed.items()):
        result[old] = new
        while result[old] in taken:
            last_number[new] = last_number.get(new, 1) + 1
            result[old] = f"{new} ({last_number[new]})"
        taken.add(result[old])
    return result


def _texts_in(column: Array) -> set[str]:
    values: Iterable[Any] = column.flat
    with suppress(TypeError):  # A list cannot be in a set.
        values = set(column.flat)
    return {value for value in values if isinstance(value, str)}


def published(report: Report) -> Report:
    """The report with no home folder or host name. Its rows and numbers stay as they are."""
    tables = [*report.tables, *report.figures]
    texts = {
        id(column): _texts_in(column)
        for table in tables
        for column in table.columns.values()
        if column.dtype == object
    }
    public = {text: anonymous(text) for text in set().union(*texts.values())}
    changed = {old: new for old, new in public.items() if old != new}
    changed = _distinct(changed, public.keys() - changed.keys())

    def cell(value: Any) -> Any:
        return changed.get(value, value) if isinstance(value, str) else value

    def column_of(values: Array) -> Array:
        is_clean = changed.keys().isdisjoint(texts.get(id(values), ()))
        return values if is_clean else objects(map(cell, values.tolist()))

    def table_of(table: Table) -> Table:
        columns = {key: column_of(values) for key, values in table.columns.items()}
        notes = list(map(anonymous, table.notes))
        trends = [one._replace(key=anonymous(one.key)) for one in table.trends]
        return replace(
            table, title=anonymous(table.title), columns=columns, notes=notes, trends=trends
        )

    return replace(
        report,
        tables=list(map(table_of, report.tables)),
        figures=list(map(table_of, report.figures)),
        headline=list(map(anonymous, report.headline)),
        warnings=Notices(one._replace(message=anonymous(one.message)) for one in report.warnings),
        trends=[one._replace(key=anonymous(one.key)) for one in report.trends],
        hint=anonymous(report.hint),
        subject=anonymous(report.subject),
    )


def without_hosts(trace: Trace, hosts: Iterable[str]) -> Trace:
    """Take out the names that a file says its machines have, which no pattern could know.

    Operators, kernels, steps and single words stay, since a host may be called `gemm` or `train`.
    """
    if not (hosts := list(filter(None, hosts))):
        return trace
    pattern = re.compile(_named(hosts))

    def hidden(text: str) -> str:
        return pattern.sub(HOST, text)

    names = trace.names
    if changed := {
        name: hidden(name) for name in names if pattern.search(name) and not name.isalpha()
    }:
        fixed = trace.host.name[trace.host.is_a(Kind.OPERATOR, Kind.RUNTIME, Kind.STEP)]
        for number in np.unique(np.concatenate([fixed, trace.device.name, trace.memory.name])):
            changed.pop(names[number], None)
        changed = _distinct(changed, set(names) - changed.keys())
        names = [changed.get(name, name) for name in names]
    return replace(
        trace,
        names=names,
        machine=hosts[-1],
        threads=[
            one._replace(name=hidden(one.name), process_name=hidden(one.process_name))
            for one in trace.threads
        ],
        streams=[one._replace(name=hidden(one.name)) for one in trace.streams],
        warnings=Notices(one._replace(message=hidden(one.message)) for one in trace.warnings),
    )
