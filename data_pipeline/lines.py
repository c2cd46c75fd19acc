"""Reading text with one record a line. LF or CRLF ends a line, and CR does in a file with no LF."""

import codecs
import gzip
import io
import itertools
import os
import re
import shlex
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from data_pipeline import limits, urls
from data_pipeline.errors import UserError, restore_urls
from data_pipeline.spool import stored
from data_pipeline.urls import PathLike as PathLike

_CHUNK_BYTES = 1 << 20
_SIGNATURES = {
    b"PK\x03\x04": "a ZIP archive, such as a docx or xlsx file",
    b"\xd0\xcf\x11\xe0": "a doc or xls file",
    b"%PDF-": "a PDF file",
    b"{\\rtf1": "an RTF file",
    b"\x1f\x8b": "a gzip file",
    b"PAR1\x15": "a Parquet file",
    b"<?xml ": "an XML file",
}

# As `--encoding` takes it, `[FILE=]NAME,...`, or as a mapping in which "" stands for any other file.
type Encodings = str | Mapping[str, str]


class Encoding(NamedTuple):
    """A file's encoding, and whether the user gave it for that file in particular."""

    name: str
    is_specific: bool


def parse_encodings(encodings: Encodings) -> dict[str, str]:
    """Returns the encodings by file, with "" for any other file."""
    if not isinstance(encodings, str):
        return dict(encodings)
    items = re.findall(r"(?:^|,)(?:(?![\w-]+,)(.*?)=)?([\w-]+)(?=,|$)", encodings)
    return dict(items) or {"": encodings}


def get_encoding(encodings: Encodings, path: PathLike) -> Encoding:
    """Returns the encoding for `path`. It is UTF-8 unless `encodings` has another."""
    parsed = parse_encodings(encodings)
    for file, name in reversed(parsed.items()):
        if file and matches_file(file, path):
            return Encoding(name, is_specific=True)
    return Encoding(parsed.get("", "utf-8"), is_specific=False)


def matches_file(name: str, path: PathLike) -> bool:
    """Returns whether an option's `name` is `path`, or its last components."""
    location = restore_urls(str(path))
    return (
        f"/{location}".endswith(f"/{restore_urls(name)}") or Path(name).resolve() == Path(location).resolve()
    )


