"""Which of a user's circuits is really better? `findings` works it out, and `page` presents it."""
