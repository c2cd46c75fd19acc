import json

import pytest

from jaxmt.experiment.stages import Stages


def run_stage(directory, result=None):
    """Runs a stage that writes one file, and returns it with whether its work was done."""
    calls = []

    def work(stage_directory):
        calls.append(stage_directory)
        (stage_directory / "model").mkdir()
        (stage_directory / "model/weights").write_text("weights")
        return result or {}

    return Stages(directory, 0).run("stage", 1, work, ["model"]), bool(calls)


def test_a_finished_stage_is_reused(tmp_path):
    run_stage(tmp_path)
    assert not run_stage(tmp_path)[1]


def test_the_clock_counts_reused_work_once(tmp_path):
    run_stage(tmp_path, {"seconds": 1e6})
    stages = Stages(tmp_path, 0)
    before = stages.seconds
    for _ in range(2):
        stages.run("stage", 1, pytest.fail, ["model"])
    assert stages.seconds - before == pytest.approx(1e6, rel=1e-3)


@pytest.mark.parametrize("content", [b"", b'{"result": {', b"[]", b"{}", b"\xff\x00", b'{"result": 1}'])
def test_a_damaged_marker_redoes_the_stage(tmp_path, content):
    stage, _ = run_stage(tmp_path)
    (stage.folder / "done.json").write_bytes(content)
    assert run_stage(tmp_path)[1]


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("we")])
def test_a_deleted_or_truncated_output_redoes_the_stage(tmp_path, damage):
    stage, _ = run_stage(tmp_path)
    damage(stage.folder / "model/weights")
    run_stage(tmp_path)
    assert (stage.folder / "model/weights").read_text() == "weights"


def test_a_stage_that_is_redone_keeps_its_checkpoints(tmp_path):
    stage, _ = run_stage(tmp_path)
    (stage.folder / "checkpoints").mkdir()
    (stage.folder / "done.json").write_text("")
    run_stage(tmp_path)
    assert (stage.folder / "checkpoints").exists()


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_marker_without_file_sizes_holds_while_its_outputs_exist(tmp_path, is_deleted):
    stage, _ = run_stage(tmp_path)
    (stage.folder / "done.json").write_text(json.dumps({"inputs": 1, "result": {}, "seconds": 1}))
    if is_deleted:
        (stage.folder / "model/weights").unlink()
    assert run_stage(tmp_path)[1] == is_deleted
