import functools
import json
from types import SimpleNamespace

import pytest

import jaxmt
from data_pipeline import tags
from data_pipeline.batches import Feed
from data_pipeline.corpus import Direction
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.config import load_config
from jaxmt.experiment import backtranslate
from tests import toys
from tests.file_states import FORMAT_1_BUNDLE, read_tree, write_tree


@pytest.fixture
def mono(demo, tmp_path):
    lines = read_lines(demo / "synthetic-data/train.en")[300:340]
    write_lines(tmp_path / "mono.en", [lines[0], "", "a " * 141, "x" * 41, "y" * 13, *lines[1:]])
    return tmp_path / "mono.en"


def run(demo, mono, output, **settings):
    return jaxmt.backtranslate(
        demo / "model", mono, output, "en-qaa", overrides={"precision": "float32"}, **settings
    )


def test_every_line_is_kept_or_rejected_with_its_filter(demo, mono, tmp_path, translator, cli):
    status, _, err = cli(
        "backtranslate",
        "--model",
        demo / "model",
        "--pair=en-qaa",
        "--input",
        mono,
        "--output",
        tmp_path / "out",
    )
    assert (status, "Kept 40 of 44 lines" in err, "token_length 1" in err) == (0, True, True)
    made, real = (read_lines(tmp_path / f"out/qaa-en.{code}") for code in ("qaa", "en"))
    assert (made, len(real)) == (translator.translate(real, "en-qaa"), 40)
    rejects = map(json.loads, read_lines(tmp_path / "out/qaa-en.rejects.jsonl"))
    assert [(r["line"], r["filter"]) for r in rejects] == [
        (2, "blank"),
        (3, "sentence_length"),
        (4, "token_length"),
        (5, "characters_per_token"),
    ]


def test_an_interrupted_run_resumes_to_the_same_files_even_when_sampling(demo, mono, tmp_path, monkeypatch):
    sampling = {"search": "sample", "temperature": 2.0}
    run(demo, mono, tmp_path / "whole", **sampling)
    monkeypatch.setattr(backtranslate, "_CHUNK_LINES", 10)
    write_json = backtranslate.write_json

    def killed_at_the_third(path, progress):
        if sum(progress["counts"].values()) == 30:
            raise KeyboardInterrupt
        write_json(path, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(backtranslate, "write_json", killed_at_the_third)
        run(demo, mono, tmp_path / "resumed", **sampling)
    assert not (tmp_path / "resumed/qaa-en.qaa").exists()
    for _ in range(2):
        run(demo, mono, tmp_path / "resumed", **sampling)
        assert read_tree(tmp_path / "resumed") == read_tree(tmp_path / "whole")

    with pytest.raises(jaxmt.UserError, match="search was sample and is now beam"):
        run(demo, mono, tmp_path / "resumed")
    write_lines(mono, [*read_lines(mono), "one more"])
    with pytest.raises(jaxmt.UserError, match="other text"):
        run(demo, mono, tmp_path / "resumed", **sampling)
    assert read_tree(tmp_path / "resumed") == read_tree(tmp_path / "whole")


class TestDamagedOutput:
    FINAL_NAMES = ("qaa-en.qaa", "qaa-en.en", "qaa-en.rejects.jsonl")

    @pytest.fixture
    def rerun(self, tmp_path, monkeypatch):
        """Runs a job that copies its input, once now and again at each call."""
        translator = jaxmt.Translator.load(FORMAT_1_BUNDLE)
        monkeypatch.setattr(
            translator, "translate_detailed", lambda lines, *_, **__: [SimpleNamespace(text=x) for x in lines]
        )
        job = backtranslate.BackTranslation(translator, Direction("en", "qaa"), load_config(), tmp_path, {})
        run_job = functools.partial(job.run, ["the dog sees the cat", ""], "mono.en")
        run_job()
        return run_job

    @pytest.mark.parametrize(
        "damage",
        [
            {},
            {"qaa-en.progress.json": b""},
            {"qaa-en.progress.json": b"[]"},
            {"qaa-en.en.partial": b"the d"},
        ],
    )
    def test_deleted_outputs_are_made_again(self, rerun, tmp_path, damage):
        expected = read_tree(tmp_path)
        for name in self.FINAL_NAMES:
            (tmp_path / name).unlink()
        write_tree(tmp_path, damage)
        rerun()
        assert read_tree(tmp_path) == expected

    def test_a_crash_between_the_final_renames_is_recovered_from(self, rerun, tmp_path):
        expected = read_tree(tmp_path)
        (tmp_path / "qaa-en.qaa").rename(tmp_path / "qaa-en.qaa.partial")
        rerun()
        assert read_tree(tmp_path) == expected

    @pytest.mark.parametrize("name", ["qaa-en.progress.json", "qaa-en.en"])
    def test_outputs_that_do_not_match_their_record_are_left_alone(self, rerun, tmp_path, name):
        (tmp_path / name).write_bytes(b"")
        before = read_tree(tmp_path)
        with pytest.raises(jaxmt.UserError, match="Move those files away"):
            rerun()
        assert read_tree(tmp_path) == before


def test_an_empty_file_and_filters_that_leave_nothing_are_named_early(demo, mono, tmp_path, monkeypatch):
    monkeypatch.setattr(backtranslate, "_CHUNK_LINES", 10)
    strict = {"backtranslation.filters.token_ratio": 1}  # qaa has no articles
    with pytest.raises(jaxmt.UserError, match=r"nothing of the first 10 lines.*token_ratio 6"):
        jaxmt.backtranslate(demo / "model", mono, tmp_path / "out", "en-qaa", overrides=strict)
    assert run(demo, mono, tmp_path / "out")["kept"] == 40
    write_lines(mono, ["", " "])
    with pytest.raises(jaxmt.UserError, match="is empty"):
        run(demo, mono, tmp_path / "other")


@pytest.mark.parametrize(("overrides", "share"), [({}, 40 / 280), ({"mixing.tag_synthetic": False}, 0)])
def test_training_reads_the_pairs_and_tags_them(
    demo, corpus, mono, tmp_path, monkeypatch, capsys, overrides, share
):
    run(demo, mono, tmp_path / "out")
    batches, take = [], Feed.take
    monkeypatch.setattr(Feed, "take", lambda *arguments: batches.append(take(*arguments)) or batches[-1])
    toys.train(
        corpus,
        tmp_path / "run",
        "qaa-en",
        overrides | {"training.validations": 1},
        epochs=2,
        synthetic=tmp_path / "out",
    )
    assert "Data: 280 pairs" in capsys.readouterr().err
    tagged = sum((batch.source.tokens == tags.SYNTHETIC).sum() for batch in batches)
    assert tagged / sum(batch.pairs for batch in batches) == pytest.approx(share, abs=0.02)
