"""Paths and options go in, and a Report comes out. This is the only place that orchestrates.

Each command is the function of its name in the module of its name. It takes a `Source`, which
says what to read, and a `Caller`, which says how to read and where the answers go.
"""
