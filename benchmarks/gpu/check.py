"""Try profkit on a real GPU, and write the traces and a report to one folder.

make gpu-check                           # needs a CUDA build of PyTorch, and no network
make gpu-check ARGS="--device cpu"       # the same steps without a GPU
make gpu-check ARGS="--only programs"    # or causes, or diff

The status is 1 if recording changed a program, a trace lacks its steps or kernels, or the gate
gave a wrong verdict. The errors of predictions are reported, and not judged.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import run as causes
import torch
from programs import PROGRAMS
from workloads import WORKLOADS, trainer

FAILED = "FAILED"
NEEDS = {"hugging_face_trainer": ("transformers", "accelerate"), "lightning": ("lightning",)}
STAY_ON_THE_CPU = ("chooses_no_gpu", "leaves_the_gpu_alone")
PROGRAM_SECONDS, RUNS_A_SIDE = 180, 3


def python(*words: object) -> subprocess.CompletedProcess[str]:
    """Each run has a compiler's cache of its own, so that each really compiles."""
    command = [sys.executable, *map(str, words)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "HF_HUB_OFFLINE": "1"}
        settings = {"capture_output": True, "text": True, "timeout": PROGRAM_SECONDS}
        try:
            return subprocess.run(command, env=environment, **settings)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 124, "", "it did not end")


def profkit(*words: object) -> subprocess.CompletedProcess[str]:
    return python("-m", "profkit", *words)


def try_program(name: str, device: str, folder: Path) -> str:
    if not all(map(find_spec, NEEDS.get(name, ()))):
        return f"| {name} | | | | not installed |"
    script, trace = (Path(__file__).with_name("programs.py"), name, device), folder / f"{name}.pb"
    plain, recorded = python(*script), profkit("record", "-o", trace, "--", sys.executable, *script)
    trace = max(folder.glob(f"{name}.*pb"), default=trace)  # of the last process, if several ran
    summary, explained = profkit("summarize", trace), profkit("explain", trace)
    logs = (one.stdout + one.stderr for one in (plain, recorded, summary, explained))
    (folder / f"{name}.txt").write_text("\n".join(logs))
    status = int(name == "runs_out_of_memory" and device != "cpu")
    if status and "programs.py" not in profkit("summarize", folder / f"{name}.oom.pickle").stdout:
        return f"| {name} | | | | {FAILED}: no snapshot names the line; see {name}.txt |"
    if (plain.stdout, plain.returncode, status) != (recorded.stdout, status, recorded.returncode):
        return f"| {name} | | | | {FAILED}: another result or status; see {name}.txt |"
    if summary.returncode or explained.returncode:
        return f"| {name} | | | | {FAILED}: the trace cannot be read; see {name}.txt |"
    report = json.loads(profkit("summarize", trace, "--view=steps", "--format=json").stdout)
    steps, codes = report["tables"]["steps"], [one["code"] for one in report["warnings"]]
    has_kernels = device == "cpu" or name in STAY_ON_THE_CPU or all(s["kernels"] for s in steps)
    is_whole = len(steps) == 10 and has_kernels and all(step["operators"] for step in steps)
    is_whole &= "replay_untied" not in codes
    kernels = sum(step["kernels"] or 0 for step in steps)
    verdict = "unchanged" if is_whole else f"{FAILED}: steps, operators or kernels are missing"
    return f"| {name} | {len(steps)} | {kernels} | {', '.join(codes)} | {verdict} |"


def programs(device: str, folder: Path, _: int) -> Iterator[str]:
    yield "| Program | Steps | Kernels | Warnings | Under `record` |\n|---|--:|--:|---|---|"
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:  # nothing is timed here
        yield from pool.map(lambda name: try_program(name, device, folder), PROGRAMS)


def predictions(device: str, folder: Path, repeats: int) -> Iterator[str]:
    gpus = python("-c", "import torch; print(torch.cuda.device_count())").stdout
    most_ranks = 2 if device == "cpu" else int(gpus)
    also = ("input_pipeline", "unfused_kernels", "unfused_attention", "casts")
    chosen = [w for w in WORKLOADS if w.needs_gpu or w.ranks > 1 or w.cause in also]
    yield from causes.table([w for w in chosen if w.ranks <= most_ranks], device, repeats, folder)
    if left_out := [one.name for one in chosen if one.ranks > most_ranks]:
        yield f"\nLeft out for want of a second GPU: {', '.join(left_out)}."


def diff(device: str, folder: Path, _: int) -> Iterator[str]:
    def record(side: str, path: Path) -> None:
        torch.set_num_threads(1)
        train, batch = trainer(device)
        causes.record_steps(
            lambda: (train(batch), side == "added" and [batch.sort() for _ in range(20)]), path
        )

    for run in range(RUNS_A_SIDE):
        for side in ("base", "same", "added"):
            path = folder / side / f"{run}.pb"
            path.parent.mkdir(exist_ok=True)
            causes.in_forks(lambda _, side=side, path=path: record(side, path))
    yield "| New runs | Status | Wanted | |\n|---|--:|--:|---|"
    for side, wanted in (("same", 0), ("added", 1)):
        done = profkit("diff", folder / "base", folder / side, "--fail-above", "3%")
        (folder / f"{side}.txt").write_text(done.stdout + done.stderr)
        verdict = "right" if done.returncode == wanted else FAILED
        yield f"| {side} | {done.returncode} | {wanted} | {verdict} |"


PARTS = {"programs": programs, "causes": predictions, "diff": diff}


def report(options: argparse.Namespace) -> Iterator[str]:
    began = time.monotonic()
    name = "torch.cuda.get_device_name()" if options.device != "cpu" else "'the CPU'"
    if (found := python("-c", f"import torch; print({name})")).returncode:
        raise SystemExit("PyTorch finds no GPU; --device cpu runs the same steps without one")
    yield f"# PyTorch {torch.__version__} on {found.stdout.strip()}"
    for part in options.only or PARTS:
        yield f"\n## {part}\n"
        (options.output / part).mkdir(parents=True, exist_ok=True)
        try:
            yield from PARTS[part](options.device, options.output.resolve() / part, options.repeats)
        except ChildProcessError as error:
            yield f"\n{FAILED}: {error}"
    yield f"\nThis took {time.monotonic() - began:.0f} s."


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--repeats", type=int, default=3, help="of each slow and fixed workload")
    parser.add_argument("--output", type=Path, default=Path("gpu-check"))
    options, lines = parser.parse_args(), []
    options.output.mkdir(parents=True, exist_ok=True)
    for line in report(options):
        print(line, flush=True)
        lines.append(line)
        (options.output / "report.md").write_text("\n".join([*lines, ""]))
    sys.exit(any(FAILED in line for line in lines))


if __name__ == "__main__":
    main()
