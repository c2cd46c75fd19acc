"""URLs in every path argument, against fsspec's in-memory filesystem."""

import gzip
import json
import shutil
import tempfile
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import jaxmt
from data_pipeline.corpus import Direction, read_synthetic
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from data_pipeline.readers.monolingual import read_text
from data_pipeline.readers.plan_file import save_plan
from jaxmt import remote
from jaxmt.bundle import Bundle
from jaxmt.config import load_config
from jaxmt.experiment import tune
from tests.readers.corpus_files import open_corpus, read_pairs

BUNDLE = Path(__file__).parent / "fixtures/bundle-format-1"
EN_QAA = Direction("en", "qaa")


@pytest.fixture(autouse=True)
def bucket(corpus, tmp_path, monkeypatch):
    """memory://b holds `corpus` and `model`. The working directory must stay empty."""
    for name in "working", "temporary":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "working")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    filesystem = fsspec.filesystem("memory")
    filesystem.put(str(corpus), "/b/corpus", recursive=True)
    filesystem.put(str(BUNDLE), "/b/model", recursive=True)
    yield filesystem
    filesystem.rm("/b", recursive=True)
    assert not list((tmp_path / "working").iterdir())


def deny_uploads(monkeypatch):
    def deny(*_):
        raise PermissionError("403 Forbidden")

    monkeypatch.setattr(MemoryFileSystem, "put_file", deny)


def get_kept_path(message):
    return Path(str(message).rpartition("The local copy is kept at ")[2].strip())


class TestInputs:
    @pytest.mark.parametrize(
        "names", [[""], ["train.en"], ["train.qaa"], ["train.en", "train.qaa"], ["", "train.en"]]
    )
    def test_a_corpus_is_read_as_the_same_local_paths_are(self, corpus, names):
        texts = open_corpus([f"memory://b/corpus/{name}" for name in names], "en-qaa").get_split(
            EN_QAA, "train"
        )
        expected = open_corpus([corpus / name for name in names], "en-qaa").get_split(EN_QAA, "train")
        assert [text.fingerprint() for text in texts] == [text.fingerprint() for text in expected]
        assert [text.origin for text in texts] == ["memory://b/corpus/train.{en,qaa}"]

    def test_one_side_downloads_only_its_pair(self, monkeypatch):
        downloaded = set()
        get_file = MemoryFileSystem.get_file

        def record_download(filesystem, name, path):
            downloaded.add(Path(name).name)
            get_file(filesystem, name, path)

        monkeypatch.setattr(MemoryFileSystem, "get_file", record_download)
        open_corpus("memory://b/corpus/train.en", "en-qaa")
        assert downloaded == {"train.en", "train.qaa"}

    def test_a_table_is_read_as_pairs_and_as_one_column(self, bucket):
        bucket.pipe("/b/table.tsv", b"en\tqaa\nthe dog\tsiko\n")
        assert read_pairs("memory://b/table.tsv", "en-qaa") == [("the dog", "siko")]
        assert read_text("memory://b/table.tsv", "en") == ["the dog"]

    def test_a_plan_names_urls_and_not_their_copies(self, tmp_path):
        path = save_plan(open_corpus("memory://b/corpus", "en-qaa").plan, tmp_path)
        assert 'en = "memory://b/corpus/train.en"' in path.read_text()
        assert read_pairs(path, "en-qaa") == read_pairs("memory://b/corpus", "en-qaa")

    def test_synthetic_pairs_are_read(self, bucket):
        bucket.pipe({"/b/synthetic/en-qaa.en": b"the dog\n", "/b/synthetic/en-qaa.qaa": b"siko\n"})
        assert list(read_synthetic("memory://b/synthetic", [EN_QAA])[0].targets) == ["siko"]

    def test_a_config_is_read(self, bucket):
        bucket.pipe("/b/my.py", b"def get_config(): return {'seed': 7}")
        assert load_config("memory://b/my.py").seed == 7

    def test_an_error_in_a_downloaded_file_names_the_url(self, bucket):
        bucket.pipe("/b/corpus/train.qaa", b"one line\n")
        with pytest.raises(jaxmt.UserError, match=r"^memory://b/corpus/train\.en has 240 lines"):
            jaxmt.inspect("memory://b/corpus", "en-qaa")

    @pytest.mark.parametrize("url", ["memory://b/missing", "no-such-protocol://b/file", "memory://b/../file"])
    @pytest.mark.parametrize(
        "command",
        [
            "evaluate --ref {url} --hyp memory://b/corpus/test.en",
            "inspect --pairs en-qaa --data {url}",
            "translate --model {url}",
            "train --workdir memory://b/work --config {url}",
        ],
    )
    def test_a_bad_url_is_a_user_error(self, cli, command, url):
        status, _, stderr = cli(*command.format(url=url).split())
        assert status == 2
        assert url in stderr


