"""What a memory snapshot says: its pool, its failed requests, what to change and what changed."""
