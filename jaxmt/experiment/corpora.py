"""A run's text: read, cleaned, and with a record of all that is left out."""

import collections
import dataclasses
import hashlib
import random
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.corpus import Direction, Omission, ParallelText, parse_directions, read_synthetic
from data_pipeline.errors import UserError
from data_pipeline.leaks import HeldOut, repeats
from data_pipeline.normalize import detokenize, normalize
from data_pipeline.outputs import create_directory, write_lines
from data_pipeline.readers.plan import DataPlan
from data_pipeline.spool import stored
from jaxmt.console import say
from jaxmt.inputs import list_sources, open_data, read_monolingual
from jaxmt.storage import write_json

_LM_VALID_LINES, _LM_VALID_SHARE = 1000, 0.05  # the most that is held out of a file, where nothing else is


@dataclasses.dataclass(frozen=True)
class Corpora:
    """Training text is normalised. Valid and test are exactly as they are on disk.

    Attributes:
        train: Real pairs, from one or more folders for each direction.
        valid: By direction.
        test: For the directions that have any.
        mono: Monolingual text.
        synthetic: Back-translated pairs.
        omissions: What was left out of training.
        plan: What was read from each file.
    """

    train: list[ParallelText]
    valid: dict[Direction, ParallelText]
    test: dict[Direction, ParallelText]
    mono: list[ParallelText]
    synthetic: list[ParallelText]
    omissions: list[Omission]
    plan: DataPlan = dataclasses.field(default_factory=lambda: DataPlan([], []))

    def for_model(self, config: ConfigDict) -> "Corpora":
        """The part that training the model of a config reads."""
        directions = parse_directions(config.data.pairs) if config.data.pairs else []
        valid = {d: text for d, text in self.valid.items() if d in directions or d.monolingual}
        if config.role == "lm":
            train = [t for t in self.train if {d.target for d in valid} & set(t.direction)]
        else:
            train = [text for text in self.train if text.direction in directions]
        languages = {d.target for d in valid} if config.role == "lm" else {c for d in valid for c in d}
        mono = [t for t in self.mono if t.direction.target in languages and reads_monolingual(config)]
        made = [t for t in self.synthetic if t.direction in directions and config.role == "translation"]
        return Corpora(train, valid, {}, mono, made, list(self.omissions), self.plan)

    def in_directions(self, directions: Collection[Direction]) -> "Corpora":
        """Without the real pairs of any others."""
        train = [text for text in self.train if text.direction in directions]
        return dataclasses.replace(self, train=train, valid={d: self.valid[d] for d in directions})

    def with_synthetic(self, texts: Sequence[ParallelText], data: ConfigDict) -> "Corpora":
        """The same, with back-translated pairs added once they are cleaned."""
        cleaner = _Cleaner(data, HeldOut([*self.valid.values(), *self.test.values()]), list(self.omissions))
        made = [*self.synthetic, *map(cleaner.clean, texts)]
        return dataclasses.replace(self, synthetic=made, omissions=cleaner.omissions)

    def text_in(self, languages: Collection[str]) -> Iterator[ParallelText]:
        """All real training text in some languages, monolingual or a side of pairs, with each line once."""
        sides = [t.side(code) for t in [*self.mono, *self.train] for code in languages if code in t.direction]
        repeated = repeats((side.direction, line) for side in sides for line in side.targets)
        for side, own in zip(
            sides, np.split(repeated, np.cumsum(list(map(len, sides)), dtype=int)), strict=False
        ):
            if not own.all():
                yield side.where(~own)

    def fingerprints(self) -> dict[str, str]:
        """A hash of each kind of text in each direction, which does not depend on where the files are."""
        parts: dict[str, str] = collections.defaultdict(str)
        for text in self.summary():
            parts[f"{text['kind']} text of {text['direction']}"] += text["sha256"]
        return {name: hashlib.sha256(joined.encode()).hexdigest() for name, joined in parts.items()}

    def write_omissions(self, workdir: Path) -> None:
        """Writes the line numbers of all that is left out."""
        write_json(workdir / "left_out.json", list(map(dataclasses.asdict, self.omissions)))

    def write_valid(self, workdir: Path) -> None:
        """Leaves the valid sets as plain text, as they may have come from a table or been held out."""
        create_directory(workdir / "valid-set")
        for text in {frozenset(d): text for d, text in reversed(self.valid.items())}.values():
            for language, lines in text.sides():
                write_lines(workdir / "valid-set" / f"valid.{'-'.join(text.direction)}.{language}", lines)

    def summary(self) -> list[dict[str, Any]]:
        """What a model was made from, for its card: no text, and no folder's name."""
        kinds = {
            "train": self.train,
            "valid": self.valid.values(),
            "mono": self.mono,
            "synthetic": self.synthetic,
        }
        return [
            {
                "kind": kind,
                "direction": str(text.direction),
                "name": Path(text.origin).name,
                "lines": len(text),
                "sha256": text.fingerprint(),
            }
            for kind, texts in kinds.items()
            for text in texts
        ]


def reads_monolingual(config: ConfigDict) -> bool:
    """Whether the model of a config trains on text in one language."""
    mixed_in = config.mixing.lm_share or config.mixing.pretraining
    return config.role == "lm" or (config.role == "translation" and bool(mixed_in))


