import collections
import itertools
import json
import random
from pathlib import Path

import pytest

from data_pipeline.corpus import Direction
from data_pipeline.errors import UserError
from data_pipeline.readers.plan_file import save_plan
from data_pipeline.readers.split_names import SPLITS
from jaxmt.config import command_overrides, load_config
from jaxmt.experiment.corpora import read_corpora
from tests.readers.corpus_files import (
    get_refusal,
    list_pairs,
    open_corpus,
    read_pairs,
    write_aligned,
    write_delimited,
    write_workbook,
)

EN_KHA = Direction("en", "kha")
NAMES = {
    "train": [
        "train",
        "Training Data",
        "health",
        "Rural Development",
        "teacher training",
        "corpus.train",
        "all",
    ],
    "valid": ["valid", "dev", "Validation", "corpus.dev", "en-kha_val", "flores dev"],
    "test": ["test", "TEST", "Test set", "newstest2021", "holdout", "eval", "flickr_test"],
}
CELL_VALUES = {
    "train": ["train", "Training", ""],
    "valid": ["dev", "validation"],
    "test": ["test", "eval", "gold"],
}


class LayoutGenerator:
    """Writes a random directory tree. Each sentence is unique, and its true split and file are recorded."""

    def __init__(self, root, seed):
        self.random = random.Random(seed)
        self.words = map("".join, itertools.product("bcdfghjk", repeat=4))
        self.splits = {}
        self.paths = {}
        writers = [self.write_aligned, self.write_table, self.write_split_table, self.write_workbook]
        for index in range(self.random.randint(1, 5)):
            split = self.random.choice(SPLITS) if index else "train"
            directory = root / self.random.choice(["", "", "part", f"part/{index}"])
            name = self.random.choice(NAMES[split])
            if self.random.random() < 0.2:
                directory, name = directory / split, "corpus"
            directory.mkdir(parents=True, exist_ok=True)
            if not any(directory.glob(f"{name}.*", case_sensitive=False)):
                self.random.choice(writers if name in ("health", "all") else writers[:2])(
                    directory / name, split
                )

    def create_pairs(self, path, split):
        pairs = [
            (f"A {word} line.", f"Ka {word} lain.")
            for word in itertools.islice(self.words, self.random.randint(3, 9))
        ]
        self.splits |= dict.fromkeys(pairs, split)
        self.paths |= dict.fromkeys(pairs, str(path))
        return pairs

    def decorate(self, rows):
        header, *body = rows
        body.insert(self.random.randrange(len(body)), self.random.choice([(), header]))
        order = self.random.choice([1, -1])
        return [*self.random.choice([[], [("A title",), ()]]), *(row[::order] for row in [header, *body])]

    def write_aligned(self, stem, split):
        write_aligned(stem, self.create_pairs(f"{stem}.en", split))

    def write_table(self, stem, split):
        path = Path(f"{stem}.{self.random.choice(['csv', 'tsv', 'jsonl'])}")
        pairs = self.create_pairs(path, split)
        if path.suffix == ".jsonl":
            path.write_text("\n".join(json.dumps({"en": source, "kha": target}) for source, target in pairs))
        else:
            delimiter = self.random.choice(",;") if path.suffix == ".csv" else "\t"
            rows = self.decorate([("English", "Khasi"), *pairs])
            write_delimited(path, rows, delimiter, lineterminator=self.random.choice(["\n", "\r\n", "\r"]))

    def write_split_table(self, stem, _split):
        path = Path(f"{stem}.csv")
        rows = [("en", "kha", self.random.choice(["split", "subset", "Set"]))]
        for split in SPLITS:
            value = self.random.choice(CELL_VALUES[split])
            rows += [(*pair, value) for pair in self.create_pairs(path, split)]
        write_delimited(path, self.decorate(rows))

    def write_workbook(self, stem, _split):
        path = Path(f"{stem}.xlsx")
        sheets = {
            self.random.choice(NAMES[split]): self.decorate([("en", "kha"), *self.create_pairs(path, split)])
            for split in SPLITS
        }
        write_workbook(path, sheets)


def get_pairs_by_split(reader):
    return {split: list_pairs(*reader.get_split(EN_KHA, split)) for split in SPLITS}


def check_layout(layout, reader):
    pairs_by_split = get_pairs_by_split(reader)
    used = collections.Counter(itertools.chain(*pairs_by_split.values()))
    skipped_paths = {path for each in reader.plan.skipped if each.reason for path in each.spec.locations}
    assert used == {pair: 1 for pair, path in layout.paths.items() if path not in skipped_paths}
    assert all(layout.splits[pair] == split for split, pairs in pairs_by_split.items() for pair in pairs)
    for source in reader.plan.sources:
        omitted_count = sum(len(each.lines) for each in source.omissions.get(EN_KHA, []))
        assert source.row_count == omitted_count + sum(len(text) for _, text in source.texts)
    if pairs_by_split["train"]:
        assert not {*list_pairs(*reader.get_train(EN_KHA))} & {*list_pairs(reader.get_valid(EN_KHA))}


