"""The journals that `agent/` writes."""
