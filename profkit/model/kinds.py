"""What an event is, whatever wrote it."""

from enum import IntEnum

import numpy as np

from profkit.model.arrays import Ints, Mask


class Kind(IntEnum):
    STEP = 0
    STAGE = 1
    OPERATOR = 2
    PHASE = 3  # a part of an operator
    RANGE = 4  # the user's own
    INTERNAL = 5  # a range that the framework opened
    COMMUNICATION = 6
    RUNTIME = 7
    MARK = 8
    KERNEL = 9
    COPY = 10
    FILL = 11
    WAIT = 12  # on a device row, but not work
    MEMORY = 13
    FRAME = 14
    TIMER = 15
    COUNTER = 16

    @property
    def label(self) -> str:
        return self.name.lower()


class Role(IntEnum):
    """What an event is for. An operator, a range and a kernel can share a role."""

    NONE = 0
    DATALOADER = 1
    FORWARD = 2
    BACKWARD = 3
    OPTIMIZATION = 4
    COLLECTIVE = 5
    MODULE = 6
    RESERVE = 7  # a memory event that grows or shrinks the allocator's pool
    HOST_TO_DEVICE = 8
    DEVICE_TO_HOST = 9
    DEVICE_TO_DEVICE = 10
    PEER_TO_PEER = 11
    HOST_TO_HOST = 12
    PREFILL = 13  # an iteration of a server that only reads prompts
    DECODE = 14  # one that only generates tokens
    MIXED = 15
    NO_REQUESTS = 16
    IMPLIED = 17  # a memory event that was not recorded, but follows from what was
    PARAMETERS = 18  # an allocation made while a model is built, loaded or moved


class Repair(IntEnum):
    """What was wrong with an event's time."""

    NONE = 0
    OPEN = 1  # it had not ended, so its duration is a lower bound
    UNTIMED = 2  # its time was lost, so it counts as a call and has no duration


HOST_KINDS = tuple(kind for kind in Kind if kind <= Kind.MARK)
LEAF_KINDS = (Kind.RUNTIME, Kind.MARK)
WORK_KINDS = (Kind.KERNEL, Kind.COPY, Kind.FILL)
DEVICE_KINDS = (*WORK_KINDS, Kind.WAIT)
STAGES = (Role.DATALOADER, Role.FORWARD, Role.BACKWARD, Role.OPTIMIZATION)
PHASES = (Role.PREFILL, Role.DECODE, Role.MIXED)
ITERATIONS = (*PHASES, Role.NO_REQUESTS)


def among(column: Ints, values: tuple[IntEnum, ...]) -> Mask:
    """Which rows of a kind or role column hold one of `values`."""
    found = np.zeros(len(column), bool)
    for value in values:
        found |= column == np.int8(value)
    return found
