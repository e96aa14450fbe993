"""The version is kept here, because a recorded program is given no other part of profkit."""

__version__ = "0.1.0"
