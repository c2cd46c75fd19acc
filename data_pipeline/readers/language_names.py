"""The names and codes of languages, as they occur in headers and file names."""

import functools

import babel
import regex

_CASE_BOUNDARY = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
_REGIONAL_TAG = regex.compile(r"([a-z]{2,3})(?:[-_][a-z]{4})?[-_]([a-z]{2}|\d{3})", regex.I)


def split_words(name: str) -> list[str]:
    """Returns the runs of letters in `name`, in lower case. `TestSet` has two."""
    return regex.findall(r"[\p{L}\p{M}]+", _CASE_BOUNDARY.sub(" ", name).casefold())


def get_english_name(code: str) -> str | None:
    """Returns the Unicode CLDR's name for a code: `Assamese` for `as`, `asm` and `as_Beng`."""
    subtag = "".join(split_words(code)[:1])
    alias = babel.core.get_global("language_aliases").get(subtag, "")
    return _load_names_by_code().get(subtag) or _load_names_by_code().get(alias)


def identify_language(word: str) -> str | None:
    """Returns the English name of the language of which `word` is the name or the code."""
    return _load_names_by_word().get(word) or get_english_name(word)


def refers_to(word: str, code: str) -> bool:
    """Returns whether `word` is `code`'s first subtag, or another code or the name of its language."""
    name = get_english_name(code)
    return [word] == split_words(code)[:1] or (name is not None and identify_language(word) == name)


def is_regional_tag(label: str, code: str) -> bool:
    """Returns whether `label` is the language of `code` with a region, as `en-US` is for `en`."""
    match = _REGIONAL_TAG.fullmatch(label.strip())
    if not match or len(split_words(code)) > 1:
        return False
    return refers_to(match[1].lower(), code) and match[2].upper() in babel.Locale("en").territories


def is_language_name(word: str) -> bool:
    """Returns whether `word` is a language's English name."""
    return word in _load_names_by_word()


def is_script_code(word: str) -> bool:
    """Returns whether `word` is a code such as `beng`."""
    return word.title() in babel.Locale("en").scripts


def list_local_names(code: str, locale_codes: list[str]) -> set[str]:
    """Returns the lower-case names of `code` in other languages: `anglais` for `en` in `fr`."""
    locales = [
        babel.Locale(name) for name in locale_codes if babel.localedata.exists(name) and name.islower()
    ]
    return {locale.languages[code].casefold() for locale in locales if code in locale.languages}


@functools.cache
def _load_names_by_code() -> dict[str, str]:
    return dict(babel.Locale("en").languages)


@functools.cache
def _load_names_by_word() -> dict[str, str]:
    return {name.casefold(): name for name in _load_names_by_code().values()}
