import gzip
import json

import numpy as np
import pandas as pd
import pytest

from data_pipeline.errors import UserError
from data_pipeline.readers.monolingual import read_text
from data_pipeline.readers.plan import SourceSpec
from data_pipeline.readers.records import name_sources
from tests.readers.corpus_files import get_advised_value, get_refusal, open_corpus, read_pairs

PAIRS = [("Click here & wait.", "Cliquez ici & attendez."), ("One file", "Un fichier à lire")]
COLUMNS = {"en": [source for source, _ in PAIRS], "fr": [target for _, target in PAIRS]}
DOCUMENTS = {
    "a.tmx": """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="en-US"/><body>
<tu><tuv xml:lang="EN-US">
<seg>Click <bpt i="1">&lt;b&gt;</bpt>here<ept i="1">&lt;/b&gt;</ept> &amp; wait.</seg>
</tuv>
<tuv xml:lang="fr-FR"><note>checked</note><seg>Cliquez <hi>ici</hi> &amp; attendez.</seg></tuv></tu>
<tu><tuv xml:lang="en-US"><seg>Only German</seg></tuv><tuv xml:lang="de"><seg>Nur Deutsch</seg></tuv></tu>
<tu><tuv xml:lang="fr-FR"><seg>Un fichier<ph>&lt;br&gt;</ph>à lire</seg></tuv>
<tuv xml:lang="en-US"><seg>One
  file</seg></tuv></tu>
</body></tmx>""",
    "a.xlf": """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="en" target-language="fr"><body>
<trans-unit id="1"><source>Click <g id="1">here</g> &amp; wait.</source>
<target>Cliquez ici &amp; attendez.</target></trans-unit>
<trans-unit id="2"><source>Later</source><target state="needs-translation">Later</target></trans-unit>
<trans-unit id="3"><source>Maybe</source><alt-trans><target>Peut-être</target></alt-trans></trans-unit>
</body></file><file source-language="fr" target-language="en"><body><group>
<trans-unit id="1"><source>Un fichier à lire</source><target>One file</target></trans-unit>
</group></body></file></xliff>""",
    "a.xliff": """<xliff version="2.0"
xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="fr">
<file id="f"><unit id="1">
<segment>
<source>Click <pc id="1">here</pc> &amp; wait.</source>

<target>Cliquez ici &amp; attendez.</target></segment>
<segment><source>One file</source><target>Un fichier à lire</target></segment>
</unit></file></xliff>""",
    "a.xml": """<?xml version='1.0' encoding='utf-8'?>
<dataset id="wmt"><collection><doc id="d" origlang="en">
<src lang="en"><p><seg id="1">Click here &amp; wait.</seg><seg id="2">One file</seg></p></src>
<ref lang="fr" translator="A"><p>
<seg id="1">Cliquez ici &amp; attendez.</seg>
<seg id="2">Un fichier à lire</seg></p></ref>
<ref lang="fr" translator="B"><p><seg id="1">Autre</seg><seg id="2">Autre</seg></p></ref>
<hyp lang="fr" system="x"><p><seg id="1">Faux</seg><seg id="2">Faux</seg></p></hyp>
</doc></collection></dataset>""",
    "a.po": """msgid ""
msgstr ""
"Language: fr\\n"
"Content-Type: text/plain; charset=UTF-8\\n"

msgid ""
"Click here "
"& wait."
msgstr "Cliquez ici & attendez."

#, fuzzy
msgid "Guess"
msgstr "Faux"

msgid "Untranslated"
msgstr ""

msgctxt "menu"
msgid "One file"
msgstr "Un fichier\\nà lire"

#~ msgid "Old"
#~ msgstr "Vieux"
""",
    "tagged.jsonl": "\n".join(
        json.dumps(dict(zip(("src_lang", "tgt_lang", "src", "tgt"), row, strict=True)))
        for row in [("en", "fr", *PAIRS[0]), ("en", "de", "No", "Nein"), ("fr", "en", *PAIRS[1][::-1])]
    ),
    "tagged.csv": "source_lang,source_text,target_lang,target_text\n"
    + "\n".join(f"eng_Latn,{source},fra_Latn,{target}" for source, target in PAIRS),
    "urls.jsonl": "\n".join(
        json.dumps({"translation": {"en": source, "fr": target}, "url": {"en": "http://a", "fr": "http://b"}})
        for source, target in PAIRS
    ),
    "array.json": json.dumps([{"en": source, "fr": target} for source, target in PAIRS], indent=2),
}
VARIANTS = {
    "clean": lambda name, text: (name, text.encode()),
    "windows": lambda name, text: (name.upper(), text.replace("\n", "\r\n").encode("utf-8-sig")),
    "gzip": lambda name, text: (f"{name}.gz", gzip.compress(text.encode())),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_format_gives_its_translated_pairs(tmp_path, name, variant):
    name, content = VARIANTS[variant](name, DOCUMENTS[name])
    (tmp_path / name).write_bytes(content)
    assert read_pairs(tmp_path, "en-fr") == PAIRS


def test_untranslated_and_fuzzy_entries_are_reported(tmp_path):
    (tmp_path / "a.po").write_text(DOCUMENTS["a.po"])
    omissions = open_corpus(tmp_path, "en-fr").plan.omissions
    assert [(each.reason, each.lines) for each in omissions] == [
        ("marked as fuzzy", [12]),
        ("with no text in fr", [15]),
    ]


def test_a_plural_entry_gives_its_singular_and_its_plural(tmp_path):
    (tmp_path / "a.po").write_text(
        'msgid "dog"\nmsgid_plural "dogs"\nmsgstr[0] "chien"\nmsgstr[1] "chiens"\n'
    )
    assert read_pairs(tmp_path, "en-fr") == [("dog", "chien"), ("dogs", "chiens")]


@pytest.mark.parametrize("name", ["a.tmx", "a.xliff", "a.po", "tagged.csv"])
@pytest.mark.parametrize("pair", ["en-kha", "en-mjw"])
def test_a_tagged_language_is_never_taken_for_another(tmp_path, name, pair):
    (tmp_path / name).write_text(DOCUMENTS[name])
    assert f"no columns for {pair}" in get_refusal(tmp_path / name, pair)


def test_nested_fields_that_could_each_be_the_text_are_listed(tmp_path):
    record = {"title": {"en": "A", "fr": "B"}, "body": {"en": "C", "fr": "D"}}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    message = get_refusal(tmp_path / "a.jsonl", "en-fr")
    assert "3 'body.en', 4 'body.fr'" in message
    assert read_pairs(tmp_path, "en-fr", columns="en=body.en,fr=body.fr") == [("C", "D")]
    assert read_pairs(tmp_path, "en-fr", columns=get_advised_value(message, "--columns")) == [("A", "B")]


def test_one_language_of_an_xml_file_is_its_sentences(tmp_path):
    (tmp_path / "a.xml").write_text(DOCUMENTS["a.xml"])
    assert read_text(tmp_path / "a.xml", "en") == COLUMNS["en"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_parquet_is_read(tmp_path, is_nested):
    frame = pd.DataFrame(COLUMNS)
    if is_nested:
        frame = pd.DataFrame({"id": [1, 2], "translation": frame.to_dict("records")})
    frame.to_parquet(tmp_path / "train-00000-of-00001.parquet")
    assert read_pairs(tmp_path, "en-fr") == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.docx", "PK", "is a .docx file"),
        ("a.pdf", "%PDF-", "is a .pdf file"),
        ("a.xml", "<html/>", "XML with the root <html>"),
        ("a.tmx", "<tmx><body><tu>", "cannot be read as XML"),
        ("a.tmx", "", "cannot be read as XML"),
        ("a.po", "Plain text", "cannot be read as a PO file"),
        ("a.parquet", "PAR1", "cannot be read as Parquet"),
    ],
)
def test_another_format_or_a_damaged_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert message in get_refusal(tmp_path / name, "en-fr")
    with pytest.raises(UserError, match=message):
        read_text(tmp_path / name, "en")


