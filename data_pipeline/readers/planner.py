"""Making the data plan: from a command's arguments to every source's text, or the reason to skip it."""

from collections.abc import Sequence

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.readers.column_options import (
    parse_columns,
)
from data_pipeline.readers.consistency import check_column_options, skip_conflicting_sources
from data_pipeline.readers.discovery import Candidate
from data_pipeline.readers.plan import SKIP, DataPlan, SkippedSource, Source, SourceSpec
from data_pipeline.readers.source_reader import SourceReader
from data_pipeline.readers.source_requests import (
    CandidateFinder,
    FileKey,
    SourceRequest,
    classify_candidates,
    get_file_key,
)


def build_plan(
    arguments: Sequence[SourceSpec],
    pairs: Sequence[Direction],
    encoding: str = "utf-8",
    columns: str = "",
    reads_test: bool = True,
) -> DataPlan:
    """Discovers and reads all sources.

    Args:
        arguments: The paths that the user gave, each with anything that was stated about it.
        pairs: The pairs of languages to read, each in one direction only.
        encoding: As `--encoding` takes it.
        columns: As `--columns` takes it.
        reads_test: Whether to open files that hold only test data.

    Raises:
        UserError: If something is ambiguous, or if an argument yields no row.
    """
    options = parse_columns(columns)
    finder = CandidateFinder(pairs)
    requests = [request for argument in arguments for request in finder.expand_argument(argument)]
    classify_candidates(requests, pairs)
    results = _read_candidates(requests, SourceReader(pairs, encoding, options, reads_test), pairs)
    entries = skip_conflicting_sources([entry for own in results.values() for entry in own])
    sources = [entry for entry in entries if isinstance(entry, Source)]
    read_files = {location for source in sources for location in source.spec.locations}
    skipped = [entry for entry in entries if isinstance(entry, SkippedSource)]
    skipped += [each for key, each in finder.neighbors.items() if key not in results]
    skipped = [each for each in skipped if each.spec.sheet or not read_files >= {*each.spec.locations}]
    plan = DataPlan(sources, skipped, [argument.path for argument in arguments])
    for argument in dict.fromkeys(request.argument for request in requests):
        keys = {
            get_file_key(c.spec) for each in requests if each.argument == argument for c in each.candidates
        }
        _check_yields_rows(argument, keys, plan, pairs)
    check_column_options(options, sources)
    return plan


def _read_candidates(
    requests: Sequence[SourceRequest], reader: SourceReader, pairs: Sequence[Direction]
) -> dict[FileKey, list[Source | SkippedSource]]:
    """Reads each file once, as the most specific request describes it."""
    owners: dict[FileKey, Candidate] = {}
    sheet_specs: dict[FileKey, dict[str, SourceSpec]] = {}
    stated_specs: dict[tuple[FileKey, str], SourceSpec] = {}
    for request in sorted(requests, key=lambda each: (not each.is_directory, each.is_stated)):
        for candidate in request.candidates:
            spec = candidate.spec
            key = get_file_key(spec)
            if request.is_stated and not request.is_directory:
                _check_not_contradicted(spec, stated_specs.setdefault((key, spec.sheet), spec))
            if spec.sheet:
                sheet_specs.setdefault(key, {})[spec.sheet] = spec
            if not spec.sheet or key not in owners:
                owners[key] = candidate

    results: dict[FileKey, list[Source | SkippedSource]] = {}
    for request in requests:
        earlier: list[tuple[Candidate, set[Direction]]] = []
        for candidate in sorted(request.candidates, key=lambda each: each.split != "train"):
            key = get_file_key(candidate.spec)
            if key not in results and owners[key] is candidate:
                candidate, needed_pairs = _exclude_superseded_pairs(candidate, earlier, pairs)
                results[key] = reader.read(
                    candidate, sheet_specs.get(key, {}), needed_pairs, request.is_directory
                )
            sources = [entry for entry in results.get(key, []) if isinstance(entry, Source)]
            if request.is_directory and sources:
                read_pairs = {text.direction for source in sources for _, text in source.texts}
                earlier.append((candidate, read_pairs))
    return results


def _exclude_superseded_pairs(
    candidate: Candidate, earlier: Sequence[tuple[Candidate, set[Direction]]], pairs: Sequence[Direction]
) -> tuple[Candidate, list[Direction]]:
    """Returns the pairs of languages that no `earlier` source of the directory replaces `candidate` for."""
    needed = [pair for pair in pairs if not candidate.spec.files or {*pair} == candidate.spec.files.keys()]
    for other, other_pairs in earlier:
        if other.split == "train" and not candidate.split and not candidate.spec.split:
            reason = "no split in its name, beside files named train. Name it with --train to read it."
        elif other.name.casefold() == candidate.name.casefold() and other.directory == candidate.directory:
            reason = f"another form of {other.spec.origin}. Name it with --data to read it too."
        else:
            continue
        needed = [pair for pair in needed if pair not in other_pairs]
        if not needed:
            return candidate.skip(reason), needed
    return candidate, needed


def _check_not_contradicted(spec: SourceSpec, earlier: SourceSpec) -> None:
    if earlier.split and spec.split and earlier.split != spec.split and earlier.split != SKIP != spec.split:
        raise UserError(f"{spec.origin} is given both as {earlier.split} and as {spec.split}.")


def _check_yields_rows(argument: str, keys: set[FileKey], plan: DataPlan, pairs: Sequence[Direction]) -> None:
    sources = [source for source in plan.sources if get_file_key(source.spec) in keys]
    skipped = [each for each in plan.skipped if get_file_key(each.spec) in keys]
    if any(text for source in sources for _, text in source.texts):
        return
    if (
        skipped
        and all(each.spec.split == SKIP or each.saved_split != SKIP for each in skipped)
        and plan.sources
    ):
        return
    if len(skipped) == 1 and not sources and skipped[0].has_full_message:
        raise UserError(skipped[0].reason)
    source, target = pairs[0]
    raise UserError(
        f"{argument} has no pairs for {', '.join(map(str, pairs))}: no table with text in those columns, "
        f"and no files such as train.{source} and train.{target}. A data plan can name any two files.\n"
        f"{DataPlan(sources, skipped).describe()}"
    )
