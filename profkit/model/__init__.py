"""The event tree as columns, the interval engine, and the tables that analyses return."""