def read_python_pairs(data):
    return read_pairs(list(map(SourceSpec, name_sources(data, "data"))), "en-fr")


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        {code: np.array(lines) for code, lines in COLUMNS.items()},
        pd.DataFrame({"French": COLUMNS["fr"], "id": [1, 2], "English": COLUMNS["en"]}, index=[7, 3]),
        pd.DataFrame(COLUMNS).to_dict("records"),
        [{code: lines[:1] for code, lines in COLUMNS.items()}, pd.DataFrame(COLUMNS)[1:]],
    ],
)
def test_python_objects_are_tables(data):
    assert read_python_pairs(data) == PAIRS


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA, pd.NaT, np.float32("nan")])
def test_a_missing_value_is_blank(missing):
    assert read_python_pairs({"en": ["a", "b"], "fr": ["c", missing]}) == [("a", "c"), ("b", "")]
    assert read_text(["English", missing, "a", missing], "en") == ["English", "", "a", ""]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"en": ["a", "b"], "fr": ["c"]}, "2 in en, 1 in fr"),
        ({"en": "a", "fr": "b"}, "must be a list"),
        (7, "not 7"),
    ],
)
def test_a_malformed_object_is_refused(data, message):
    with pytest.raises(UserError, match=message):
        read_python_pairs(data)
