"""`jaxmt backtranslate`: synthetic pairs from monolingual text, as a stream that can be resumed."""

import dataclasses
import hashlib
import itertools
import json
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline import outputs
from data_pipeline.corpus import Direction, synthetic_files
from data_pipeline.errors import UserError, restore_urls
from data_pipeline.filters import RatioFilters
from data_pipeline.lines import PathLike
from data_pipeline.normalize import normalize
from data_pipeline.readers.monolingual import stream_text
from data_pipeline.readers.records import Corpus, name_source
from jaxmt import remote
from jaxmt.bundle_format import list_bundle_paths
from jaxmt.config import get_config_path, load_config
from jaxmt.console import console, say
from jaxmt.experiment.overrides.commands import check_backtranslate_overrides
from jaxmt.experiment.workspace import workspace
from jaxmt.storage import write_json
from jaxmt.translator import Translator

_CHUNK_LINES = 2000  # the most work that an interruption loses
_SYNC_SECONDS = 300  # a bucket takes only whole files, so it gets them less often


class NothingKept(UserError):
    """The filters rejected every line."""


def backtranslate(
    model: PathLike,
    input: Corpus,
    output: PathLike,
    pair: str | None = None,
    *,
    config: PathLike | ConfigDict = "default",
    overrides: Mapping[str, Any] | None = None,
    **settings: Any,
) -> dict[str, int]:
    """Translates a file, and keeps the pairs that pass the filters, for training the opposite direction.

    Args:
        model: A bundle.
        input: Text in the source language of `pair`: lines, a column of a table, or a list.
        output: A directory, for `train`'s `synthetic`. Calling again with the same arguments resumes it.
        pair: The direction to translate in: `mni-en` makes pairs for en-mni.
        config: A built-in config's name, a file, or a config, whose `backtranslation` section is used.
        overrides: Settings by dotted name, such as `{"backtranslation.filters.token_ratio": 3}`.
        **settings: Those of `Translator.translate`.

    Returns:
        How many lines were `kept`, and how many each filter rejected.
    """
    input = name_source(input, "input")
    inputs = [input, *list_bundle_paths(model), get_config_path(config)]
    config = load_config(config, overrides)
    check_backtranslate_overrides(overrides, settings.get("search"))
    with workspace(output) as directory:
        translator = Translator.load(model, config.precision, config.device)
        direction = translator.bundle.direction(pair)
        job = BackTranslation(translator, direction, config, directory, settings)
        for path in job.list_output_paths():
            outputs.check_overlap(remote.inside(output, path.name), inputs)
        chunks = stream_text(input, direction.source, config.data.encoding, config.data.columns, say)
        return job.run(itertools.chain.from_iterable(chunks), str(input))


@dataclasses.dataclass
class _Progress:
    """What is safely on disk.

    Attributes:
        job: The models, settings and filters.
        counts: Lines so far, by what became of them.
        sizes: The bytes that belong in each output file.
        text: A hash of the lines so far.
        finished: Whether that was all of them.
    """

    job: dict[str, Any]
    counts: dict[str, int]
    sizes: list[int]
    text: str = hashlib.sha256().hexdigest()
    finished: bool = False


