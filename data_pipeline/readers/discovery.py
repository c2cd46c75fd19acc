"""Which files of a directory hold a corpus, going by their names."""

import collections
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import regex

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.readers import formats, language_names
from data_pipeline.readers.plan import SourceSpec
from data_pipeline.readers.split_names import HELD_OUT_SPLITS, PROCESSING_WORDS, TOPIC, SplitNamer

_MAX_DEPTH = 3  # the shared task's archive has its files this far down
_WORK_DIRECTORY_MARKERS = ("run.json", "stages", "manifest.json")
_OWN_OUTPUTS = {
    "run.json",
    "results.json",
    "left_out.json",
    "log.jsonl",
    "stages",
    "valid-set",
    "translations",
}
_OWN_OUTPUT_REASON = "written by jaxmt."


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A table, two aligned files, or something that is skipped.

    Attributes:
        spec: What the user has stated, with the candidate's own `path` or `files`.
        name: The file's, without its format and its language.
        directory_names: From the nearest up to the one that the user named.
        split: What those names give: one of `SPLITS`, `TOPIC`, `AMBIGUOUS` or None.
        skip_reason: Why it is not read, if that is known from names alone.
    """

    spec: SourceSpec
    name: str
    directory_names: tuple[str, ...] = ()
    split: str | None = None
    skip_reason: str = ""

    @property
    def directory(self) -> Path:
        """The one that holds its files."""
        return Path(self.spec.locations[0]).parent

    def skip(self, reason: str) -> "Candidate":
        """Returns a copy that is not read, keeping any earlier reason."""
        return dataclasses.replace(self, skip_reason=self.skip_reason or reason)


def list_directory(
    spec: SourceSpec, directory: Path, pairs: Sequence[Direction], parent_names: tuple[str, ...] = ()
) -> Iterator[Candidate]:
    """Yields a candidate for everything below `directory`, apart from hidden files and archivers' litter."""
    names = (directory.absolute().name, *parent_names)
    entries = list_entries(directory)
    files = [path for path in entries if not path.is_dir()]
    aligned = match_aligned_files(spec, files, pairs)
    yield from (dataclasses.replace(candidate, directory_names=names) for candidate in aligned)
    aligned_paths = {location for candidate in aligned for location in candidate.spec.locations}
    for path in entries:
        candidate = Candidate(dataclasses.replace(spec, path=str(path)), formats.get_stem(path.name), names)
        if path.name in _OWN_OUTPUTS and _is_work_directory(directory):
            yield candidate.skip(_OWN_OUTPUT_REASON)
        elif path.suffix == ".toml":
            yield candidate.skip("a data plan is read only if --data names it.")
        elif path.is_dir():
            if reason := _get_directory_skip_reason(path, len(names)):
                yield candidate.skip(reason)
            else:
                yield from list_directory(spec, path, pairs, names)
        elif formats.is_table(path.name) or (
            formats.is_unsupported(path.name) and str(path) not in aligned_paths
        ):
            yield candidate
        elif str(path) not in aligned_paths:
            languages = " or ".join(" and ".join(pair) for pair in pairs)
            yield candidate.skip(f"not named as a table, or as one of two files in {languages}.")


