"""Trains the replicas: small models that stand in, always by name, for published ones."""
