"""Opening what `config.data` names: here, in a bucket, in memory or built in. Nothing here imports JAX."""

from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from data_pipeline import synthetic
from data_pipeline.corpus import Direction, ParallelText, parse_monolingual
from data_pipeline.errors import UserError
from data_pipeline.lines import matches_file
from data_pipeline.normalize import normalize
from data_pipeline.readers.column_options import (
    parse_columns,
)
from data_pipeline.readers.corpus_reader import CorpusReader
from data_pipeline.readers.monolingual import read_text
from data_pipeline.readers.plan import DICTIONARY, DataPlan, SourceSpec, shorten_text
from data_pipeline.readers.plan_file import save_plan
from data_pipeline.readers.records import PythonSource
from jaxmt.console import say

SYNTHETIC = "builtin:synthetic"


def list_sources(data: ConfigDict) -> list[SourceSpec]:
    """Returns the parallel sources of `config.data`, each with the split that its option states."""
    return [
        *(SourceSpec(path) for path in data.paths),
        *(SourceSpec(path, split="train", hold_out=False) for path in data.train),
        *(SourceSpec(path, split="valid") for path in data.valid),
        *(SourceSpec(path, split="test") for path in data.test),
        *(SourceSpec(path, split=DICTIONARY) for path in data.dictionary),
    ]


def open_data(
    data: ConfigDict, directions: Sequence[Direction], workdir: Path, reads_test: bool = True
) -> CorpusReader:
    """Reads the parallel sources, and prints their plan. The built-in corpus is written to `workdir`."""
    sources = list_sources(data)
    if SYNTHETIC in data.paths:
        say("Using the built-in synthetic corpus. Its scores say nothing about real languages.")
        synthetic.write_corpus(workdir / "synthetic-data")
        sources[data.paths.index(SYNTHETIC)] = SourceSpec(str(workdir / "synthetic-data"))
    reader = CorpusReader(sources, directions, data.encoding, data.columns, data.split_seed, say, reads_test)
    locations = [*reader.plan.locations, *(parse_monolingual(argument)[1] for argument in data.mono)]
    for option in parse_columns(data.columns):
        names = (option.file, option.file.rpartition("[")[0] or option.file)
        if option.file and not any(matches_file(name, each) for name in names for each in locations):
            raise UserError(f"--columns names {option.file}, which is none of the corpus's files.")
    return reader


def write_plan(plan: DataPlan, directory: Path, replace: bool = True) -> None:
    """Saves `plan` as `save_plan` does, and tells the user."""
    if plan.sources:
        path = save_plan(plan, directory, replace)
        say(f"The data plan is {path}. To change it, edit it and pass it as --data.")


def read_monolingual(data: ConfigDict) -> list[ParallelText]:
    """Returns the texts of `data.mono`, none of which may be blank."""
    texts = []
    for argument in data.mono:
        language, location = parse_monolingual(argument)
        if isinstance(argument, PythonSource):
            location = PythonSource.create(location, argument.table)
        lines = read_text(location, language, data.encoding, data.columns, say)
        sample = next(filter(None, map(normalize, lines)), None)
        if sample is None:
            raise UserError(f"The monolingual file {location} is empty.")
        say(f"{location}: {len(lines):,} monolingual lines\n  {language}: {shorten_text(sample)}")
        texts.append(ParallelText.monolingual(language, str(location), lines))
    return texts
