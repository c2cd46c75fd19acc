import json
import os
import platform
import shutil
import subprocess
import sys

import pytest

from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from tests import toys

LINE = "the dog sees the cat ."


@pytest.fixture
def model(demo):
    return ["--model", demo / "model", "--pair", "en-qab", "--precision", "float32"]


def test_standard_output_holds_one_translation_a_line_and_nothing_else(cli, model, translator):
    (expected,) = translator.translate([LINE], "en-qab")
    text = f"\ufeff{LINE}\r\n\r\n   \r\n\u200b\r\nthe\u2028dog\x85sees\fthe\rcat .\r\n{LINE}"
    assert cli("translate", *model, stdin=text.encode()) == (
        0,
        f"{expected}\n\n\n\n{expected}\n{expected}\n",
        "",
    )


def test_n_best_output_is_still_one_record_a_line(cli, model):
    _, out, err = cli("translate", *model, "--n-best=3", stdin=f"{LINE}\n\n{(LINE + ' ') * 9}\n".encode())
    first, blank, long = map(json.loads, out.splitlines())
    assert (len(first["candidates"]), first["translation"]) == (3, first["candidates"][0]["text"])
    assert (blank["translation"], long["flags"]) == ("", ["split"])
    assert "1 of 3 lines were longer than any training sentence" in err


def test_bad_bytes_leave_an_existing_output_file_alone(cli, model, tmp_path):
    write_lines(tmp_path / "out", ["earlier work"])
    status, _, err = cli("translate", *model, "--output", tmp_path / "out", stdin=b"the dog\ncaf\xe9\n")
    assert (status, read_lines(tmp_path / "out")) == (2, ["earlier work"])
    assert "standard input, line 2" in err


def test_score_writes_a_log_probability_a_line(cli, model, demo, translator):
    paths = [demo / "synthetic-data" / f"test.{language}" for language in ("en", "qab")]
    _, out, _ = cli("score", *model, "--source", paths[0], "--target", paths[1])
    expected = [score.log_prob for score in translator.score(*map(read_lines, paths), "en-qab")]
    assert list(map(float, out.split())) == pytest.approx(expected, abs=1e-4)


def test_scores_and_signatures_equal_the_sacrebleu_command(cli, model, demo, tmp_path):
    hyp, ref = tmp_path / "hyp", demo / "synthetic-data/test.qab"
    sources = (demo / "synthetic-data/test.en").read_bytes().replace(b"dog", b"cat").replace(b"the king", b"")
    cli("translate", *model, "--output", hyp, stdin=sources)
    ours = json.loads(cli("evaluate", "--ref", ref, "--hyp", hyp, "--json")[1])[str(hyp)]

    def sacrebleu(*flags):
        command = [sys.executable, "-m", "sacrebleu", ref, "-i", hyp, "-w", "6", *flags]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    bleu, chrf, ter = sacrebleu("-m", "bleu", "chrf", "ter")
    theirs = {
        "BLEU": bleu,
        "chrF": chrf,
        "chrF++": sacrebleu("-m", "chrf", "--chrf-word-order=2"),
        "TER": ter,
    }
    for name, expected in theirs.items():
        assert 0 < expected["score"] < 100
        assert ours[name] == {
            "score": pytest.approx(expected["score"], abs=1e-6),
            "signature": expected["signature"],
        }


def test_evaluate_refuses_unequal_missing_and_empty_files(cli, tmp_path):
    for name, count in ("five", 5), ("six", 6), ("empty", 0):
        write_lines(tmp_path / name, ["a"] * count)
    for ref, hyp, message in (
        ("five", "six", "has 6 lines but"),
        ("five", "gone", "Cannot read"),
        ("empty", "empty", "0 ref"),
    ):
        status, out, err = cli("evaluate", "--ref", tmp_path / ref, "--hyp", tmp_path / hyp)
        assert (status, out, message in err) == (2, "", True)


@pytest.mark.parametrize(
    "command",
    ["evaluate --ref test.en --hyp test.en", "inspect --data . --pairs en-qab", "--help", "train --help"],
)
def test_commands_that_need_no_model_do_not_import_jax(corpus, tmp_path, command):
    arguments = command.split()
    program = (
        f"import sys, jaxmt.cli\ntry: sys.exit(jaxmt.cli.main({arguments}))\n"
        "finally: assert 'jax' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", program], check=True, cwd=shutil.copytree(corpus, tmp_path / "data")
    )


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the allocator is tuned only in glibc")
@pytest.mark.parametrize("command", ["run", "translate"])
def test_the_allocator_is_tuned_before_any_thread_gets_an_arena_of_its_own(corpus, model, tmp_path, command):
    arguments = (
        ["run", *toys.train_arguments(corpus, tmp_path, "--steps=1", "--config.run.methods=baseline")[1:]]
        if command == "run"
        else [command, *map(str, model)]
    )
    program = (
        f"import ctypes, jaxmt.cli; assert jaxmt.cli.main({arguments}) == 0; ctypes.CDLL(None).malloc_stats()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=LINE,
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"MPLCONFIGDIR": str(tmp_path / "fonts")},  # which it then fills, in a thread
    )
    assert done.stderr.count("Arena ") == 1
    assert "Exception ignored" not in done.stderr


def test_a_pipe_is_answered_line_by_line(model, translator):
    command = [sys.executable, "-m", "jaxmt", "translate", *map(str, model)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        for line in LINE, "***":
            print(line, file=process.stdin, flush=True)
            assert [process.stdout.readline().rstrip()] == translator.translate([line], "en-qab")


def test_a_table_with_no_valid_set_trains_and_is_translated(corpus, cli, tmp_path):
    rows = list(zip(*(read_lines(corpus / f"train.{code}") for code in ("en", "qaa")), strict=True))
    write_lines(tmp_path / "all.csv", map(";".join, [("A", "B"), *rows]))
    arguments = toys.train_arguments(
        tmp_path / "all.csv", tmp_path / "run", "--steps=1", "--columns=en=A,qaa=B"
    )
    assert "Holding out 24 of its 240 pairs" in cli(*arguments)[2]
    assert len(read_lines(tmp_path / "run/valid-set/valid.en-qaa.qaa")) == 24
    write_lines(tmp_path / "new.csv", ["id,English", "1,***", '2,"1,5"'])
    assert (
        cli("translate", "--model", tmp_path / "run/model", "--input", tmp_path / "new.csv")[1]
        == "***\n1,5\n"
    )
