"""From files and a config to a bundle."""
