"""The events that profkit writes for a trace that did not come as JSON. See docs/formats.md."""

from typing import Any, ClassVar

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Batch, Label, integer, integers, text_of, track_id
from profkit.formats.chrome.dialects.base import (
    MEMORY_COLUMNS,
    Dialect,
    HeaderValues,
    Links,
    Meaning,
    MemoryValues,
    TrackId,
    TrackNames,
)
from profkit.model import tree
from profkit.model.arrays import Array, Ints, find
from profkit.model.details import Details
from profkit.model.kinds import Kind, Repair, Role
from profkit.model.trace import Info, Trace

DEVICE_PID = 1_000_000_000
"""A device's row is this plus its number, which no process id reaches."""

_TAG = "profkit:"
_KINDS = {kind.label: kind for kind in Kind}
_ROLES = {role.name.lower(): role for role in Role}
_REPAIRS = {repair.name.lower(): repair for repair in Repair}


def category(kind: Kind, role: Role = Role.NONE, original: str = "") -> str:
    """The `cat` that says what an event is, such as `Forward,profkit:stage:forward`."""
    tag = _TAG + kind.label + (f":{role.name.lower()}" if role else "")
    return f"{original},{tag}" if original else tag


def _meaning(label: Label) -> Meaning | None:
    if not isinstance(label.cat, str) or _TAG not in label.cat:
        return None
    original, _, tag = label.cat.rpartition(_TAG)
    kind, _, role = tag.partition(":")
    known_kind, known_role = _KINDS.get(kind, Kind.RANGE), _ROLES.get(role, Role.NONE)
    return Meaning(known_kind, text_of(label.name), known_role, original.removesuffix(","))


class Ids(msgspec.Struct, gc=False, kw_only=True):  # A subclass's keys are then tried first.
    node: Any = -1
    parent: Any = -1
    correlation: Any = -1
    repair: str = ""


class Native(Dialect):
    """Subclasses read a file that mixes these events with another producer's."""

    detail_keys: ClassVar[tuple[str, ...]] = ("details",)

    def links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        is_ours = np.array([bool(_meaning(label)) for label in batch.labels], bool)
        if not is_ours.any():
            return self.foreign_links(batch, rows)
        ours = is_ours[batch.label[rows]]
        ids = batch.read_args(rows[ours], Ids)
        found = {
            "node": integers([one.node for one in ids]),
            "parent_node": integers([one.parent for one in ids]),
            "correlation": integers([one.correlation for one in ids]),
            "repair": np.array([_REPAIRS.get(one.repair, 0) for one in ids], np.int8),
        }
        columns: dict[str, Array] = {}
        for part, values in ((ours, found), (~ours, self.foreign_links(batch, rows[~ours]))):
            for key, column in values.items():
                columns.setdefault(key, np.full(len(rows), -1, column.dtype))[part] = column
        return columns

    def foreign_links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        return {}

    def is_memory(self, label: Label) -> bool:
        meaning = _meaning(label)
        return meaning is not None and meaning.kind == Kind.MEMORY

    def memory_event(self, label: Label, args: dict[str, Any]) -> MemoryValues:
        meaning = _meaning(label)
        values = {
            key: integer(args.get(key), 0 if key == "change" else -1) for key in MEMORY_COLUMNS
        }
        values["role"] = meaning.role if meaning else Role.NONE
        return MemoryValues(text_of(args.get("place")), **values)

    def meaning(self, label: Label, names: TrackNames) -> Meaning | None:
        return _meaning(label)

    def is_native(self, label: Label) -> bool:
        return _meaning(label) is not None

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        pid = track_id(label.pid)
        return pid - DEVICE_PID if isinstance(pid, int) else pid, track_id(label.tid)

    def details(self, args: dict[str, Any]) -> Details:
        details = args.get("details")
        return dict(details) if isinstance(details, dict) else {}

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        trace.info = header.get("profkit", _Stated, _Stated()).info or trace.info

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        return {"stored_tree": True} if _adopt_tree(trace, links) else super().arrange(trace, links)


class _Stated(msgspec.Struct):
    info: Info | None = None


def _adopt_tree(trace: Trace, links: Links) -> bool:
    """Take the stored parents, unless someone has added or removed events since."""
    host, node = trace.host, links.host.get("node")
    if node is None or (node < 0).any() or len(np.unique(node)) < len(node):
        return False
    stated = (links.host["parent_node"], trace.memory.parent, links.device["parent_node"])
    parent, owner, launch = found = [find(node, ids).astype(np.int32) for ids in stated]
    if any(((rows < 0) & (ids >= 0)).any() for rows, ids in zip(found, stated, strict=True)):
        return False
    if ((parent >= 0) & (host.thread[parent] != host.thread)).any():
        return False
    try:
        tree.depths(parent)
    except ValueError:
        return False
    host.parent, trace.memory.parent, trace.device.launch = parent, owner, launch
    return True
