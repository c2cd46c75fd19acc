"""The ids that every vocabulary reserves, and how they are put around a sentence.

Tags are inserted as ids. No text encodes to one, even text that spells a tag's name.
"""

from collections.abc import Sequence

import numpy as np

from data_pipeline.ragged import Ragged

LANGUAGE_SLOTS = 32
LENGTH_SLOTS = 256

PAD, EOS, UNK = 0, 1, 2
NAMES = (
    "<synthetic>",
    "<no_source>",
    *(f"<spare:{n}>" for n in range(11)),
    *(f"<language:{n}>" for n in range(LANGUAGE_SLOTS)),
    *(f"<length:{n}>" for n in range(LENGTH_SLOTS)),
)
_FIRST_TAG = UNK + 1
SYNTHETIC = _FIRST_TAG + NAMES.index("<synthetic>")
NO_SOURCE = _FIRST_TAG + NAMES.index("<no_source>")
FIRST_LANGUAGE = _FIRST_TAG + NAMES.index("<language:0>")
FIRST_LENGTH = _FIRST_TAG + NAMES.index("<length:0>")
MASK = UNK  # byte fallback leaves it no other use
RESERVED = _FIRST_TAG + len(NAMES)  # ids from here on are text


def language_tags(languages: Sequence[str], codes: Sequence[str]) -> tuple[int, ...]:
    """The tags of `codes`, where a language's slot is its place in `languages`."""
    return tuple(FIRST_LANGUAGE + languages.index(code) for code in codes)


def frame(sentences: Ragged, prefix: Sequence[int] = (), lengths: np.ndarray | None = None) -> Ragged:
    """Lays each sentence out as `prefix`, its pieces, a length token and end-of-sentence.

    Args:
        sentences: Pieces of text.
        prefix: Tags.
        lengths: The target length to ask for with each sentence. There is no token where it is 0 or absent.
    """
    count = len(sentences)
    parts = [Ragged.repeat(prefix, count), sentences]
    if lengths is not None:
        tokens = FIRST_LENGTH + np.minimum(lengths[lengths > 0], LENGTH_SLOTS - 1)
        parts.append(Ragged(tokens.astype(np.int32), (lengths > 0).astype(np.int64)))
    return Ragged.join(*parts, Ragged.repeat([EOS], count))
