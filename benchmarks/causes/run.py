"""Record each workload slow and fixed, and print the predicted against the measured saving.

python benchmarks/causes/run.py                   # the causes that a CPU can show
python benchmarks/causes/run.py --device cuda     # all of them; those with 2 ranks need 2 GPUs
python benchmarks/causes/run.py --smoke           # only check that every workload runs
"""

import argparse
import multiprocessing
import statistics
import tempfile
from pathlib import Path

import torch
import torch._dynamo  # optimizers import it, which takes seconds in each process
import torch.distributed as dist
from workloads import WORKLOADS, Workload

from profkit.analysis.explain import explain
from profkit.formats import files
from profkit.formats.keep import Keep

WARM_UP, STEPS = 5, 15


def record_rank(workload: Workload, fixed: bool, device: str, path: Path, rank: int) -> None:
    torch.set_num_threads(1)
    if device != "cpu":
        torch.cuda.set_device(rank)
    if workload.ranks > 1:
        backend, store = "gloo" if device == "cpu" else "nccl", path.with_suffix(".store")
        dist.init_process_group(backend, store.as_uri(), world_size=workload.ranks, rank=rank)
    step = workload.make(fixed, device)
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=WARM_UP, active=STEPS, repeat=1),
        profile_memory=workload.cause == "memory_leak",
        record_shapes=workload.cause == "misaligned_gemm",
    ) as profiler:
        for _ in range(WARM_UP + STEPS):
            step()
            profiler.step()
    if rank == 0:
        profiler.export_chrome_trace(str(path))


def record(workload: Workload, fixed: bool, device: str, path: Path) -> tuple[int, int | None]:
    """The step time, and the saving that `explain` gives the cause, if it finds it."""
    fork = multiprocessing.get_context("fork")  # a new process for each, so that none warms another
    ranks = [
        fork.Process(target=record_rank, args=(workload, fixed, device, path, rank))
        for rank in range(workload.ranks)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
        if process.exitcode:
            raise SystemExit(f"{workload.name} failed")
    tables = {table.name: table for table in explain(files.read(str(path), Keep.DETAILS)).tables}
    savings = {row["cause"]: row["saving_ns"] for row in tables["findings"]}
    return sum(tables["breakdown"]["per_step_ns"]), savings.get(workload.cause)


def compare(workload: Workload, device: str, repeats: int, folder: Path) -> float | None:
    """Print one row, and return its error. Slow and fixed runs take turns."""
    runs = [
        record(workload, fixed, device, folder / f"{workload.name}_{variant}_{repeat}.json")
        for repeat in range(repeats)
        for fixed, variant in enumerate(("slow", "fixed"))
    ]
    slow, fixed = (statistics.median(step for step, _ in runs[n::2]) / 1e6 for n in (0, 1))
    predicted = statistics.median(saving or 0 for _, saving in runs[::2]) / 1e6
    found = " / ".join(str(sum(saving is not None for _, saving in runs[n::2])) for n in (0, 1))
    error = None if workload.cause == "memory_leak" else predicted / (slow - fixed) - 1
    print(
        f"| `{workload.cause}` | {workload.name} | {found} | {slow:.1f} | {predicted:.1f} "
        f"| {slow - fixed:.1f} | {'-' if error is None else f'{error:+.0%}'} |",
        flush=True,
    )
    return error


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
    print("| Cause | Workload | Found, slow / fixed | Step, ms | Predicted | Measured | Error |")
    print("|---|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        errors = [
            compare(workload, options.device, options.repeats, Path(folder))
            for workload in chosen
            if options.device != "cpu" or not workload.needs_gpu
        ]
    if known := [abs(error) for error in errors if error is not None]:
        print(f"\nMedian error: {statistics.median(known):.0%}")


if __name__ == "__main__":
    main()