def test_every_row_is_used_or_reported_and_no_held_out_row_is_trained_on(tmp_path):
    refusals = []
    for seed in range(120):
        layout = LayoutGenerator(tmp_path / str(seed) / "data", seed)
        try:
            reader = open_corpus(tmp_path / str(seed) / "data")
        except UserError as error:
            refusals.append(str(error))
            continue
        check_layout(layout, reader)
        saved_plan = save_plan(reader.plan, tmp_path / str(seed))
        assert get_pairs_by_split(open_corpus(saved_plan)) == get_pairs_by_split(reader)
    assert all("--train" in message or "[[source]]" in message for message in refusals)
    assert len(refusals) < 40


def write_plan(directory, text):
    (directory / "plan.toml").write_text(text)
    return directory / "plan.toml"


def test_each_source_of_a_plan_has_its_own_settings(tmp_path):
    write_delimited(tmp_path / "a.txt", [("Notes",), ("x", "y"), ("ïa", "café")], "|", "cp1252")
    (tmp_path / "left").write_text("One\n")
    (tmp_path / "right").write_bytes("Wei\n".encode("utf-16"))
    plan = write_plan(
        tmp_path,
        """
        [[source]]
        path = "a.txt"
        columns = { en = 2, kha = "x" }
        header_row = 2
        encoding = "cp1252"
        delimiter = "|"
        [[source]]
        files = { kha = "right", en = "left" }
        encoding = { kha = "utf-16" }
        split = "valid"
        """,
    )
    assert read_pairs(plan) == [("café", "ïa")]
    assert read_pairs(plan, split="valid") == [("One", "Wei")]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('path = "a.csv"\nsplt = "test"', "Did you mean 'split'"),
        ('path = "a.csv"\nsplit = "eval"', "must be train, valid"),
        ('path = "a.csv"\nweight = 0.5', "must be an integer"),
        ('path = "a.csv"\nsheet = "S"', "no sheet 'S'"),
        ('path = "a.csv"\nheader_row = 9', "that row is empty"),
        ('path = "missing.csv"', "does not exist"),
        ('split = "test"', "either path or files"),
        ("path = a.csv", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_plan_is_named(tmp_path, entry, message):
    write_delimited(tmp_path / "a.csv", [("en", "kha"), ("a", "b")])
    assert message in get_refusal(write_plan(tmp_path, f"[[source]]\n{entry}"))


def test_a_skipped_source_is_read_once_its_split_is_edited(tmp_path):
    write_aligned(tmp_path / "corpus/train", [("a", "b")])
    write_aligned(tmp_path / "corpus/bible", [("c", "d")])
    path = save_plan(open_corpus(tmp_path / "corpus").plan, tmp_path)
    path.write_text(path.read_text().replace('"skip"', '"train"'))
    assert read_pairs(path) == [("a", "b"), ("c", "d")]


def test_test_files_that_are_not_opened_stay_test_in_the_saved_plan(tmp_path):
    write_aligned(tmp_path / "corpus/valid", [("a", "b")])
    write_aligned(tmp_path / "corpus/test", [("c", "d")])
    plan = open_corpus(tmp_path / "corpus", reads_test=False).plan
    assert len(plan.sources) == 1
    assert read_pairs(save_plan(plan, tmp_path), split="test") == [("c", "d")]


def test_a_plan_is_replaced_only_if_it_is_unedited(tmp_path):
    plans = []
    for name in "first", "second":
        write_aligned(tmp_path / name, [("a", "b")])
        plans.append(open_corpus(tmp_path / f"{name}.en").plan)
    path = save_plan(plans[0], tmp_path)
    assert save_plan(plans[1], tmp_path) == path
    edited = path.read_text().replace('"train"', '"valid"')
    path.write_text(edited)
    assert save_plan(plans[0], tmp_path).name == "data-2.toml"
    assert path.read_text() == edited


def test_a_weight_repeats_training_rows_after_cleaning(tmp_path):
    write_aligned(tmp_path / "news", [("a", "b"), ("leak", "c")])
    plan = write_plan(tmp_path, '[[source]]\npath = "news.en"\nweight = 3')
    overrides = command_overrides(
        data=plan, valid={"en": ["leak"], "kha": ["d"]}, mono={"kha": ["e", "f"]}, pairs="en-kha"
    )
    corpora = read_corpora(load_config(overrides=overrides | {"data.deduplicate": True}), tmp_path)
    assert list_pairs(*corpora.train) == [("a", "b")] * 3
    assert list(corpora.mono[0].targets) == ["e", "f"]
