"""Messages for the user. They go to standard error, which leaves standard output to results."""

from rich.console import Console

from data_pipeline.errors import restore_urls

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str, style: str | None = None) -> None:
    """Prints a line, above the progress bar if there is one. The local copy of a URL is named by the URL."""
    console.print(restore_urls(message), style=style)
