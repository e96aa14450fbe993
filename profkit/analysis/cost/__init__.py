"""The cost of each operator by its place in the program.

`runs` finds the runs of a trace, `samples` and `timers` measure them, `match` lines them up, and
`report` takes the medians. The command line imports this file, so it must stay free of NumPy.
"""

VIEWS = {
    "whole": "the time and memory of a whole run",
    "memory": "a run's memory at each place, by how long it lives",
    "hot": "the 50 operators that cost most",
    "ops": "every operator, in program order",
    "unlisted": "what ran and is not in --program",
    "timers": "ranges, named timers, and the time from mark to mark",
    "runs": "one row a run",
}
