"""The train, valid and test text of a data plan, in any direction."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from data_pipeline import splitting
from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.errors import UserError, restore_urls
from data_pipeline.lines import PathLike
from data_pipeline.normalize import normalize
from data_pipeline.readers.plan import DICTIONARY, SourceSpec
from data_pipeline.readers.planner import build_plan


class CorpusReader:
    """Plans and reads a corpus, and logs the plan.

    Args:
        sources: Directories, tables, single files of aligned pairs, plans and `tfds:NAME`, as paths, URLs or
            specs.
        directions: All that will be requested. A pair of languages is read once for both directions.
        encoding: As `--encoding` takes it.
        columns: As `--columns` takes it.
        seed: For holding out a valid set where there is none.
        log: Receives the messages for the user.
        reads_test: Whether to open files that hold only test data.

    Attributes:
        pairs: The first of `directions` for each pair of languages.
        plan: What was read, and what was skipped.
    """

    def __init__(
        self,
        sources: Sequence[SourceSpec | PathLike],
        directions: Sequence[Direction],
        encoding: str = "utf-8",
        columns: str = "",
        seed: int = 0,
        log: Callable[[str], None] = lambda _: None,
        reads_test: bool = True,
    ) -> None:
        self.pairs = [d for index, d in enumerate(directions) if d.reversed not in directions[:index]]
        self._seed = seed
        self._log = log
        self._split_off_valid = functools.cache(self._hold_out_valid)
        specs = [each if isinstance(each, SourceSpec) else SourceSpec(str(each)) for each in sources]
        self.plan = build_plan(specs, self.pairs, encoding, columns, reads_test)
        if specs:
            log(restore_urls(self.plan.describe()))

    def get_split(self, direction: Direction, split: str) -> list[ParallelText]:
        """Returns a split as the sources have it, with nothing held out. `train` includes dictionaries."""
        return [text.facing(direction) for text, _ in self._select(self._get_pair(direction), split)]

    def get_train(self, direction: Direction) -> list[ParallelText]:
        """Returns the training text, without any rows that are held out in place of a valid set."""
        self.require_split(direction, "train")
        if self.get_split(direction, "valid"):
            return self.get_split(direction, "train")
        return [text.facing(direction) for text in self._split_off_valid(self._get_pair(direction))[0]]

    def get_valid(self, direction: Direction) -> ParallelText:
        """Returns the valid set, or else rows that are held out of the training text."""
        texts = self.get_split(direction, "valid") or self._split_off_valid(self._get_pair(direction))[1]
        text = ParallelText.merge(texts)
        if not any(normalize(s) and normalize(t) for s, t in zip(text.sources, text.targets, strict=True)):
            raise UserError(f"{text.origin} hold no pair with text on both sides.")
        return text.facing(direction)

    def require_split(self, direction: Direction, split: str) -> None:
        """Raises `UserError` if `split` has no row in `direction`."""
        if not self.get_split(direction, split):
            raise UserError(
                f"There is no {split} text for {direction}: no table with those columns, and no files such "
                f"as {split}.{direction.source} and {split}.{direction.target}. The data plan shows what was "
                f"found, and --{split} states a source's split."
            )

    def _get_pair(self, direction: Direction) -> Direction:
        return direction if direction in self.pairs else direction.reversed

    def _select(self, pair: Direction, split: str) -> list[tuple[ParallelText, bool]]:
        """Returns each text, with whether its rows may be held out."""
        return [
            (
                dataclasses.replace(text, origin=restore_urls(text.origin), weight=source.spec.weight),
                source.spec.hold_out and own_split != DICTIONARY,
            )
            for source in self.plan.sources
            for own_split, text in source.texts
            if text
            and text.direction == pair
            and split == ("train" if own_split == DICTIONARY else own_split)
        ]

    def _hold_out_valid(self, pair: Direction) -> tuple[list[ParallelText], list[ParallelText]]:
        self.require_split(pair, "train")
        selected = self._select(pair, "train")
        eligible = [text for text, may_hold_out in selected if may_hold_out]
        if not eligible:
            raise UserError(
                f"{pair} has no valid set, and --train and --dictionary sources are never held out. "
                "Add --valid, or name a corpus with --data so that a part of it is."
            )
        masks = splitting.held_out(eligible, self._seed)
        valid = [text.where(mask) for text, mask in zip(eligible, masks, strict=True) if mask.any()]
        self._log(
            f"{pair} has no valid set. Holding out {sum(map(len, valid)):,} of its "
            f"{sum(map(len, eligible)):,} pairs, which share no sentence with the rest."
        )
        remainders = (text.where(~mask) for text, mask in zip(eligible, masks, strict=True))
        train = [next(remainders) if may_hold_out else text for text, may_hold_out in selected]
        return [text for text in train if text], valid
