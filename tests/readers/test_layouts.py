import itertools
import random
import re
import shlex
import sys
from pathlib import Path

import pytest

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.leaks import sentence_key
from data_pipeline.outputs import write_lines
from data_pipeline.readers.corpus_reader import CorpusReader
from data_pipeline.readers.plan import SourceSpec
from data_pipeline.readers.split_names import SPLITS
from tests.readers.corpus_files import (
    get_advised_value,
    get_refusal,
    list_pairs,
    open_corpus,
    read_pairs,
    write_aligned,
    write_delimited,
)

EN_LUS = Direction("en", "lus")


def write_layout(directory, pattern, splits=SPLITS, codes=EN_LUS):
    for split, code in itertools.product(splits, codes):
        path = directory / pattern.format(split=split, code=code)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_lines(path, [f"{split} in {code}"])


@pytest.mark.parametrize(
    "pattern",
    [
        "IndicNECorp1.0/English-Mizo/parallel/en-lus-{split}-{code}.txt",
        "{split}.{code}",
        "{split}.en-lus.{code}",
        "{split}.{code}.gz",
        "{split}.{code}.txt",
        "{code}_{split}.txt",
        "{split}/corpus.{code}",
    ],
)
def test_usual_layouts_are_found_and_litter_is_not(tmp_path, pattern):
    write_layout(tmp_path, pattern)
    write_layout(tmp_path, f"__MACOSX/{pattern}")
    write_layout(tmp_path, "._{split}.{code}")
    (tmp_path / "~$train.xlsx").write_text("lock")
    for split in SPLITS:
        assert list_pairs(*open_corpus(tmp_path, "en-lus").get_split(EN_LUS.reversed, split)) == [
            (f"{split} in lus", f"{split} in en")
        ]


@pytest.mark.parametrize("code", ["mz", "kh", "mn", "asm", "mni_Beng", "pt-BR"])
def test_any_code_is_a_label_and_none_stands_for_another(tmp_path, code):
    write_layout(tmp_path, "{split}.{code}", codes=("en", code))
    assert list_pairs(open_corpus(tmp_path, f"en:{code}").get_valid(Direction("en", code))) == [
        ("valid in en", f"valid in {code}")
    ]
    for other in "lus", "kha", "mni", "as", "pt":
        with pytest.raises(UserError, match=rf"(?s)train\.{other}\..*Skipped .*train\.{code}"):
            open_corpus(tmp_path, f"en-{other}")


def test_a_directory_of_directories_gives_each_pair_its_own_files_once(tmp_path):
    write_layout(tmp_path, "a/{split}.{code}")
    write_layout(tmp_path, "a/backup/{split}.{code}")
    write_layout(tmp_path, "b/{split}.{code}", codes=("en", "kha"))
    reader = open_corpus([tmp_path, tmp_path / "a", tmp_path / "a/train.en"], "en-lus")
    assert list_pairs(*reader.get_train(EN_LUS)) == [("train in en", "train in lus")]


def test_rival_files_are_refused_unless_one_has_the_plain_name(tmp_path):
    for name in "tok", "bpe":
        write_layout(tmp_path, f"{{split}}.{name}.{{code}}", ["train"])
    assert "two forms of one corpus" in get_refusal(tmp_path, "en-lus")
    write_layout(tmp_path, "{split}.{code}")
    plan = open_corpus(tmp_path, "en-lus").plan
    assert [Path(each.spec.origin).name for each in plan.skipped] == [
        "train.bpe.{en,lus}",
        "train.tok.{en,lus}",
    ]
    write_layout(tmp_path, "{split}.{code}.gz")
    assert "Keep one" in get_refusal(tmp_path, "en-lus")


def write_named_table(directory, name):
    return write_delimited(directory / name, [("en", "kha"), (name, "kha")])


def get_splits_by_name(sources):
    plan = open_corpus(sources).plan
    return {text.sources[0]: split for source in plan.sources for split, text in source.texts}


@pytest.mark.parametrize(
    "expected",
    [
        {"health.tsv": "train", "law.tsv": "train", "teacher training.tsv": "train"},
        {"health.tsv": "train", "Rural Development.tsv": "train", "soil_testing.csv": "train"},
        {"Software Development.csv": "train", "Software Testing.csv": "train"},
        {"English-Khasi Training Data 2026.csv": "train", "English-Khasi Test Data.csv": "test"},
        {"flores_train.csv": "train", "flores_validation.csv": "valid", "flores_testing.csv": "test"},
        {"corpus.csv": "train", "wmt23_dev.csv": "valid", "newstest2019.csv": "test"},
        {"TRAIN.CSV": "train", "DevSet.csv": "valid", "test_2016_flickr.csv": "test"},
        {"train-00000-of-00002.csv": "train", "train-00001-of-00002.csv": "train", "held-out.csv": "test"},
        {"train.tsv": "train", "test/en-kha/news.tsv": "test", "test/en-kha/train.tsv": "test"},
    ],
)
def test_a_name_gives_a_split_only_if_it_is_one(tmp_path, expected):
    for name in expected:
        write_named_table(tmp_path, name)
    assert get_splits_by_name(tmp_path) == expected


