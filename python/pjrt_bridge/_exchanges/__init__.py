"""Exchanges between replicas, and the stores that carry them across hosts."""
