"""The journals that `recorder/` writes."""
