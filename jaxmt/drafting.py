"""From lines to translations: divided, searched, looked over, searched again if need be, and joined."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from data_pipeline import long_lines, verbatim
from data_pipeline.corpus import Direction
from data_pipeline.length_statistics import LengthStatistics
from data_pipeline.normalize import normalize
from data_pipeline.ragged import Ragged
from data_pipeline.style import OutputStyle
from data_pipeline.vocabulary import Vocabulary
from jaxmt.critic import Critic, Part
from jaxmt.decoding import mbr
from jaxmt.decoding.noisy_channel import Scores
from jaxmt.decoding.searches import Hypothesis, Request, Searcher, final_score
from jaxmt.translation import Candidate, Translation, severity

_WHOLE_SHARE = 0.75  # of its expected length, below which a line of several sentences has lost some

type Line = tuple[str, int]  # normalised, with its reference's length if that is to be asked for


class _Draft(NamedTuple):
    """A translation of one part."""

    text: str
    scores: Scores
    flags: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Drafter:
    """Translates one direction in one way.

    Attributes:
        vocabulary: The system's.
        direction: What it translates.
        lengths: That direction's statistics.
        style: Of the output.
        searcher: The models and the settings.
        controls: Given sources and their references' lengths, the lengths to ask for in each search.
    """

    vocabulary: Vocabulary
    direction: Direction
    lengths: LengthStatistics
    style: OutputStyle
    searcher: Searcher
    controls: Callable[[Ragged, np.ndarray], list[np.ndarray]]

    def __call__(self, lines: Sequence[Line]) -> list[Translation]:
        """Translates each line whole, and then sentence by sentence if a sentence seems to be lost."""
        found = self._translate(lines, by_sentence=False)
        if self._repairs and (again := [i for i, line in enumerate(lines) if self._lost(line[0], found[i])]):
            for i, better in zip(again, self._translate([lines[i] for i in again], True), strict=True):
                found[i] = better
        return found

    @property
    def _repairs(self) -> bool:
        return self.searcher.settings.repair and self.searcher.settings.search != "sample"

    def _lost(self, line: str, found: Translation) -> bool:
        if (
            not found.source_length
            or "split" in found.flags
            or (count := len(long_lines.sentences(line))) < 2
        ):
            return False
        short = found.candidates[0].length < _WHOLE_SHARE * (
            found.control or self.lengths.ratio * found.source_length
        )
        return short or long_lines.most_sentences(found.text) < count or "loop" in found.flags

    def _translate(self, lines: Sequence[Line], by_sentence: bool) -> list[Translation]:
        whole = self._encoded([text for text, _ in lines])
        divided = [self._parts(line, by_sentence) for line in whole]
        parts = list(itertools.chain.from_iterable(divided))
        # A reference's length is shared among its line's parts in proportion to theirs.
        scales = [
            length / max(1, sum(len(p.ids) for p in own))
            for (_, length), own in zip(lines, divided, strict=True)
        ]
        actual = np.array(
            [scale * len(p.ids) for scale, own in zip(scales, divided, strict=True) for p in own]
        )
        requests = self._requests(Ragged.from_lists([part.ids for part in parts]), actual)
        drafts, guarded = self._drafts(parts, requests)
        ends, translations = list(itertools.accumulate(map(len, divided), initial=0)), []
        for line, start, end in zip(whole, ends, ends[1:], strict=False):
            flags = ["split"] * (len(line.ids) > self.lengths.longest_source) + ["loop"] * any(
                guarded[start:end]
            )
            asked = requests[0].take(np.arange(start, end))
            translations.append(self._joined(line.text, drafts[start:end], asked, flags))
        return translations

    def _encoded(self, texts: Sequence[str]) -> list[Part]:
        return list(map(Part, texts, self.vocabulary.encode_sources(texts, self.direction.source).to_lists()))

    def _parts(self, line: Part, by_sentence: bool) -> list[Part]:
        """None if there is nothing to translate, and several if it is longer than any training source."""
        tokenizer, longest = self.vocabulary.tokenizer, self.lengths.longest_source
        if verbatim.needs_no_translation(line.text):
            return []
        if len(line.ids) <= longest and not by_sentence:
            return [line]
        return [
            Part(sentence.text if ids == sentence.ids else tokenizer.decode(ids), ids)
            for sentence in self._encoded(long_lines.sentences(line.text))
            for ids in long_lines.cut(sentence.ids, tokenizer.pieces, longest)
        ]

    def _requests(self, sources: Ragged, actual: np.ndarray) -> list[Request]:
        """One for each length that is asked for, or just one."""
        controls, expected = self.controls(sources, actual), self.lengths.by_ratio(sources)
        limits = (2 * np.max([expected, *controls], axis=0) + 10).astype(int)
        return [Request(sources, asked, asked, limits) for asked in controls] or [
            Request(sources, None, expected, limits)
        ]

    def _drafts(
        self, parts: Sequence[Part], requests: Sequence[Request]
    ) -> tuple[list[list[_Draft]], np.ndarray]:
        """Each part's best, and whether it took a second search because all of the first had looped."""
        drafts = self._searched(parts, requests, self.searcher)
        looped = np.array(
            [self._repairs and any({"loop", "cut"} & {*d.flags} for d in own[:1]) for own in drafts], bool
        )
        if stuck := np.flatnonzero(looped).tolist():
            searcher, some = (
                dataclasses.replace(self.searcher, guarded=True),
                [r.take(np.array(stuck)) for r in requests],
            )
            for i, better in zip(
                stuck, self._searched([parts[i] for i in stuck], some, searcher), strict=True
            ):
                drafts[i] = better or drafts[i]
        return drafts, looped

    def _searched(
        self, parts: Sequence[Part], requests: Sequence[Request], searcher: Searcher
    ) -> list[list[_Draft]]:
        """Each part's n best, from the hypotheses of all `requests` together."""
        pools = [list(itertools.chain(*lists)) for lists in zip(*map(searcher, requests), strict=True)]
        if searcher.settings.search == "mbr":
            texts = [[self.vocabulary.tokenizer.decode(h.ids) for h in pool] for pool in pools]
            pools = [
                [
                    Hypothesis(h.ids, h.scores._replace(consensus=value))
                    for h, value in zip(pool, values, strict=True)
                ]
                for pool, values in zip(pools, mbr.consensus(texts), strict=True)
            ]
        critic, asked = Critic(self.vocabulary, self.direction), requests[0]
        return [
            self._best(pool, functools.partial(critic, part, expected=expected, limit=limit))
            for pool, part, expected, limit in zip(pools, parts, asked.expected, asked.limits, strict=True)
        ]

    def _best(self, pool: list[Hypothesis], flags_of: Callable[[Part], tuple[str, ...]]) -> list[_Draft]:
        """The n best that are not blank, with the least suspect first. Only sampling returns one twice."""
        settings, seen = self.searcher.settings, set[tuple[int, ...]]()
        drafts: list[_Draft] = []
        wanted = settings.n_best
        for ids, scores in sorted(pool, key=lambda hypothesis: -final_score(hypothesis.scores, settings)):
            if (tuple(ids) not in seen or settings.search == "sample") and (
                text := self.vocabulary.tokenizer.decode(ids)
            ):
                seen.add(tuple(ids))
                drafts.append(_Draft(text, scores, flags_of(Part(text, ids))))
                wanted -= not (self._repairs and drafts[-1].flags)
            if not wanted:
                break
        return sorted(drafts, key=lambda draft: self._repairs * severity(draft.flags))[: settings.n_best]

    def _joined(self, line: str, parts: list[list[_Draft]], asked: Request, flags: list[str]) -> Translation:
        """The nth candidate is made of every part's nth."""
        if not parts or not all(parts):
            return Translation([Candidate(normalize(line), 0.0, 0.0, 0)], ["copied"] * bool(parts))
        candidates = [self._candidate(rank, verbatim.addresses(line)) for rank in zip(*parts, strict=False)]
        return Translation(
            candidates,
            flags=list(dict.fromkeys([*flags, *candidates[0].flags])),
            source_length=int(asked.sources.lengths.sum()) + len(parts),
            control=None if asked.controls is None else int(asked.controls.sum()),
        )

    def _candidate(self, parts: Sequence[_Draft], addresses: list[str]) -> Candidate:
        settings, text = self.searcher.settings, self.style.apply(" ".join(part.text for part in parts))
        scores = Scores(*map(sum, zip(*(part.scores for part in parts), strict=True)))
        scores = scores._replace(consensus=scores.consensus / len(parts))
        return Candidate(
            text=verbatim.restore_addresses(text, addresses),
            score=final_score(scores, settings),
            log_prob=scores.direct,
            length=scores.target_length,
            channel_log_prob=scores.channel if "channel" in settings.roles else None,
            lm_log_prob=scores.lm if "lm" in settings.roles else None,
            consensus=scores.consensus if settings.search == "mbr" else None,
            flags=tuple(dict.fromkeys(flag for part in parts for flag in part.flags)),
        )
