"""Scoring translations against references. Nothing here imports JAX."""
