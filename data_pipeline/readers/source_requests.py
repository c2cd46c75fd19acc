"""Expanding a command's arguments into candidates: listing directories, loading plans and fetching URLs."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from data_pipeline import urls
from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.readers import discovery, formats
from data_pipeline.readers.discovery import Candidate
from data_pipeline.readers.plan import SKIP, SkippedSource, SourceSpec
from data_pipeline.readers.plan_file import is_plan_file, load_plan
from data_pipeline.readers.split_names import HELD_OUT_SPLITS, SplitNamer

type FileKey = frozenset[str]  # identifies the files of a candidate


@dataclasses.dataclass
class SourceRequest:
    """One path from the command line or from a plan, with all that it contains."""

    argument: str
    candidates: list[Candidate]
    is_directory: bool
    is_stated: bool


def get_file_key(spec: SourceSpec) -> FileKey:
    """Returns a value that is equal for all spellings of the paths of `spec`."""
    return frozenset(
        each if formats.is_virtual(each) else str(Path(each).resolve()) for each in spec.locations
    )


class CandidateFinder:
    """Downloads and lists paths. `neighbors` collects held-out files that lie beside a named file."""

    def __init__(self, pairs: Sequence[Direction]) -> None:
        self._pairs = pairs
        self._download = functools.cache(lambda url: self._staging.download(url))
        self.neighbors: dict[FileKey, SkippedSource] = {}

    @functools.cached_property
    def _staging(self) -> urls.StagingDirectory:
        """One directory for all URLs, so that a file which two of them include is read once."""
        return urls.StagingDirectory()

    def expand_argument(self, argument: SourceSpec) -> Iterator[SourceRequest]:
        """Yields one request for a path, or one for each entry of a plan."""
        if not is_plan_file(argument.path):
            yield self._expand_spec(argument, argument.path, is_stated=argument.split is not None)
            return
        if argument.split:
            raise UserError(
                f"{argument.path} is a data plan, which states its own splits. Pass it as --data."
            )
        specs = load_plan(argument.path)
        yield from (self._expand_spec(spec, argument.path, is_stated=True) for spec in specs)

    def _expand_spec(self, spec: SourceSpec, argument: str, is_stated: bool) -> SourceRequest:
        if formats.is_virtual(spec.path):
            return SourceRequest(argument, [Candidate(spec, "")], False, is_stated)
        files = {code: self._localize(location, spec) for code, location in spec.files.items()}
        local_spec = dataclasses.replace(
            spec, path=spec.path and self._localize(spec.path, spec), files=files
        )
        path = Path(local_spec.locations[0])
        if path.is_dir() and spec.split != SKIP:
            candidates = list(discovery.list_directory(local_spec, path, self._pairs))
            return SourceRequest(argument, candidates, True, is_stated)
        candidates = [Candidate(local_spec, formats.get_stem(path.name))]
        if spec.path and spec.split != SKIP:
            candidates = self._find_aligned_files(local_spec, spec.path) or candidates
        names = (path.absolute().parent.name,)
        candidates = [dataclasses.replace(candidate, directory_names=names) for candidate in candidates]
        return SourceRequest(argument, candidates, False, is_stated)

    def _localize(self, location: str, spec: SourceSpec) -> str:
        if urls.is_url(location):
            return str(self._staging.get_path(location) if spec.split == SKIP else self._download(location))
        if not Path(location).exists() and spec.split != SKIP:
            raise UserError(f"{location} does not exist.")
        return str(Path(location))

    def _find_aligned_files(self, spec: SourceSpec, location: str) -> list[Candidate]:
        """Returns the pairs that one named file is a side of. Of a URL's directory, only they are fetched."""
        path = Path(spec.path)
        if not urls.is_url(location):
            sibling_urls = {}
            files = [entry for entry in discovery.list_entries(path.parent) if entry.is_file()]
        else:
            listing = [] if formats.is_table(location) else urls.list_sibling_urls(location)
            sibling_urls = {str(self._staging.get_path(url)): url for url in listing}
            files = list(map(Path, sibling_urls))
        siblings = discovery.match_aligned_files(spec, files, self._pairs)
        found = [candidate for candidate in siblings if spec.path in candidate.spec.locations]
        for side in sibling_urls.keys() & {side for candidate in found for side in candidate.spec.locations}:
            self._download(sibling_urls[side])
        siblings += [
            Candidate(SourceSpec(str(file)), formats.get_stem(file.name))
            for file in files
            if formats.is_table(file.name)
        ]
        namer = SplitNamer([code for pair in self._pairs for code in pair], [c.name for c in siblings], [])
        for sibling in siblings:
            if (split := namer.classify(sibling.name)) in HELD_OUT_SPLITS:
                reason = f"beside {path.name}, but not named. Name it with --{split} to read it."
                neighbor = SourceSpec(sibling.spec.path, sibling.spec.files)
                self.neighbors.setdefault(get_file_key(neighbor), SkippedSource(neighbor, reason))
        return found


def classify_candidates(requests: Sequence[SourceRequest], pairs: Sequence[Direction]) -> None:
    """Sets each candidate's split from the names of all, and skips the copies in each directory."""
    readable = [each for request in requests for each in request.candidates if not each.skip_reason]
    namer = SplitNamer(
        [code for pair in pairs for code in pair],
        [candidate.name for candidate in readable],
        [name for candidate in readable for name in candidate.directory_names],
    )
    for request in requests:
        request.candidates = [discovery.classify_candidate(each, namer) for each in request.candidates]
        if request.is_directory:
            request.candidates = discovery.skip_copies(request.candidates)
