"""Compare the overhead of the profiler, as `explain` estimates it, with the measured one."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import profkit

CALLS, ROUNDS = 5, 5
OPTIONS = ({}, {"record_shapes": True, "profile_memory": True}, {"with_stack": True})


def programs() -> dict[str, Callable[[], object]]:
    """Of tiny operators, so that the profiler's share is large beside the noise."""
    layers = nn.Sequential(*(part for _ in range(60) for part in (nn.Linear(8, 8), nn.ReLU())))
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 6)
    recurrent, batch, rows = nn.GRU(8, 8), torch.randn(40, 4, 8), torch.randn(200, 64)
    return {
        "layers": lambda: layers(batch[:2]).sum().backward(),
        "encoder": lambda: encoder(batch[:2]).sum().backward(),
        "recurrent": lambda: recurrent(batch)[0].sum().backward(),
        "loop": lambda: [(row - row.mean()) / row.norm() for row in rows],
    }


def median_ms(program: Callable[[], object]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        program()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def one_round(program: Callable[[], object], options: dict[str, bool], path: Path) -> list[float]:
    bare = median_ms(program)
    with torch.profiler.profile(**options) as profiler:
        added = median_ms(program) - bare
    profiler.export_chrome_trace(str(path))
    (answer,) = profkit.explain(path, "profiler=0")["what_if"]
    return [bare, added, answer["saving_ns"] / 1e6 / CALLS]


def main() -> None:
    torch.set_num_threads(1)
    print("| Program | Options | No profiler, ms | Added | Estimated | Error |")
    print("|---|---|--:|--:|--:|--:|")
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        for name, program in programs().items():
            for options in OPTIONS:
                rounds = (
                    one_round(program, options, Path(folder, "t.json")) for _ in range(ROUNDS)
                )
                bare, added, estimated = map(statistics.median, zip(*rounds, strict=True))
                errors.append(estimated / added - 1)
                print(
                    f"| {name} | {', '.join(options)} | {bare:.1f} | {added:.1f} "
                    f"| {estimated:.1f} | {errors[-1]:+.0%} |"
                )
    sizes = [abs(error) for error in errors]
    print(f"\nMedian error: {statistics.median(sizes):.0%}, at worst {max(sizes):.0%}")


if __name__ == "__main__":
    main()
