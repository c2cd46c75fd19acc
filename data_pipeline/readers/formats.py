"""Choosing a file's reader by its suffix."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from data_pipeline.lines import Encodings
from data_pipeline.readers import delimited, localization, records, tfds, workbooks
from data_pipeline.readers.sheet import NotACorpusError, Sheet

_TSV = (".tsv", ".tab")
_JSON = (".jsonl", ".ndjson", ".json")
_WORKBOOKS = (".xlsx", ".xlsm")
_XML = (".tmx", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".xml")
_TABLES = (*_TSV, ".csv", *_JSON, *_WORKBOOKS, *_XML, ".po", ".parquet")
_REMEDIES = {
    suffix: remedy
    for suffixes, remedy in [
        (".xls .xlsb .ods .numbers", "Save it as xlsx or CSV"),
        (".zip .tar .tgz .rar .7z .bz2 .xz .zst", "Unpack it, and name its contents"),
        (".arrow .feather .pkl .pickle .npy .sqlite .db", "Export it as Parquet or CSV"),
        (".docx .doc .odt .rtf .pdf .pptx .epub .html .htm", "Save its sentences as plain text, one a line"),
        (".sgm .sgml .srt .vtt .tbx .mo", "Convert it to plain text or a table"),
    ]
    for suffix in suffixes.split()
}


def get_suffix(name: str) -> str:
    """Returns the suffix of a file's name in lower case, ignoring `.gz`."""
    return Path(name.lower().removesuffix(".gz")).suffix


def get_stem(name: str) -> str:
    """Returns a file's name without the suffixes that give its format."""
    stem = name[:-3] if name.lower().endswith(".gz") else name
    while get_suffix(stem) in (*_TABLES, ".txt"):
        stem = stem.rpartition(".")[0]
    return stem


def is_table(location: str) -> bool:
    """Returns whether `location` is read by `open_sheets` only, and never as plain lines."""
    return is_virtual(location) or get_suffix(location) in _TABLES


def is_virtual(location: str) -> bool:
    """Returns whether `location` names something other than a file."""
    return location.startswith((tfds.PREFIX, records.PYTHON_PREFIX))


def is_unsupported(name: str) -> bool:
    """Returns whether a file's suffix is that of a format which is not read."""
    return get_suffix(name) in _REMEDIES


def check_format(path: Path) -> None:
    """Raises `NotACorpusError` if the suffix of `path` is that of a format which is not read."""
    suffix = get_suffix(path.name)
    if suffix in _REMEDIES:
        raise NotACorpusError(f"{path} is a {suffix} file, which jaxmt does not read. {_REMEDIES[suffix]}.")


def needs_encoding(location: str) -> bool:
    """Returns whether `location` is text that does not declare its encoding."""
    return not is_virtual(location) and get_suffix(location) not in (*_WORKBOOKS, *_XML, ".parquet")


@contextlib.contextmanager
def open_sheets(
    location: str, encoding: Encodings, delimiter: str = "", has_pairs: bool = False
) -> Iterator[list[Sheet]]:
    """Yields the sheets of a local file, a dataset or a Python object. An unknown suffix is delimited text.

    Args:
        location: A path, `tfds:NAME` or a `PythonSource`.
        encoding: As `--encoding` takes it. XML, workbooks and Parquet declare their own.
        delimiter: Of delimited text, or empty to find it.
        has_pairs: Whether at least two columns are expected.
    """
    if not is_virtual(location) and get_suffix(location) in _WORKBOOKS:
        with workbooks.open_workbook(Path(location)) as sheets:
            yield sheets
    elif location.startswith(tfds.PREFIX):
        yield list(tfds.read_dataset(location))
    else:
        yield [_read_sheet(location, encoding, delimiter, has_pairs)]


def _read_sheet(location: str, encoding: Encodings, delimiter: str, has_pairs: bool) -> Sheet:
    path = Path(location)
    suffix = get_suffix(location)
    if isinstance(location, records.PythonSource):
        return records.read_python_table(location)
    if location.startswith(records.PYTHON_PREFIX):
        raise NotACorpusError(f"{location} was an object in a Python program. Pass it again.")
    if suffix in _JSON:
        return records.read_json(path, encoding)
    if suffix == ".parquet":
        return records.read_parquet(path)
    if suffix in _XML:
        return localization.read_xml(path)
    if suffix == ".po":
        return localization.read_po(path, encoding)
    check_format(path)
    return delimited.read_delimited(path, encoding, delimiter, has_pairs and suffix == ".csv", suffix in _TSV)