class BackTranslation:
    """One file's way through a model and the filters. Its pairs take their final names only once complete."""

    def __init__(
        self,
        translator: Translator,
        direction: Direction,
        config: ConfigDict,
        folder: Path,
        settings: Mapping[str, Any],
    ) -> None:
        self._translator, self._pair = translator, str(direction)
        self._filters = RatioFilters(**config.backtranslation.filters)
        chosen = {name: value for name, value in settings.items() if value is not None}
        self._settings = translator.settings(self._pair, **{"search": config.backtranslation.search} | chosen)
        sides = synthetic_files(folder, direction.reversed)
        self._files = [*sides, sides[0].with_name(f"{sides[0].stem}.rejects.jsonl")]
        self._partials = [file.with_name(f"{file.name}.partial") for file in self._files]
        self._record = sides[0].with_name(f"{sides[0].stem}.progress.json")

    def list_output_paths(self) -> list[Path]:
        """Returns all the files that `run` writes."""
        return [*self._files, *self._partials, self._record]

    def run(self, lines: Iterable[str], origin: str) -> dict[str, int]:
        """Translates those of `lines` that are not done yet, and returns the counts."""
        progress, lines, digest = self._resume(), iter(lines), hashlib.sha256()
        done, synced = sum(progress.counts.values()), time.monotonic()
        for line in itertools.islice(lines, done):
            digest.update(f"{line}\n".encode())
        if digest.hexdigest() != progress.text or (progress.finished and next(lines, None) is not None):
            raise UserError(
                f"{self._record.parent} was made from other text than {origin}. Choose another --output."
            )
        if done:
            say(f"The first {done:,} lines of {origin} are already done.")
        for chunk in itertools.batched(lines, _CHUNK_LINES):
            with console.status(f"Back-translating lines {done + 1:,} to {done + len(chunk):,}"):
                chunk_lines, translated = self._process(chunk, done + 1, progress.counts)
            if translated > _CHUNK_LINES // 2 and not progress.counts["kept"]:
                break
            digest.update("".join(f"{line}\n" for line in chunk).encode())
            done, progress.text = done + len(chunk), digest.hexdigest()
            self._append(chunk_lines, progress)
            if time.monotonic() - synced > _SYNC_SECONDS:
                remote.sync(self._record)
                synced = time.monotonic()
        return self._finish(progress, origin)

    def _resume(self) -> _Progress:
        route = self._translator.bundle.routes[Direction.parse(self._pair)]
        job = {
            "models": [route.cast(role) for role in self._settings.roles],
            **dataclasses.asdict(self._settings),
            **{f"filters.{name}": value for name, value in dataclasses.asdict(self._filters).items()},
        }
        progress = self._read_progress()
        if progress and progress.counts["kept"] and self._has_all_output(progress):
            changes = [
                f"{name} was {progress.job.get(name)} and is now {value}"
                for name, value in job.items()
                if value != progress.job.get(name)
            ]
            if changes:
                raise UserError(
                    f"{self._record.parent} holds another back-translation: {'; '.join(changes)}. "
                    "Choose another --output."
                )
            return progress
        if taken := [file.name for file in self._files if file.exists()]:
            raise UserError(
                f"{self._record.parent} holds {', '.join(taken)}, but no complete back-translation that "
                f"{self._record.name} describes. Move those files away to start again, or choose another "
                "--output."
            )
        if self._record.exists() and (progress is None or progress.counts["kept"]):
            say(f"The earlier output in {self._record.parent} is missing or damaged. Starting again.")
        return _Progress(job, dict.fromkeys(["kept", *RatioFilters.names()], 0), [0] * len(self._files))

    def _read_progress(self) -> _Progress | None:
        """Returns the record, or None if it is missing or damaged."""
        try:
            progress = _Progress(**json.loads(self._record.read_bytes()))
            is_valid = "kept" in progress.counts and len(progress.sizes) == len(self._files)
        except (OSError, ValueError, TypeError):
            return None
        return progress if is_valid else None

    def _has_all_output(self, progress: _Progress) -> bool:
        """Returns whether every byte that `progress` counts is in a partial file or a final one."""
        return all(
            (partial.is_file() and partial.stat().st_size >= size and not final.exists())
            or (progress.finished and final.is_file() and final.stat().st_size == size)
            for partial, final, size in zip(self._partials, self._files, progress.sizes, strict=True)
        )

    def _process(
        self, chunk: Sequence[str], first: int, counts: dict[str, int]
    ) -> tuple[list[list[str]], int]:
        """The lines for each output file, and how many were translated. It adds to `counts`."""
        texts = list(map(normalize, chunk))
        faults = list(map(self._filters.reject_sentence, texts))  # these need no translating
        sound = [text for text, fault in zip(texts, faults, strict=True) if not fault]
        translations = iter(
            self._translator.translate_detailed(sound, self._pair, **dataclasses.asdict(self._settings))
        )
        sources, targets, rejects = [], [], []
        for number, (text, fault) in enumerate(zip(texts, faults, strict=True), first):
            made = None if fault else normalize(next(translations).text)
            if made is not None and not (fault := self._filters.reject_pair(made, text)):
                sources.append(made)
                targets.append(text)
            else:
                record = {"line": number, "filter": fault, "text": text, "translation": made}
                rejects.append(json.dumps(record, ensure_ascii=False))
            counts[fault or "kept"] += 1
        return [sources, targets, rejects], len(sound)

    def _append(self, chunk_lines: list[list[str]], progress: _Progress) -> None:
        outputs.create_directory(self._record.parent)
        for index, (path, lines) in enumerate(zip(self._partials, chunk_lines, strict=True)):
            data = "".join(f"{line}\n" for line in lines).encode()
            # A killed run may have written past the recorded size.
            outputs.append_bytes(path, data, offset=progress.sizes[index], sync=True)
            progress.sizes[index] += len(data)
        write_json(self._record, dataclasses.asdict(progress))

    def _finish(self, progress: _Progress, origin: str) -> dict[str, int]:
        counts, total = progress.counts, sum(progress.counts.values())
        rejected = ", ".join(f"{name} {count:,}" for name, count in counts.items() if name != "kept")
        if counts["blank"] == total:
            raise UserError(f"The monolingual file {origin} is empty.")
        if not counts["kept"]:
            raise NothingKept(
                f"The filters leave nothing of the first {total:,} lines of {origin}: {rejected}. "
                "Raise their limits with --config.backtranslation.filters.NAME, or use a better model."
            )
        progress.finished = True
        write_json(self._record, dataclasses.asdict(progress))
        # The source side goes last: its presence tells training that the rest is there.
        for partial, final in reversed(list(zip(self._partials, self._files, strict=True))):
            if not final.exists():
                outputs.move_path(partial, final)
        rejects_file = restore_urls(str(self._files[-1]))
        say(f"Kept {counts['kept']:,} of {total:,} lines. Rejected: {rejected}; see {rejects_file}.")
        return counts
