"""What `profkit.load` and `profkit.cost` return. See docs/library.md."""
