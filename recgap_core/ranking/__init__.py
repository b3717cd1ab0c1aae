"""Which of two circuits is better, whether a score agrees, and whether restoring context makes it."""