@pytest.mark.parametrize("name", ["blood test.csv", "driving_test.csv", "dev_test.csv"])
def test_a_name_that_may_or_may_not_be_a_split_is_refused_until_it_is_stated(tmp_path, name):
    write_named_table(tmp_path, "health.csv")
    path = write_named_table(tmp_path, name)
    assert f"Name {path} with --train, --valid or --test" in get_refusal(tmp_path)
    assert get_splits_by_name([tmp_path, SourceSpec(str(path), split="train")])[name] == "train"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("bible.{en,kha}", "no split in its name"),
        ("test.fra", "one of two files in en and kha"),
        ("backup/train.{en,kha}", "below the training files"),
        ("train.csv", "another form of"),
        ("test.docx", "is a .docx file"),
    ],
)
def test_a_file_that_is_not_read_is_listed_with_the_reason(tmp_path, name, reason):
    write_aligned(tmp_path / "train", [("a", "b")])
    if name.endswith("}"):
        write_aligned(tmp_path / name.removesuffix(".{en,kha}"), [("c", "d")])
    else:
        write_named_table(tmp_path, name)
    plan = open_corpus(tmp_path).plan
    assert len(plan.sources) == 1
    assert re.search(f"Skipped.*{re.escape(name)}.*{reason}", plan.describe())


def test_a_test_directory_below_the_training_files_is_read(tmp_path):
    write_aligned(tmp_path / "train", [("a", "b")])
    write_aligned(tmp_path / "test/test", [("c", "d")])
    assert read_pairs(tmp_path, split="test") == [("c", "d")]


def test_held_out_files_beside_a_named_file_are_listed_until_they_are_named(tmp_path):
    write_layout(tmp_path, "{split}.{code}")
    sources = [tmp_path / "train.en", SourceSpec(str(tmp_path / "valid.lus"), split="valid")]
    ((spec, reason, _),) = open_corpus(sources, "en-lus").plan.skipped
    assert spec.origin == f"{tmp_path}/test.{{en,lus}}"
    assert "--test" in reason


def test_one_side_with_no_other_is_not_taken_for_a_table(tmp_path):
    (tmp_path / "train.en-kha.en").write_text("Yes,go\nNo,stay\n")
    assert "no file in another language" in get_refusal(tmp_path / "train.en-kha.en")


def test_a_work_directory_in_the_corpus_is_not_read(tmp_path):
    write_aligned(tmp_path / "all", [("a", "b")])
    write_aligned(tmp_path / "valid-set/valid", [("c", "d")])
    (tmp_path / "run.json").write_text("{}")
    assert read_pairs(tmp_path, split="valid") == []


def test_each_file_can_have_its_own_encoding(tmp_path):
    (tmp_path / "train.en").write_bytes("café’s\n".encode("cp1252"))
    (tmp_path / "train.kha").write_text("ïa ñi\n")
    advice = get_advised_value(get_refusal(tmp_path), "--encoding")
    assert read_pairs(tmp_path, encoding=advice) == [("café’s", "ïa ñi")]
    advice = get_advised_value(get_refusal(tmp_path, encoding="cp1252"), "--encoding")
    assert read_pairs(tmp_path, encoding=f"cp1252,{advice}") == [("café’s", "ïa ñi")]


def test_a_corpus_with_no_valid_set_gets_a_seeded_one_that_shares_no_sentence_with_train(tmp_path):
    rng = random.Random(0)
    rows = [(f"Line a{rng.randrange(400)}{rng.choice('.!')}", f"b{rng.randrange(900)}") for _ in range(500)]

    def split(rows, direction=EN_LUS, seed=0):
        for code, lines in zip(EN_LUS, zip(*rows, strict=True), strict=True):
            write_lines(tmp_path / f"all.{code}", lines)
        reader = CorpusReader([tmp_path], [direction], seed=seed)
        return [
            list_pairs(text.facing(EN_LUS))
            for text in (*reader.get_train(direction), reader.get_valid(direction))
        ]

    train, valid = split(rows)
    assert (sorted(train + valid), len(valid)) == (sorted(rows), pytest.approx(52, abs=3))
    keys = [{sentence_key(line) for pair in own for line in pair} for own in (train, valid)]
    assert not keys[0] & keys[1]
    assert split(rows[::-1], EN_LUS.reversed)[1][::-1] == valid != split(rows, seed=1)[1]
    with pytest.raises(UserError, match="too few different sentences"):
        split([("a", "b"), ("A", "c")])


def test_a_dataset_of_tfds_is_read_without_tensorflow(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    class Greetings(tfds.core.GeneratorBasedBuilder):
        name, VERSION, url_infos, code_path = "greetings", tfds.core.Version("1.0.0"), None, None

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.Translation(EN_LUS))

        def _split_generators(self, _):
            pairs = {"train": ("Hello\nthere", "Chibai"), "validation": ("Thanks", "Ka lâwm e")}
            return {split: self._generate_examples(pair) for split, pair in pairs.items()}

        def _generate_examples(self, pair):
            yield 0, dict(zip(EN_LUS, pair, strict=True))

    advice = get_refusal("tfds:greetings", "en-lus")
    exec(shlex.split(advice.partition("python -c ")[2])[0])
    assert "tensorflow" not in sys.modules
    reader = open_corpus("tfds:greetings", "en-lus")
    assert list_pairs(*reader.get_train(EN_LUS), reader.get_valid(EN_LUS)) == [
        ("Hello there", "Chibai"),
        ("Thanks", "Ka lâwm e"),
    ]
