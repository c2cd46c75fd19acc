"""Cheaper compilation, for tests whose programs take far longer to compile than to run."""

import contextlib

import jax
import pytest

_OPTION = "jax_disable_most_optimizations"


@contextlib.contextmanager
def disable_llvm_optimization():
    """Skips LLVM's optimisation passes, about half of the compile time. XLA's HLO passes still run."""
    previous_value = jax.config.read(_OPTION)
    jax.config.update(_OPTION, True)
    try:
        yield
    finally:
        jax.config.update(_OPTION, previous_value)


@pytest.fixture(scope="module", autouse=True)
def unoptimized_compilation():
    """Applies to every test of a module that imports it.

    The option is part of the compilation cache's key, so it does not suit programs that other modules share.
    """
    with disable_llvm_optimization():
        yield
