"""A plain model of a host and a GPU. It runs a program, and writes the trace. Microseconds."""

from contextlib import contextmanager
from itertools import count

from support import alloc, event, kernel, launch, span, step, trace_of

CALL, LATENCY, GAP, WAKE = 4, 6, 1, 3
MAIN, AUTOGRAD = 1, 2


class Machine:
    def __init__(self, faster=None, records=False, skew=0, queue=1024):
        """`faster` gives a factor by name, and `records` adds the device's records of waits."""
        self.faster, self.records, self.skew, self.queue = faster or {}, records, skew, queue
        self.now, self.thread, self.events, self.ids = 1000.0, MAIN, [], count(1)
        self.free_at, self.ends, self.last_stream = {}, {}, 7
        self.finished, self.in_use = [], 0

    def run(self, program, steps=4):
        for number in range(steps):
            start, self.step = self.now, number
            program(self)
            self.now += 5
            self.events.append(step(number, start, self.now - start))
            self.finished.append(max([self.now, *(e[-1] for e in self.ends.values())]))
        return self

    def trace(self, **header):
        return trace_of(self.events, **header)

    @property
    def step_times(self):
        """Of every step but the first."""
        return [b - a for a, b in zip(self.finished, self.finished[1:], strict=False)]

    @contextmanager
    def inside(self, name, cat="user_annotation", **args):
        start, position = self.now, len(self.events)
        yield
        self.events.insert(
            position, event(cat, name, start, self.now - start, 1, self.thread, **args)
        )

    @contextmanager
    def on_autograd_thread(self):
        self.now, self.thread = self.now + 60, AUTOGRAD
        yield
        self.now, self.thread = self.now + 60, MAIN

    def python(self, name, time):
        self.events.append(span(name, self.now, time * self.faster.get(name, 1), tid=self.thread))
        self.now += time * self.faster.get(name, 1)

    def load(self, time):
        self.python("enumerate(DataLoader)#next", time)

    def cpu(self, name, time, **args):
        with self.inside(name, "cpu_op", **args):
            self.now += time * self.faster.get(name, 1)

    def call(self, name, time=CALL, until=0):
        """A runtime call that returns no sooner than `until`. Returns its correlation id."""
        start, number = self.now, next(self.ids)
        self.now = max(start, until) + time
        self.events.append(launch(number, start, self.now - start, name, tid=self.thread))
        return number

    def _enqueue(self, name, time, stream, number, issued, cat="kernel", **args):
        time *= self.faster.get(name, 1)
        start = max(issued + LATENCY, self.free_at.get(stream, 0) + GAP)
        self.free_at[stream], self.last_stream = start + time, stream
        self.ends.setdefault(stream, []).append(start + time)
        self.events.append(kernel(name, number, start + self.skew, time, 0, stream, cat, **args))

    def kernel(
        self, name, time, stream=7, host=10, recorded=True, grid=None, op="aten::op", **args
    ):
        with self.inside(op, "cpu_op", **args):
            self.now += host
            pending = self.ends.get(stream, [])
            room = pending[-self.queue] - CALL if len(pending) >= self.queue else 0
            number = self.call("cudaLaunchKernel", until=room)
            if not recorded:
                self.events.pop()
            self._enqueue(name, time, stream, number, self.now, **{"grid": grid} if grid else {})

    def graph(self, kernels):
        number = self.call("cudaGraphLaunch", 30)
        for name, time in kernels:
            self._enqueue(name, time, 7, number, self.now)

    def copy(self, direction, time, size=4, pageable=True, stream=7):
        """A pageable copy returns when it is done."""
        memory = "Pageable" if pageable else "Pinned"
        sides = f"{memory} -> Device" if direction == "HtoD" else f"Device -> {memory}"
        with self.inside("aten::copy_", "cpu_op"):
            start, number = self.now, next(self.ids)
            issued = start if pageable else start + CALL
            name = f"Memcpy {direction} ({sides})"
            self._enqueue(name, time, stream, number, issued, "gpu_memcpy", bytes=size)
            self.now = self.free_at[stream] + WAKE if pageable else issued
            self.events.append(
                launch(number, start, self.now - start, "cudaMemcpyAsync", tid=self.thread)
            )

    def _record_wait(self, name, number, stream, mark=None):
        if self.records:
            args = (
                dict(wait_on_stream=mark[0], wait_on_cuda_event_record_corr_id=mark[1])
                if mark
                else {}
            )
            self.events.append(
                kernel(name, number, self.now - 1, 1, 0, stream, "cuda_sync", **args)
            )

    def synchronize(self, name="cudaDeviceSynchronize", time=WAKE):
        self.call(name, time, max(self.free_at.values(), default=0))

    def synchronize_stream(self, stream=7):
        number = self.call("cudaStreamSynchronize", WAKE, self.free_at.get(stream, 0))
        self._record_wait("Stream Sync", number, stream)

    def record(self, stream=7):
        return stream, self.call("cudaEventRecord", 1), self.free_at.get(stream, 0)

    def synchronize_event(self, mark):
        self._record_wait("Event Sync", self.call("cudaEventSynchronize", WAKE, mark[2]), -1, mark)

    def wait_event(self, stream, mark):
        self._record_wait("Stream Wait Event", self.call("cudaStreamWaitEvent", 1), stream, mark)
        self.free_at[stream] = max(self.free_at.get(stream, 0), mark[2])

    def allocate(self, size, address):
        """A negative size frees."""
        with self.inside("aten::empty", "cpu_op"):
            self.in_use += size
            self.events.append(alloc(self.now + 1, size, self.in_use, address, gpu=0))
            self.now += 2
