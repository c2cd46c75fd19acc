"""One set of Transformer layers, and the models built from it."""
