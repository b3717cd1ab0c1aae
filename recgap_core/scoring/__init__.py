"""How a circuit and some prompts become scores. Nothing here knows of a store."""
