"""Prompts with their donors and answers: the built-in tasks, and users' own."""