def stream_lines(stream: io.BufferedIOBase, name: str, encoding: Encodings = "utf-8") -> Iterator[list[str]]:
    """Yields whole lines in chunks as they arrive, so that memory is flat and a pipe is answered at once."""
    own_encoding = get_encoding(encoding, name)
    line_count = 0
    pending = ""
    terminator = "\n"
    try:
        for text in _decode(stream, name, own_encoding):
            pending += text
            is_first_line_complete = not text or len(pending) > limits.LINE_CHARACTERS
            if line_count == 0 and is_first_line_complete and "\n" not in pending:
                terminator = "\r"
            *lines, pending = pending.split(terminator)
            check_lengths([*lines, pending], name, line_count + 1)
            line_count += len(lines)
            if lines:
                yield [_trim(line) for line in lines] if terminator == "\n" else list(map(_join_feeds, lines))
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line = line_count + before.decode(own_encoding.name, "replace").count("\n") + 1
        example = "utf-8" if own_encoding.name != "utf-8" else "cp1252"
        if isinstance(error, UnicodeDecodeError) and b"\0" in error.object:
            example = "utf-16" if error.object.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-16-le"
        raise UserError(
            f"{name}, line {line}: the bytes are not {own_encoding.name}. Save the file as UTF-8, or name "
            f"its encoding, as in --encoding {_format_option(name, example)}."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{name} is not a whole gzip file: {error}") from None
    if last := _trim(pending.replace("\n", "")):
        yield [last]


def check_lengths(lines: Sequence[str], name: str, first: int = 1) -> None:
    """Refuses a line that is over the limit. `first` is the number of the first."""
    if max(map(len, lines), default=0) > limits.LINE_CHARACTERS:
        number = next(n for n, line in enumerate(lines, first) if len(line) > limits.LINE_CHARACTERS)
        raise UserError(
            f"{name}, line {number}: it is over the limit of {limits.LINE_CHARACTERS:,} characters."
        )


def _decode(stream: io.BufferedIOBase, name: str, encoding: Encoding) -> Iterator[str]:
    """Yields text that is not empty, and then an empty string."""
    try:
        codec_name = codecs.lookup(encoding.name).name
        b"a".decode(codec_name, "ignore")  # raises for a codec such as `hex`
    except LookupError:
        raise UserError(f"There is no encoding named {encoding.name!r}.") from None
    decoder = codecs.getincrementaldecoder(codec_name)()
    may_be_utf8 = not encoding.is_specific and not codec_name.startswith("utf-8")
    for index, chunk in enumerate(iter(lambda: stream.read1(_CHUNK_BYTES), b"")):
        if index == 0:
            _check_signature(chunk.removeprefix(codecs.BOM_UTF8), name, codec_name)
        if may_be_utf8 and not chunk.isascii():
            may_be_utf8 = False
            _check_not_utf8(chunk, name, encoding.name)
        if text := decoder.decode(chunk):
            yield text
    if text := decoder.decode(b"", final=True):
        yield text
    yield ""


def _check_signature(chunk: bytes, name: str, codec_name: str) -> None:
    for signature, description in _SIGNATURES.items():
        if chunk.startswith(signature):
            raise UserError(
                f"{name} is {description}, and not plain text. Name the file, with the suffix of its format."
            )
    if codec_name == "utf-8" and re.match(rb"(?:[^\0]\0){4}", chunk):
        raise UnicodeDecodeError(codec_name, chunk, 0, 1, "UTF-16 with no byte order mark")


def _check_not_utf8(chunk: bytes, name: str, encoding_name: str) -> None:
    """Refuses UTF-8 under an encoding for all files, which would garble it without an error."""
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(chunk)
    except UnicodeError:
        return
    if not text.isascii():
        raise UserError(
            f"{name} is valid UTF-8, which --encoding {encoding_name} would garble. "
            f"Give this file its own encoding: add --encoding {_format_option(name, 'utf-8')}."
        )


def _format_option(name: str, encoding_name: str) -> str:
    return shlex.quote(f"{restore_urls(name)}={encoding_name}")


def _join_feeds(line: str) -> str:
    return _trim(line.replace("\n", " "))


def _trim(line: str) -> str:
    # Files joined with `cat` carry byte order marks on inner lines too.
    return line.removeprefix("\ufeff").removesuffix("\r")


def open_bytes(path: PathLike) -> io.BufferedIOBase:
    """Opens a file or a URL for `stream_lines`, through gzip if its name ends in `.gz`."""
    with urls.stage_input(path) as local_path:  # an open file stays readable after its deletion
        file = Path(local_path)
        try:
            return gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb")
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: PathLike, encoding: Encodings = "utf-8") -> Sequence[str]:
    """Reads all lines of a plain or gzipped file: into a list, or to disk if they are many."""
    with open_bytes(path) as stream:
        file_size = os.fstat(stream.fileno()).st_size
        return stored(_within_limits(stream_lines(stream, str(path), encoding), path, file_size))


def _within_limits(chunks: Iterable[list[str]], path: PathLike, file_size: int) -> Iterator[str]:
    """The lines of a file that is to be read whole, which is refused as soon as it proves too large."""
    characters = 0
    count = 0
    for chunk in itertools.chain([[]], chunks):
        characters, count = characters + sum(map(len, chunk)), count + len(chunk)
        if max(file_size, characters) > limits.FILE_BYTES or count > limits.FILE_LINES:
            raise UserError(
                f"{path} is over the limit of {limits.FILE_BYTES >> 30} GB or {limits.FILE_LINES:,} lines "
                "for one file. Divide it into several."
            )
        yield from chunk


def read_aligned(
    first: PathLike, second: PathLike, encoding: Encodings = "utf-8"
) -> tuple[Sequence[str], Sequence[str]]:
    """Reads two files whose lines correspond, refusing them if their counts differ."""
    left, right = read_lines(first, encoding), read_lines(second, encoding)
    if len(left) != len(right):
        raise UserError(
            f"{first} has {len(left):,} lines but {second} has {len(right):,}. They must match line by line."
        )
    return left, right
