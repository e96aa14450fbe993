"""A device's peak rates: from roofs.csv, in TFLOP/s and GB/s, or as the user gives them."""

import csv
import math
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from profkit.enrich.derived import derived
from profkit.enrich.shapes import dtype_named
from profkit.errors import ProfkitError
from profkit.model.trace import Trace

_PRECISIONS = ("float64", "float32", "tf32", "float16", "bfloat16", "float8", "int8")
_ANY_PRECISION = "tflops"
# A device without units for these does their arithmetic in float32.
_WIDENED = ("tf32", "float16", "bfloat16")
# AMD's GPUs often have no name, or all the same: by version, compute units and least memory.
_UNNAMED = (
    ((9, 4, 304), 224 * 2**30, "MI325X"),
    ((9, 4, 304), 0, "MI300X"),
    ((9, 5, 256), 0, "MI355X"),
    ((9, 0, 104), 0, "MI210"),
    ((9, 0, 110), 0, "MI250X"),
)
_LARGE_A100 = 60 * 2**30
_EXAMPLE = "as in tflops=312,gbps=2039 or fp32=19.5,bf16=312,gbps=2039"


class Roof(NamedTuple):
    name: str
    tflops: Mapping[str, float]  # dense, by precision
    gbps: float

    def peak(self, precision: str | None) -> float:
        """In TFLOP/s, and NaN if it is not known."""
        keys = (precision or "", _ANY_PRECISION, "float32" * (precision in _WIDENED))
        return next((self.tflops[key] for key in keys if key in self.tflops), math.nan)


@cache
def _known() -> list[tuple[str, Roof]]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    peaks = ({key: float(row[key]) for key in _PRECISIONS if row[key]} for row in rows)
    return [
        (row["words"], Roof(row["name"], tflops, float(row["gbps"])))
        for row, tflops in zip(rows, peaks, strict=True)
    ]


def _named(name: str) -> Roof | None:
    """By whole words, since A10 is in A100 and L4 is in L40S. A MIG slice is no whole GPU."""
    if re.search(r"\bMIG\b", name := name[:200]):
        return None
    matches = (r for words, r in _known() if re.search(rf"(?i)\b(?:{words})\b", name))
    return next(matches, None)


def _of_device(properties: Mapping[str, Any]) -> Roof | None:
    name, memory = properties.get("name"), properties.get("total_global_memory")
    name, memory = name if isinstance(name, str) else "", memory if isinstance(memory, int) else 0
    if re.search(r"\bA100\b", name) and memory > _LARGE_A100:
        name = name.replace("A100", "A100 80GB")
    if name in ("", "AMD", "AMD Radeon Graphics") or "MI250X/MI250" in name.replace(" ", ""):
        model = tuple(properties.get(k) for k in ("compute_major", "compute_minor", "sm_count"))
        name = next((n for of, least, n in _UNNAMED if of == model and memory >= least), "")
    return _named(name)


def parse(text: str) -> Roof:
    """A GPU's name, rates, or a name and the rates that differ, with commas in between."""
    parts = [part.strip() for part in text.split(",")]
    base: Roof | None = Roof("the given roof", {}, math.nan)
    if "=" not in parts[0]:
        name = parts.pop(0)
        exact = (roof for _, roof in _known() if roof.name.lower() == name.lower())
        base = next(exact, None) or _named(name)
    if base is None:
        names = ", ".join(roof.name for _, roof in _known())
        raise ProfkitError(f"no roof is called {name!r}: use {names}, or give rates, {_EXAMPLE}")
    rates = dict(map(_rate, parts))
    gbps = rates.pop("gbps", base.gbps)
    if math.isnan(gbps) or not (base.tflops or rates):
        raise ProfkitError(f"a roof needs a peak of arithmetic and a bandwidth, {_EXAMPLE}")
    tflops = rates if _ANY_PRECISION in rates else {**base.tflops, **rates}
    return Roof("the given roof" if parts else base.name, tflops, gbps)


def _rate(text: str) -> tuple[str, float]:
    key, _, number = (part.strip().lower() for part in text.partition("="))
    key = dtype.name if (dtype := dtype_named(key)) else key
    rate = float(number) if re.fullmatch(r"\d{1,9}\.?\d*|\.\d+", number) else 0
    if rate < 1e-9 or key not in (*_PRECISIONS, "float4", _ANY_PRECISION, "gbps"):
        raise ProfkitError(f"{text!r} is not a rate of a roof: give rates {_EXAMPLE}")
    return key, rate


@derived
def roofs_of(trace: Trace) -> dict[int, Roof | None]:
    """For each device that worked, or for -1, the host, if none did."""
    numbers = sorted({stream.device for stream in trace.streams}) if trace.has_device_work else [-1]
    if trace.roof:
        return dict.fromkeys(numbers, parse(trace.roof))
    stated = trace.info.device_properties
    by_id = {one["id"]: _of_device(one) for one in stated if isinstance(one.get("id"), int)}
    # Devices may be numbered otherwise than they are listed, which is harmless if all are alike.
    alike = list({roof and roof.name: roof for roof in by_id.values()}.values())
    otherwise = alike[0] if len(alike) == 1 else None
    return {number: by_id.get(number, otherwise) if number >= 0 else None for number in numbers}
