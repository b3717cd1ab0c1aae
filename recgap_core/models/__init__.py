"""Transformers as plain tensors, and the loaders that produce them."""
