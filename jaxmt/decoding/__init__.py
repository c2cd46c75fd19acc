"""Search, the scorers that drive it, and scoring of given pairs."""
