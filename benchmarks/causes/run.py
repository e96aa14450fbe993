"""Record each workload slow and fixed, and print the predicted against the measured saving.

python benchmarks/causes/run.py                   # the causes that a CPU can show
python benchmarks/causes/run.py --device cuda     # all of them; those with 2 ranks need 2 GPUs
python benchmarks/causes/run.py --smoke           # only check that every workload runs
"""

import argparse
import ctypes
import multiprocessing
import multiprocessing.connection
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import library_workloads  # noqa: F401  (it adds its own)
import torch
import torch._dynamo  # optimizers import it, which takes seconds in each process
import torch.distributed as dist
from workloads import WORKLOADS, Step, Workload

import profkit
import profkit.collector.files  # so that each fork does not import it anew

WARM_UP, STEPS, TURN = 5, 15, 5
KEYS = ("least_saving_ns", "saving_ns", "most_saving_ns")
IS_ASIDE = attrgetter("is_kept_aside")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
RUN_SECONDS = 600  # a run takes a minute at most, so one that takes this long is stuck


class Outcome(NamedTuple):
    """Medians over the rounds. Savings are shares of the step, as speed drifts."""

    workload: Workload
    first: int  # rounds in which the cause was the first finding
    is_gone: bool  # from the fixed program
    is_advised: bool  # the advice names the fix that was measured
    step_ms: float  # with no profiler, as for the measured saving
    least: float
    predicted: float
    most: float
    measured: float

    @property
    def error(self) -> float | None:
        has_error = self.is_advised and self.workload.cause != "memory_leak"
        return self.predicted / self.measured - 1 if has_error else None


def in_forks(action: Callable[[int], None], count: int = 1) -> None:
    """A new process for each run, so that none warms another."""
    os.environ["KINETO_LOG_LEVEL"] = "6"
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=action, args=(rank,)) for rank in range(count)]
    for process in processes:
        process.start()
    running = processes
    while running and not any(process.exitcode for process in processes):
        if not multiprocessing.connection.wait([one.sentinel for one in running], RUN_SECONDS):
            break
        running = [one for one in running if one.is_alive()]
    for process in processes:
        process.kill()
        process.join()
    if any(process.exitcode for process in processes):
        raise ChildProcessError("a workload failed")


