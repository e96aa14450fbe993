"""Times and sizes as people write them."""

import re
from decimal import Decimal

TIME_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
SIZE_UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}

_FLOP_UNITS = {f"{prefix}FLOP": 1000**n for n, prefix in enumerate(["", *"kMGTPE"])}
_LARGEST = 2**61  # A larger amount means the same, and could overflow when a time is added to it.
_NUMBER_AND_UNIT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-zA-Zµμ]*)\s*")
_TYPED_TIMES = TIME_UNITS | {"µs": 10**3, "\u03bcs": 10**3, "min": 60 * 10**9}
_TYPED_SIZES = {unit.lower(): size for unit, size in SIZE_UNITS.items()} | {
    unit: 1000**power for power, unit in enumerate(("kb", "mb", "gb", "tb"), 1)
}


def _scaled(value: float, units: dict[str, int]) -> str:
    """Three significant digits, in the smallest unit that keeps them before the point."""
    for unit in units:
        if abs(value) < 999.5 * units[unit]:
            break
    number = float(value) / units[unit]
    decimals = 0 if units[unit] == 1 else (abs(number) < 9.995) + (abs(number) < 99.95)
    return f"{number:.{decimals}f} {unit}"


def time_text(nanos: float) -> str:
    return _scaled(nanos, TIME_UNITS).replace("us", "µs") if nanos else "0"


def size_text(size: float) -> str:
    return _scaled(size, SIZE_UNITS) if size else "0"


def flops_text(flops: float) -> str:
    return _scaled(flops, _FLOP_UNITS) if flops else "0"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _parse(text: str, units: dict[str, int], example: str) -> int:
    found = _NUMBER_AND_UNIT.fullmatch(text.lower())
    if not found or (found[2] not in units and (found[2] or float(found[1]))):
        raise ValueError(f"{text!r} needs a number and a unit, as in {example}")
    return min(round(Decimal(found[1]) * units.get(found[2], 0)), _LARGEST)


def parse_time(text: str) -> int:
    return _parse(text, _TYPED_TIMES, "250us, 1.5ms or 2s")


def parse_size(text: str) -> int:
    return _parse(text, _TYPED_SIZES, "512MiB or 2GB")
