"""Paddle's JSON. It has what the .pb has, with rounded times and no stored parents."""

import re
from typing import Any

import msgspec
import numpy as np

from profkit.formats import paddle_terms as terms
from profkit.formats.chrome.batch import Batch, Label, integer, integers, text_of, track_id
from profkit.formats.chrome.dialects.base import (
    LAUNCH_KEYS,
    Dialect,
    HeaderValues,
    Links,
    Meaning,
    MemoryValues,
    TrackNames,
    rename,
    renamed,
)
from profkit.formats.chrome.dialects.paddle_order import recover_tree
from profkit.model.arrays import Array, Ints
from profkit.model.details import Details, Field
from profkit.model.kinds import Role
from profkit.model.trace import Thread, Trace

_LANE = re.compile(r"(\d{1,20})\((?:C\+\+|Python)\)")
_DURATION = re.compile(r"\[-?\d+\.\d+ [um]s\]\Z")
_THREAD_NAME = re.compile(r"thread \d+:(.*)\((?:C\+\+|Python)\)", re.DOTALL)
_DETAILS: dict[str, Field] = {**LAUNCH_KEYS, "input_shapes": "shapes", "input_dtypes": "dtypes"}
_OCCUPANCY = "theoretical achieved occupancy %"


class _Args(msgspec.Struct, gc=False):
    start_time: str = ""
    correlation: Any = msgspec.field(default=-1, name="correlation id")


def _micros(text: str) -> float:
    try:
        return float(text.removesuffix(" us"))
    except ValueError:
        return np.nan


def _offsets_ns(texts: list[str]) -> Ints:
    micros = np.fromiter(map(_micros, texts), np.float64, len(texts))
    nanos: Ints = np.rint(np.where(np.abs(micros) < 2**53, micros * 1000, -1)).astype(np.int64)
    return nanos


class Paddle(Dialect):
    detail_keys = (*_DETAILS, _OCCUPANCY, "callstack")
    exact_times = False

    @staticmethod
    def wrote(first: Batch) -> bool:
        return any(_LANE.fullmatch(text_of(label.tid)) for label in first.labels)

    def prepare(self, batch: Batch) -> None:
        rename(batch, (_DURATION.sub("", text_of(label.name)) for label in batch.labels))

    def links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        args = batch.read_args(rows, _Args)
        return {
            "correlation": integers([one.correlation for one in args]),
            "offset": _offsets_ns([one.start_time for one in args]),
        }

    def is_memory(self, label: Label) -> bool:
        return label.name == "[memory]" and label.ph == "i"

    def memory_event(self, label: Label, args: dict[str, Any]) -> MemoryValues:
        keys = ("addr", "current_allocated", "current_reserved", "peak_allocated", "peak_reserved")
        return MemoryValues(
            terms.place(text_of(args.get("place"))),
            integer(args.get("increase_bytes"), 0),
            *(integer(args.get(key)) for key in keys),
        )._replace(role=Role.RESERVE if text_of(label.cat).startswith("Reserved") else Role.NONE)

    def meaning(self, label: Label, names: TrackNames) -> Meaning:
        name = text_of(label.name)
        kind, role = terms.meaning(text_of(label.cat), name)
        return Meaning(kind, name, role)

    def thread(self, label: Label, names: TrackNames) -> Thread:
        lane = _LANE.fullmatch(text_of(label.tid))
        if not lane:
            return super().thread(label, names)
        name = _THREAD_NAME.fullmatch(names.thread(label))
        return Thread(track_id(label.pid), int(lane[1]), name[1] if name else "")

    def details(self, args: dict[str, Any]) -> Details:
        details = {key: value for key, value in renamed(args, _DETAILS).items() if value != {}}
        if isinstance(percent := args.get(_OCCUPANCY), int | float) and 0 <= percent <= 100:
            details["occupancy"] = percent / 100
        if stack := text_of(args.get("callstack")):
            details["stack"] = stack.split("\n")
        if isinstance(size := details.get("bytes"), int) and size < 0:
            details["bytes"] = size % 2**32  # Paddle prints it as a signed 32-bit number
        return details

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        extra = header.get("ExtraInfo", dict[str, Any], {})
        trace.info = terms.info(
            header.get("schemaVersion", str),
            header.get("span_index", int, header.get("span_indx", int)),
            {key: str(value) for key, value in extra.items()},
            header.device_properties(),
        )

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        offsets = [part.get("offset", np.zeros(0, np.int64)) for part in links]
        if recover_tree(trace, *offsets):
            return {"stored_tree": True}
        message = (
            "the events are not in the order that Paddle wrote, so they were nested by their "
            "rounded times: short events may have the wrong parent"
        )
        trace.warnings.add("reordered", message)
        return {}
