"""The study: do scores misrank circuits when prompts are plentiful? `plan` fixes what is run, and `run` runs it."""
