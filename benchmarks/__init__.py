"""Speed and quality runs, beside other toolkits. Run them from the repository root with `python -m`."""
