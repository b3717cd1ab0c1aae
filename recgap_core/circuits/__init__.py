"""The graph of a model, circuits in it, and their files."""
