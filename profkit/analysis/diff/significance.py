"""Student's t tests, on trimmed means."""

import math
from collections.abc import Sequence

STRAY_ONE_IN = 8
"""One step or run in this many may be unlike the rest, as when it logs or loses its core."""


def winsorized(values: Sequence[float]) -> list[float]:
    ordered, cut = sorted(values), len(values) // STRAY_ONE_IN
    return [min(max(value, ordered[cut]), ordered[-1 - cut]) for value in ordered]


def squares(values: Sequence[float]) -> float:
    """The sum of the squared distances from the mean."""
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values)


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """The mean of those that are kept, the squares that go with it, and their number."""
    cut = len(values) // STRAY_ONE_IN
    kept = sorted(values)[cut : len(values) - cut]
    return sum(kept) / len(kept), squares(winsorized(values)), len(kept)


def p_of_differences(differences: Sequence[float]) -> float:
    """The chance of a mean this far from 0, in its direction."""
    mean, spread, count = _trimmed(differences)
    return t_tail(abs(mean), math.sqrt(spread / (count * (count - 1))), count - 1)


def p_value(quick: Sequence[float], slow: Sequence[float]) -> float:
    """One-sided, with the larger of the pooled and the separate error."""
    means, spreads, kept = zip(_trimmed(quick), _trimmed(slow), strict=True)
    freedom = int(sum(kept)) - 2
    pooled = sum(spreads) / freedom * sum(1 / count for count in kept)
    separate = sum(s / (count * (count - 1)) for s, count in zip(spreads, kept, strict=True))
    return t_tail(means[1] - means[0], math.sqrt(max(pooled, separate)), freedom)


def t_tail(difference: float, error: float, freedom: int) -> float:
    """The chance that Student's t is above `difference / error`, by its finite series."""
    angle, odd = math.atan2(difference, error * math.sqrt(freedom)), freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    within = math.sin(angle) * total
    return max((1 - (2 / math.pi * (angle + within) if odd else within)) / 2, 0)
