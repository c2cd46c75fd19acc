"""The one exception that a user's mistake raises, and wording that messages share."""

from collections.abc import Sequence

NAMED_LINES = 8  # the most that a message lists

_url_prefixes: dict[str, str] = {}  # by the prefix of their local copies' paths


class UserError(ValueError):
    """Bad input or settings. The message names the cause; the command line prints it and exits with 2."""

    def __init__(self, message: str) -> None:
        super().__init__(restore_urls(message))


def register_local_copy(path_prefix: str, url_prefix: str) -> None:
    """Records that paths which begin with `path_prefix` are copies of URLs which begin with `url_prefix`."""
    _url_prefixes[path_prefix] = url_prefix


def restore_urls(text: str) -> str:
    """Returns `text` with the paths of temporary copies replaced by the URLs that the user gave."""
    for path_prefix, url_prefix in _url_prefixes.copy().items():  # another thread may add one
        text = text.replace(path_prefix, url_prefix)
    return text


def name_lines(numbers: Sequence[int], count: int = 0) -> str:
    """Lists line numbers, such as `lines 3, 7 and 2 more`. Give their `count` if these are only the first."""
    count, shown = count or len(numbers), ", ".join(map(str, numbers[:NAMED_LINES]))
    more = f" and {count - NAMED_LINES:,} more" if count > NAMED_LINES else ""
    return f"line{'s' if count > 1 else ''} {shown}{more}"
