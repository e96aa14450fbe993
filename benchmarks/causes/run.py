"""Record each workload slow and fixed, and print the predicted against the measured saving.

python benchmarks/causes/run.py                   # the causes that a CPU can show
python benchmarks/causes/run.py --device cuda     # all of them; those with 2 ranks need 2 GPUs
python benchmarks/causes/run.py --smoke           # only check that every workload runs
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo  # optimizers import it, which takes seconds in each process
import torch.distributed as dist
from workloads import WORKLOADS, Step, Workload

import profkit
import profkit.collector.files  # so that each fork does not import it anew

WARM_UP, STEPS = 5, 15
RUN_SECONDS = 60  # a run takes a few, so one that takes this long is stuck


class Run(NamedTuple):
    step_ms: float
    unrecorded_ms: float  # the step with no profiler
    saving_ms: float | None  # that `explain` gives the cause, if it finds it


def in_forks(action: Callable[[int], None], count: int = 1) -> None:
    """A new process for each run, so that none warms another."""
    os.environ["KINETO_LOG_LEVEL"] = "6"
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=action, args=(rank,)) for rank in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(RUN_SECONDS)
        process.kill()
        process.join()
    if any(process.exitcode for process in processes):
        raise ChildProcessError("a workload failed")


def mean_ms(step: Step, count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    getattr(torch, device).synchronize()
    return (time.perf_counter() - start) / count * 1e3


def record_steps(step: Step, path: Path, **options: bool) -> None:
    with profkit.record(path, skip=WARM_UP, steps=STEPS, step_on="call", **options):
        for _ in range(WARM_UP + STEPS + 1):
            step()
            profkit.step()


def record(workload: Workload, fixed: bool, device: str, path: Path) -> Run:
    unrecorded = multiprocessing.Value("d")

    def run(rank: int) -> None:
        torch.set_num_threads(1)
        if device != "cpu":
            torch.cuda.set_device(rank)
        if workload.ranks > 1:
            backend, store = "gloo" if device == "cpu" else "nccl", path.with_suffix(".store")
            dist.init_process_group(backend, store.as_uri(), world_size=workload.ranks, rank=rank)
        step = workload.make(fixed, device)
        mean_ms(step, WARM_UP, device)
        unrecorded.value = mean_ms(step, STEPS, device)
        # Shapes and memory slow the host, so they are recorded only for a cause that needs them.
        shapes, memory = workload.cause == "misaligned_gemm", workload.cause == "memory_leak"
        record_steps(step, path, shapes=shapes, memory=memory)

    path.with_suffix(".store").unlink(missing_ok=True)
    in_forks(run, workload.ranks)
    report = profkit.load(path.with_suffix(".rank0.pb") if workload.ranks > 1 else path).explain()
    savings = {row["cause"]: row["saving_ns"] / 1e6 for row in report["findings"]}
    step_ms = sum(row["per_step_ns"] for row in report["breakdown"]) / 1e6
    return Run(step_ms, unrecorded.value, savings.get(workload.cause))


def table(workloads: Iterable[Workload], device: str, repeats: int, folder: Path) -> Iterator[str]:
    """Markdown lines. Slow and fixed runs take turns, and their traces go to `folder`."""
    yield (
        "| Cause | Workload | Found, slow / fixed | Step, ms | Predicted | Measured | Error "
        "| Measured with no profiler |"
    )
    yield "|---|---|---|--:|--:|--:|--:|--:|"
    errors = []
    for one in workloads:
        runs = [
            record(one, bool(fixed), device, folder / f"{one.name}_{variant}_{repeat}.pb")
            for repeat in range(repeats)
            for fixed, variant in enumerate(("slow", "fixed"))
        ]
        sides = runs[::2], runs[1::2]
        slow, fixed = (statistics.median(run.step_ms for run in side) for side in sides)
        bare = [statistics.median(run.unrecorded_ms for run in side) for side in sides]
        predicted = statistics.median(run.saving_ms or 0 for run in sides[0])
        found = " / ".join(str(sum(run.saving_ms is not None for run in side)) for side in sides)
        error = None if one.cause == "memory_leak" else predicted / (slow - fixed) - 1
        errors += [] if error is None else [abs(error)]
        yield (
            f"| `{one.cause}` | {one.name} | {found} | {slow:.1f} | {predicted:.1f} "
            f"| {slow - fixed:.1f} | {'-' if error is None else f'{error:+.0%}'} "
            f"| {bare[0] - bare[1]:.1f} |"
        )
    if errors:
        yield f"\nMedian error: {statistics.median(errors):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="workloads or causes; by default all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()
    chosen = [w for w in WORKLOADS if not options.names or {w.name, w.cause} & set(options.names)]
    if options.smoke:
        for workload in (w for w in chosen if w.ranks == 1):
            for fixed in (False, True):
                workload.make(fixed, options.device)()
            print(workload.name, "runs")
        return
    chosen = [one for one in chosen if options.device != "cpu" or not one.needs_gpu]
    with tempfile.TemporaryDirectory() as folder:
        for line in table(chosen, options.device, options.repeats, Path(folder)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
