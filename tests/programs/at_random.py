"""Runs seeded random PyTorch programs with and without the recorder, and lists what differs.

    python at_random.py FIRST_SEED LAST_SEED [FOLDER]

Each runs in a fork of this process, which has imported PyTorch and never run it. The recorder
starts there as it does under `profkit record`, but with its clocks sped up, so that its stops
and restarts land all over the program. The recordings go to FOLDER, or to a temporary one.
"""

import contextlib
import faulthandler
import gc
import json
import os
import random
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import torch
import torch._dynamo
from torch import nn
from torch.profiler import record_function

import profkit

LOOPS = ("train", "optimizer_in_hook", "step_in_hook", "infer", "no_model", "evaluate_first")
PLACES = ("step", "forward", "backward")
MISHAPS = ("sleep", "fork", "raise", "profile", "profile_on_thread", "new_range", "grow")
HANG_SECONDS = 60


class Through(torch.autograd.Function):
    """Runs an action inside a native call."""

    @staticmethod
    def forward(_, action):
        action()
        return torch.zeros(1)


class Reentrant(torch.autograd.Function):
    """Past 60 levels autograd goes on in a thread of its own, as it does for a GPU."""

    @staticmethod
    def forward(context, tensor, depth, action):
        context.depth, context.action = depth, action
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        if context.depth:
            with torch.enable_grad():
                start = torch.ones(1, requires_grad=True)
                Reentrant.apply(start, context.depth - 1, context.action).backward()
        else:
            context.action()
        return gradient, None, None


def on_thread(action):
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


