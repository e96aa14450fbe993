"""Score `explain` on snapshots of real PyTorch programs with planted causes.

No GPU is needed. The programs run on the CPU, and their tensors and Python stacks are fed to the
tests' simulated allocator, with every size scaled up to what a GPU would hold.
"""

import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import profkit

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from simulated_allocator import Allocator, saved

_SCALE, _WIDTH, _STEPS = 2**10, 32, 5


class Mirror(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.gpu, self._live = Allocator(), {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        for gone in [storage for storage in self._live if storage.expired()]:
            self.gpu.free(self._live.pop(gone))
        result = function(*args, **(kwargs or {}))
        self.gpu.frames = self._stack()
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            storage, size = (
                StorageWeakRef(tensor.untyped_storage()),
                tensor.untyped_storage().nbytes(),
            )
            if size and storage not in self._live:
                self._live[storage] = self.gpu.alloc(size * _SCALE if tensor.dim() else size)
        return result

    def _stack(self) -> list[dict]:
        """On a GPU, the backward pass has a thread of its own, without its caller's frames."""
        frames, frame = [], sys._getframe(2)
        while frame and frame.f_code.co_name != "_engine_run_backward":
            code = frame.f_code
            frames.append(dict(filename=code.co_filename, line=frame.f_lineno, name=code.co_name))
            frame = frame.f_back
        return [
            one
            for one in frames
            if "/_dynamo/" not in one["filename"] and "/_compile" not in one["filename"]
        ]


class Model(nn.Module):
    def __init__(self, recompute: bool) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(64, _WIDTH), nn.Linear(_WIDTH, 64)
        layers = (nn.TransformerEncoderLayer(_WIDTH, 2, 4 * _WIDTH) for _ in range(4))
        self.layers, self.recompute = nn.ModuleList(layers), recompute

    def forward(self, tokens):
        x = self.embed(tokens)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if self.recompute else layer(x)
        return self.head(x)


def program(batch=16, trains=True, keeps=None, recompute=False, pairs=False, accumulate=1):
    model, kept, total = Model(recompute), [], 0
    optimizer = torch.optim.AdamW(model.parameters(), foreach=batch == 1)
    for step in range(_STEPS):
        tokens = torch.randint(64, (8, batch))
        with torch.set_grad_enabled(trains or keeps == "graph"):
            logits = model(tokens)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
        if pairs:
            rows = logits.detach().flatten(0, 1)
            kept.append((rows[:, None] - rows[None]).sum().item())
        if trains:
            loss.backward()
            if (step + 1) % accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
        kept += {"outputs": [logits.detach()], "losses": [loss.detach()]}.get(keeps, [])
        total = total + loss if keeps == "graph" else 0


def convolutions(keeps=False):
    blocks = ((nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU()) for _ in range(5))
    model, kept = nn.Sequential(*(layer for block in blocks for layer in block)).eval(), []
    for _ in range(_STEPS):
        with torch.no_grad():
            features = model(torch.randn(4, 4, 16, 16))
        kept += [features] * keeps


CASES = {  # the program, the first cause wanted, and whether it leaks
    "training": (lambda: program(), "kept_activations", False),
    "a list of losses": (lambda: program(keeps="losses"), "kept_activations", False),
    "accumulated gradients": (lambda: program(accumulate=4), "kept_activations", False),
    "checkpoints": (lambda: program(recompute=True), None, False),
    "a tiny batch": (lambda: program(batch=1), "optimizer_state", False),
    "all pairs": (lambda: program(pairs=True), "large_temporary", False),
    "outputs kept in training": (lambda: program(keeps="outputs"), None, True),
    "inference": (lambda: program(trains=False), None, False),
    "outputs kept in inference": (lambda: program(trains=False, keeps="outputs"), None, True),
    "a sum of losses": (lambda: program(trains=False, keeps="graph"), "memory_leak", True),
    "convolutions": (convolutions, None, False),
    "features kept": (lambda: convolutions(keeps=True), "memory_leak", True),
}


def main() -> None:
    right = 0
    for name, (run, first, leaks) in CASES.items():
        with Mirror() as mirror:
            run()
        with tempfile.TemporaryDirectory() as folder:
            found = profkit.load(saved(Path(folder, "s.pickle"), mirror.gpu.snapshot())).findings
        causes = found["cause"]
        holds = ("memory_leak" in causes) == leaks and (not first or causes[:1] == [first])
        right += holds
        listed = ", ".join(f"{row['cause']} {row['saving_pct']:.0f}%" for row in found)
        print(f"{'right' if holds else 'WRONG'}  {name}: {listed}")
    print(f"{right} of {len(CASES)}")


if __name__ == "__main__":
    main()
