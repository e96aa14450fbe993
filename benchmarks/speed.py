"""Time and memory of whole commands, as ratios within one run. Linux only.

Prints the tables of docs/performance.md. Traces that are not given are generated in --work.
"""

import argparse
import gzip
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import synthetic

PROFKIT = Path(sys.executable).with_name("profkit")
RIVALS = {
    "HolisticTraceAnalysis": """
from hta.trace_analysis import TraceAnalysis
import os, sys
folder, name = os.path.split(sys.argv[1])
TraceAnalysis({0: name}, folder).get_gpu_kernel_breakdown(visualize=False)
""",
    "paddlepaddle": """
from paddle.profiler import load_profiler_result, SortedKeys
from paddle.profiler.profiler_statistic import StatisticData, _build_table
import sys
result = load_profiler_result(sys.argv[1])
print(_build_table(StatisticData(result.get_data(), result.get_extra_info()), SortedKeys.CPUTotal))
""",
}
PARSE_ONLY = "import gc, json, sys; gc.disable(); json.load(open(sys.argv[1]))"
LIBRARIES = "import click, numpy, google.protobuf.message_factory, msgspec"


def seconds(command):
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def megabytes(command):
    """The most that the process and its children held together, shared pages counted once."""
    child, most = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while child.poll() is None:
        most = max(most, _proportional_kb(child.pid))
        time.sleep(0.02)
    return most * 1024 / 1e6


def _proportional_kb(pid):
    try:
        own = Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (OSError, IndexError):  # it has just ended
        return 0
    return int(own) + sum(map(_proportional_kb, children))


def compare(title, commands, rounds, memory=True):
    """Run the commands in turn. Each ratio is the median over rounds, against the first command."""
    times = [[seconds(command) for command in commands.values()] for _ in range(rounds)]
    print(f"\n| {title} | Seconds | Ratio |" + " MB |" * memory)
    print("|---|--:|--:|" + "--:|" * memory)
    for column, (name, command) in enumerate(commands.items()):
        median = statistics.median(row[column] for row in times)
        ratio = statistics.median(row[column] / row[0] for row in times)
        held = f" {megabytes(command):,.0f} |" if memory else ""
        print(f"| {name} | {median:.3g} | {ratio:.3g} |{held}", flush=True)


def made(path, make):
    if not path.exists():
        make(partial := path.with_name(f"part-{path.name}"))
        partial.rename(path)
    return path


def rival(package, work, trace):
    """The command that runs another tool, from a venv of its own."""
    python = work / package / "bin/python"
    if not (ready := work / package / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", work / package], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", package], check=True)
        ready.touch()
    return [python, "-c", RIVALS[package], trace.resolve()]


def size(path):
    return f"{path.stat().st_size / 1e6:,.0f} MB"


def convert(source, target):
    return [PROFKIT, "convert", source, target, "--force"]


def pytorch(given):
    def pack(target):
        with given.json.open("rb") as plain, gzip.open(target, "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)

    packed = made(given.work / f"{given.json.name}.gz", pack)
    commands = {
        "`profkit summarize`": [PROFKIT, "summarize", given.json],
        "The same, gzipped": [PROFKIT, "summarize", packed],
        "Python's `json.load`, nothing else": [sys.executable, "-c", PARSE_ONLY, given.json],
        "HolisticTraceAnalysis": rival("HolisticTraceAnalysis", given.work, given.json),
    }
    compare(f"PyTorch JSON, {size(given.json)}", commands, given.rounds)


def paddle(given):
    def from_json(target):
        seconds(convert(given.json, given.work / "out.pb"))
        synthetic.keep_paddles_fields(given.work / "out.pb", target)

    trace = given.pb or made(given.work / f"{given.json.stem}.paddle.pb", from_json)
    commands = {
        "`profkit summarize`": [PROFKIT, "summarize", trace],
        "Paddle's own summary": rival("paddlepaddle", given.work, trace),
    }
    compare(f"Paddle .pb, {size(trace)}", commands, given.rounds)


def ways_in(given):
    trace, summarize = given.json, [PROFKIT, "summarize", given.json]
    load = "import profkit, sys; profkit.load(sys.argv[1]).operators"
    commands = {"`summarize`": summarize}
    events = (f"--view events --format {name}" for name in ("csv", "json"))
    for options in ("--view roofline", *events, "--format html"):
        commands[f"`summarize {options}`"] = [*summarize, *options.split()]
    commands["`explain`"] = [PROFKIT, "explain", trace]
    # One file that is named twice would be read once.
    copy = made(given.work / f"copy-{trace.name}", lambda path: shutil.copyfile(trace, path))
    commands["`diff` with a copy"] = [PROFKIT, "diff", trace, copy]
    commands["`convert` to .pb"] = convert(trace, given.work / "out.pb")
    # -P keeps Python from importing a checkout in place of the installed package.
    commands["`profkit.load(...).operators`"] = [sys.executable, "-P", "-c", load, trace]
    compare(f"Way in, {size(trace)}", commands, given.rounds, memory=False)


def scaling(given):
    wanted = 10 * given.json.stat().st_size
    large = given.large or made(
        given.work / f"{given.json.stem}.x10.json", lambda p: synthetic.write_pytorch(p, wanted)
    )
    stored = {size(path): given.work / f"{path.stem}.out.pb" for path in (given.json, large)}
    plain = dict(zip(stored, (given.json, large), strict=True))
    for title, command in {
        "`summarize`": lambda name: [PROFKIT, "summarize", plain[name]],
        "`convert` to .pb": lambda name: convert(plain[name], stored[name]),
        "`convert` back to JSON": lambda name: convert(stored[name], given.work / "out.json"),
    }.items():
        compare(title, {name: command(name) for name in stored}, given.rounds)
    for path in (*stored.values(), given.work / "out.json"):
        path.unlink()


def startup(given):
    sample = Path(__file__).parent.parent / "sample_traces/run.pb"
    for code, arguments in (("import click", ["--help"]), (LIBRARIES, ["summarize", sample])):
        commands = {f"`{code}`": [sys.executable, "-c", code]}
        commands[f"`profkit {arguments[0]}`"] = [PROFKIT, *arguments]
        compare("Start-up", commands, 10 * given.rounds, memory=False)


def main():
    parts = {part.__name__: part for part in (pytorch, paddle, ways_in, scaling, startup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--work", type=Path, default=Path(".bench"), help="needs 10 GB")
    parser.add_argument("--json", type=Path, help="a PyTorch trace of a few hundred MB")
    parser.add_argument("--large", type=Path, help="one ten times as large")
    parser.add_argument("--pb", type=Path, help="a trace that Paddle can load")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    given.work.mkdir(exist_ok=True)
    given.json = given.json or made(
        given.work / "pytorch.json", lambda path: synthetic.write_pytorch(path, 266 * 10**6)
    )
    for name in given.only or parts:
        parts[name](given)


if __name__ == "__main__":
    main()
