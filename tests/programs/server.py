"""Runs each program that it is sent in a fork, so that a framework is imported only once.

A request is a line of JSON, and the answer is the program's status. The recorder starts in the
fork as it does under `profkit record`, and finds the framework imported but never run.
"""

import ctypes
import gc
import importlib
import json
import os
import runpy
import signal
import sys

HANG_SECONDS = 240
M_MMAP_THRESHOLD = -3


def next_program():
    """Returns only in a child."""
    for line in iter(sys.stdin.readline, ""):
        request = json.loads(line)
        sys.modules["torchvision"] = None  # transformers would import it, which takes seconds
        for name in request["imports"]:
            importlib.import_module(name)
        del sys.modules["torchvision"]
        gc.freeze()  # or each child copies all of the framework's objects as it exits
        if not (child := os.fork()):
            return request
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def run(arguments, folder, environment, streams, imports):
    for number, path in enumerate([os.devnull, *streams]):
        os.dup2(os.open(path, os.O_RDWR), number)
    os.chdir(folder)
    os.environ.update(environment)
    signal.alarm(HANG_SECONDS)
    # Freed memory is unmapped, so that a write to a freed event is a crash.
    getattr(ctypes.CDLL(None), "mallopt", max)(M_MMAP_THRESHOLD, 16384)
    if "PROFKIT_RECORDING" in environment:
        importlib.import_module("profkit.agent.entry").record_this_process()
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    run(**next_program())
