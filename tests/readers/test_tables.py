import csv
import datetime
import gzip
import json
import re
import zipfile

import openpyxl
import pytest

from data_pipeline import limits
from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.readers.monolingual import read_text
from tests.readers.corpus_files import (
    get_advised_value,
    get_refusal,
    list_pairs,
    open_corpus,
    read_pairs,
    write_delimited,
    write_workbook,
)

PAIRS = [
    ('"Come here," he said.', 'U ong, "Ale shane."'),
    ("None", "NA"),
    ("null", "007"),
    ("One; two, three", "Wei; ar, lai"),
    ("=1+1 <script>", "Ïa phi"),
    ("Thank you", "Khublei"),
]
HEADER = ("English ", "Khasi")
LAYOUTS = {
    "clean": [HEADER, *PAIRS],
    "title": [("English-Khasi Training Data", ""), ("", ""), HEADER, *PAIRS],
    "empty rows": [HEADER, ("", ""), *PAIRS[:2], ("", ""), *PAIRS[2:], ("", "")],
    "id": [("Sl. No.", *HEADER), *((str(n), *pair) for n, pair in enumerate(PAIRS))],
    "other order": [row[::-1] for row in [HEADER, *PAIRS]],
    "capitals": [("ENGLISH", "KHASI"), *PAIRS],
    "regions": [("en-GB", "kha_IN"), *PAIRS],
    "codes": [("text_eng_Latn", "KHA"), *PAIRS],
    "header twice": [HEADER, *PAIRS[:3], HEADER, *PAIRS[3:]],
    "line break": [HEADER, *PAIRS[:-1], ("Thank\nyou", "Khublei")],
    "one unknown name": [("id", "English", "Ka Ktien"), *((str(n), *pair) for n, pair in enumerate(PAIRS))],
}


