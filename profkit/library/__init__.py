"""The door to the driver from Python. docs/library.md describes it."""
