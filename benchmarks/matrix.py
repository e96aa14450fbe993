"""Every way in, on a small and a large trace of every format. Linux only.

A cell is the processor time of one way on the large trace, in microseconds an event, without
start-up. After it stands `!N` if ten times the events took N times as long, and N is over 13.
Commands and library calls include the reading, and views do not. `-` is a refusal, and `inf`
a crash. The worst cells are listed last.
"""

import argparse
import gc
import os
import re
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from math import isnan
from pathlib import Path
from pkgutil import walk_packages
from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage
from shutil import copyfile
from typing import NamedTuple

from producers import WRITERS

import profkit
from profkit.analysis.summarize import view
from profkit.analysis.views import VIEWS, Request
from profkit.cli import main as command_line
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.render import FORMATS

MOST_GROWTH, _TOO_SHORT_TO_JUDGE = 13, 0.1
_WORST_SHOWN = 5
COMMANDS = [
    *(f"summarize FILE --format {name}" for name in FORMATS),
    *(f"summarize FILE --view events --format {name}" for name in ("csv", "json")),
    *("explain FILE", "explain FILE --format html", "diff FILE COPY", "cost FILE"),
    *(f"convert FILE OUT.{suffix} --force" for suffix in files.WRITERS),
]
CALLS = {
    "load().operators": lambda path: profkit.load(path).operators,
    "load().walk()": lambda path: sum(1 for _ in profkit.load(path).walk()),
    "load().device_events": lambda path: profkit.load(path).device_events,
}


def _command(words, work, path):
    names = {"FILE": path, "COPY": work / "copy", "OUT": work / "out"}
    spelt = (re.sub("|".join(names), lambda one: str(names[one[0]]), w) for w in words.split())
    sys.argv = ["profkit", *spelt]
    try:
        command_line()
    except SystemExit as stop:
        if stop.code == 2:
            raise profkit.ProfkitError from None


def _used():
    return sum(sum(getrusage(who)[:2]) for who in (RUSAGE_SELF, RUSAGE_CHILDREN))


def seconds(work, *arguments):
    """In a process of its own, so that no way profits from what another has derived."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            with open(os.devnull, "w") as none, redirect_stdout(none), redirect_stderr(none):
                before = _used()
                work(*arguments)
                os.write(writer, b"%f" % (_used() - before))
        except profkit.ProfkitError:
            os.write(writer, b"nan")
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader) as answer:
        return float(answer.read() or "inf")  # It failed.


def measured(path, ways, rounds, work):
    copyfile(path, work / "copy")  # A file that is named twice is read only once.
    trace = files.read(path, Keep.DETAILS) if any(way.startswith("view") for way in ways) else None
    return {
        name: min(seconds(way, trace if name.startswith("view") else path) for _ in range(rounds))
        for name, way in ways.items()
    }


class Cell(NamedTuple):
    cost: float  # microseconds an event
    growth: float

    @classmethod
    def of(cls, small, large, events):
        return cls(large / events * 1e6, large / max(small, _TOO_SHORT_TO_JUDGE / MOST_GROWTH))

    def __str__(self):
        mark = f" !{self.growth:.0f}" * (self.growth > MOST_GROWTH)
        return "-" if isnan(self.cost) else f"{self.cost:.1f}{mark}"


def print_matrix(cells, ways, columns):
    print(f"| Way | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for way in ways:
        print(f"| `{way}` | {' | '.join(str(cells[way, name]) for name in columns)} |")
    for field in Cell._fields:
        known = [(getattr(one, field), *key) for key, one in cells.items() if not isnan(one.cost)]
        print(f"\nHighest {field}:")
        for value, way, name in sorted(known, reverse=True)[:_WORST_SHOWN]:
            print(f"- {value:.1f}: `{way}` on {name}")


def generated(name, layers, folder):
    """The path and its number of events. Later runs use the same file."""
    path, note = folder / f"{name}.{layers}", folder / f"{name}.{layers}.events"
    if not note.exists():
        path.unlink(missing_ok=True)
        seconds(lambda: note.write_text(str(WRITERS[name](path, layers))))
    return path, int(note.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", default="", help="a pattern for the columns")
    parser.add_argument("--ways", default="", help="a pattern for the rows")
    parser.add_argument("--layers", type=int, default=30_000, help="each is about nine events")
    parser.add_argument("--pair", nargs=2, type=Path, action="append", metavar=("SMALL", "LARGE"))
    parser.add_argument("--work", type=Path, default=Path(".bench"))
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    given.work.mkdir(exist_ok=True)
    ways = {"read": lambda path: files.read(path, Keep.DETAILS)}
    for words in COMMANDS:
        ways[re.sub(" FILE| COPY", "", words)] = partial(_command, words, given.work)
    ways |= CALLS
    ways |= {f"view {name}": partial(view, name=name, request=Request()) for name in VIEWS}
    ways = {name: way for name, way in ways.items() if re.search(given.ways, name)}
    pairs = {
        large.name: (small, large, large.read_bytes().count(b'"ph"'))
        for small, large in given.pair or ()
    } or {
        name: (
            generated(name, given.layers // 10, given.work)[0],
            *generated(name, given.layers, given.work),
        )
        for name in WRITERS
        if re.search(given.formats, name)
    }
    _import_everything()
    cells = {}
    for name, (small, large, events) in pairs.items():
        times = [measured(path, ways, given.rounds, given.work) for path in (small, large)]
        cells |= {(way, name): Cell.of(times[0][way], times[1][way], events) for way in ways}
    print_matrix(cells, ways, list(pairs))


def _import_everything():
    own = (module.name for module in walk_packages(profkit.__path__, "profkit."))
    for name in (*own, "numpy.ma", "pandas"):  # NumPy and pyarrow import these on first use.
        if not re.search(r"\.(?:__main__|agent|cluster)", name):
            with suppress(ImportError, profkit.ProfkitError):  # It needs an extra.
                import_module(name)
    gc.freeze()


if __name__ == "__main__":
    main()
