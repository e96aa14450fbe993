"""A plain caching allocator that writes snapshots as PyTorch does, and programs that use it."""

import pickle
from collections import Counter
from contextlib import contextmanager, suppress

MIB, GIB = 2**20, 2**30
TORCH = "/opt/venv/lib/python3.11/site-packages/torch"


class OutOfMemory(Exception):
    pass


class Allocator:
    """Best fit within segments. `states` has the truth after each entry of the history."""

    def __init__(self, capacity=2**40, device=0):
        self.capacity, self.device = capacity, device
        self.segments, self.history, self.states, self.frames = [], [], [], []
        self._next_address, self._frames = 2**40, {}

    @contextmanager
    def at(self, file, line, function):
        frame = {"filename": file, "line": line, "name": function}
        self.frames.insert(0, self._frames.setdefault((file, line, function), frame))
        try:
            yield
        finally:
            del self.frames[0]

    def line(self, line, function="main"):
        return self.at("/home/ada/train.py", line, function)

    @contextmanager
    def module(self, line, file="/home/ada/model.py"):
        call = self.at(f"{TORCH}/nn/modules/module.py", 1750, "_call_impl")
        with call, self.at(file, line, "forward"):
            yield

    def blocks(self):
        return [(segment, block) for segment in self.segments for block in segment["blocks"]]

    def state(self):
        owners, free = Counter(), Counter()
        for segment, block in self.blocks():
            if block["state"] == "inactive":
                free[len(segment["blocks"]) > 1] += block["size"]
            else:
                owners[block["frames"][0]["line"] if block["frames"] else None] += block[
                    "requested_size"
                ]
        reserved = sum(segment["total_size"] for segment in self.segments)
        return dict(
            allocated=owners.total(),
            reserved=reserved,
            owners=owners,
            fragmented=free[True],
            cached=free[False],
        )

    def note(self, action, size, **more):
        time = 1_750_000_000_000_000 + len(self.history) // 3
        entry = dict(action=action, size=size, stream=0, time_us=time, frames=list(self.frames))
        self.history.append(entry | more)
        self.states.append(self.state())

    def alloc(self, request):
        size, kind = -(-request // 512) * 512, "small" if request <= MIB else "large"
        fitting = [
            (block["size"], block["address"], segment, block)
            for segment, block in self.blocks()
            if block["state"] == "inactive"
            and block["size"] >= size
            and segment["segment_type"] == kind
        ]
        segment, block = min(fitting)[2:] if fitting else self._grow(size, kind)
        rest = block["size"] - size
        if rest > (MIB if kind == "large" else 0):
            after = _block(block["address"] + size, rest)
            segment["blocks"].insert(segment["blocks"].index(block) + 1, after)
            block["size"] = size
        block.update(state="active_allocated", requested_size=request, frames=list(self.frames))
        self.note("alloc", request, addr=block["address"])
        return segment, block

    def _grow(self, size, kind):
        total = (
            2 * MIB
            if kind == "small"
            else 20 * MIB
            if size < 10 * MIB
            else size + -size % (2 * MIB)
        )
        if self.state()["reserved"] + total > self.capacity:
            self.empty_cache()
        if (left := self.capacity - self.state()["reserved"]) < total:
            self.note("oom", size, device_free=left)
            raise OutOfMemory
        address, self._next_address = self._next_address, self._next_address + total
        segment = dict(device=self.device, address=address, total_size=total, stream=0)
        self.segments.append(segment | dict(segment_type=kind, blocks=[_block(address, total)]))
        self.note("segment_alloc", total, addr=address)
        return self.blocks()[-1]

    def free(self, *tensors):
        for segment, block in tensors:
            address, request, blocks = block["address"], block["requested_size"], segment["blocks"]
            self.note("free_requested", request, addr=address)
            block.update(state="inactive", frames=[])
            for n in reversed(range(1, len(blocks))):
                if blocks[n]["state"] == blocks[n - 1]["state"] == "inactive":
                    blocks[n - 1]["size"] += blocks.pop(n)["size"]
            self.note("free_completed", request, addr=address)

    def empty_cache(self):
        for segment in list(self.segments):
            if [block["state"] for block in segment["blocks"]] == ["inactive"]:
                self.segments.remove(segment)
                self.note("segment_free", segment["total_size"], addr=segment["address"])

    def snapshot(self, first=0):
        histories = [[] for _ in range(self.device)] + [self.history[first:]]
        return {"segments": self.segments, "device_traces": histories}


def _block(address, size):
    return dict(address=address, size=size, requested_size=0, state="inactive", frames=[])


def saved(path, snapshot, protocol=4):
    path.write_bytes(pickle.dumps(snapshot, protocol))
    return path


def train(
    steps=3, layers=12, weight=4 * MIB, activation=32 * MIB, *, capacity=2**40, backward=True,
    state=True, leak=0, queue=None, spike=0, zero_early=True, foreach=False, moved=0, views=1,
):  # fmt: skip
    """A training loop with planted causes. `moved` shifts the model's lines."""
    gpu, kept, gradients, moments = Allocator(capacity), [], [], []

    def forward():
        with gpu.line(20), gpu.module(10 + moved):
            saved = [gpu.alloc(MIB)]
        for layer in range(layers):
            with gpu.line(20), gpu.module(12 + moved), gpu.module(40 + moved):
                scratch = gpu.alloc(spike if spike and layer == layers - 1 else MIB)
            with gpu.line(20), gpu.module(12 + moved), gpu.module(41 + moved):
                saved.append(gpu.alloc(activation))
            gpu.free(scratch)
        return saved

    def update():
        with gpu.line(23), gpu.at(f"{TORCH}/optim/adam.py", 180, "_init_group"):
            moments.extend([] if moments else [gpu.alloc(weight) for _ in range(2 * layers)])
        with gpu.line(23), gpu.at(f"{TORCH}/optim/adam.py", 700, "_multi_tensor_adam"):
            gpu.free(*[gpu.alloc(weight) for _ in range(layers if foreach else 1)])

    try:
        with gpu.line(5), gpu.at(f"{TORCH}/nn/modules/module.py", 930, "_apply"):
            for _ in range(layers):
                gpu.alloc(weight)
        for _ in range(steps):
            if zero_early:
                gpu.free(*_taken(gradients))
            saved = [block for _ in range(views) for block in forward()]
            if leak:
                with gpu.line(21):
                    kept.append(gpu.alloc(leak))
                gpu.free(*[kept.pop(0)] if queue and len(kept) > queue else [])
            gpu.free(*_taken(gradients))
            for block in reversed(saved):
                if backward:
                    scratch = gpu.alloc(MIB)
                    gradients += [gpu.alloc(weight)] if len(gradients) < layers else []
                    gpu.free(scratch)
                gpu.free(block)
            if backward and state:
                update()
    except OutOfMemory:
        pass
    return gpu


def _taken(blocks):
    taken = list(blocks)
    blocks.clear()
    return taken


def fragmented():
    """Small tensors pin four large segments, and then a large one finds no room."""
    gpu = Allocator(capacity=4 * GIB + 100 * MIB)
    with gpu.line(7):
        gpu.free(*[gpu.alloc(GIB) for _ in range(4)])
    with gpu.line(8):
        blocks = [gpu.alloc(size * MIB) for size in (100, 924) * 4]
    gpu.free(*blocks[1::2])
    with gpu.line(9), suppress(OutOfMemory):
        gpu.alloc(3 * GIB // 2)
    return gpu