def read_corpora(config: ConfigDict, workdir: Path) -> Corpora:
    """Reads and cleans all that `config.data` names."""
    data = config.data
    has_sources = bool(list_sources(data))
    mono_only = config.role == "lm" and data.mono and not has_sources and not data.pairs
    if not (mono_only or (has_sources and data.pairs)):
        raise UserError("Name the corpus with --data and its directions with --pairs.")
    directions = [] if mono_only else parse_directions(data.pairs)
    reader = open_data(data, directions, workdir)
    mono = read_monolingual(data)
    texts_by_pair = {pair: reader.get_train(pair) for pair in reader.pairs}
    valid = {direction: reader.get_valid(direction) for direction in directions}
    test = {d: ParallelText.merge(texts) for d in directions if (texts := reader.get_split(d, "test"))}
    if config.role == "lm":
        mono = [_holding_out(text, valid) for text in mono]
    elif strays := [t for t in mono if not any(t.direction.target in d for d in directions)]:
        raise UserError(f"{strays[0].origin} is given as {strays[0].direction}, which is not in --pairs.")

    cleaner = _Cleaner(data, HeldOut([*valid.values(), *test.values()]), reader.plan.omissions)
    cleaned = {frozenset(pair): list(map(cleaner.clean, texts)) for pair, texts in texts_by_pair.items()}
    train = [text.facing(direction) for direction in directions for text in cleaned[frozenset(direction)]]
    mono = list(map(cleaner.clean, mono))
    if data.mono_share:
        taken = [cleaner.take_apart(text, config.seed) for text in train]
        train, mono = [kept for kept, _ in taken], mono + [side for _, side in taken]
    made = [text for directory in data.synthetic for text in read_synthetic(directory, directions)]
    train = [text.repeat_by_weight() for text in train]
    return Corpora(train, valid, test, mono, list(map(cleaner.clean, made)), cleaner.omissions, reader.plan)


def _holding_out(text: ParallelText, valid: dict[Direction, ParallelText]) -> ParallelText:
    """If `valid` has nothing in the language of monolingual text, moves some lines there."""
    if any(direction.target == text.direction.target for direction in valid):
        return text
    written = text.where([bool(normalize(line)) for line in text.targets])
    valid[text.direction] = written.spread(max(1, min(_LM_VALID_LINES, int(_LM_VALID_SHARE * len(written)))))
    say(f"{text.origin}: held out {len(valid[text.direction]):,} evenly spread lines to measure perplexity.")
    held = set(valid[text.direction].line_numbers)
    return text.where([number not in held for number in text.line_numbers])


@dataclasses.dataclass(frozen=True)
class _Cleaner:
    data: ConfigDict
    held_out: HeldOut
    omissions: list[Omission]

    def clean(self, text: ParallelText) -> ParallelText:
        sources = self._normalized(text.sources)
        targets = sources if text.direction.monolingual else self._normalized(text.targets)
        text = dataclasses.replace(text, sources=sources, targets=targets)
        blank = ~np.fromiter(map(all, zip(sources, targets, strict=True)), bool)
        text = leave_out(text, blank, "with a blank side", self.omissions)
        if self.data.deduplicate:
            repeated = repeats(zip(text.sources, text.targets, strict=True))
            text = leave_out(text, repeated, "that repeat an earlier pair", self.omissions)
        leaks = self.held_out.leaks(text, is_normalized=True)
        if not self.data.keep_leaks:
            reason = "found in valid or test, which data.keep_leaks=True would keep"
            return leave_out(text, leaks, reason, self.omissions)
        if leaks.any():
            say(f"{text.origin}: kept {leaks.sum():,} found in valid or test, as data.keep_leaks asks.")
        return text

    def take_apart(self, text: ParallelText, seed: int) -> tuple[ParallelText, ParallelText]:
        """The pairs that stay, and the targets of the rest. Both directions of a file choose the same."""
        rng = random.Random(seed)
        chosen = np.fromiter((rng.random() < self.data.mono_share for _ in range(len(text))), bool)
        if not chosen.any():
            raise UserError(f"data.mono_share={self.data.mono_share} takes no line of {text.origin}.")
        side = text.where(chosen).side(text.direction.target)
        return leave_out(text, chosen, "to serve as monolingual text", self.omissions), side

    def _normalized(self, lines: Sequence[str]) -> Sequence[str]:
        normalized = map(normalize, lines)
        return stored(map(detokenize, normalized) if self.data.detokenize else normalized)


def leave_out(
    text: ParallelText, unwanted: np.ndarray, reason: str, omissions: list[Omission]
) -> ParallelText:
    """Returns the other pairs, and records the unwanted ones."""
    record_omission(text, unwanted, reason, omissions)
    return text.where(~unwanted)


def record_omission(text: ParallelText, unwanted: np.ndarray, reason: str, omissions: list[Omission]) -> None:
    """Reports the pairs that training goes without, and adds them to `omissions`. Some must remain."""
    omission = Omission(text.origin, reason, text.numbers(unwanted))
    if unwanted.all():
        raise UserError(f"Nothing is left to train on. {omission}.")
    if omission.lines:
        say(f"{omission}.")
        omissions.append(omission)
