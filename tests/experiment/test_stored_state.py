"""Damaged checkpoints and logs, and the replacement of a run's bundle. No model is trained."""

import dataclasses
import os
import shutil
import struct

import google_crc32c
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from data_pipeline.errors import UserError
from data_pipeline.outputs import WriteError
from jaxmt.bundle import Bundle
from jaxmt.experiment.run import _publish
from jaxmt.training.checkpoints import Checkpoints
from jaxmt.training.progress import Progress
from jaxmt.training.reporting import Reporter
from jaxmt.training.tensorboard import EventFile
from tests.file_states import (
    FORMAT_1_BUNDLE,
    find_largest_file,
    flip_bit,
    limit_file_size,
    list_names,
    read_tree,
    write_tree,
)

ARRAYS = {"weights": np.random.default_rng(0).random(4096, np.float32)}


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    for step in 1, 2:
        Checkpoints(directory).save(ARRAYS, Progress(steps=step))
    return directory


@pytest.fixture(scope="module")
def bundle():
    return Bundle.load(FORMAT_1_BUNDLE)


@pytest.fixture(scope="module")
def tuned_bundle(bundle):
    routes = {pair: route.with_settings("beam", beam_size=7) for pair, route in bundle.routes.items()}
    return dataclasses.replace(bundle, routes=routes)


class TestCheckpoints:
    @pytest.fixture
    def directory(self, saved_directory, tmp_path):
        return shutil.copytree(saved_directory, tmp_path / "checkpoints")

    @pytest.mark.parametrize(
        ("damage", "message"),
        [
            (lambda path: flip_bit(find_largest_file(path)), "wrong checksum"),
            (lambda path: os.truncate(find_largest_file(path), 9), "wrong size"),
            (lambda path: (path / "arrays/checksums.json").unlink(), "is damaged"),
            (lambda path: (path / "progress.json").write_text(""), "is damaged"),
            (lambda path: (path / "progress.json").write_text("[]"), "is damaged"),
            (lambda path: (path / "progress.json").unlink(), "never finished"),
        ],
    )
    def test_a_damaged_one_falls_back_to_the_previous(self, directory, capsys, damage, message):
        damage(directory / "2")
        _, progress = Checkpoints(directory).restore(dict)
        assert progress.steps == 1
        assert message in capsys.readouterr().err

    def test_it_is_an_error_if_all_are_damaged(self, directory):
        for path in directory.iterdir():
            flip_bit(find_largest_file(path))
        with pytest.raises(UserError, match="No checkpoint"):
            Checkpoints(directory).restore(dict)

    def test_a_full_disk_logs_nothing_and_leaves_only_the_earlier_ones(self, directory, caplog):
        before = read_tree(directory)
        with pytest.raises(WriteError, match="checkpoints/3"), limit_file_size(4096):
            Checkpoints(directory).save(ARRAYS, Progress(steps=3))
        assert not caplog.records
        assert read_tree(directory) == before


class TestLogs:
    def test_damaged_lines_and_those_after_the_checkpoint_are_dropped(self, tmp_path):
        (tmp_path / "log.jsonl").write_bytes(b'{"step": 1}\n\xff\0}\n{}\n{"step": 3}\n{"ste')
        Reporter(tmp_path, step=2, spent=0.5, log_steps=1)
        assert (tmp_path / "log.jsonl").read_text() == '{"step": 1}\n'

    def test_events_are_tfrecords(self, tmp_path):
        EventFile(tmp_path, first_step=1).add_scalars({"train/loss": 2.5}, step=7)
        (data,) = read_tree(tmp_path).values()
        while data:
            length, length_crc = struct.unpack_from("<QI", data)
            payload, payload_crc = struct.unpack_from(f"<{length}sI", data, 12)
            for field, masked_crc in (data[:8], length_crc), (payload, payload_crc):
                crc = google_crc32c.value(field)
                assert masked_crc == ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
            data = data[length + 16 :]
        event = Event.FromString(payload)
        assert (event.step, event.summary.value[0].simple_value) == (7, 2.5)


class TestPublishing:
    @pytest.fixture
    def workdir(self, bundle, tmp_path):
        (tmp_path / "stages").mkdir()
        _publish(bundle, tmp_path)
        return tmp_path

    def test_another_system_keeps_the_tuned_bundle_and_its_report(
        self, bundle, tuned_bundle, workdir, capsys
    ):
        tuned_bundle.save_manifest(workdir / "model")
        write_tree(workdir, {"report.html": b"old report", "translations/en-qaa.txt": b"old output"})
        _publish(bundle.with_routes({}), workdir)
        backup = workdir / "model.previous-1"
        assert f"kept as {backup}" in capsys.readouterr().err
        assert Bundle.load(backup).routes == tuned_bundle.routes
        assert (backup / "report.html").read_text() == "old report"
        assert (backup / "translations/en-qaa.txt").read_text() == "old output"

    def test_the_same_system_leaves_a_tuned_bundle_in_place(self, bundle, tuned_bundle, workdir):
        tuned_bundle.save_manifest(workdir / "model")
        before = read_tree(workdir)
        _publish(bundle, workdir)
        assert read_tree(workdir) == before

    @pytest.mark.parametrize(
        "damage",
        [
            lambda workdir: (workdir / "stages/published").write_bytes(b"\xff"),
            lambda workdir: flip_bit(find_largest_file(workdir / "model/models")),
        ],
    )
    def test_damage_is_repaired_without_a_backup(self, bundle, workdir, damage):
        damage(workdir)
        _publish(bundle, workdir)
        assert Bundle.load(workdir / "model").routes == bundle.routes
        assert list_names(workdir) == ["model", "stages"]
