"""The work model: the FLOPs and bytes of each call. docs/methods/work.md has the conventions."""

from profkit.enrich.work.call import Assumed
from profkit.enrich.work.calls import Calls, Work, work_of
from profkit.enrich.work.costs import PRECISIONS

__all__ = ["PRECISIONS", "Assumed", "Calls", "Work", "work_of"]
