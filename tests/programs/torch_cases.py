"""Many loops, each recorded to a file of its name, for the price of one import of PyTorch."""

import contextlib
import os
import signal
import threading
from unittest import mock

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_train import build, train

import profkit


def spans():
    x = torch.ones(1)
    for _ in range(2000):
        x.neg_()
        with profkit.span("mine", kind="operator"):
            x.abs_()
        x.neg_()


def accumulation():
    model, loader, optimizer = build()
    for _ in range(3):
        with profkit.span("epoch"):
            for batch, (images, labels) in enumerate(loader, 1):
                with profkit.span("batch"):
                    nn.functional.cross_entropy(model(images), labels).backward()
                    if batch % 5 == 0:
                        optimizer.step()


def two_optimizers_with_overflow():
    first, second = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizers = [torch.optim.SGD(part.parameters(), 0.1) for part in (first, second)]
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    for _ in range(8):
        for optimizer in optimizers:
            optimizer.zero_grad()
            scaler.scale(1000 * second(first(torch.ones(2, 4))).sum()).backward()
            scaler.step(optimizer)
        scaler.update()


def failed_step():
    model, loader, optimizer = build()
    with contextlib.suppress(ZeroDivisionError):  # as a search for the batch size does
        optimizer.step(lambda: 1 / 0)
    train(model, loader, optimizer)


def wrapped_optimizer():
    class Outer(torch.optim.SGD):
        def step(self):
            inner.step()

    model, loader, inner = build()
    train(model, loader, Outer(model.parameters()))


def checkpointed():
    model = nn.Linear(4, 4)
    for _ in range(8):
        checkpoint(model, torch.ones(2, 4), use_reentrant=False).sum().backward()


def interrupted_while_saving():
    autograd = torch._C._autograd

    def stop(plain=autograd._disable_profiler):
        signal.raise_signal(signal.SIGUSR1)
        return plain()

    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with (
        mock.patch.object(autograd, "_disable_profiler", stop),
        contextlib.suppress(KeyboardInterrupt),
    ):
        train(*build())
        raise AssertionError("the signal was lost")


def inference():
    model, loader, _ = build()
    with torch.no_grad():
        for images, labels in loader:
            nn.CrossEntropyLoss()(model(images), labels)


def evaluation_first():
    inference()
    train(*build())


def on_a_thread():
    thread = threading.Thread(target=lambda: train(*build()))
    thread.start()
    thread.join()


def short():
    model, loader, optimizer = build()
    train(model, [next(iter(loader))], optimizer)


def forked_child():
    torch.ones(1)
    if not os.fork():
        os._exit(torch.autograd._profiler_enabled())
    assert os.wait()[1] == 0, "the child goes on collecting events"


def own_profiler():
    with torch.profiler.profile() as theirs:
        train(*build())
    assert any(event.name == "aten::addmm" for event in theirs.events())


def compiled():
    sizes = []
    model, loader, optimizer = build()

    def backend(graph, _):
        sizes.append(len(graph.graph.nodes))
        return graph

    torch.compiler.reset()
    train(torch.compile(model, backend=backend, fullgraph=True), loader, optimizer)
    return sizes


graphs = compiled()
cases = [spans, accumulation, two_optimizers_with_overflow, inference, evaluation_first]
cases += [failed_step, wrapped_optimizer, checkpointed, interrupted_while_saving]
for case in [*cases, on_a_thread, short, forked_child, own_profiler]:
    with profkit.record(f"{case.__name__}.pb", skip=2, steps=3):
        case()
with profkit.record("compiled.pb", skip=2, steps=3):
    assert compiled() == graphs
with profkit.record("long_warm_up.pb", skip=15, steps=3):
    train(*build())
