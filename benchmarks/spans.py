"""What a span costs, against an empty `with` block, and whether memory stays flat.

python benchmarks/spans.py      (with PyTorch installed, record_function is timed too)
"""

import resource
import subprocess
import sys
import tempfile
import timeit
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec

import profkit
from profkit.agent.options import Options
from profkit.agent.session import Session

CALLS, ROUNDS, MANY = 50_000, 21, 10_000_000
MOST_RATIOS = {"span, not recording": 2, "span, recording": 7}
MOST_GROWTH_MIB = 2


@contextmanager
def recording():
    """The program's side alone: converting the journal is the parent's cost."""
    with tempfile.TemporaryDirectory() as folder:
        session = Session(folder, Options())
        yield
        session.close()


def nanos(statement, during=nullcontext, calls=CALLS, **names):
    with during():
        names |= {"empty": nullcontext(), "profkit": profkit}
        return timeit.timeit(f"with {statement}: pass", number=calls, globals=names) / calls * 1e9


def time_spans():
    cases = {
        "empty with block": lambda: nanos("empty"),
        "span, not recording": lambda: nanos("profkit.span('x')"),
        "span, recording": lambda: nanos("profkit.span('x')", recording),
    }
    if find_spec("torch"):
        from torch import profiler

        call = {"statement": "theirs('x')", "calls": CALLS // 25}
        call["theirs"] = profiler.record_function
        cases["record_function, not recording"] = lambda: nanos(**call)
        cases["record_function, recording"] = lambda: nanos(during=profiler.profile, **call)
    rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]
    best = {name: min(times[name] for times in rounds) for name in cases}
    ratios = {name: time / best["empty with block"] for name, time in best.items()}
    for name, time in best.items():
        bar = f"  (at most {MOST_RATIOS[name]})" if name in MOST_RATIOS else ""
        print(f"{name:32}{time:8.0f} ns{ratios[name]:7.1f} times{bar}")
    return all(ratios[name] <= most for name, most in MOST_RATIOS.items())


def watch_memory():
    peaks = []
    with recording():
        for count in (MANY // 100, MANY - MANY // 100):
            for _ in range(count):
                with profkit.span("x"):
                    pass
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            peaks.append(peak / (2**20 if sys.platform == "darwin" else 2**10))
    print(f"peak memory: {peaks[0]:.1f} MiB after {MANY // 100:,} spans, ", end="")
    print(f"{peaks[1]:.1f} MiB after {MANY:,}")
    return peaks[1] - peaks[0] <= MOST_GROWTH_MIB


if __name__ == "__main__":
    if sys.argv[1:] == ["memory"]:
        sys.exit(not watch_memory())
    grew = subprocess.call([sys.executable, __file__, "memory"])  # before PyTorch raises the peak
    sys.exit(not time_spans() or grew)
