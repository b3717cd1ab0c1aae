"""Which of a user's circuits is really better? `verdicts` and `findings` work it out, and `page` presents it."""