class Program:
    def __init__(self, seed):
        pick = random.Random(seed)
        self.loop, self.steps = pick.choice(LOOPS), pick.choice((2, 9, 30))
        self.around = pick.sample(("range", "fast_range", "native", "thread"), pick.randrange(3))
        self.each = pick.choice((None, None, None, "range", "thread", "native", "compiled"))
        self.set_up = pick.choice((0, 0, 0.1))
        self.device_thread, self.noise = pick.random() < 0.3, pick.random() < 0.2
        self.mishaps = {
            (pick.randrange(self.steps), pick.choice(PLACES)): pick.choice(MISHAPS)
            for _ in range(pick.randrange(4))
        }
        self.ending = pick.choice(("return", "return", "raise", "exit", "_exit", "SIGTERM"))
        self.options = {
            "skip": pick.choice((0, 3, 20)),
            "steps": pick.choice((2, 5, None)),
            "max_seconds": pick.choice((0.02, 0.02, 10)),
            "stacks": pick.random() < 0.1,
        }
        self.description = str(vars(self))

    def run(self):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
        self.model[1].register_forward_hook(lambda *_: self.mishap("forward"))
        self.last = torch.ones(1, requires_grad=True)
        self.optimizer = self.step = self.open_range = None
        self.has_profiled, self.kept, self.total = False, [], 0.0
        if self.noise:
            threading.Thread(target=self.make_noise, daemon=True).start()
        action = self.run_steps
        for way in self.around:
            action = self.wrapped(way, action)
        action()
        if self.noise:
            self.noise = False
            time.sleep(0.05)
        print(f"total {self.total:.6f}", flush=True)
        {
            "return": lambda: None,
            "raise": lambda: 1 / 0,
            "exit": lambda: sys.exit(3),
            "_exit": lambda: os._exit(4),
            "SIGTERM": lambda: signal.raise_signal(signal.SIGTERM),
        }[self.ending]()

    def make_noise(self):
        while self.noise:
            torch.ones(32, 32).matmul(torch.ones(32, 32))
            time.sleep(0.0005)

    def wrapped(self, way, action):
        def in_range(kind):
            with kind("around"):
                action()

        return {
            "range": lambda: in_range(record_function),
            "fast_range": lambda: in_range(torch._C._profiler._RecordFunctionFast),
            "native": lambda: Through.apply(action),
            "thread": lambda: on_thread(action),
            "compiled": torch.compile(lambda: action(), backend="eager"),
        }.get(way, action)

    def run_steps(self):
        x = torch.ones(1)
        for _ in range(3000):  # enough events that their memory is given back to the system
            x = x + 0
        time.sleep(self.set_up)
        if self.loop == "evaluate_first":
            for _ in range(30):
                self.model(torch.ones(4, 8))
        if self.loop in ("train", "optimizer_in_hook", "evaluate_first"):
            self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01)
        one_step = self.wrapped(self.each, self.one_step)
        for self.step in range(self.steps):  # noqa: B020
            one_step()

    def one_step(self):
        with contextlib.suppress(ValueError), torch.enable_grad():
            self.mishap("step")
            batch = torch.full((4, 8), 0.5)
            loss = (batch @ batch.T if self.loop == "no_model" else self.model(batch)).sum()
            self.total += loss.item()
            if self.loop not in ("infer", "no_model"):
                self.backward(loss)

    @torch.compiler.disable
    def backward(self, loss):
        def in_backward():
            self.mishap("backward")
            if self.loop == "optimizer_in_hook":
                self.optimizer.step()
            if self.loop == "step_in_hook":
                profkit.step()

        last = Reentrant.apply(self.last, 62 if self.device_thread else 0, in_backward)
        loss.backward()
        last.backward()
        if self.loop in ("train", "evaluate_first"):
            self.optimizer.step()

    @torch.compiler.disable
    def mishap(self, place):
        what = self.mishaps.get((self.step, place))
        if what == "sleep":
            time.sleep(0.1)
        elif what == "raise":
            raise ValueError
        elif what == "grow":
            self.kept.append(torch.ones(2**21))
            time.sleep(0.02)
        elif what == "new_range":  # which ends at the next one, if any
            if self.open_range:
                self.open_range.__exit__(None, None, None)
            self.open_range = record_function("loose").__enter__()
        elif what == "fork" and not self.noise:
            self.fork(place)
        elif what == "profile":
            self.profile()
        elif what == "profile_on_thread" and not self.has_profiled:
            on_thread(self.profile)

    def fork(self, place):
        is_plain = place == "step" and not self.each and not self.has_profiled
        is_plain &= not {"thread", "native"} & set(self.around)
        if not (child := os.fork()):
            signal.alarm(HANG_SECONDS)
            if is_plain:
                self.step = None
                for _ in range(3):
                    self.model(torch.ones(4, 8))
                sys.exit(5)
            os._exit(6)
        print("child", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

    def profile(self):
        self.has_profiled = True
        with torch.profiler.profile() as theirs:
            if self.open_range:
                self.open_range.__exit__(None, None, None)
                self.open_range = None
            torch.ones(3).cumsum(0)
        print("theirs", [e.name for e in theirs.events()].count("aten::cumsum"), flush=True)


def start_the_recorder(folder, options):
    from profkit.agent import entry, watch
    from profkit.agent.options import OPTIONS_FILE, VARIABLE

    watch._TICK_SECONDS, watch._GROWTH_BYTES = 0.003, 2**22
    os.environ[VARIABLE] = str(folder)
    (folder / OPTIONS_FILE).write_text(json.dumps(options))
    entry.record_this_process()


def outcome(program, folder, recorded):
    """The program's output and status. In the child, this does not return."""
    out, errors = folder / "out", folder / "errors"
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return out.read_text(), status, errors.read_text().count("Traceback")
    for number, path in ((1, out), (2, errors)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(HANG_SECONDS)
    if recorded:
        start_the_recorder(folder, program.options)
    program.run()
    sys.exit()


def main(first, last, scratch=None):
    scratch = scratch or tempfile.mkdtemp(prefix="at_random-")
    torch.set_num_threads(1)
    gc.freeze()  # or each child copies all of PyTorch's objects as it exits
    for seed in range(int(first), int(last) + 1):
        program, folder = Program(seed), Path(tempfile.mkdtemp(prefix=f"{seed}-", dir=scratch))
        plain, recorded = (outcome(program, folder.resolve(), on) for on in (False, True))
        verdict = "same" if plain == recorded and "total" in plain[0] else f"{plain} {recorded}"
        print(json.dumps([str(folder), verdict, program.description]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
