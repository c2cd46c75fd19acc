"""Writers of corpus files, and readers that return plain pairs."""

import csv
import io
import shlex

import openpyxl
import pytest

from data_pipeline.corpus import parse_directions
from data_pipeline.errors import UserError
from data_pipeline.readers.corpus_reader import CorpusReader


def write_delimited(path, rows, delimiter=None, encoding="utf-8-sig", **options):
    text = io.StringIO()
    delimiter = delimiter or ("\t" if path.suffix == ".tsv" else ",")
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.getvalue().encode(encoding))
    return path


def write_workbook(path, sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.rows for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(path)
    return path


def write_aligned(stem, pairs, codes=("en", "kha")):
    stem.parent.mkdir(parents=True, exist_ok=True)
    for code, lines in zip(codes, zip(*pairs, strict=True), strict=True):
        stem.with_name(f"{stem.name}.{code}").write_text("".join(f"{line}\n" for line in lines))


def list_pairs(*texts):
    return [pair for text in texts for pair in zip(text.sources, text.targets, strict=True)]


def open_corpus(sources, pairs="en-kha", **options):
    return CorpusReader(
        sources if isinstance(sources, list) else [sources], parse_directions(pairs), **options
    )


def read_pairs(sources, pairs="en-kha", split="train", **options):
    return list_pairs(*open_corpus(sources, pairs, **options).get_split(parse_directions(pairs)[0], split))


def get_refusal(sources, pairs="en-kha", **options):
    with pytest.raises(UserError) as error:
        open_corpus(sources, pairs, **options)
    return str(error.value)


def get_advised_value(message, flag):
    """Returns the value of the last `flag` in `message`, as a shell would pass it."""
    return shlex.split(message.rpartition(f"{flag} ")[2])[0].removesuffix(".")


def save_advised_plan(message, directory):
    path = directory / "plan.toml"
    path.write_text(message[message.index("[[source]]") :])
    return path
