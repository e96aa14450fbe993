"""One module a question: Trace to Table. Nothing here prints, or knows a file format."""
