"""Built-in configs. Each file's `get_config` returns an `ml_collections.ConfigDict`."""
