"""Steps laid out in lanes, for a page or a terminal to draw."""

from profkit.analysis.timeline.scenes import scenes, typical_strip

__all__ = ["scenes", "typical_strip"]
