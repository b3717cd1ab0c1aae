"""Runs circuits. `context` records what replaces an edge, `plan` compiles circuits, `run` executes the plan."""
