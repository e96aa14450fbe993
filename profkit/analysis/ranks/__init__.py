"""A job of many ranks. Each trace is reduced to a `Digest`, and `AlignedRanks` joins the digests.

The command line imports this to print its help, so it must stay free of NumPy.
"""

JOB_VIEWS = {
    "ranks": "one row a rank: computing, waiting and transfer",
    "collectives": "waiting, transfer and bus bandwidth by collective",
    "matches": "each collective, and the rank that came last",
    "straggler": "what a late rank does more than its peers",
}

ONE_RANK_VIEWS = ("detail", "tree", "allocations", "levels", "events")
"""Trees, and tables that are as long as the trace."""
