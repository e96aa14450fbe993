"""False alarms and detections of `profkit diff --fail-above 3%` on what record.py wrote.

python benchmarks/gate/rates.py FOLDER [--kept-aside] [--runs 3] [--verbose]
"""

import argparse
import json
import random
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from profkit.analysis.diff.compare import compare
from profkit.analysis.diff.reduce import reduce
from profkit.analysis.diff.report import checks_of
from profkit.analysis.diff.whole_step import WHOLE_STEP
from profkit.formats import files
from profkit.formats.keep import Keep
from profkit.model.limits import Gates, time_limit
from profkit.model.run import Run, step_ns

GATES = Gates(time_limit("3%"))
KEPT_ASIDE = ("decoder", "autoencoder", "experts")
PLANTED_DRAWS = 8
BANDS = {"10% or more": (0.1, float("inf")), "4 to 10%": (0.04, 0.1)}
CAUSES = {
    "added": "aten::sort",
    "repeated": "aten::mm",
    "larger": "aten::cumsum",
    "small_calls": "aten::neg_",
    "periodic": "aten::sort",
    "dearer_periodic": "aten::cumprod",
    "stalled": "metrics",
    "python": "(untraced)",
    "slower": "aten::sin",
}


class Recording(NamedTuple):
    run: Run
    round: int
    model_ns: float  # This and the next are for one step, by the program's own clock.
    tail_ns: float


def recording(path):
    times = json.loads(path.with_suffix(".times").read_text())
    cycles = [times[first : first + 4] for first in range(0, len(times) - 3, 4)]
    own = (statistics.median(sum(t[part] for t in c) / 4 for c in cycles) for part in (0, 1))
    return Recording(reduce(files.read(path, Keep.DETAILS)), int(path.name.split("-")[0]), *own)


def load(folder):
    """The recordings of each variant of one model, in the order in which they were made."""
    found = defaultdict(list)
    for path in sorted(folder.glob("*/*.json")):
        found[path.parent.name].append(recording(path))
    return found


def judge(base, new):
    """The exit status, and the largest increase that was proven."""
    comparison = compare([one.run for one in base], [one.run for one in new])
    if comparison.obstacle:
        return 2, None
    (check,) = checks_of(comparison, GATES)
    blamed = next((c for c in comparison.changes if c.ns > 0 and not c.doubt), None)
    return 1 if check.failed else 0 if check.passed else 2, blamed


def false_alarms(model, same, options):
    """The sides are drawn from all the unchanged runs, so some take turns and some do not."""
    rng, counts = random.Random(0), Counter()
    for _ in range(options.draws):
        drawn = rng.sample(same, 2 * options.runs)
        base, new = drawn[: options.runs], drawn[options.runs :]
        status, blamed = judge(base, new)
        before, after = (step_ns([one.run for one in side]) for side in (base, new))
        counts.update(
            draws=1, alarms=status == 1, refusals=status == 2, naive=after > 1.03 * before
        )
        if status and options.verbose:
            print("   ", model, status, blamed and (blamed.pair.work.name, blamed.kind, blamed.ns))
    return counts


def cost(plant, same, planted):
    """What a plant adds to the step. Noise only adds time, so the quicker runs are compared."""

    def low(side, part):
        return statistics.quantiles([getattr(one, part) for one in side], method="inclusive")[0]

    added = of_model = low(planted, "model_ns") - low(same, "model_ns")
    if plant in CAUSES:
        added = low(planted, "tail_ns") - low(same, "tail_ns")
        # A large tensor can spare the model its page faults, and then the step pays less.
        added += of_model if -of_model > added / 2 else 0
    return added, added / (low(same, "model_ns") + low(same, "tail_ns"))


def causes(plant, same, planted):
    """A change to the whole model may be blamed on the three names whose time grew most."""
    if plant in CAUSES:
        return [CAUSES[plant]]
    grown = Counter()
    for sign, side in ((-1, same), (1, planted)):
        for one in side:
            grown.update({work.name: sign * work.mean_ns / len(side) for work in one.run.work})
    return [name for name, _ in grown.most_common(3)] + [WHOLE_STEP] * (plant == "busy_thread")


def detections(model, variants, runs, verbose):
    """A row for each draw. Each new run meets an unchanged one of its own round."""
    rng, same = random.Random(0), variants["same"]
    for name, planted in variants.items():
        plant = name.split("-")[0]
        ns, share = cost(plant, same, planted)
        band = next((band for band, (low, high) in BANDS.items() if low <= share < high), None)
        missed = Counter()
        for _ in range(PLANTED_DRAWS if band else 0):
            new = rng.sample(planted, runs)
            base = [rng.choice([one for one in same if one.round == its.round]) for its in new]
            status, blamed = judge(base, new)
            is_right = status == 1 and blamed.pair.work.name in causes(plant, same, planted)
            error = abs(blamed.ns / ns - 1) if is_right and plant in CAUSES else None
            yield band, plant, status, is_right, error
            missed.update([(status, blamed and blamed.pair.work.name)] * (not is_right))
        if missed and verbose:
            print("   ", model, name, f"{share:.0%}", dict(missed))


def tally(rows):
    right, passed = sum(row[3] for row in rows), sum(row[2] == 0 for row in rows)
    return (
        f"{right} of {len(rows)} ({right / len(rows):.1%}) caught and named first, {passed} passed"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kept-aside", action="store_true", help="judge only those models")
    parser.add_argument("--runs", type=int, default=3, help="on each side")
    parser.add_argument("--draws", type=int, default=400, help="of unchanged runs, for a model")
    parser.add_argument("--verbose", action="store_true", help="list every wrong verdict")
    options = parser.parse_args()
    counts, rows = Counter(), []
    for folder in sorted(options.folder.iterdir()):
        if (folder.name in KEPT_ASIDE) == options.kept_aside:
            variants = load(folder)
            counts.update(false_alarms(folder.name, variants["same"], options))
            rows += detections(folder.name, variants, options.runs, options.verbose)
    print(
        f"unchanged: {counts['alarms']} false alarms and {counts['refusals']} refusals in "
        f"{counts['draws']}; a gate on the step's time alone fails {counts['naive']}"
    )
    for band in BANDS:
        if these := [row for row in rows if row[0] == band]:
            errors = [row[4] for row in these if row[4] is not None]
            print(f"{band}: {tally(these)}; delta off by {statistics.median(errors or [0]):.0%}")
            for plant in sorted({row[1] for row in these}):
                print(f"    {plant}: {tally([row for row in these if row[1] == plant])}")


if __name__ == "__main__":
    main()
