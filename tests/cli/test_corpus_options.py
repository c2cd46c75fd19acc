import json

import pytest

from data_pipeline.lines import read_lines
from tests import toys
from tests.readers.corpus_files import get_advised_value, write_delimited


def test_each_option_states_its_split_and_the_saved_plan_resumes_the_run(corpus, cli, tmp_path):
    rows = list(zip(*(read_lines(corpus / f"train.{code}") for code in ("en", "qaa")), strict=True))
    parts = {
        "train": rows[:200],
        "valid": rows[200:208],
        "test": rows[199:200],
        "dictionary": [("dog", "siko")],
    }
    flags = []
    for index, (option, pairs) in enumerate(parts.items()):
        flags += [f"--{option}", write_delimited(tmp_path / f"{index}.csv", [("en", "qaa"), *pairs])]
    arguments = toys.train_arguments(tmp_path / "run/data.toml", tmp_path / "run", "--steps=1")

    status, _, stderr = cli("train", *flags, *arguments[3:])  # in place of --data
    assert status == 0
    assert "en-qaa dictionary: 1 pair" in stderr
    assert read_lines(tmp_path / "run/valid-set/valid.en-qaa.en") == [source for source, _ in parts["valid"]]
    assert [each["lines"] for each in json.loads((tmp_path / "run/left_out.json").read_text())] == [[201]]
    assert "already finished" in cli(*arguments)[2]


@pytest.mark.parametrize("flags", [[], ["--encoding", "cp1252"]])
def test_following_the_advice_on_encodings_gives_the_right_score(cli, tmp_path, flags):
    text = "Le café est prêt à être servi ici.\n"
    (tmp_path / "ref").write_bytes(text.encode("cp1252"))
    (tmp_path / "hyp").write_text(text)
    arguments = ["evaluate", "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp", "--metrics=bleu", *flags]
    advice = get_advised_value(cli(*arguments)[2], "--encoding")
    assert "BLEU         100.00" in cli(*arguments, "--encoding", advice)[1]


def test_a_file_in_columns_that_is_not_in_the_corpus_is_refused(corpus, cli, tmp_path):
    arguments = ["--data", corpus, "--pairs=en-qaa", "--output", tmp_path / "page", "--columns=typo.csv:en=1"]
    assert "--columns names typo.csv" in cli("inspect", *arguments)[2]


@pytest.mark.parametrize(("name", "message"), [("a.docx", "is a .docx file"), ("a.txt", "is an XML file")])
def test_translate_refuses_another_format(demo, cli, tmp_path, name, message):
    (tmp_path / name).write_text('<?xml version="1.0"?>\n<document/>\n')
    status, stdout, stderr = cli(
        "translate", "--model", demo / "model", "--pair=en-qaa", "--input", tmp_path / name
    )
    assert (status, stdout) == (2, "")
    assert message in stderr