FORMATS = {
    "csv": lambda directory, rows: write_delimited(directory / "a.csv", rows, ","),
    "semicolons": lambda directory, rows: write_delimited(directory / "a.CSV", rows, ";"),
    "tsv": lambda directory, rows: write_delimited(directory / "a.tsv", rows, "\t"),
    "all quoted": lambda directory, rows: write_delimited(
        directory / "a.txt", rows, "\t", quoting=csv.QUOTE_ALL
    ),
    "xlsx": lambda directory, rows: write_workbook(
        directory / "a.xlsx", {"Sheet1": rows, "Notes": [["by the team"]]}
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", FORMATS)
def test_a_table_as_people_save_it_gives_the_clean_pairs(tmp_path, form, layout):
    assert read_pairs(FORMATS[form](tmp_path, LAYOUTS[layout])) == PAIRS


@pytest.mark.parametrize(
    "rows",
    [
        PAIRS,
        [('"Come here', "Ale"), ('he said"', "u ong")],
        [('"Yes"', '"Hooid"'), ("No", "Em")],
        [("Yes, go", '"Hooid, leit"'), ("No", '"Em')],
    ],
)
def test_the_quotes_of_a_plain_tsv_file_are_its_sentences_own(tmp_path, rows):
    text = "".join(f"{source}\t{target}\r\n" for source, target in [HEADER, *rows])
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(text.encode()))
    assert read_pairs(tmp_path / "a.tsv.gz") == rows


def test_excels_own_text_formats(tmp_path):
    (tmp_path / "a.tsv").write_text('English\tKhasi\n"Yes, go"\tHooid\n')
    assert read_pairs(tmp_path / "a.tsv") == [("Yes, go", "Hooid")]
    assert (
        read_pairs(write_delimited(tmp_path / "mac.csv", [HEADER, *PAIRS], ",", lineterminator="\r")) == PAIRS
    )
    assert read_pairs(write_delimited(tmp_path / "sep.csv", [("sep=", ""), HEADER, *PAIRS], ";")) == PAIRS
    unicode_text = write_delimited(tmp_path / "a.txt", [HEADER, *PAIRS], "\t", "utf-16")
    assert read_pairs(unicode_text, encoding="utf-16") == PAIRS
    with pytest.raises(UserError, match="--encoding"):
        read_pairs(unicode_text)


def test_a_tsv_file_with_another_delimiter_is_read_by_its_header(tmp_path):
    assert read_pairs(write_delimited(tmp_path / "a.tsv", [HEADER, *PAIRS], ";")) == PAIRS


def test_every_cell_is_text(tmp_path):
    rows = [HEADER, (7, 2.5), (True, datetime.date(2026, 5, 7)), ("a_x000D_\nb", "#NAME?")]
    assert read_pairs(write_workbook(tmp_path / "a.xlsx", {"S": rows})) == [
        ("7", "2.5"),
        ("TRUE", "2026-05-07"),
        ("a b", ""),
    ]
    (tmp_path / "a.jsonl").write_text('{"en": 7.50, "kha": "a\\nb"}\n\n{"kha": "null", "en": null}\n')
    assert read_pairs(tmp_path / "a.jsonl") == [("7.50", "a b"), ("", "null")]


def test_json_lines_may_nest_the_pair(tmp_path):
    records = [{"id": n, "translation": {"kha": kha, "en": en}} for n, (en, kha) in enumerate(PAIRS)]
    (tmp_path / "a.jsonl").write_text("\r\n".join(map(json.dumps, records)), "utf-8-sig")
    assert read_pairs(tmp_path / "a.jsonl") == PAIRS


@pytest.mark.parametrize(
    ("header", "name", "pair", "columns"),
    [
        ([("source", "target")], "a.csv", "en-kha", "en=Source,kha=target"),
        ([("source", "target")], "a.csv", "en-kha", "en=1,kha=2"),
        ([], "a.csv", "en-kha", "en=1,kha=2"),
        ([], "a.csv", "en-kha", "en=A,kha=B"),
        ([("Sentence A", "Sentence B")], "a.csv", "en-kha", "en=1,kha=2"),
        ([("col1", "col2")], "a.csv", "en-kha", "en=1,kha=2"),
        ([("0", "1")], "a.csv", "en-kha", "en=1,kha=2"),
        ([("Anglais", "Français")], "a.csv", "en-fr", "en=1,fr=2"),
        ([("English", "Karbi")], "a.csv", "en-mjw", "en=1,mjw=2"),
        ([("B", "A")], "a.csv", "en-kha", "en=B,kha=A"),
        ([], "en_kha.csv", "en-kha", ""),
        ([("English", "Manipuri")], "a.csv", "en-mn", "mn=Manipuri"),
        ([("English", "Mizo")], "a.csv", "en-mz", ""),
        ([("English", "Mizo")], "a.csv", "en-lus", ""),
        ([("English", "Assamese")], "a.csv", "eng-asm", ""),
        ([("mni_Beng", "mni_Mtei")], "a.csv", "mni_Beng-mni_Mtei", ""),
        ([("pt-PT", "pt-BR")], "a.csv", "pt-PT:pt-BR", ""),
    ],
)
def test_any_code_finds_its_column(tmp_path, header, name, pair, columns):
    assert (
        read_pairs(write_delimited(tmp_path / name, [*header, *PAIRS], ","), pair, columns=columns) == PAIRS
    )


@pytest.mark.parametrize(
    ("text", "pair", "message"),
    [
        ("source,target\na,b", "en-kha", "1 'source', 2 'target'.*--columns .*en=1,.*kha=2"),
        ("Thanks,Khublei\nYes,Hooid", "en-kha", "--columns"),
        ("English,Manipuri\na,b", "en-mn", "--columns .*en=1,.*mn=2"),  # mn is Mongolian
        ("English,Khasi,Khasi\na,b,c", "en-kha", r"columns 2 \(Khasi\) and 3 \(Khasi\).*--columns .*kha=2"),
        ("English,Khasi\na,b\nYes, go,Hooid\nc,d", "en-kha", "line 3: 3 cells, in a table of 2"),
        ('English,Khasi\na,b\n"Come,Ale\nc,d', "en-kha", "line 3: a cell that opens with a quote"),
        ("English,Khasi\n", "en-kha", "no pairs"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, pair, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_pairs(tmp_path / "a.csv", pair)


def test_sheets_and_a_column_can_name_the_splits(tmp_path):
    book = write_workbook(tmp_path / "a.xlsx", {"Train": [HEADER, *PAIRS[:4]], "Dev": [HEADER, *PAIRS[4:]]})
    rows = [(*pair, "train" if n < 4 else "validation") for n, pair in enumerate(PAIRS)]
    for path in book, write_delimited(tmp_path / "a.csv", [(*HEADER, "Split"), *rows], ","):
        assert (read_pairs(path), read_pairs(path, split="valid")) == (PAIRS[:4], PAIRS[4:])


def test_one_language_is_read_row_for_row(tmp_path):
    rows = [("id", "English"), (1, "Yes"), (), (3, None), (4, "No")]
    assert read_text(write_workbook(tmp_path / "a.xlsx", {"S": rows}), "en") == ["Yes", "", "", "No"]


@pytest.mark.parametrize("header", ["", "English\n", "text\n"])
@pytest.mark.parametrize(
    "cells",
    [
        ["He came; he saw."],
        ["He came; he saw.", "She left; it rained."],
        ["Yes, go", "It costs 12,000 rupees, sir", "No"],
        ['"Come," he said.', "A | B"],
    ],
)
def test_punctuation_does_not_cut_a_single_column(tmp_path, header, cells):
    (tmp_path / "typed.csv").write_text(header + "\n".join(cells))
    saved = write_delimited(tmp_path / "saved.csv", [[cell] for cell in [*header.split(), *cells]])
    assert read_text(tmp_path / "typed.csv", "en") == cells
    assert read_text(saved, "en") == cells


def test_with_no_language_a_table_must_have_one_text_column(tmp_path):
    one_column = write_delimited(tmp_path / "a.csv", [("id", "Khasi"), (1, "Hooid"), (2, "Em")])
    two_columns = write_delimited(tmp_path / "b.csv", [HEADER, *PAIRS])
    assert read_text(one_column) == ["Hooid", "Em"]
    assert read_text(write_delimited(tmp_path / "c.csv", [("id", "fr"), (1, "Oui")])) == ["Oui"]
    assert read_text(write_delimited(tmp_path / "d.csv", [("fr",), ("Oui",)])) == ["Oui"]
    assert read_text(two_columns, columns="kha=2") == [target for _, target in PAIRS]
    with pytest.raises(UserError, match=r"1 'English', 2 'Khasi'.*--columns"):
        read_text(two_columns)


@pytest.mark.parametrize(
    "columns", ["en=1,kha=9", "en=1,kha=J", "kha=Khasi revised", "en=2,kha=1", "a.csv:kha=9"]
)
def test_a_column_that_does_not_fit_is_refused(tmp_path, columns):
    path = write_delimited(tmp_path / "a.csv", [HEADER, *PAIRS])
    assert "column" in get_refusal(path, columns=columns)


def test_a_first_row_that_may_be_a_header_is_asked_about(tmp_path):
    pairs = [(f"This is line {n}.", f"Kane ka lain {n}.") for n in range(6)]
    path = write_delimited(tmp_path / "a.csv", [("Quelle", "Ziel"), *pairs])
    advice = get_advised_value(get_refusal(path, columns="en=1,kha=2"), "--columns")
    assert read_pairs(path, columns=f"en=1,kha=2,{advice}") == pairs


def test_words_of_a_dictionary_are_not_its_header(tmp_path):
    words = [("dog", "chien"), ("cat", "chat"), ("source", "text"), ("water", "eau")]
    assert read_pairs(write_delimited(tmp_path / "en_fr.tsv", words), "en-fr") == words


def test_columns_of_language_codes_are_not_advised_as_text(tmp_path):
    path = write_delimited(
        tmp_path / "a.csv", [("lang1", "lang2", "text1", "text2"), *(("en", "kha", *p) for p in PAIRS)]
    )
    assert read_pairs(path, columns=get_advised_value(get_refusal(path), "--columns")) == PAIRS


def test_rows_are_accounted_for(tmp_path):
    rows = [
        ("Title", ""),
        (*HEADER, "Notes"),
        PAIRS[0],
        (),
        (*HEADER, "Notes"),
        ("", "", "check"),
        PAIRS[1],
        (),
    ]
    (source,) = open_corpus(write_workbook(tmp_path / "a.xlsx", {"S": rows})).plan.sources
    assert source.row_count == 6
    assert list(source.texts[0][1].line_numbers) == [3, 7]
    assert {each.reason: each.lines for each in source.omissions[Direction("en", "kha")]} == {
        "above the header": [1],
        "empty": [4],
        "that repeat the header": [5],
        "with no text in en or kha": [6],
    }


def test_merged_cells_and_formulas_with_no_result_are_reported(tmp_path):
    book = openpyxl.Workbook()
    for row in [HEADER, ("Go", "Leit"), (None, "To leit"), ("Yes", "=A2"), ("=A2", "=B2"), ("No", "Em")]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    description = open_corpus(tmp_path / "a.xlsx").plan.describe()
    assert read_pairs(tmp_path / "a.xlsx") == [("No", "Em")]
    assert "2 with a merged cell (lines 2, 3)" in description
    assert re.search(r"2 with a formula that has no stored result.*lines 4, 5", description)


class TestSeveralLanguages:
    KARBI = (("Water", "Lang"), ("Fire", "Me"))
    NAGAMESE = (("Water", "Pani"), ("Fire", "Jui"))

    @pytest.fixture
    def tables(self, tmp_path):
        return [
            write_delimited(tmp_path / "first table.csv", [("English", "Karbi"), *self.KARBI]),
            write_delimited(tmp_path / "second.csv", [("English", "Nagamese"), *self.NAGAMESE]),
        ]

    def check_languages(self, reader):
        assert list_pairs(*reader.get_split(Direction("en", "mjw"), "train")) == list(self.KARBI)
        assert list_pairs(*reader.get_split(Direction("en", "nag"), "train")) == list(self.NAGAMESE)

    @pytest.mark.parametrize(
        "columns", ["mjw=Karbi,nag=2", "mjw=Karbi,nag=Nagamese", "first table.csv:mjw=B,second.csv:nag=2"]
    )
    def test_each_table_has_its_own_columns(self, tables, columns):
        self.check_languages(open_corpus(tables, "en-mjw,en-nag", columns=columns))

    def test_one_column_never_serves_two_languages(self, tables):
        message = get_refusal(tables, "en-mjw,en-nag", columns="en=1,mjw=2,nag=2")
        first_choice = get_advised_value(message.partition(" or ")[0], "--columns")
        columns = f"en=1,mjw=2,nag=2,{first_choice},second.csv:nag=2"
        self.check_languages(open_corpus(tables, "en-mjw,en-nag", columns=columns))

    def test_advice_for_one_table_does_not_reach_another(self, tables):
        message = get_refusal(tables, "en-mjw,en-nag")
        columns = f"{get_advised_value(message, '--columns')},nag=Nagamese"
        self.check_languages(open_corpus(tables, "en-mjw,en-nag", columns=columns))

    @pytest.mark.parametrize("columns", ["", "en=1,mjw=2"])
    def test_tables_with_different_headers_are_not_both_taken_for_one_language(
        self, tables, tmp_path, columns
    ):
        advice = get_advised_value(get_refusal(tmp_path, "en-mjw", columns=columns), "--columns")
        assert read_pairs(tmp_path, "en-mjw", columns=advice) == list(self.KARBI)

    def test_a_number_does_not_apply_to_a_table_named_for_another_language(self, tmp_path):
        write_delimited(tmp_path / "en_mjw.tsv", self.KARBI)
        write_delimited(tmp_path / "en_nag.tsv", self.NAGAMESE)
        assert read_pairs(tmp_path, "en-mjw", columns="en=1,mjw=2") == list(self.KARBI)
        self.check_languages(open_corpus(tmp_path, "en-mjw,en-nag", columns="en=1,mjw=2,nag=2"))

    def test_a_number_does_not_apply_to_two_tables_whose_names_differ(self, tmp_path):
        write_delimited(tmp_path / "English-Karbi Training Data.csv", [("English", "Karbi"), *self.KARBI])
        write_delimited(tmp_path / "English-Nagamese Training Data.csv", self.NAGAMESE)
        assert "has 'karbi' where" in get_refusal(tmp_path, "en-nag", columns="en=1,nag=2")

    def test_a_named_table_that_yields_no_row_is_an_error(self, tables):
        assert "second.csv" in get_refusal(tables, "en-mjw", columns="mjw=Karbi")


def test_a_workbook_is_refused_if_damaged_or_too_large_and_a_stray_far_cell_is_harmless(
    tmp_path, monkeypatch
):
    book = openpyxl.load_workbook(write_workbook(tmp_path / "a.xlsx", {"S": [HEADER, *PAIRS]}))
    book.active["XFD50000"] = "x"
    book.save(tmp_path / "far.xlsx")
    assert read_pairs(tmp_path / "far.xlsx") == PAIRS
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "a.xlsx").read_bytes()[:-50])
    with pytest.raises(UserError, match="cannot be read as xlsx"):
        read_pairs(tmp_path / "cut.xlsx")
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", " " * (1 << 20))
    with pytest.raises(UserError, match="over 1 MB"):
        read_pairs(tmp_path / "a.xlsx")
