"""Time and memory against the number of ranks, on a generated NCCL job. Linux only.

Prints the table of docs/performance.md. The job's clocks disagree by seconds and one rank is late;
a run that names another rank fails.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

from speed import PROFKIT, megabytes, seconds

LATE_RANK, STEPS, BUCKETS = 5, 10, 20
_SLICE = '{"ph": "X", "cat": "%s", "name": "%s", "pid": %d, "tid": %d, "ts": %.3f, "dur": %.3f, "args": {%s}}'  # noqa: E501
_SIZES = '"Collective name": "allreduce", "dtype": "Float", "In msg nelems": %d, "Group size": %d'


def write_job(folder, ranks, layers):
    """Each bucket is some layers and then an all-reduce, which all ranks leave together."""
    chance, folder = random.Random(0), folder / f"{ranks}x{layers}"
    folder.mkdir()
    work = [
        [
            80 * layers * chance.uniform(0.98, 1.02) * (1.2 if rank == LATE_RANK else 1)
            for rank in range(ranks)
        ]
        for _ in range(STEPS * BUCKETS)
    ]
    for rank in range(ranks):
        header = {
            "schemaVersion": 1,
            "distributedInfo": {"rank": rank, "world_size": ranks},
            "baseTimeNanoseconds": 10**18 + chance.randrange(10**10),
        }
        events = ",\n".join(_events(work, rank, layers))
        (folder / f"rank{rank}.json").write_text(
            f'{json.dumps(header)[:-1]}, "traceEvents": [{events}]}}'
        )
    return folder


def _events(work, rank, layers):
    now = step_start = 1000.0
    for number, times in enumerate(work):
        each = times[rank] / layers
        for layer in range(layers + 1):
            at, link = now + layer * each, f'"correlation": {number * (layers + 1) + layer}'
            name, kernel, length = f"aten::op{layer % 40}", f"kernel{layer % 40}", each
            if layer == layers:
                name, kernel = "record_param_comms", "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
                length = max(times) - times[rank] + 300
                link += ", " + _SIZES % (10**6 + number % BUCKETS, len(times))
            yield _SLICE % ("cpu_op", name, 42, 42, at, 30, f'"Input Dims": [[64, {layer}]]')
            yield _SLICE % ("cuda_runtime", "cudaLaunchKernel", 42, 42, at + 1, 5, link)
            yield _SLICE % ("kernel", kernel, 0, 7, at + 10, length, link)
        now += max(times) + 300
        if (number + 1) % BUCKETS == 0:
            name = f"ProfilerStep#{number // BUCKETS}"
            yield _SLICE % ("user_annotation", name, 42, 42, step_start, now - step_start, "")
            step_start = now


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[32, 64, 128, 256])
    parser.add_argument("--layers", type=int, default=25, help="in a bucket; sets a trace's size")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--command", default="summarize", choices=("summarize", "explain", "convert")
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        jobs = [write_job(Path(work), ranks, given.layers) for ranks in given.ranks]
        more = ["-", "--to=json"] if given.command == "convert" else []
        commands = [[PROFKIT, given.command, job, *more] for job in jobs]
        times = [list(map(seconds, commands)) for _ in range(given.rounds)]
        print("| Ranks | Traces, MB | Seconds | Time a rank, against the first row | Memory, MB |")
        print("|--:|--:|--:|--:|--:|")
        for column, (ranks, job) in enumerate(zip(given.ranks, jobs, strict=True)):
            size = sum(path.stat().st_size for path in job.iterdir()) / 1e6
            median = statistics.median(row[column] for row in times)
            ratio = (
                statistics.median(row[column] / row[0] for row in times) * given.ranks[0] / ranks
            )
            held = megabytes(commands[column])
            print(
                f"| {ranks} | {size:,.0f} | {median:.1f} | {ratio:.2f} | {held:.0f} |", flush=True
            )
        command = [PROFKIT, "summarize", jobs[-1], "--view=straggler", "--format=json"]
        rows = json.loads(subprocess.check_output(command))["tables"]["straggler"]
        assert {row["rank"] for row in rows} == {LATE_RANK}, rows


if __name__ == "__main__":
    main()
