"""The share of each trace's time that the work model covers.

python benchmarks/work.py TRACE...
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import profkit


def main(paths: list[str]) -> None:
    warnings.simplefilter("ignore")
    print("| Trace | Modelled | Largest part that is not |\n|---|--:|---|")
    for path in paths:
        rows = list(profkit.load(path).roofline)
        times, unknown = [row["device_ns"] or row["cpu_ns"] or 0 for row in rows], Counter()
        for row, took in zip(rows, times, strict=True):
            unknown[row["name"]] += took * (row["moved_bytes"] is None)
        ((name, most),), total = unknown.most_common(1), sum(times)
        print(
            f"| `{Path(path).name.partition('.')[0]}` | {1 - unknown.total() / total:.1%} "
            f"| `{name}`, {most / total:.1%} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
