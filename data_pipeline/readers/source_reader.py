"""Reading one discovered candidate: two aligned files, or every sheet of a table."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.errors import UserError
from data_pipeline.lines import get_encoding, parse_encodings, read_aligned
from data_pipeline.readers import formats
from data_pipeline.readers.column_options import (
    ColumnOption,
)
from data_pipeline.readers.discovery import Candidate
from data_pipeline.readers.plan import DICTIONARY, SKIP, SkippedSource, Source, SourceSpec
from data_pipeline.readers.sheet import NotACorpusError, Sheet
from data_pipeline.readers.split_names import AMBIGUOUS, HELD_OUT_SPLITS, SPLITS, TOPIC, SplitNamer
from data_pipeline.readers.table_layout import find_layout
from data_pipeline.readers.table_source import create_split_error, read_table

_SKIP_REASON = 'the plan has split = "skip".'


@dataclasses.dataclass(frozen=True)
class SourceReader:
    """Reads candidates.

    Attributes:
        pairs: All pairs of languages that the command needs.
        encoding: As `--encoding` takes it.
        column_options: Those of `--columns`.
        reads_test: Whether to open files that hold only test data.
    """

    pairs: Sequence[Direction]
    encoding: str
    column_options: Sequence[ColumnOption]
    reads_test: bool

    def read(
        self,
        candidate: Candidate,
        sheet_specs: Mapping[str, SourceSpec],
        needed_pairs: Sequence[Direction],
        is_in_directory: bool,
    ) -> list[Source | SkippedSource]:
        """Returns what each part of `candidate` holds, or why it is skipped.

        Args:
            candidate: The file or files.
            sheet_specs: What the user has stated about single sheets, by name.
            needed_pairs: Those of `pairs` that may be taken from it.
            is_in_directory: Whether it was found in a directory, and not named by the user.
        """
        spec = candidate.spec
        if spec.split == SKIP and not sheet_specs:
            return [SkippedSource(spec, _SKIP_REASON)]
        if candidate.skip_reason:
            return [SkippedSource(spec, candidate.skip_reason)]
        if is_in_directory and candidate.split in SPLITS and _contradicts(spec.split, candidate.split):
            raise create_split_error(
                spec, f"its directory is given as {spec.split}, but its name says {candidate.split}"
            )
        if (
            not self.reads_test
            and (spec.split or candidate.split) == "test"
            and not (sheet_specs or spec.split_column)
        ):
            return [SkippedSource(spec, "this command does not read test data.", saved_split="test")]
        if spec.files:
            return [self._read_aligned_files(candidate)]
        if not formats.is_table(spec.path) and formats.get_suffix(spec.path)[1:] in self._languages:
            return [SkippedSource(spec, f"{spec.origin} has no file in another language beside it.")]
        try:
            return list(self._read_sheets(candidate, sheet_specs, needed_pairs))
        except NotACorpusError as error:
            return [SkippedSource(spec, str(error))]

    @property
    def _languages(self) -> list[str]:
        return [code for pair in self.pairs for code in pair]

    def _get_encoding(self, spec: SourceSpec) -> dict[str, str]:
        """Returns `encoding`, with what the plan states for each file."""
        if isinstance(spec.encoding, str):
            stated = dict.fromkeys(spec.locations if spec.encoding else [], spec.encoding)
        else:
            stated = {spec.files[code]: name for code, name in spec.encoding.items()}
        return stated | parse_encodings(self.encoding)

    def _read_aligned_files(self, candidate: Candidate) -> Source | SkippedSource:
        spec = candidate.spec
        pair = next((pair for pair in self.pairs if {*pair} == spec.files.keys()), None)
        if pair is None:
            return SkippedSource(spec, "its languages are not in --pairs.")
        split = spec.split or _get_training_split(candidate.split)
        if split == AMBIGUOUS:
            raise create_split_error(spec, "its name may or may not mean that it is held out")
        encoding = self._get_encoding(spec)
        sides = read_aligned(spec.files[pair.source], spec.files[pair.target], encoding)
        names = {code: get_encoding(encoding, spec.files[code]).name for code in pair}
        text = ParallelText(pair, spec.origin, *sides, range(1, len(sides[0]) + 1))
        return Source(dataclasses.replace(spec, split=split, encoding=names), len(text), [(split, text)])

    def _read_sheets(
        self, candidate: Candidate, sheet_specs: Mapping[str, SourceSpec], pairs: Sequence[Direction]
    ) -> Iterator[Source | SkippedSource]:
        file_spec = candidate.spec
        encoding = self._get_encoding(file_spec)
        if formats.needs_encoding(file_spec.path):
            file_spec = dataclasses.replace(file_spec, encoding=get_encoding(encoding, file_spec.path).name)
        with formats.open_sheets(file_spec.path, encoding, file_spec.delimiter, has_pairs=True) as sheets:
            sheet_names = [sheet.name for sheet in sheets]
            if missing := sheet_specs.keys() - {*sheet_names}:
                raise UserError(f"{file_spec.path} has no sheet {min(missing)!r}. It has {sheet_names}.")
            namer = SplitNamer(self._languages, sheet_names, [candidate.name])
            for sheet in sheets:
                spec = sheet_specs.get(sheet.name) or dataclasses.replace(file_spec, sheet=sheet.name)
                if file_spec.sheet and sheet.name not in sheet_specs:
                    yield SkippedSource(SourceSpec(spec.path, sheet=sheet.name), "the plan does not list it.")
                    continue
                if spec.split == SKIP:
                    yield SkippedSource(spec, _SKIP_REASON)
                    continue
                try:
                    layout = find_layout(sheet, spec, pairs, self.column_options)
                except NotACorpusError as error:
                    yield SkippedSource(spec, str(error))
                    continue
                sheet_split = namer.classify(sheet.name)
                if sheet.name not in sheet_specs or not spec.split:
                    _check_sheet_split(sheet, spec, sheet_split, candidate.split, len(sheets))
                split = sheet_split if sheet_split not in (None, TOPIC) else candidate.split
                yield read_table(layout, spec, pairs, _get_training_split(split))


def _get_training_split(named_split: str | None) -> str:
    """Returns `train` for a name that gives no split."""
    return named_split if named_split and named_split != TOPIC else "train"


def _contradicts(stated_split: str | None, named_split: str | None) -> bool:
    return bool(stated_split) and named_split != ("train" if stated_split == DICTIONARY else stated_split)


def _check_sheet_split(
    sheet: Sheet, spec: SourceSpec, sheet_split: str | None, file_split: str | None, sheet_count: int
) -> None:
    """Refuses a sheet whose split would be a guess."""
    if sheet.is_hidden and sheet_split not in HELD_OUT_SPLITS:
        raise create_split_error(spec, "the sheet is hidden, so it may not be meant for use")
    if spec.split:
        if sheet_count > 1 and sheet_split in SPLITS and _contradicts(spec.split, sheet_split):
            raise create_split_error(
                spec, f"the file is given as {spec.split}, but the sheet says {sheet_split}"
            )
    elif sheet_split == "train" and file_split in HELD_OUT_SPLITS:
        raise create_split_error(spec, f"the file's name says {file_split}, but the sheet's says train")