def keep_freed_memory() -> None:
    """As tcmalloc and jemalloc do. Whether glibc returns it is chance, and can double a step."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def mean_ms(step: Step, count: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    getattr(torch, device).synchronize()
    return (time.perf_counter() - start) / max(count, 1) * 1e3


def record_steps(step: Step, path: Path, **options: bool) -> None:
    with profkit.record(path, skip=WARM_UP, steps=STEPS, step_on="call", **options):
        for _ in range(WARM_UP + STEPS + 1 + TURN):  # `record` times the later ones too
            step()
            profkit.step()


def in_turn(workload: Workload, step: Step, fixed: bool, device: str, wait: Step) -> float:
    """This side's mean step. A loader's workers would get ahead during short turns."""
    turn = STEPS if workload.cause == "input_pipeline" else TURN
    times = []
    for number in range(STEPS // turn):
        for side in (False, True):
            wait()
            if side == fixed:
                mean_ms(step, 0 if number else WARM_UP, device)
                times.append(mean_ms(step, turn, device))
    return statistics.mean(times)


def explained(path: Path) -> tuple[list[dict[str, Any]], float]:
    """The findings, and the step that they predict with no profiler."""
    report = profkit.explain(path)
    step_ns = sum(row["per_step_ns"] for row in report["breakdown"])
    with suppress(profkit.ProfkitError):
        step_ns = next(iter(profkit.explain(path, "profiler=0")["what_if"]))["step_ns"]
    return list(report["findings"]), step_ns


def measure(workload: Workload, device: str, rounds: int, folder: Path) -> Outcome:
    """The slow and the fixed program take turns. The traces go to `folder`.

    Each has its own processes, since on one heap they would change each other's page faults.
    """
    times = multiprocessing.Array("d", 2 * rounds)
    turns = multiprocessing.Barrier(2 * workload.ranks, timeout=RUN_SECONDS)
    paths = [folder / f"{workload.name}_{name}.pb" for name in (*range(rounds), "fixed")]

    def run(process: int, stores: str) -> None:
        rank, fixed = process // 2, bool(process % 2)
        torch.set_num_threads(1)
        if device != "cpu":
            torch.cuda.set_device(rank)
        if workload.ranks > 1:
            backend, store = "gloo" if device == "cpu" else "nccl", Path(stores, str(fixed))
            dist.init_process_group(backend, store.as_uri(), world_size=workload.ranks, rank=rank)
        step = workload.make(fixed, device)
        for number, path in enumerate(paths):
            if number < rounds:
                times[2 * number + fixed] = in_turn(workload, step, fixed, device, turns.wait)
            turns.wait()
            if fixed == (number == rounds):
                record_steps(step, path, memory=workload.cause == "memory_leak", force=True)

    with tempfile.TemporaryDirectory() as stores:
        in_forks(lambda process: run(process, stores), 2 * workload.ranks)
    suffix = ".rank0.pb" if workload.ranks > 1 else ".pb"
    *slow, (fixed, _) = (explained(path.with_suffix(suffix)) for path in paths)
    advised = [one for one in slow if any(workload.fix in row["advice"] for row in one[0])]
    shares = [
        [
            sum(row[key] or 0 for row in rows if row["cause"] == workload.cause) / step
            for key in KEYS
        ]
        for rows, step in (advised if workload.fix and advised else slow)
    ]
    return Outcome(
        workload,
        sum([row["cause"] for row in rows[:1]] == [workload.cause] for rows, _ in slow),
        all(row["cause"] != workload.cause for row in fixed),
        not workload.fix or bool(advised),
        statistics.median(times[::2]),
        *map(statistics.median, zip(*shares, strict=True)),
        statistics.median(1 - b / a for a, b in zip(times[::2], times[1::2], strict=True)),
    )


def table(workloads: Iterable[Workload], device: str, rounds: int, folder: Path) -> Iterator[str]:
    """Markdown lines. The workloads that were kept aside come last, and are summed up apart."""
    for aside, some in groupby(sorted(workloads, key=IS_ASIDE), IS_ASIDE):
        yield from ["", "Kept aside:", ""] * aside
        yield "| Cause | Workload | First | Gone | Step | Range | Predicted | Measured | Error |"
        yield "|---|---|--:|---|--:|--:|--:|--:|--:|"
        outcomes = []
        for workload in some:
            outcomes.append(one := measure(workload, device, rounds, folder))
            error = "-" if one.error is None else f"{one.error:+.0%}"
            yield (
                f"| `{workload.cause}` | {workload.name} | {one.first} "
                f"| {'yes' if one.is_gone else 'no'} | {one.step_ms:.1f} ms "
                f"| {one.least:.0%} to {one.most:.0%} | {one.predicted:.1%} | {one.measured:.1%} "
                f"| {error if one.is_advised else 'not advised'} |"
            )
        first = sum(one.first for one in outcomes)
        yield f"\nFirst in {first} of {rounds * len(outcomes)} recordings."
        if errors := [abs(one.error) for one in outcomes if one.error is not None]:
            yield f"Median error: {statistics.median(errors):.0%}, at worst {max(errors):.0%}."


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="workloads or causes; by default all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--keep", type=Path, help="a folder for the traces")
    parser.add_argument("--smoke", action="store_true")
    parser.add_argument("--default-malloc", action="store_true", help="let it return freed memory")
    options = parser.parse_args()
    if not options.default_malloc:
        keep_freed_memory()
    chosen = [w for w in WORKLOADS if not options.names or {w.name, w.cause} & set(options.names)]
    if options.smoke:
        for workload in (w for w in chosen if w.ranks == 1):
            for fixed in (False, True):
                workload.make(fixed, options.device)()
            print(workload.name, "runs")
        return
    chosen = [one for one in chosen if options.device != "cpu" or not one.needs_gpu]
    with tempfile.TemporaryDirectory() as folder:
        for line in table(chosen, options.device, options.repeats, options.keep or Path(folder)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
