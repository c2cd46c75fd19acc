"""Tries every method that the data allows, and keeps every role in the bundle, whether or not it wins."""

from ml_collections import ConfigDict

from jaxmt.configs import default


def get_config() -> ConfigDict:
    """Returns the defaults, with all methods. Back-translation joins in if there is monolingual text."""
    config = default.get_config()
    config.run.methods = "all"
    config.training.length_token = 0.5  # so that whichever model wins can be asked for a length
    return config
