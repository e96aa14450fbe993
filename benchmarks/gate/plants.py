"""The regressions that are planted at the end of a step, each in an amount that can be chosen."""

import time

import torch
from torch.profiler import record_function

# For each plant, an amount that takes about a millisecond.
AMOUNTS = {
    "added": 60,
    "repeated": 400,
    "larger": 2000,
    "small_calls": 600,
    "periodic": 240,
    "dearer_periodic": 6000,
    "stalled": 1000,
    "python": 30_000,
    "slower": 40_000,
}
_PERIOD = 4


class Tail:
    """Every program ends its steps with this. Without a plant it does little."""

    def __init__(self, plant=None, amount=0):
        def rows(name, usual=0):
            return usual + amount * (plant == name)

        self.plant, self.amount = plant, amount
        self.scores = torch.rand(rows("added") + rows("periodic"), 256)
        self.tall, self.square = torch.rand(rows("repeated"), 256), torch.rand(256, 256)
        self.history = torch.rand(rows("larger", 32), 256)
        self.average = torch.rand(rows("dearer_periodic", 64), 256)
        self.angles = torch.rand(300_000)
        self.angles[: rows("slower")] *= 1e30  # the same work, but slow
        self.sines, self.total = torch.zeros(len(self.angles)), torch.zeros(4)

    def __call__(self, step):
        plant, is_due = self.plant, step % _PERIOD == 1
        with record_function("metrics"):
            self.history.cumsum(1)
            torch.sin(self.angles, out=self.sines)
            if is_due:
                self.average.cumprod(1)
            if plant == "added" or (plant == "periodic" and is_due):
                self.scores.sort()
            elif plant == "repeated":
                self.tall @ self.square
            elif plant == "small_calls":
                for _ in range(self.amount):
                    self.total.neg_()
            elif plant == "stalled":
                time.sleep(self.amount / 1e6)
        if plant == "python":
            sum(number * number for number in range(self.amount))
