"""A joint SentencePiece vocabulary that loses nothing: `decode(encode(x)) == normalize(x)`."""

import functools
import hashlib
import io
import itertools
from collections.abc import Hashable, Sequence
from typing import NoReturn, Self

import numpy as np
import regex
import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from data_pipeline import tags
from data_pipeline.errors import UserError
from data_pipeline.normalize import normalize
from data_pipeline.privacy import RowCounter
from data_pipeline.ragged import Ragged

WORD_START = "▁"
# SentencePiece would read a literal ▁ as a space. It travels as a control character, which `normalize`
# never leaves in text.
_ESCAPE = "\x01"
_FEW_LINES = 64
_MAX_TRAINING_LINE_CHARACTERS = 4000
_FIRST_LEARNED_ID = tags.RESERVED + 256  # after the tags and the bytes
_SPARE_MERGE_FRACTION = 0.05  # of `vocab_size`, learned in addition to replace the merges that are pruned


class Tokenizer:
    """Byte-pair encoding with byte fallback, behind the reserved ids of `tags`."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def train(cls, lines: Sequence[str], vocab_size: int, row_ids: Sequence[Hashable] | None = None) -> Self:
        """Learns a vocabulary in which every multi-character token occurs in `MIN_ROW_COUNT` rows or more.

        Args:
            lines: Normalised text.
            vocab_size: The maximum number of ids, reserved ones included.
            row_ids: The corpus row of each line. By default each distinct line is a row.
        """
        lines = [_escape(line[:_MAX_TRAINING_LINE_CHARACTERS]) for line in lines]
        model = _train_bpe(lines, vocab_size)
        frequent_tokens = _find_frequent_tokens(model, lines, lines if row_ids is None else row_ids)
        return cls(_prune_merges(model, frequent_tokens, vocab_size))

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    @property
    def fingerprint(self) -> str:
        """Tells this tokenizer from any other, even one of the same size."""
        return hashlib.sha256(self.model).hexdigest()

    @functools.cached_property
    def pieces(self) -> list[str]:
        """The name of each id."""
        return self._processor.id_to_piece(list(range(len(self))))

    @functools.cached_property
    def writable(self) -> np.ndarray:
        """For each id, whether a translation may hold it: not a tag, nor the byte of a control character."""
        writable = np.arange(len(self)) >= tags.RESERVED
        writable[tags.EOS] = True
        controls = {*range(0x20), 0x7F} - {ord(_ESCAPE)}
        writable[self._processor.piece_to_id([f"<0x{byte:02X}>" for byte in controls])] = False
        return writable

    def encode(self, lines: Sequence[str]) -> Ragged:
        """Normalises lines and splits them into ids."""
        threads = -1 if len(lines) > _FEW_LINES else 1  # starting them all takes longer than a few lines do
        texts = [_escape(normalize(line)) for line in lines]
        return Ragged.from_lists(self._processor.encode(texts, num_threads=threads))

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the normalised text of one sequence. Tags write nothing."""
        return normalize(self._processor.decode(list(ids)).replace(_ESCAPE, WORD_START))


def _escape(text: str) -> str:
    return text.replace(WORD_START, _ESCAPE)


def _train_bpe(lines: Sequence[str], vocab_size: int) -> bytes:
    """Returns a serialised SentencePiece model of up to `vocab_size` ids plus the spare merges."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            # From _FIRST_LEARNED_ID up, the error message names the minimum size.
            vocab_size=max(int(vocab_size * (1 + _SPARE_MERGE_FRACTION)), _FIRST_LEARNED_ID),
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            byte_fallback=True,
            character_coverage=0.9999,
            max_sentence_length=4 * _MAX_TRAINING_LINE_CHARACTERS,
            control_symbols=list(tags.NAMES),
            pad_id=tags.PAD,
            eos_id=tags.EOS,
            unk_id=tags.UNK,
            bos_id=-1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if not (sizes := regex.search(r"required_chars\. \d+ vs (\d+)", str(error))):
            raise
        _reject_vocab_size(vocab_size, int(sizes[1]))
    return model.getvalue()


def _find_frequent_tokens(model: bytes, lines: Sequence[str], row_ids: Sequence[Hashable]) -> set[str]:
    """Returns the tokens of `model` that occur, alone or inside a longer one, in `MIN_ROW_COUNT` rows.

    The result includes each such token's substrings, and so every intermediate merge that leads to it.
    No token spans a space, so each distinct word is encoded only once.
    """
    word_counter = RowCounter[str]()
    for line, row_id in zip(lines, row_ids, strict=True):
        word_counter.add(line.split(" "), [row_id])

    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    token_counter = RowCounter[int]()
    for word, word_row_ids in word_counter.get_row_ids().items():
        token_counter.add(processor.encode(word), word_row_ids)

    substring_counter = RowCounter[str]()
    for token_id, token_row_ids in token_counter.get_row_ids().items():
        if token_id >= _FIRST_LEARNED_ID:
            token = processor.id_to_piece(token_id)
            spans = itertools.combinations(range(len(token) + 1), 2)
            substring_counter.add((token[start:end] for start, end in spans), token_row_ids)
    return substring_counter.frequent_keys


def _prune_merges(model: bytes, frequent_tokens: set[str], vocab_size: int) -> bytes:
    """Returns `model` with its single characters, and the earliest frequent merges that fit `vocab_size`."""
    proto = ModelProto.FromString(model)
    learned_tokens = [entry.piece for entry in proto.pieces[_FIRST_LEARNED_ID:]]
    characters = [token for token in learned_tokens if len(token) == 1]
    merges = [token for token in learned_tokens if len(token) > 1 and token in frequent_tokens]
    min_vocab_size = _FIRST_LEARNED_ID + len(characters)
    if vocab_size < min_vocab_size:
        _reject_vocab_size(vocab_size, min_vocab_size)
    del proto.pieces[_FIRST_LEARNED_ID:]
    for rank, token in enumerate(merges[: vocab_size - min_vocab_size] + characters):
        proto.pieces.add(piece=token, score=-float(rank))
    proto.trainer_spec.vocab_size = len(proto.pieces)
    return proto.SerializeToString()


def _reject_vocab_size(vocab_size: int, min_vocab_size: int) -> NoReturn:
    raise UserError(
        f"data.vocab_size={vocab_size} is too small. The minimum for this text is {min_vocab_size}."
    ) from None
