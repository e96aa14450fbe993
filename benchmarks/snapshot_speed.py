"""How fast memory snapshots are read, event for event, against Chrome JSON in the same run."""

import pickle
import tempfile
import time
from itertools import count, islice
from pathlib import Path
from statistics import median

from synthetic import write_pytorch

from profkit.formats import files
from profkit.formats.keep import Keep

ENTRIES, JSON_BYTES, RUNS = 300_000, 70_000_000, 5
_SITES, _LIVE = 200, 500


def write_snapshot(path: Path, entries: int, depth: int) -> None:
    """As PyTorch writes one: frames are shared, but an allocation and its free each have a list."""
    frames = [
        {"name": "forward", "filename": f"/src/model{n % 9}.py", "line": n}
        for n in range(_SITES + depth)
    ]

    def history():
        for turn in count():
            for actions in (["alloc"], ["free_requested", "free_completed"]):
                for block in range(_LIVE):
                    stack = frames[block % _SITES :][:depth]
                    for action in actions:
                        yield {
                            "action": action,
                            "addr": 2**46 + block * 2**21,
                            "size": 2**20 + 512 * block,
                            "stream": 0,
                            "time_us": 1_750_000_000_000_000 + turn * _LIVE + block,
                            "compile_context": "N/A",
                            "user_metadata": "",
                            "frames": stack,
                        }

    whole = list(islice(history(), entries - entries % (3 * _LIVE)))
    blocks = [{"address": 2**46, "size": _LIVE * 2**21, "state": "inactive"}]
    segment = {"device": 0, "address": 2**46, "total_size": _LIVE * 2**21, "blocks": blocks}
    path.write_bytes(pickle.dumps({"segments": [segment], "device_traces": [whole]}))


def _seconds(path: Path) -> float:
    start = time.perf_counter()
    files.read(path, Keep.DETAILS)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        chrome, snapshot = Path(folder, "trace.json"), Path(folder, "snapshot.pickle")
        write_pytorch(chrome, JSON_BYTES)
        events = chrome.read_bytes().count(b'"ph"')
        for label, depth in (("Python stacks", 12), ("Python and C++ stacks", 60)):
            write_snapshot(snapshot, ENTRIES, depth)
            rates = [(ENTRIES / _seconds(snapshot), events / _seconds(chrome)) for _ in range(RUNS)]
            rate, ratio = median(own for own, _ in rates), median(a / b for a, b in rates)
            print(f"{label}, {depth} frames: {rate:,.0f} entries a second, {ratio:.2f} of JSON's")


if __name__ == "__main__":
    main()
