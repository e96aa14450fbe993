"""Facts that are derived from a Trace once, on first use, and that every command shares."""
