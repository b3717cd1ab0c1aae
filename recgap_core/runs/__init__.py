"""The store, the executor, and one cached map that joins them to any kind of work."""
