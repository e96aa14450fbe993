"""Simulated jobs, whose true waits are known. Times are microseconds."""

import random
from collections import Counter, defaultdict
from typing import NamedTuple

from support import kernel, launch, op, span, step, write_trace


class Work(NamedTuple):
    name: str
    time: float
    elements: int = 64


class Pause(NamedTuple):
    time: float
    inside: str | None = None


class Collective(NamedTuple):
    name: str
    ranks: tuple
    elements: int = 1000
    transfer: float = 100


def data_parallel(size, extra=lambda rank, number: [], buckets=2):
    def program(rank, number):
        everyone = tuple(range(size))
        yield from (Pause(300, "load"), Work("mm", 4000), *extra(rank, number), Work("relu", 2000))
        for bucket in range(buckets):
            yield from (Work("grad", 1000), Collective("all_reduce", everyone, 1000 + bucket))
        yield Work("update", 500)

    return program


def tensor_and_data_parallel(size, width, extra=lambda rank, number: []):
    def program(rank, number):
        first = rank - rank % width
        yield from (Work("mm", 3000), *extra(rank, number))
        yield Collective("all_reduce", tuple(range(first, first + width)))
        yield Work("grad", 6000)
        yield Collective("all_reduce", tuple(range(rank % width, size, width)))

    return program


def pipeline(size, slow=None):
    def program(rank, number):
        for _ in range(4):
            yield from [Collective("recv", (rank - 1, rank))] * (rank > 0)
            yield Work("layer", 3000 if rank == slow else 1000)
            yield from [Collective("send", (rank, rank + 1))] * (rank < size - 1)
        yield Collective("all_reduce", tuple(range(size)))

    return program


class Simulation:
    """Each rank does one thing at a time, and leaves a collective when the last one does."""

    def __init__(self, size, program, steps=6, jitter=0.02, seed=0):
        self.size, self.steps = size, steps
        self.done = [[] for _ in range(size)]  # step number, action, start, end
        self.waits = Counter()
        noise, now = random.Random(seed), [1000.0] * size
        todo = [[(n, a) for n in range(steps) for a in program(r, n)][::-1] for r in range(size)]
        arrived, ready = defaultdict(list), list(range(size))
        while ready:
            rank = ready.pop()
            while todo[rank] and not isinstance(todo[rank][-1][1], Collective):
                number, action = todo[rank].pop()
                end = now[rank] + round(action.time * noise.uniform(1 - jitter, 1 + jitter))
                self.done[rank].append((number, action, now[rank], end))
                now[rank] = end
            if not todo[rank]:
                continue
            call = todo[rank][-1][1]
            arrived[call.ranks].append(rank)
            if len(arrived[call.ranks]) == len(call.ranks):
                begin = max(now[member] for member in call.ranks)
                for member in arrived.pop(call.ranks):
                    self.done[member].append(
                        (*todo[member].pop(), now[member], begin + call.transfer)
                    )
                    self.waits[member] += begin - now[member]
                    now[member] = begin + call.transfer
                    ready.append(member)

    def events(self, rank, backend="nccl", named=True, marks=True, kept=None, renumber=0):
        done = [one for one in self.done[rank] if kept is None or one[0] in kept]
        events = []
        for number in dict.fromkeys(one[0] for one in done) if marks else ():
            times = [time for one in done if one[0] == number for time in one[2:]]
            events.append(step(number + renumber, times[0], times[-1] - times[0]))
        for link, (_, action, start, end) in enumerate(done, 1):
            if isinstance(action, Pause):
                events += [span(action.inside, start, end - start)] * bool(action.inside)
            elif isinstance(action, Work):
                shapes = {"Input Dims": [[action.elements]]}
                events.append(op(f"aten::{action.name}", start, end - start, **shapes))
                if backend != "gloo":
                    events += [launch(link, start), kernel(action.name, link, start, end - start)]
            else:
                events += _collective(action, rank, backend, named, link, start, end)
        return events

    def write(self, folder, ranks=None, clocks=None, each=lambda rank: {}, **options):
        folder.mkdir(exist_ok=True, parents=True)
        groups = {a.ranks for done in self.done for _, a, *_ in done if isinstance(a, Collective)}
        for rank in range(self.size) if ranks is None else ranks:
            write_trace(
                folder / f"rank{rank}.json",
                self.events(rank, **options | each(rank)),
                distributedInfo={"rank": rank, "world_size": self.size, "pg_count": len(groups)},
                baseTimeNanoseconds=10**18 + (clocks or {}).get(rank, 0),
            )
        return folder


def _collective(call, rank, backend, named, link, start, end):
    shapes = {"Input Dims": [[call.elements]], "Input type": ["float"]}
    if backend == "gloo":
        return [
            op(f"c10d::{call.name}_", start, 5),
            span(f"gloo:{call.name}", start, end - start, tid=2 + link % 2, **shapes),
        ]
    stated = {"Collective name": call.name, "dtype": "Float", "In msg nelems": call.elements}
    if call.name in ("send", "recv"):
        stated |= {"Dst Rank" if call.name == "send" else "Src Rank": sum(call.ranks) - rank}
    else:
        stated |= {"Group size": len(call.ranks), "Process Group Ranks": str(list(call.ranks))}
    name = "ncclDevKernel_Generic(args)" if backend == "nccl" else "rccl_main_kernel(args)"
    return [
        op("record_param_comms", start, 9, **stated if named else {}),
        span(f"nccl:{call.name}", start, 8, **shapes),
        launch(link, start),
        kernel(name, link, start, end - start, stream=20),
    ]