def list_entries(directory: Path) -> list[Path]:
    """Returns the entries of a directory, without hidden ones and those that archivers and Excel leave."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "~$", "__")))


def _is_work_directory(directory: Path) -> bool:
    return any((directory / name).exists() for name in _WORK_DIRECTORY_MARKERS)


def _get_directory_skip_reason(path: Path, depth: int) -> str:
    if not os.access(path, os.R_OK | os.X_OK):
        return "not readable."
    if _is_work_directory(path):
        return _OWN_OUTPUT_REASON
    return f"over {_MAX_DEPTH} directories deep." if depth > _MAX_DEPTH else ""


def match_aligned_files(
    spec: SourceSpec, files: Sequence[Path], pairs: Sequence[Direction]
) -> list[Candidate]:
    """Returns the pairs of `files` whose names differ only in a first or last word, which is the language."""
    candidates = []
    for pair in pairs:
        groups: dict[tuple[str, str], dict[str, str]] = collections.defaultdict(dict)
        for code in pair:
            for path, key in _match_language(files, code):
                if (other := groups[key].setdefault(code, str(path))) != str(path):
                    raise UserError(f"Both {other} and {path} exist. Keep one of them.")
        candidates += [
            Candidate(dataclasses.replace(spec, path="", files=sides), "".join(key).strip("-._ "))
            for key, sides in groups.items()
            if len({*sides.values()}) == 2
        ]
    return sorted(candidates, key=lambda candidate: candidate.name)


def _match_language(files: Sequence[Path], code: str) -> Iterator[tuple[Path, tuple[str, str]]]:
    """Yields each plain file whose name has the language, with the lower-case text before and after that."""
    language = f"{regex.escape(code)}|{regex.escape(language_names.get_english_name(code) or code)}"
    forms = (rf"(.*[-._ ]|)(?:{language})()", rf"()(?:{language})([-._ ].*)")
    patterns = [regex.compile(form, regex.I) for form in forms]
    for path in files:
        is_plain = not formats.is_table(path.name) and not formats.is_unsupported(path.name)
        if is_plain or formats.get_suffix(path.name) == f".{code}":
            stem = regex.sub(r"(?i)(\.txt)*(\.gz)?$", "", path.name)
            for match in filter(None, (pattern.fullmatch(stem) for pattern in patterns)):
                yield path, (match[1].lower(), match[2].lower())


def classify_candidate(candidate: Candidate, namer: SplitNamer) -> Candidate:
    """Returns `candidate` with the split that its name gives, or else its nearest directory's."""
    split = namer.classify(candidate.name)
    directory_splits = list(map(namer.classify_directory, candidate.directory_names))
    # Nothing is trained on from a held-out directory, unless that is the one which the user named.
    inner_split = next(filter(None, directory_splits[:-1]), None)
    if split in (None, TOPIC) or (inner_split in HELD_OUT_SPLITS and split not in HELD_OUT_SPLITS):
        split = next(filter(None, directory_splits), split)
    return dataclasses.replace(candidate, split=split)


def skip_copies(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Marks the candidates of one directory tree that are probably other copies of a corpus."""
    readable = [candidate for candidate in candidates if not candidate.skip_reason]
    splits_by_directory = collections.defaultdict(set)
    copies = collections.defaultdict(list)
    for candidate in readable:
        splits_by_directory[candidate.directory].add(candidate.split)
        copies[_get_corpus_key(candidate)].append(candidate)

    def check(candidate: Candidate) -> Candidate:
        if candidate.skip_reason:
            return candidate
        for parent in candidate.directory.parents:
            splits = splits_by_directory.get(parent, set())
            if "train" in splits and (candidate.split not in HELD_OUT_SPLITS or candidate.split in splits):
                return candidate.skip(
                    f"below the training files in {parent}. Name it with --data to read it."
                )
        best, *others = sorted(copies[_get_corpus_key(candidate)], key=_rank_copy)
        if _rank_copy(candidate) > _rank_copy(best):
            return candidate.skip(f"another form of {best.spec.origin}. Name it with --data to read it too.")
        rivals = [other for other in others if _rank_copy(other) == _rank_copy(best)]
        if rivals and best.spec.files and best.spec.files.keys() == rivals[0].spec.files.keys():
            raise UserError(
                f"{best.spec.origin} and {rivals[0].spec.origin} look like two forms of one corpus. "
                "In place of their directory, name a file of each corpus to read with --data."
            )
        return candidate

    return list(map(check, candidates))


def _get_corpus_key(candidate: Candidate) -> tuple[Path, tuple[str, ...], frozenset[str]]:
    words = regex.findall(r"[\p{L}\p{M}\p{N}]+", candidate.name.casefold())
    name = tuple(word for word in words if word not in PROCESSING_WORDS)
    return candidate.directory, name, frozenset(candidate.spec.files)


def _rank_copy(candidate: Candidate) -> int:
    return len(PROCESSING_WORDS & {*language_names.split_words(candidate.name)})
