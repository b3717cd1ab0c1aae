"""Every score against the size of a circuit, and the areas under such curves."""
