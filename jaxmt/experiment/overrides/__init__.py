"""Refusal of overrides that a command would ignore.

Only what the caller states is checked. A config serves every command, so it may hold unused settings.
"""
