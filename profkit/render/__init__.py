"""A Report as text for a terminal, or as JSON, CSV or Markdown."""
