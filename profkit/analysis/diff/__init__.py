"""What changed between two sets of runs, and whether noise can explain it.

`reduce` turns each Trace into a Run, `compare` finds the changes between two lists of Runs, and
`report` judges them against the gates; `rank_by_rank` does the same for jobs.
Nothing after `reduce` sees a Trace, so a saved baseline gives the same verdict as its traces.
"""
