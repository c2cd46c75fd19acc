"""What a translation must keep as it is: numbers, and web and mail addresses."""

import unicodedata

import regex

from data_pipeline.normalize import normalize

# Thousands, or lakhs and crores, with their marks spaced off or not.
_NUMBER = regex.compile(r"(?<!\d)\d{1,3}(?:(?:[,.]| [,.] )\d{2,3}){,6}(?:[,.]| [,.] )\d{3}(?!\d)|\d+")
_ADDRESS = regex.compile(
    r"(?i)\b(?:https?://|www\.)[^\s<>\"]{,2000}[\w/]|(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})+"
)
_LETTER = regex.compile(r"\p{L}")


def numbers(text: str) -> set[str]:
    """Those written in digits, whatever their script and grouping.

    >>> numbers("২,৪০,৫০০") == numbers("240 , 500") == {"240500"}
    True
    """
    digits = (
        "".join(str(unicodedata.decimal(char, "")) for char in found) for found in _NUMBER.findall(text)
    )
    return {number.lstrip("0") or "0" for number in digits}


def addresses(text: str) -> list[str]:
    """URLs and mail addresses."""
    return _ADDRESS.findall(text) if "@" in text or "//" in text or "ww." in text.lower() else []


def without_addresses(text: str) -> str:
    """The rest."""
    return _ADDRESS.sub(" ", text) if addresses(text) else text


def needs_no_translation(line: str) -> bool:
    """Whether it has no letter outside an address."""
    return not _LETTER.search(without_addresses(normalize(line)))


def restore_addresses(text: str, originals: list[str]) -> str:
    """Gives those that a model has spaced out or lower-cased their exact form."""
    for address in originals:
        if found := regex.search("(?i)" + " ?".join(map(regex.escape, address)), text):
            text = text[: found.start()] + address + text[found.end() :]
    return text
