"""What a late rank did that its peers did not."""

from typing import NamedTuple

import numpy as np

from profkit.analysis.ranks.activities import ALL_KERNELS, Activity, Spent
from profkit.analysis.ranks.aligned import AlignedRanks
from profkit.model.arrays import Floats

FAR_MORE = 3
"""Times what the peers take. Sharing a core only makes it twice."""
MOST = 0.8
"""A share that lets one cause stand for the whole, since the rest is within noise."""

_PEERS = 32  # the median of more would be no steadier
_EVEN = 1.3  # the longer steps against the shorter; the scheduler's stalls vary by more
_MORE_WORK = 1.1  # times its peers' calls or inputs; shards of one batch differ by less
_MOST_CAUSES = 3  # a verdict that lists more has found no cause
_LEAST_EACH, _LEAST_IN_ALL = 0.1, 0.25  # of the lateness; a smaller excess does not explain it
_STANDS_OUT = 1.2  # times the slowdown of all kernels, which a slow device gives to each alike


class Difference(NamedTuple):
    """One activity of a rank, beside the median of its peers."""

    activity: Activity
    own: Spent
    peers: Spent
    is_steady: bool  # the rank is late in the typical step, and not only in some

    @property
    def times(self) -> tuple[float, float]:
        """In a step, on this rank and on its peers."""
        own, peers = self.own, self.peers
        return (own.median, peers.median) if self.is_steady else (own.mean, peers.mean)

    @property
    def excess_ns(self) -> float:
        return self.times[0] - self.times[1]

    @property
    def is_device_work(self) -> bool:
        return self.activity.kind in ("kernel", ALL_KERNELS.kind)

    @property
    def has_more_calls(self) -> bool:
        return self.own.calls > _MORE_WORK * self.peers.calls

    @property
    def has_larger_inputs(self) -> bool:
        return self.own.elements > _MORE_WORK * self.peers.elements > 0

    def stands_out(self, on_device: bool) -> bool:
        """Whether it is more than the same work on a host that is slower or busier."""
        own, peers = self.own, self.peers
        if not self.is_steady:
            return own.mean > FAR_MORE * peers.mean
        # Sizes are exact, so they need no steady times to bear them out.
        if not on_device and own.low_elements > _MORE_WORK * peers.high_elements > 0:
            return True
        if own.low - peers.high < self.excess_ns / 2:
            return False
        if self.is_device_work or self.activity.kind == "untraced":
            return True
        if self.has_more_calls or self.has_larger_inputs:
            return True
        if on_device:
            return own.low > FAR_MORE * peers.high
        # A process can lose its core at the same place in step after step, but not for as long.
        is_even = own.high < _EVEN * own.low
        return is_even and own.low > (FAR_MORE**2 if own.elements else FAR_MORE) * peers.high


def differences(
    job: AlignedRanks, position: int, step_ns: float, is_steady: bool
) -> list[Difference]:
    """The activities that took the rank longer than its peers, the largest excess first."""

    activities = job.digests[position].activities.largest

    def spent(position: int) -> Floats:
        one = job.digests[position]
        scale = 1 if job.has_steps else step_ns / max(np.mean(one.end - one.start), 1)
        return one.activities.of(activities) * scale

    others = np.delete(np.arange(len(job.ranks)), position)
    chosen = np.unique(np.linspace(0, len(others) - 1, _PEERS).astype(int))
    theirs = np.median(list(map(spent, others[chosen])), axis=0).tolist()
    found = (
        Difference(activity, Spent(*own), Spent(*peers), is_steady)
        for activity, own, peers in zip(activities, spent(position).tolist(), theirs, strict=True)
    )
    return sorted((one for one in found if one.excess_ns > 0), key=lambda one: -one.excess_ns)


def causes(found: list[Difference], late_ns: float, on_device: bool) -> list[Difference]:
    """The differences that account for a good part of `late_ns`, and do not overlap."""
    clear = [
        one for one in found if one.stands_out(on_device) and one.excess_ns >= _LEAST_EACH * late_ns
    ]
    # A slow device keeps its host waiting too, so the device comes first.
    whole = next((one for one in clear if one.activity == ALL_KERNELS), None)
    if whole and whole.excess_ns >= late_ns / 2:
        slowdown = whole.excess_ns / whole.times[0]
        kernels = [one for one in clear if one.activity.kind == "kernel"]
        few = [one for one in kernels if one.excess_ns / one.times[0] > _STANDS_OUT * slowdown][
            :_MOST_CAUSES
        ]
        return few if total(few) >= whole.excess_ns / 2 else [whole]
    on_host = [one for one in clear if one.activity.kind in ("operator", "call", "untraced")][
        :_MOST_CAUSES
    ]
    around = range_around(clear, total(on_host) * 2)
    chosen = [around] if around else on_host
    return chosen if total(chosen) >= _LEAST_IN_ALL * late_ns else []


def total(some: list[Difference]) -> float:
    return sum(one.excess_ns for one in some)


def range_around(found: list[Difference], least_ns: float) -> Difference | None:
    """The innermost range with most of the largest excess in it, if that is `least_ns` or more."""
    ranges = [one for one in found if one.activity.kind == "range" and one.excess_ns >= least_ns]
    holding = (one for one in ranges if one.excess_ns >= MOST * ranges[0].excess_ns)
    return min(holding, key=lambda one: one.own.mean, default=None)
