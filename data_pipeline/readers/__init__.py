"""From files, directories and Python objects to text. `docs/input.md` gives the rules."""
