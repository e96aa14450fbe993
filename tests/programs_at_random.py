"""Random programs with known trees, and their tables by plain recursion."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count

from hypothesis import strategies as st

from support import kernel, launch, op, span


@dataclass
class Call:
    kind: str
    name: str
    start: int
    end: int = 0
    children: list = field(default_factory=list)
    work: list = field(default_factory=list)  # (category, name, duration)

    def walk(self, above=()):
        yield self, above
        for child in self.children:
            yield from child.walk((*above, self))

    def work_ns(self, *categories):
        events = (one for call, _ in self.walk() for one in call.work)
        return 1000 * sum(time for category, _, time in events if category in categories)


_gaps = st.integers(2, 9)
_work = st.tuples(st.sampled_from(["kernel", "gpu_memcpy"]), st.sampled_from("kl"), _gaps)
_shapes = st.recursive(
    st.tuples(st.just("launch"), _gaps, st.lists(_work, max_size=2)),
    lambda inner: st.tuples(st.sampled_from("abcR"), _gaps, st.lists(inner, max_size=3)),
    max_leaves=12,
)


def _timed(shape, start):
    name, gap, inside = shape
    if name == "launch":
        return Call("launch", name, start, start + gap, work=inside)
    call = Call("range" if name == "R" else "op", name, start, start + gap)
    for child in inside:
        call.children.append(_timed(child, call.end))
        call.end = call.children[-1].end + gap
    return call


@st.composite
def threads(draw):
    """One top-level call a thread."""
    bodies = draw(st.lists(st.lists(_shapes, max_size=4), min_size=1, max_size=3))
    return [_timed(("a", 2, body), 1000 + draw(_gaps)) for body in bodies]


def events_of(tops):
    events, ids, device_time = [], count(1), 5000
    for tid, top in enumerate(tops, 1):
        for call, _ in top.walk():
            times = call.start, call.end - call.start
            if call.kind != "launch":
                events.append((op if call.kind == "op" else span)(call.name, *times, tid=tid))
                continue
            events.append(launch(correlation := next(ids), *times, tid=tid))
            for category, name, time in call.work:
                events.append(kernel(name, correlation, device_time, time, cat=category))
                device_time += time
    return events


def operator_table(tops):
    table = defaultdict(Counter)
    for call, above in (pair for top in tops for pair in top.walk()):
        if call.kind != "op":
            continue
        row, time = table[call.name], 1000 * (call.end - call.start)
        row["calls"] += 1
        row["cpu_max_ns"] = max(row["cpu_max_ns"], time)
        row["cpu_min_ns"] = min(row["cpu_min_ns"] or time, time)
        row["cpu_self_ns"] += time - 1000 * sum(c.end - c.start for c in call.children)
        row["gpu_self_ns"] += sum(c.work_ns("kernel") for c in call.children if c.kind == "launch")
        if call.name not in {one.name for one in above}:
            row["cpu_total_ns"] += time
            row["gpu_total_ns"] += call.work_ns("kernel")
            row["device_total_ns"] += call.work_ns("kernel", "gpu_memcpy")
    return table
