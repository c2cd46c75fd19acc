"""Losses, optimisers, the jitted step, and the loop that runs it within a budget."""
