"""The discovery methods. Each gives every component a score, and a circuit is the strongest so many."""
