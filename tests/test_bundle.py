import json
import os
import shutil
import subprocess
import sys

import pytest

import jaxmt
from data_pipeline.lines import read_lines
from data_pipeline.outputs import WriteError
from data_pipeline.tokenizer import Tokenizer
from jaxmt import UserError
from jaxmt.bundle import Bundle
from jaxmt.bundle_format import lock_bundle
from tests.file_states import (
    FORMAT_1_BUNDLE,
    find_largest_file,
    flip_bit,
    limit_file_size,
    list_names,
    read_tree,
    write_tree,
)


@pytest.fixture
def copy(demo, tmp_path):
    return shutil.copytree(demo / "model", tmp_path / "my model")


@pytest.fixture(scope="module")
def bundle():
    return Bundle.load(FORMAT_1_BUNDLE)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_moved_read_only_bundle_translates_the_same_on_three_devices(demo, copy, translator):
    assert not any(str(demo).encode() in path.read_bytes() for path in copy.rglob("*") if path.is_file())
    for path in copy.rglob("*"):
        path.chmod(0o555 if path.is_dir() else 0o444)
    lines = read_lines(demo / "synthetic-data/test.en")[:5]
    command = [
        sys.executable,
        "-m",
        "jaxmt",
        "translate",
        "--model=my model",
        "--pair=en-qab",
        "--precision=float32",
    ]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        command, input="\n".join(lines).encode(), cwd=copy.parent, env=environment, capture_output=True
    )
    assert done.stdout.decode().splitlines() == translator.translate(lines, "en-qab")
    assert (done.returncode, done.stderr) == (0, b"")


def test_another_tokenizer_of_the_same_size_is_refused(demo, copy, translator):
    size = len(translator.bundle.vocabulary.tokenizer)
    lines = [line[::-1] for path in (demo / "synthetic-data").glob("train.*") for line in read_lines(path)]
    other = Tokenizer.train(lines, size)
    assert len(other) == size
    (copy / "tokenizer.model").write_bytes(other.model)
    with pytest.raises(UserError, match="another vocabulary"):
        Bundle.load(copy)


def test_a_model_of_the_wrong_direction_is_refused(copy):
    edit_json(next(copy.glob("models/*/model.json")), directions=["qaa-en"])
    with pytest.raises(UserError, match="direct model for en-qaa was trained on qaa-en"):
        Bundle.load(copy)


def test_a_newer_format_a_damaged_bundle_and_a_work_folder_are_each_named(demo, copy):
    shutil.rmtree(next(copy.glob("models/*/weights")))
    with pytest.raises(UserError, match="damaged or incomplete"):
        Bundle.load(copy)
    edit_json(copy / "manifest.json", format=99)
    with pytest.raises(UserError, match="format 99"):
        Bundle.load(copy)
    with pytest.raises(UserError, match=r"Did you mean .*model"):
        Bundle.load(demo)


class TestSaving:
    @pytest.fixture
    def path(self, tmp_path):
        return shutil.copytree(FORMAT_1_BUNDLE, tmp_path / "model")

    @pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
    def test_a_directory_of_other_files_is_refused(self, bundle, tmp_path, name):
        (tmp_path / name).write_text('{"name": "a web app"}')
        with pytest.raises(UserError, match="left alone"):
            bundle.save(tmp_path)
        assert read_tree(tmp_path) == {name: b'{"name": "a web app"}'}

    def test_user_files_survive_and_old_weights_do_not(self, bundle, path):
        (model,) = bundle.models
        names = ["NOTES.txt", "README.md", "models/copy/model.json", f"models/{model}/weights/NOTES.txt"]
        user_files = dict.fromkeys(names, b"mine")
        write_tree(path, user_files)
        Bundle(bundle.vocabulary).save(path)
        files = read_tree(path)
        del files["manifest.json"], files["tokenizer.model"]
        assert files == user_files
        assert list_names(path.parent) == ["model"]

    def test_one_flipped_bit_in_the_weights_is_refused(self, bundle, path):
        bundle.save(path)
        flip_bit(find_largest_file(path / "models"))
        with pytest.raises(UserError, match="damaged or incomplete: wrong checksum"):
            Bundle.load(path)

    @pytest.mark.parametrize("method", [Bundle.save, Bundle.save_manifest])
    def test_a_locked_bundle_is_refused(self, bundle, path, method):
        with lock_bundle(path), pytest.raises(UserError, match="in use"):
            method(bundle, path)

    def test_a_bundle_loads_after_a_crash_between_the_renames(self, bundle, path):
        path.rename(path.with_name(".model.previous"))
        assert Bundle.load(path).routes == bundle.routes

    def test_the_next_writer_recovers_from_a_crash_between_the_renames(self, bundle, path):
        path.rename(path.with_name(".model.previous"))
        write_tree(path.parent, {".model.partial/tokenizer.model": b""})
        bundle.save_manifest(path)
        assert list_names(path.parent) == ["model"]

    def test_a_full_disk_logs_nothing_and_leaves_only_the_old_bundle(self, bundle, path, caplog):
        before = read_tree(path.parent)
        with pytest.raises(WriteError), limit_file_size(len(bundle.vocabulary.tokenizer.model)):
            bundle.save(path)
        assert not caplog.records
        assert read_tree(path.parent) == before


@pytest.mark.parametrize(
    ("pair", "role", "changes", "message"),
    [
        ("en-qaa", "channel", {"directions": ["en-qaa"]}, "channel model for en-qaa was trained on en-qaa"),
        ("en-qaa", "channel", {"length_token": 1}, "always with a length token"),
        ("en-qaa", "lm", {"lm_languages": ["en"]}, "language model for en-qaa was trained on .*en text"),
        ("en-qaa", "lm", {"tokenizer_sha256": "0"}, "another vocabulary"),
    ],
)
def test_a_model_that_does_not_fit_its_role_is_refused(full, tmp_path, pair, role, changes, message):
    copy = shutil.copytree(full, tmp_path / "model")
    manifest = json.loads((copy / "manifest.json").read_text())
    shutil.copytree(copy / "models" / manifest["routes"][pair]["roles"][role], copy / "models/other")
    edit_json(copy / "models/other/model.json", **changes)
    manifest["routes"][pair]["roles"][role] = "other"
    edit_json(copy / "manifest.json", models=[*manifest["models"], "other"], routes=manifest["routes"])
    with pytest.raises(UserError, match=message):
        Bundle.load(copy)


def test_a_bundle_of_format_1_still_opens_and_translates_as_it_did():
    assert json.loads((FORMAT_1_BUNDLE / "manifest.json").read_text())["format"] == 1
    translator = jaxmt.Translator.load(FORMAT_1_BUNDLE, "float32")
    assert translator.translate(["The dog sees the cat."]) == ["nese misa linuna ."]
