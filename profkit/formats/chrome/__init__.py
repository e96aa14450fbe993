"""Chrome trace JSON: text to batches of events, batches to a Trace, and back."""
