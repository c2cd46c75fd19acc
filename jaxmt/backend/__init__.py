"""All that depends on hardware. No other package tests the platform.

This file imports nothing, so that `allocator` can run before JAX starts its threads.
"""
