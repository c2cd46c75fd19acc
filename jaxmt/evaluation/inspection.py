"""`jaxmt inspect`: a corpus's statistics and faults, as a page."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from data_pipeline import urls
from data_pipeline.corpus import Direction, ParallelText, parse_directions, parse_monolingual
from data_pipeline.diagnosis import Splits, diagnose, list_examples
from data_pipeline.errors import UserError, restore_urls
from data_pipeline.lines import PathLike
from data_pipeline.outputs import check_output
from data_pipeline.readers.corpus_reader import CorpusReader
from data_pipeline.readers.records import Corpus
from data_pipeline.readers.split_names import SPLITS
from data_pipeline.text_statistics import SplitStatistics
from jaxmt.config import command_overrides, load_config
from jaxmt.evaluation import plots
from jaxmt.evaluation.pages import write_page
from jaxmt.inputs import SYNTHETIC, list_sources, open_data, read_monolingual, write_plan

_SAMPLE_COUNT = 5  # for each split


def inspect(
    data: Corpus | None = None,
    pairs: str | Sequence[str] | None = None,
    output: PathLike | None = None,
    *,
    train: Corpus | None = None,
    valid: Corpus | None = None,
    test: Corpus | None = None,
    dictionary: Corpus | None = None,
    mono: Mapping[str, Corpus] | Sequence[str] | None = None,
    columns: Mapping[str, str | int] | str | None = None,
    encoding: Mapping[str, str] | str = "utf-8",
) -> dict[str, dict[str, Any]]:
    """Counts and checks each direction. The corpus's arguments are those of `train`.

    If `output` is given, a page with plots is written there, and the data plan beside it.

    Returns:
        For each direction, the figures of its `splits` and a list of `findings`.
    """
    overrides = command_overrides(data=data, train=train, valid=valid, test=test, dictionary=dictionary)
    overrides |= command_overrides(pairs=pairs, mono=mono, columns=columns, encoding=encoding)
    data_config = load_config(overrides=overrides).data
    if not (list_sources(data_config) and data_config.pairs):
        raise UserError("Name the corpus with --data and its directions with --pairs.")
    directions = parse_directions(data_config.pairs)
    if output is not None:
        check_output(output, [parse_monolingual(argument)[1] for argument in data_config.mono])
    with tempfile.TemporaryDirectory() as directory:
        reader = open_data(data_config, directions, Path(directory))
    if output is not None:
        # A page in the corpus's directory is an earlier output, and not an input.
        check_output(
            output, [location for location in reader.plan.locations if not location.endswith(".html")]
        )
    corpora = {str(direction): _get_splits(reader, direction) for direction in reader.pairs}
    monolingual_texts = read_monolingual(data_config)
    results = {}
    charts = {}
    for pair, splits in corpora.items():
        merged = {name: ParallelText.merge(texts) for name, texts in splits.items()}
        statistics = {name: SplitStatistics.measure(text) for name, text in merged.items()}
        findings = diagnose(splits, [*corpora.values()], monolingual_texts)
        results[pair] = {
            "splits": {
                name: _figures(statistics[name]) | {"samples": _get_samples(splits[name])} for name in splits
            },
            "findings": [finding._asdict() | {"message": str(finding)} for finding in findings],
        }
        charts[pair] = {} if output is None else _charts(statistics)
    if output is not None:
        plan = restore_urls(reader.plan.describe())
        write_page(output, "inspection.html", found=results, charts=charts, plan=plan)
        if not urls.is_url(output) and Path(output).is_file() and SYNTHETIC not in data_config.paths:
            write_plan(reader.plan, Path(output).parent)
    return results


def _get_splits(reader: CorpusReader, direction: Direction) -> Splits:
    splits = {split: texts for split in SPLITS if (texts := reader.get_split(direction, split))}
    if not splits:
        reader.require_split(direction, "train")
    return splits


def _get_samples(texts: Sequence[ParallelText]) -> list[dict[str, Any]]:
    """Returns evenly spread pairs of each text."""
    count = max(1, _SAMPLE_COUNT // len(texts))
    return [example for text in texts for example in list_examples(text.spread(count))]


def _figures(split: SplitStatistics) -> dict[str, Any]:
    return {
        "pairs": split.pairs,
        "duplicates": split.duplicates,
        "mean_ratio": float(split.ratios.mean()) if len(split.ratios) else None,
        "languages": {
            language: {
                "words": int(side.lengths.sum()),
                "distinct_words": side.distinct_words,
                "mean_length": float(side.lengths.mean()),
                "longest": int(side.lengths.max()),
                "frequent": side.frequent,
            }
            for language, side in split.sides.items()
        },
    }


def _charts(splits: dict[str, SplitStatistics]) -> dict[str, str]:
    source, target = next(iter(splits.values())).sides
    samples = {
        (f"Lengths in {code}", "words"): {name: split.sides[code].lengths for name, split in splits.items()}
        for code in (source, target)
    }
    samples["Length ratios", f"{target} words / {source} words"] = {
        name: s.ratios for name, s in splits.items()
    }
    return {title: plots.histograms(title, unit, values) for (title, unit), values in samples.items()}
