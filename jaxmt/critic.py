"""What is suspect about a translation, judged with no reference. `docs/flags.md` explains each flag."""

import dataclasses
from typing import NamedTuple

import regex

from data_pipeline import verbatim
from data_pipeline.corpus import Direction
from data_pipeline.text_statistics import words
from data_pipeline.vocabulary import Vocabulary

# Over a character for each piece: three of anything in a row, or two of something too long to be a word.
_REPEAT = regex.compile(r"(?s)(.{1,7}?)\1\1|(.{8,64}?)\2")
_SHORT_SHARE, _FEWEST_EXPECTED = 0.5, 12
_COPIED_SHARE = 0.8


class Part(NamedTuple):
    """What is searched at once: a line, or some of one."""

    text: str
    ids: list[int]


@dataclasses.dataclass(frozen=True)
class Critic:
    """Judges the output of one direction."""

    vocabulary: Vocabulary
    direction: Direction

    def __call__(self, source: Part, output: Part, expected: float, limit: int) -> tuple[str, ...]:
        """The flags of a translation that should have about `expected` pieces, and had to end at `limit`."""
        addresses = verbatim.addresses(source.text)
        text = verbatim.restore_addresses(output.text, addresses)
        given, written = verbatim.without_addresses(source.text), verbatim.without_addresses(text)
        faults = {
            "loop": self._repeats(output.ids) and not self._repeats(source.ids),
            "cut": len(output.ids) + 1 >= limit,
            "short": expected >= _FEWEST_EXPECTED and len(output.ids) < _SHORT_SHARE * expected,
            "numbers": bool(wanted := verbatim.numbers(given)) and not wanted <= verbatim.numbers(written),
            "address": not all(address in text for address in addresses),
            **self._language(given, written),
        }
        return tuple(flag for flag, found in faults.items() if found)

    def _repeats(self, ids: list[int]) -> bool:
        """Runs of digits or marks, as in 1000 or an ellipsis, do not count."""
        if len(ids) - len({*ids}) < 2:
            return False
        units = (match[1] or match[2] for match in _REPEAT.finditer("".join(map(chr, ids))))
        return any(
            any(map(str.isalpha, self.vocabulary.tokenizer.decode([*map(ord, unit)]))) for unit in units
        )

    def _language(self, given: str, written: str) -> dict[str, bool]:
        profiles = {code: language.profile for code, language in self.vocabulary.languages.items()}
        source, target = profiles[self.direction.source], profiles.pop(self.direction.target)
        said, known = words(written), {*words(given)}
        new = [word for word in said if word not in known]
        # Names are rightly copied, but the source's common words are not.
        if len(new) <= (1 - _COPIED_SHARE) * len(said) and source.evidence(said, target):
            return {"untranslated": True}
        return {"language": target.wrong_script(written) or target.wrong_words(new, profiles.values())}
