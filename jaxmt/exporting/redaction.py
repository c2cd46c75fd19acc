"""Removes from a bundle whatever could identify its corpus and is not needed to translate."""

import dataclasses
from typing import Any

from data_pipeline.privacy import MIN_ROW_COUNT
from data_pipeline.tokenizer import WORD_START
from data_pipeline.vocabulary import Vocabulary
from jaxmt.bundle import Bundle
from jaxmt.config import flatten, load_config
from jaxmt.console import say

# These are allowlists, so a field or a text setting that is added later is private by default.
_RECORD_FIELDS = ("origin", "step", "valid")
_DATA_FIELDS = ("kind", "direction", "lines", "sha256")
_TEXT_SETTINGS = (
    "role",
    "data.pairs",
    "model.activation",
    "model.norm",
    "model.positions",
    "model.tied_embeddings",
    "optimizer.name",
    "optimizer.schedule",
)


def redact_bundle(bundle: Bundle) -> Bundle:
    """Returns `bundle` without file names, paths, column names, and profile words that may be rare."""
    models = {
        name: dataclasses.replace(model, training=_redact_training_record(model.training))
        for name, model in bundle.models.items()
    }
    return dataclasses.replace(bundle, vocabulary=_redact_vocabulary(bundle.vocabulary), models=models)


def warn_about_old_tokenizer(vocabulary: Vocabulary) -> None:
    """Warns if a profile, and therefore the tokenizer, was learned without the minimum row count."""
    if any(language.min_row_count < MIN_ROW_COUNT for language in vocabulary.languages.values()):
        say(
            "This bundle's tokenizer was learned by an earlier release, and can contain names, numbers or "
            "short sentences that occur in only one row. The weights depend on it, so it is exported "
            "unchanged. To replace it, train in a new --workdir without --extend or --init-from."
        )


def _redact_vocabulary(vocabulary: Vocabulary) -> Vocabulary:
    # A word that is also a token discloses nothing more, since the tokenizer is exported unchanged.
    public_words = {token.removeprefix(WORD_START).lower() for token in vocabulary.tokenizer.pieces}
    restricted_languages = {
        code: dataclasses.replace(language, profile=language.profile.restrict_words(public_words))
        for code, language in vocabulary.languages.items()
        if language.min_row_count < MIN_ROW_COUNT
    }
    return dataclasses.replace(vocabulary, languages=vocabulary.languages | restricted_languages)


def _redact_training_record(record: dict[str, Any]) -> dict[str, Any]:
    if not record:
        return {}
    known_settings = flatten(load_config())  # a user's config file can define others
    return {
        "data": [{field: entry[field] for field in _DATA_FIELDS} for entry in record["data"]],
        "settings": {
            name: value
            for name, value in record["settings"].items()
            if name in known_settings and (isinstance(value, int | float) or name in _TEXT_SETTINGS)
        },
        **{field: record[field] for field in _RECORD_FIELDS},
    }
