"""What the parts of the benchmark share: corpora, models and peers, each made when it is first needed."""

import dataclasses
import functools
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jaxmt
from benchmarks.fairseq_bridge import FAIRSEQ_SHAPE, Fairseq, export_corpus
from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.readers.corpus_reader import CorpusReader
from data_pipeline.vocabulary import Vocabulary
from jaxmt.bundle import Bundle

_AS_FAIRSEQ = FAIRSEQ_SHAPE | {"data.keep_leaks": True}
_UNVALIDATED = {"training.validations": 1, "training.valid_lines": 100}


class Corpus(NamedTuple):
    """A folder of `{train,valid,test}.LANG` files, and the direction to translate."""

    folder: Path
    direction: Direction

    def split(self, name: str) -> ParallelText:
        """Reads train, valid or test."""
        return ParallelText.merge(
            CorpusReader([self.folder], [self.direction]).get_split(self.direction, name)
        )


@dataclasses.dataclass
class Bench:
    """One run of the benchmark.

    Attributes:
        folder: For peers, models and results.
        corpus: What most parts use.
        short: A corpus of short sentences.
        long: One of long sentences.
        rounds: How often each contender is timed.
    """

    folder: Path
    corpus: Corpus
    short: Corpus
    long: Corpus
    rounds: int

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def model(self, name: str, corpus: Corpus, epochs: float, shape: Mapping[str, Any], **more: Any) -> Path:
        """A bundle of the default config, changed by `shape`."""
        if not (bundle := self.folder / name / "model").exists():
            settings = {"workdir": bundle.parent, "epochs": epochs, "overrides": {**_UNVALIDATED, **shape}}
            jaxmt.train(corpus.folder, str(corpus.direction), **settings, **more)
        return bundle

    @property
    def direct(self) -> Path:
        """A model of the default size that fairseq can hold."""
        return self.model("direct", self.corpus, 3, _AS_FAIRSEQ)

    @property
    def all_roles(self) -> Path:
        """`direct` with a channel model and a language model, also of the default size."""
        reverse = self.corpus._replace(direction=self.corpus.direction.reversed)
        with_channel = self.model("channel", reverse, 2, _AS_FAIRSEQ, extend=self.direct)
        return self.model("lm", self.corpus, 1, _AS_FAIRSEQ, extend=with_channel, role="lm")

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        """That of `direct`."""
        return Bundle.load(self.direct).vocabulary

    @functools.cached_property
    def fairseq(self) -> Fairseq:
        """The peer for training, the whole command and the noisy channel."""
        return Fairseq(self.folder / "peers" / "fairseq")

    @functools.cached_property
    def fairseq_data(self) -> Path:
        """The corpus in the pieces of `vocabulary`, as fairseq reads it."""
        splits = {name: self.vocabulary.encode(self.corpus.split(name)) for name in ("train", "valid")}
        return export_corpus(self.folder / "fairseq-data", splits, len(self.vocabulary.tokenizer))

    def as_text(self, outputs: list[list[int]]) -> list[str]:
        """A peer's ids in the form that jaxmt would write them."""
        style = self.vocabulary.languages[self.corpus.direction.target].style
        return [style.apply(self.vocabulary.tokenizer.decode(ids)) for ids in outputs]


def jaxmt_command(*arguments: object, overrides: Mapping[str, Any] | None = None, **options: Any) -> float:
    """Runs `jaxmt` in a process of its own, and returns the seconds from its start to its end."""
    flags = [f"--config.{name}={value}" for name, value in (overrides or {}).items()]
    began = time.perf_counter()
    command = [sys.executable, "-m", "jaxmt", *map(str, arguments), *flags]
    if (done := subprocess.run(command, capture_output=True, text=True, **options)).returncode:
        raise RuntimeError(f"jaxmt failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - began
