"""Every command refuses, before any work, to overwrite an input or to share an output with another."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from data_pipeline import outputs
from jaxmt.bundle_format import lock_bundle
from jaxmt.experiment.workdir import lock_workdir
from tests.file_states import FORMAT_1_BUNDLE, list_names, read_tree, write_tree

CONFIG = b"def get_config(): return {}"
TRAINING = "--pairs en-qaa --workdir work"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    shutil.copytree(FORMAT_1_BUNDLE, tmp_path / "work/model")
    texts = ("a.txt", "b.txt", "a.xlsx", "out/qaa-en.en", "work/valid-set/valid.en", "work/translations/a")
    write_tree(tmp_path, dict.fromkeys(texts, b"the dog\n"))
    write_tree(tmp_path, {"work/report.html": CONFIG, "out/qaa-en.progress.json": CONFIG})
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "translate --model work/model --input a.xlsx --output a.xlsx",
        "translate --model work/model --style-from a.txt --output ./a.txt",
        "translate --model work/model --length-control actual --ref a.txt --output a.txt",
        "translate --model work/model --output work/model/manifest.json",
        "translate --model other --model work/model --output work/model/tokenizer.model",
        "translate --model work/model --output work/model/models/translation-e8a29ae6fe/weights/_METADATA",
        "score --model work/model --source a.txt --target b.txt --output a.txt",
        "score --model work/model --source a.txt --target b.txt --output b.txt",
        "backtranslate --model work/model --input out/qaa-en.en --output out",
        "backtranslate --model work/model --input a.txt --config out/qaa-en.progress.json --output out",
        "backtranslate --model work/model --input a.txt --output work/model/models",
        "export --model work/model --format orbax --output work/model",
        "export --model work/model --format orbax --output work/model/export",
        f"train {TRAINING} --data . --init-from work/model",
        f"train {TRAINING} --data . --extend work/model",
        f"train {TRAINING}/model --data . --extend work/model",
        f"train {TRAINING} --data work/valid-set",
        f"train {TRAINING} --data . --config.data.valid=work/valid-set/valid.en",
        f"run {TRAINING} --data . --mono qaa=work/translations/a",
        f"run {TRAINING} --data . --config work/report.html",
    ],
)
def test_an_output_that_is_an_input_is_refused(cli, tmp_path, command):
    before = read_tree(tmp_path)
    status, _, stderr = cli(*command.split())
    assert status == 2
    assert " the input " in stderr
    assert read_tree(tmp_path) == before


def test_an_output_that_is_redirected_to_standard_input_is_refused(cli):
    original_descriptor = os.dup(0)
    try:
        with Path("a.txt").open() as file:
            os.dup2(file.fileno(), 0)
        _, _, stderr = cli("translate", "--model=work/model", "--output=a.txt")
    finally:
        os.dup2(original_descriptor, 0)
        os.close(original_descriptor)
    assert "would overwrite the input /dev/stdin" in stderr


def test_a_new_file_may_be_written_beside_a_bundles_own(cli, tmp_path):
    cli("translate", "--model=work/model", "--output=work/model/test.hyp", stdin=b"\n")
    assert (tmp_path / "work/model/test.hyp").read_text() == "\n"


@pytest.mark.parametrize(
    ("lock", "path", "command"),
    [
        (lock_workdir, "work", f"train {TRAINING} --data missing"),
        (lock_workdir, "work", f"run {TRAINING} --data missing"),
        (lock_workdir, "work", "tune --model work/model --data missing"),
        (lock_bundle, "work/model", f"run {TRAINING} --data missing"),
        (lock_bundle, "work/model", "tune --model work/model --data missing"),
        (lock_bundle, "new", "export --model missing --format orbax --output new"),
        (outputs.lock_directory, "out", "backtranslate --model missing --input missing --output out"),
    ],
)
def test_a_second_command_is_refused_before_it_reads_anything(cli, lock, path, command):
    with lock(path):
        status, _, stderr = cli(*command.split())
    assert status == 2
    assert "is in use by another jaxmt command" in stderr


def test_a_locked_bundle_is_exported_without_a_lock_file(cli, tmp_path):
    with lock_workdir("work"):
        cli("export", "--model=work/model", "--format=orbax", "--output=exports/new")
    assert list_names(tmp_path / "exports") == ["new"]
    assert list_names(tmp_path / "exports/new") == ["README.md", "manifest.json", "models", "tokenizer.model"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --data missing --pairs en-qaa --workdir a.txt", "a.txt is a file, not a directory"),
        ("run --data missing --pairs en-qaa --workdir a.txt/work", "a.txt is a file, not a directory"),
        ("backtranslate --model missing --input b.txt --output a.txt", "a.txt is a file, not a directory"),
        ("export --model missing --format orbax --output a.txt", "a.txt is not an empty directory"),
        ("translate --model missing --output out", "is a directory, not a file"),
        ("score --model missing --source a.txt --target a.txt --output out", "is a directory, not a file"),
    ],
)
def test_the_wrong_kind_of_path_is_named(cli, command, message):
    status, _, stderr = cli(*command.split())
    assert status == 2
    assert message in stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_standard_output_gives_one_message():
    command = [sys.executable, "-m", "jaxmt", "evaluate", "--ref=a.txt", "--hyp=b.txt", "--metrics=chrF"]
    with Path("/dev/full").open("w") as device:
        result = subprocess.run(command, stdout=device, stderr=subprocess.PIPE, text=True)
    assert result.stderr.startswith("jaxmt: error: ")
    assert result.stderr.count("No space left on device") == 1