class TestOutputs:
    def test_gzipped_lines_round_trip_and_leave_no_temporary_files(self, bucket, tmp_path):
        write_lines("memory://b/lines.gz", ["one", "two"])
        assert gzip.decompress(bucket.cat("/b/lines.gz")) == b"one\ntwo\n"
        assert read_lines("memory://b/lines.gz") == ["one", "two"]
        assert not list((tmp_path / "temporary").iterdir())

    @pytest.mark.parametrize("url", ["memory://b/saved", "memory://b/model/", "file://{tmp_path}/new/saved"])
    def test_a_bundle_round_trips(self, tmp_path, url):
        url = url.format(tmp_path=tmp_path)
        bundle = Bundle.load(BUNDLE)
        bundle.save(url)
        assert Bundle.load(url).routes == bundle.routes
        assert not list((tmp_path / "temporary").iterdir())

    def test_saving_over_a_bundle_deletes_its_old_files(self, bucket):
        Bundle(Bundle.load(BUNDLE).vocabulary).save("memory://b/model")
        assert not bucket.find("/b/model/models")

    @pytest.mark.parametrize("url", ["memory://b/corpus", "memory://b/corpus/train.en"])
    def test_a_bundle_does_not_replace_other_files(self, bucket, url):
        files = bucket.cat("/b/corpus/*")
        with pytest.raises(jaxmt.UserError, match=url):
            Bundle.load(BUNDLE).save(url)
        assert bucket.cat("/b/corpus/*") == files

    def test_a_manifest_is_updated(self):
        Bundle.load(BUNDLE).with_routes({}).save_manifest("memory://b/model")
        assert Bundle.load("memory://b/model").routes == {}

    def test_a_failed_command_leaves_an_existing_output_unchanged(self, cli, bucket):
        bucket.pipe("/b/output", b"earlier\n")
        assert cli("translate", "--model=memory://b/missing", "--output=memory://b/output")[0] == 2
        assert bucket.cat("/b/output") == b"earlier\n"

    def test_a_directory_is_refused_as_an_output_file(self):
        with pytest.raises(jaxmt.UserError, match="is a directory"):
            write_lines("memory://b/corpus", [])


class TestUploadFailures:
    @pytest.mark.parametrize(
        "command",
        [
            "train --data missing --pairs en-qaa --workdir",
            "run --data missing --pairs en-qaa --workdir",
            "tune --data missing --model",
            "backtranslate --model memory://b/model --input missing --output",
            "translate --model missing --output",
            "score --model missing --source missing --target missing --output",
            "inspect --data missing --pairs en-qaa --output",
            "export --model missing --format orbax --output",
        ],
    )
    def test_an_unwritable_url_is_reported_before_any_input_is_read(self, cli, monkeypatch, command):
        deny_uploads(monkeypatch)
        status, _, stderr = cli(*command.split(), "memory://b/output")
        assert status == 2
        assert stderr == "jaxmt: error: Cannot write memory://b/output: 403 Forbidden\n"

    def test_a_directory_is_kept_and_named(self, monkeypatch):
        with (
            pytest.raises(OSError, match="403") as failure,
            remote.mirror_directory("memory://b/work") as work,
        ):
            shutil.copytree(BUNDLE, work / "model")
            deny_uploads(monkeypatch)
        assert Bundle.load(get_kept_path(failure.value) / "model").models

    def test_a_file_is_kept_and_named(self, monkeypatch):
        def generate_lines():
            yield "result"
            deny_uploads(monkeypatch)

        with pytest.raises(OSError, match="403") as failure:
            write_lines("memory://b/output", generate_lines())
        assert get_kept_path(failure.value).read_text() == "result\n"

    def test_a_failed_sync_is_reported_and_the_next_upload_includes_its_files(
        self, bucket, monkeypatch, capsys
    ):
        with remote.mirror_directory("memory://b/work") as work:
            work.mkdir()
            (work / "checkpoint").write_text("weights")
            with monkeypatch.context() as outage:
                deny_uploads(outage)
                remote.sync(work / "checkpoint")
        assert f"403 Forbidden. Continuing in {work}" in capsys.readouterr().err
        assert bucket.cat("/b/work/*") == {"/b/work/checkpoint": b"weights"}


class TestCommands:
    @pytest.mark.parametrize(
        "command",
        [
            "translate --input {corpus}/test.en --style-from {corpus}/test.qaa",
            "score --source {corpus}/test.en --target {corpus}/test.qaa",
        ],
    )
    def test_the_output_equals_that_for_local_paths(self, cli, bucket, corpus, command):
        arguments = command.format(corpus="memory://b/corpus").split()
        status, _, stderr = cli(*arguments, "--model=memory://b/model", "--output=memory://b/output")
        assert status == 0, stderr
        expected = cli(*command.format(corpus=corpus).split(), "--model", BUNDLE)[1]
        assert bucket.cat("/b/output").decode() == expected

    def test_evaluate(self, cli):
        reference = "memory://b/corpus/test.en"
        baseline = "memory://b/corpus/valid.en"
        stdout = cli("evaluate", "--ref", reference, "--hyp", reference, "--baseline", baseline, "--json")[1]
        assert json.loads(stdout)[reference]["chrF"]["score"] == 100

    def test_inspect(self, cli, bucket):
        arguments = "--data=memory://b/corpus/train.en", "--mono=qaa=memory://b/corpus/valid.qaa"
        stdout = cli("inspect", *arguments, "--pairs=en-qaa", "--output=memory://b/page.html")[1]
        assert "en-qaa train: 240 pairs" in stdout
        assert b"<html" in bucket.cat("/b/page.html")

    def test_export(self, cli):
        cli("export", "--model=memory://b/model", "--format=orbax", "--output=memory://b/export")
        assert Bundle.load("memory://b/export").models.keys() == Bundle.load(BUNDLE).models.keys()

    def test_tune(self, monkeypatch):
        trial = tune.Trial(settings={"length_penalty": 0.125}, score=1.0, lines=8, overlong=False)
        monkeypatch.setattr(tune.Tuner, "tune", lambda *_: {"beam": trial})
        jaxmt.tune("memory://b/model", "memory://b/corpus")
        assert Bundle.load("memory://b/model").settings(EN_QAA).length_penalty == 0.125

    def test_backtranslate(self):
        overrides = {f"backtranslation.filters.{name}": 999 for name in load_config().backtranslation.filters}
        jaxmt.backtranslate(
            "memory://b/model", "memory://b/corpus/test.en", "memory://b/out", overrides=overrides
        )
        assert read_lines("memory://b/out/qaa-en.en") == read_lines("memory://b/corpus/test.en")
