"""False alarms and detections of `profkit diff --fail-above 3%` on what record.py wrote.

python benchmarks/gate/rates.py QUIET [BUSY] [--verbose]
"""

import argparse
import itertools
import json
import random
import statistics
from collections import defaultdict
from pathlib import Path

from profkit.analysis.diff.compare import compare, step_ns
from profkit.analysis.diff.reduce import reduce
from profkit.formats import files
from profkit.formats.keep import Keep

LIMIT = 0.03
DRAWS = 40
CAUSES = {
    "added": "aten::sort",
    "larger": "aten::cumsum",
    "repeated": "aten::mm",
    "stalled": "metrics",
    "slower": "aten::sin",
}
SIZES = ((1, 1), (3, 3), (6, 4))


def load(folder):
    """For each model and variant: its runs, each with the program's own timing of `metrics`."""
    found = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob("*/*/*.json")):
        truth = json.loads(path.with_suffix(".truth").read_text())
        run = reduce(files.read(path, Keep.DETAILS))
        found[path.parent.parent.name][path.parent.name].append((run, truth))
    return found


def draws(before, after, sizes):
    """Every pair of single runs, or seeded draws of folders. No run is on both sides."""
    rng = random.Random(0)
    if sizes == (1, 1):
        yield from (([a], [b]) for a, b in itertools.product(before, after) if a is not b)
        return
    for _ in range(DRAWS):
        base = rng.sample(before, sizes[0])
        yield base, rng.sample([b for b in after if all(a is not b for a in base)], sizes[1])


def judge(base, new):
    """The change that a failed gate blames first, and whether step time alone would fail."""
    base, new = ([run for run, _ in side] for side in (base, new))
    comparison, limit = compare(base, new), LIMIT * step_ns(base)
    assert not comparison.obstacle, comparison.obstacle
    proven = [change for change in comparison.changes if not change.doubt]
    return proven[0] if comparison.proven_ns > limit else None, step_ns(new) - step_ns(base) > limit


def false_alarms(title, before, after, verbose):
    for sizes in SIZES:
        alarms = naive = count = 0
        for model in before:
            for base, new in draws(before[model]["same"], after[model]["same"], sizes):
                blamed, by_step_time = judge(base, new)
                alarms, naive, count = alarms + bool(blamed), naive + by_step_time, count + 1
                if blamed and verbose:
                    print("   ", model, blamed.pair.work.name, blamed.kind, blamed.ns)
        print(f"{title}, {sizes}: {alarms} false alarms in {count}; step time alone: {naive}")


def detections(title, models, verbose):
    for (plant, cause), sizes in itertools.product(CAUSES.items(), SIZES):
        caught, errors, shares = defaultdict(list), [], []
        for model, variants in models.items():
            for base, new in draws(variants["same"], variants[plant], sizes):
                before, after = (statistics.median(ns for _, ns in side) for side in (base, new))
                share = (after - before) / step_ns([run for run, _ in base])
                if share <= LIMIT:  # on a crowded machine the step can dwarf what was planted
                    continue
                blamed, _ = judge(base, new)
                caught[model].append(bool(blamed) and blamed.pair.work.name == cause)
                shares.append(share)
                if caught[model][-1]:
                    errors.append(abs(blamed.ns / (after - before) - 1))
        rates = {model: round(100 * statistics.mean(hits)) for model, hits in caught.items()}
        error = f", delta off by {statistics.median(errors):.0%}" if errors else ""
        print(
            f"{title}, {plant} ({statistics.median(shares):.0%} of the step), {sizes}: "
            f"{len(errors)} of {len(shares)} caught{error}",
            rates if verbose else "",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--verbose", action="store_true", help="also by model")
    options = parser.parse_args()
    sets = {folder.name: load(folder) for folder in options.folders}
    for before, after in itertools.product(sets, repeat=2):
        false_alarms(f"{before} -> {after}", sets[before], sets[after], options.verbose)
    for title, models in sets.items():
        detections(title, models, options.verbose)


if __name__ == "__main__":
    main()
