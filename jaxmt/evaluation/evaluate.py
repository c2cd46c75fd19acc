"""`jaxmt evaluate`: scores of files, tables and Python values against one or more reference sets."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import regex

from data_pipeline.errors import UserError
from data_pipeline.lines import PathLike
from data_pipeline.readers.monolingual import read_text
from data_pipeline.readers.python_values import is_collection, is_table
from data_pipeline.text_values import TextValues, convert_to_lines
from jaxmt.console import say
from jaxmt.evaluation.metrics import (
    MAX_REQUESTED_TER_WORDS,
    MAX_TER_WORDS,
    METRICS,
    TOKENIZED_METRICS,
    Score,
    describe_exceeded_limit,
    p_values,
    parse_metrics,
    score_lines,
)
from jaxmt.evaluation.tokenizers import select_tokenizer
from jaxmt.evaluation.unicode_forms import describe_form_mismatch

type NamedSource = tuple[str, Any]  # a name for messages, and a path or lines
type _NamedText = tuple[str, Sequence[str]]

_URL = regex.compile(r"[\w+.-]+://\S+")  # a whole string, and not a sentence that contains a URL


def compute_metrics(
    hypotheses: TextValues,
    references: TextValues,
    *,
    metrics: str | Sequence[str] | None = None,
    tokenize: str | None = None,
    language: str | None = None,
) -> dict[str, Score]:
    """Returns the `score` and `signature` of each metric. No string is taken as a path.

    Args:
        hypotheses: A list, tuple, array or Series of lines, or a DataFrame. A missing value is a blank line.
        references: The same or, as in sacreBLEU, a list of several such reference sets.
        metrics: Some of `METRICS`, in any letter case; by default, all whose length limit the lines fit.
        tokenize: The tokenizer of `TOKENIZED_METRICS`; by default, the one for the script of `references`.
        language: The language whose column is taken from a DataFrame.
    """
    reference_sets = [
        (name, convert_to_lines(values, name, language))
        for name, values in _split_texts(references, "references")
    ]
    system = "hypotheses", convert_to_lines(hypotheses, "hypotheses", language)
    return _score_systems([system], reference_sets, metrics, tokenize)["hypotheses"]


def evaluate(
    ref: PathLike | TextValues,
    hyp: PathLike | TextValues,
    *,
    baseline: PathLike | TextValues | None = None,
    metrics: str | Sequence[str] | None = None,
    tokenize: str | None = None,
    language: str | None = None,
    columns: Mapping[str, str | int] | str | None = None,
    encoding: str = "utf-8",
) -> dict[str, dict[str, Score]]:
    """Scores one or more systems against one or more reference sets.

    Args:
        ref: A path to text or a table, lines as in `compute_metrics`, or a list of several of either. A list
            of strings is a list of paths if they name existing files or are all URLs.
        hyp: The same, for the systems.
        baseline: One system that the others are tested against.
        metrics: As in `compute_metrics`.
        tokenize: As in `compute_metrics`.
        language: The language whose column is taken from a table.
        columns: That column's header or number, by language or as `"LANG=NAME"`.
        encoding: The encoding of the files.

    Returns:
        What `compute_metrics` returns, for `baseline` and then for each of `hyp`, with the p-values of its
        differences from `baseline`. A key is a path or, for lines, `baseline`, `hyp` or `hyp[INDEX]`.
    """
    if isinstance(columns, Mapping):
        columns = ",".join(f"{code}={name}" for code, name in columns.items())
    return evaluate_sources(
        _split_sources(ref, "ref"),
        _split_sources(hyp, "hyp"),
        [] if baseline is None else _split_sources(baseline, "baseline"),
        metrics=metrics,
        tokenize=tokenize,
        language=language,
        columns=columns or "",
        encoding=encoding,
    )


def evaluate_sources(
    references: Sequence[NamedSource],
    hypotheses: Sequence[NamedSource],
    baselines: Sequence[NamedSource],
    *,
    metrics: str | Sequence[str] | None,
    tokenize: str | None,
    language: str | None,
    columns: str,
    encoding: str,
) -> dict[str, dict[str, Score]]:
    """Does the work of `evaluate` on separate sources, of which a string is always a path."""
    if len(baselines) > 1:
        raise UserError(f"baseline must be one system, not {len(baselines)}.")

    def read_source(name: str, source: Any) -> _NamedText:
        if isinstance(source, str | os.PathLike):
            return str(source), read_text(source, language, encoding, columns, say)
        return name, convert_to_lines(source, name, language, columns)

    reference_sets = [read_source(*source) for source in references]
    systems = dict(read_source(*source) for source in [*baselines, *hypotheses])
    results = _score_systems(list(systems.items()), reference_sets, metrics, tokenize)
    if baselines and len(systems) > 1:
        _add_p_values(results, systems, [lines for _, lines in reference_sets], tokenize)
    return results


def _split_texts(values: Any, parameter: str) -> list[NamedSource]:
    """Returns the texts in `values` with their names: each element if they are collections, else `values`."""
    if is_collection(values) and not is_table(values):
        values = list(values)
        if any(is_collection(element) or isinstance(element, os.PathLike) for element in values):
            return [(f"{parameter}[{index}]", element) for index, element in enumerate(values)]
    return [(parameter, values)]


def _split_sources(values: Any, parameter: str) -> list[NamedSource]:
    """Returns what `_split_texts` does, except that a list or tuple of strings can be several paths."""
    if isinstance(values, list | tuple) and values and all(isinstance(value, str) for value in values):
        # Before Python 3.14, Path.is_file raises for a line that is longer than a file name can be.
        files = list(filter(os.path.isfile, values))
        others = [value for value in values if value not in files and not _URL.fullmatch(value)]
        if not others:
            return [(path, path) for path in values]
        if files:
            raise UserError(
                f"Cannot read {others[0]!r}: it is not a file, but {files[0]!r} in the same {parameter} is. "
                "Correct the path or, if these are lines of text, call jaxmt.compute_metrics."
            )
    return _split_texts(values, parameter)


def _score_systems(
    systems: Sequence[_NamedText],
    named_reference_sets: Sequence[_NamedText],
    metrics: str | Sequence[str] | None,
    tokenize: str | None,
) -> dict[str, dict[str, Score]]:
    _check_line_counts([*systems, *named_reference_sets[1:]], named_reference_sets[0])
    reference_sets = [lines for _, lines in named_reference_sets]
    metric_names = METRICS if metrics is None else parse_metrics(metrics)
    if tokenize is not None and not {*metric_names} & {*TOKENIZED_METRICS}:
        raise UserError(
            f"tokenize={tokenize} has no effect on {', '.join(metric_names)}. "
            f"Remove it, or add one of {', '.join(TOKENIZED_METRICS)} to --metrics."
        )
    tokenize = select_tokenizer(reference_sets, tokenize)
    max_ter_words = MAX_TER_WORDS if metrics is None else MAX_REQUESTED_TER_WORDS
    texts = [*reference_sets, *(lines for _, lines in systems)]
    for name in () if metrics is None else metric_names:
        if message := describe_exceeded_limit(name, texts, tokenize, max_ter_words):
            raise UserError(f"{message} Split those lines, or remove {name} from --metrics.")
    for name, lines in systems:
        if message := describe_form_mismatch(lines, reference_sets):
            say(f"{name}: {message}")
    return {
        name: score_lines(lines, reference_sets, tokenize, metric_names, max_ter_words)
        for name, lines in systems
    }


def _check_line_counts(texts: Sequence[_NamedText], reference_set: _NamedText) -> None:
    reference_name, references = reference_set
    for name, lines in texts:
        if len(lines) != len(references):
            raise UserError(
                f"{name} has {len(lines):,} lines but {reference_name} has {len(references):,}. "
                "They must match line by line."
            )


def _add_p_values(
    results: dict[str, dict[str, Score]],
    systems: Mapping[str, Sequence[str]],
    reference_sets: Sequence[Sequence[str]],
    tokenize: str | None,
) -> None:
    """Adds to `results` the p-values against the first of `systems`, for the metrics that all have."""
    baseline, *others = systems.values()
    baseline_scores, *other_scores = results.values()
    metrics = [name for name in baseline_scores if all(name in scores for scores in other_scores)]
    tests = p_values(baseline, others, reference_sets, tokenize, metrics)
    for scores, values in zip(other_scores, tests, strict=True):
        for name, value in values.items():
            scores[name]["p_value"] = value
