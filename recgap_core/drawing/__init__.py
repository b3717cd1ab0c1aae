"""Pictures that a person can read, on a phone too."""
