"""A Report as text for a terminal, or as JSON, CSV, Markdown or a page."""

FORMATS = ("table", "json", "csv", "markdown", "html")
