"""A small synthetic corpus, for the demo and the tests. Scores on it say nothing about real languages.

Simple English is generated together with two invented languages, whose codes are from ISO 639's private
range. Neither can be translated word by word:

* `qaa`, in Latin script, puts the verb last and adjectives after their nouns. Adjectives agree in noun
  class and number, and the verb agrees with its subject's class.
* `qab`, in Bengali script, puts the verb first. The object takes a case ending, and the verb agrees with
  the object's number.
"""

import itertools
import random
from pathlib import Path
from typing import NamedTuple

from data_pipeline.outputs import write_lines

LANGUAGES = ("en", "qaa", "qab")
_SIZES = {"valid": 100, "test": 100, "train": 4000}

_NOUNS = [
    "dog",
    "cat",
    "bird",
    "farmer",
    "teacher",
    "goat",
    "king",
    "girl",
    "boy",
    "doctor",
    "horse",
    "tiger",
]
_ADJECTIVES = ["small", "big", "old", "young", "happy", "quiet", "brave", "hungry"]
_VERBS = ["see", "help", "follow", "greet", "hear", "call", "find", "like"]
_PLACES = ["river", "market", "village", "forest", "school", "bridge"]
_WORDS = [*_NOUNS, *_ADJECTIVES, *_VERBS, *_PLACES]


def _lexicon(consonants: str, vowels: str) -> dict[str, str]:
    syllables = ["".join(pair) for pair in itertools.product(consonants, vowels)]
    stems = ["".join(pair) for pair in itertools.product(syllables, repeat=2)]
    return dict(zip(_WORDS, random.Random(consonants).sample(stems, len(_WORDS)), strict=True))


_QAA = _lexicon("ptkmnlsr", "aeiou")
_QAB = _lexicon("কতপমনলসর", "ািুে")


class _Phrase(NamedTuple):
    noun: str
    adjective: str | None
    plural: bool

    @property
    def noun_class(self) -> int:
        return _NOUNS.index(self.noun) % 2


class _Clause(NamedTuple):
    subject: _Phrase
    verb: str
    object: _Phrase
    place: str | None


def _english(clause: _Clause) -> list[str | None]:
    def phrase(p: _Phrase) -> list[str | None]:
        return ["the", p.adjective, p.noun + "s" * p.plural]

    verb = clause.verb + "s" * (not clause.subject.plural)
    place = clause.place and f"near the {clause.place}"
    return [*phrase(clause.subject), verb, *phrase(clause.object), place, "."]


def _qaa(clause: _Clause) -> list[str | None]:
    def phrase(p: _Phrase) -> list[str | None]:
        agreement = ("n", "t")[p.noun_class] + "is" * p.plural
        return [_QAA[p.noun] + "s" * p.plural, p.adjective and _QAA[p.adjective] + agreement]

    verb = _QAA[clause.verb] + ("na", "ta")[clause.subject.noun_class]
    place = clause.place and f"{_QAA[clause.place]} ho"
    return [*phrase(clause.subject), place, *phrase(clause.object), verb, "."]


def _qab(clause: _Clause) -> list[str | None]:
    def phrase(p: _Phrase, case: str) -> list[str | None]:
        return [p.adjective and _QAB[p.adjective], _QAB[p.noun] + "গণ" * p.plural + case]

    verb = _QAB[clause.verb] + ("ছে", "বে")[clause.object.plural]
    place = clause.place and _QAB[clause.place] + "ত"
    return [verb, *phrase(clause.subject, ""), *phrase(clause.object, "ক"), place, "।"]


def _draw(rng: random.Random) -> _Clause:
    def maybe(words: list[str]) -> str | None:
        return rng.choice(words) if rng.random() < 0.5 else None

    subject, object_ = (_Phrase(rng.choice(_NOUNS), maybe(_ADJECTIVES), rng.random() < 0.4) for _ in range(2))
    return _Clause(subject, rng.choice(_VERBS), object_, maybe(_PLACES))


def write_corpus(folder: Path, sizes: dict[str, int] = _SIZES) -> None:
    """Writes `SPLIT.LANG` files, always the same ones, with no sentence in two splits."""
    rng = random.Random(0)
    unique: dict[_Clause, None] = {}
    while len(unique) < sum(sizes.values()):
        unique[_draw(rng)] = None
    remaining = iter(unique)
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        clauses = list(itertools.islice(remaining, size))
        for language, speak in zip(LANGUAGES, (_english, _qaa, _qab), strict=True):
            write_lines(folder / f"{split}.{language}", (" ".join(filter(None, speak(c))) for c in clauses))
