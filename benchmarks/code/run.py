"""What lines and layers cost, and how exact the lines are. It needs PyTorch.

python benchmarks/code/run.py cost [ROUNDS]
python benchmarks/code/run.py lines [ROUNDS]
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

import profkit
from profkit.enrich.code import code_of
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.model.arrays import lookup

PROGRAMS = Path(__file__).with_name("programs.py")
# The comment at the end of a line says what runs there.
LINE_OF = {
    text.rpartition("  # ")[2]: number
    for number, text in enumerate(PROGRAMS.read_text().splitlines(), 1)
    if "  # " in text
}


def run(*args, trace=None, options=()):
    command = [sys.executable, PROGRAMS, *args]
    if trace:
        command = [sys.executable, "-m", "profkit", "record", "-o", trace, *options, "--", *command]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def cost(trace, rounds):
    times = defaultdict(list)
    for _ in range(rounds):
        for mode in ("none", "framework", "record", "paired"):
            to = trace if mode in ("record", "paired") else None
            found = run("cost", mode, trace=to, options=("--steps", "200", "--max-seconds", "60"))
            for name, seconds in found.items():
                times[name, mode].append(seconds)
    print("model        no profiler  framework     record  added  added, paired")
    for name in ("transformer", "cnn"):
        none, theirs, ours = (median(times[name, m]) for m in ("none", "framework", "record"))
        paired = median(np.divide(times[name, "paired"], times[f"{name} off", "paired"]))
        print(
            f"{name:12} {1000 * none:8.2f} ms {1000 * theirs:7.2f} ms {1000 * ours:7.2f} ms "
            f"{ours / theirs - 1:6.1%} {paired - 1:14.1%}"
        )


def operator_scores(path):
    """The share of calls, and of their time, that is on the right line. Layers are left out."""
    trace = files.read(path, Keep.DETAILS)
    code, rows = code_of(trace), np.flatnonzero(trace.is_top_operator)
    right = np.array([LINE_OF.get(name, 0) for name in trace.text(trace.host.name[rows])])
    in_block = lookup(np.array([one.kind == "Block" for one in code.layers]), code.layer, False)
    scored = (right > 0) & in_block[rows]
    rows, right = rows[scored], right[scored]
    is_right = lookup(np.array([line.number for line in code.lines]), code.line[rows], 0) == right
    time = trace.host.duration[rows]
    silent = ~is_right & ~code.is_guess[rows]
    shares = is_right.mean(), time[is_right].sum() / time.sum(), time[silent].sum() / time.sum()
    return time.mean() / 1000, *(100 * share for share in shares)


def lines(trace, rounds):
    errors = defaultdict(list)
    print("mean call  right: calls   time  wrong and not called a guess")
    for width in ("16", "128", "384"):
        scores = []
        for _ in range(rounds):
            spent = run("lines", width, trace=trace)
            scores.append(operator_scores(trace))
            found = {row["line"]: row["cpu_ns"] / 1e9 for row in profkit.load(trace).lines}
            for name, seconds in spent.items():
                errors[name].append(abs(found.get(LINE_OF[name], 0) / seconds - 1))
        print("{:6.0f} µs {:12.0f}% {:5.0f}% {:5.0f}%".format(*np.mean(scores, axis=0)))
    for name, values in errors.items():
        print(f"Python that takes {name} a step: median error {median(values):.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure = {"cost": cost, "lines": lines}[sys.argv[1]]
        measure(Path(folder, "run.pb"), int(sys.argv[2]) if sys.argv[2:] else 3)
