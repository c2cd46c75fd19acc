"""Simulated devices, and real processes that connect on 127.0.0.1.

Nearly all the time here is compilation, which a cluster does not cache. So the sentences are short enough for
one search width, there are few to search, subprocesses compile without optimisation, and each launch serves
several tests.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.storage import load_arrays
from tests import toys

ROOT = Path(__file__).parents[1]
STEPS = 20  # with a validation and a checkpoint at every fifth
TIMEOUT_SECONDS = 300

# Runs the command line, in a process that sends itself a signal before a step.
CLI_PROGRAM = """
import os, sys, jaxmt.cli
from jaxmt.training.loop import Trainer
os.sched_getaffinity = lambda _: {0}  # as in `single_cpu_worker`
signal_number, signal_step = map(int, sys.argv[1:3])
take_step = Trainer._take_step
def signal_and_take_step(trainer, batch):
    if trainer.progress.steps + 1 == signal_step:
        os.kill(os.getpid(), signal_number)
    return take_step(trainer, batch)
Trainer._take_step = signal_and_take_step
sys.exit(jaxmt.cli.main(sys.argv[3:]))
"""

API_PROGRAM = """
import json, sys, jaxmt
address, process_id, workdir = sys.argv[1:]
jaxmt.cluster.join(address, 2, int(process_id))

from jax._src.distributed import global_state
from jaxmt.backend.processes import map_across_processes
from jaxmt.experiment.workspace import workspace
def get_rendezvous_keys():
    return sorted(key for key, _ in global_state.client.key_value_dir_get_bytes("cpu:gloo"))
report = {"keys_after_join": get_rendezvous_keys()}
with workspace(f"file://{workdir}") as directory:
    report["files"] = [path.name for path in directory.iterdir()]
report["keys_after_copy"] = get_rendezvous_keys()
try:
    with workspace(f"file://{workdir}/file/directory"):
        pass
except jaxmt.UserError as error:
    report["error"] = str(error)
report["mapped"] = map_across_processes(lambda items: [item + process_id for item in items], "abcde")
print(json.dumps(report))
"""

SHARDING_PROGRAM = """
import jax, optax
from jaxmt.training import losses, parallel, step
from tests import toys
backend = toys.make_backend(simulated=True, precision="bfloat16")
one = step.Step(losses.ModelLoss(toys.ARCHITECTURE, backend.kernels, 0), optax.scale_by_adam(), 0, 0)
mesh = parallel.DataParallel(one, backend, 1, sharded=True)
state = mesh.place(one.initial_state(mesh.layout.stack(toys.network().weights)))
inputs = step.StepInputs.create(0.1, 0, {})
mesh.compile(state, [toys.batch().shape], inputs)
state, metrics = mesh(state, toys.batch(), inputs)
assert not metrics.skipped
replicated = parallel.DataParallel(one, backend, 1)
assert "all-gather" not in replicated.lower(state, toys.batch().shape, inputs).compile().as_text()
assert {a.size // a.addressable_data(0).size for a in jax.tree.leaves(state) if a.ndim} == {4}
"""


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_processes(*commands, device_count=1):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "JAX_NUM_CPU_DEVICES": str(device_count),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen(list(map(str, command)), env=environment, cwd=ROOT, **pipes) for command in commands
    ]
    try:
        outputs = [process.communicate(timeout=TIMEOUT_SECONDS) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [Result(process.returncode, *output) for process, output in zip(processes, outputs, strict=True)]


def make_cli_command(arguments, signal_number=0, signal_step=0):
    return [sys.executable, "-c", CLI_PROGRAM, int(signal_number), signal_step, *arguments]


def run_cluster(arguments, follower_flags=(), follower_workdir=None, **follower_signal):
    """Runs the command line in two processes, and returns the primary's result and the follower's."""
    shared = [*arguments, "--cluster", f"127.0.0.1:{find_free_port()}", "--processes=2"]
    follower_arguments = [*shared, "--process-id=1", *follower_flags]
    if follower_workdir:
        follower_arguments[shared.index("--workdir") + 1] = follower_workdir
    return run_processes(
        make_cli_command([*shared, "--process-id=0"]),
        make_cli_command(follower_arguments, **follower_signal),
    )


def make_train_arguments(corpus, workdir, *more):
    return toys.train_arguments(corpus, workdir, f"--steps={STEPS}", "--config.shard_weights=True", *more)


@pytest.fixture(scope="module", autouse=True)
def single_cpu_worker():
    """Reports one core, as each CPU worker compiles its own programs. `local.sh` runs with the real count."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
        yield


@pytest.fixture(scope="module")
def short_corpus(corpus, tmp_path_factory):
    """The first three words of each line. Each device that gets a validation line compiles its own search."""
    line_counts = {"train": None, "valid": 2, "test": 3}
    directory = tmp_path_factory.mktemp("short-corpus")
    for path in [*corpus.glob("*.en"), *corpus.glob("*.qaa")]:
        lines = read_lines(path)[: line_counts[path.stem]]
        write_lines(directory / path.name, (" ".join(line.split()[:3]) for line in lines))
    return directory


@pytest.fixture(scope="module")
def single_device_run(short_corpus, tmp_path_factory):
    return toys.train(short_corpus, tmp_path_factory.mktemp("single-device"), steps=STEPS).parent


def assert_same_training(workdir, expected_workdir):
    def read_checkpoint(directory):
        path = directory / f"checkpoints/{STEPS}"
        return json.loads((path / "progress.json").read_text())["progress"]["data"], load_arrays(
            path / "arrays"
        )

    def read_scores(directory):
        return [record["score"] for record in toys.log(directory, "valid")]

    position, arrays = read_checkpoint(workdir)
    expected_position, expected_arrays = read_checkpoint(expected_workdir)
    assert position == expected_position
    weight_names = [name for name in expected_arrays if name.startswith("state.weights")]
    assert weight_names
    for name in weight_names:
        np.testing.assert_allclose(arrays[name], expected_arrays[name], atol=1e-4)
    assert read_scores(workdir) == pytest.approx(read_scores(expected_workdir), abs=1e-3)


def test_four_devices_with_sharded_weights_train_as_one_does_and_resume_on_one(
    short_corpus, single_device_run, tmp_path, cli
):
    arguments = make_train_arguments(short_corpus, tmp_path)
    (result,) = run_processes(make_cli_command(arguments, signal.SIGTERM, 12), device_count=4)
    assert "saved at step 12" in result.stderr
    assert "Resuming from step 12" in cli(*arguments)[2]
    assert_same_training(tmp_path, single_device_run)


def test_each_device_holds_one_shard_of_the_state_and_bfloat16_works_on_a_mesh():
    (result,) = run_processes([sys.executable, "-c", SHARDING_PROGRAM], device_count=4)
    assert result.status == 0, result.stderr


class TestInterruptedTraining:
    """The follower is killed at step 8. After a restart, it alone gets SIGTERM at step 14."""

    @pytest.fixture(scope="class")
    @classmethod
    def directory(cls, tmp_path_factory):
        return tmp_path_factory.mktemp("interrupted")

    @pytest.fixture(scope="class")
    @classmethod
    def arguments(cls, short_corpus, directory):
        return make_train_arguments(short_corpus, directory / "primary")

    @pytest.fixture(scope="class")
    @classmethod
    def killed(cls, arguments):
        return run_cluster(arguments, signal_number=signal.SIGKILL, signal_step=8)

    @pytest.fixture(scope="class")
    @classmethod
    def terminated(cls, killed, arguments, directory):
        return run_cluster(
            arguments, follower_workdir=directory / "follower", signal_number=signal.SIGTERM, signal_step=14
        )

    def test_the_primary_fails_when_the_follower_is_killed(self, killed):
        assert killed[1].status == -signal.SIGKILL
        assert killed[0].status != 0

    def test_the_same_command_resumes_from_the_last_checkpoint(self, terminated):
        assert "Resuming from step 5" in terminated[0].stderr

    def test_sigterm_to_one_process_stops_both_at_the_same_step(self, terminated):
        primary, follower = terminated
        assert (primary.status, follower.status) == (143, 143), terminated
        assert primary.stderr.splitlines()[-1] == follower.stderr.splitlines()[-1]

    def test_only_the_primary_prints_progress(self, terminated):
        assert ["Validation" in result.stderr for result in terminated] == [True, False]

    def test_the_follower_needs_no_shared_disk(self, terminated, directory):
        assert not (directory / "follower").exists()

    def test_the_result_equals_that_of_one_device(
        self, terminated, arguments, directory, single_device_run, cli
    ):
        assert "Resuming from step 1" in cli(*arguments)[2]
        assert_same_training(directory / "primary", single_device_run)


class TestTimedRun:
    @pytest.fixture(scope="class")
    @classmethod
    def workdir(cls, short_corpus, tmp_path_factory):
        workdir = tmp_path_factory.mktemp("timed")
        settings = [
            "--minutes=0.1",
            "--config.run.methods=multilingual,back_translation",
            "--config.data.mono_share=0.2",
            "--config.training.validations=1",
        ]
        settings += [
            f"--config.backtranslation.filters.{name}=999"
            for name in ("token_ratio", "length_ratio", "token_length", "characters_per_token")
        ]
        results = run_cluster(["run", *toys.train_arguments(short_corpus, workdir, *settings)[1:]])
        assert [result.status for result in results] == [0, 0], results
        return workdir

    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, workdir):
        return json.loads((workdir / "results.json").read_text())["directions"]["en-qaa"]

    def launch_locally(self, *arguments):
        (result,) = run_processes([ROOT / "launch/local.sh", 2, find_free_port(), "--", *arguments])
        assert result.status == 0, result.stderr
        return result.stdout

    def test_it_back_translates(self, results):
        assert list(results["systems"]) == ["multilingual", "back-translation"]

    def test_its_bundle_translates_alike_on_one_process_and_on_two(self, workdir, results, short_corpus, cli):
        arguments = ["translate", "--model", workdir / "model", "--input", short_corpus / "test.en"]
        arguments.append("--precision=float32")
        expected = read_lines(workdir / results["systems"][results["chosen"]]["output"])
        assert self.launch_locally(*arguments).splitlines() == expected
        assert cli(*arguments)[1].splitlines() == expected

    def test_two_processes_write_one_score_for_each_line(self, workdir, short_corpus, tmp_path):
        files = "--source", short_corpus / "test.en", "--target", short_corpus / "test.qaa"
        self.launch_locally("score", "--model", workdir / "model", *files, "--output", tmp_path / "scores")
        assert len(read_lines(tmp_path / "scores")) == len(read_lines(short_corpus / "test.en"))


class TestPythonApi:
    @pytest.fixture(scope="class")
    @classmethod
    def reports(cls, tmp_path_factory):
        workdir = tmp_path_factory.mktemp("api")
        (workdir / "file").touch()
        address = f"127.0.0.1:{find_free_port()}"
        results = run_processes(*([sys.executable, "-c", API_PROGRAM, address, i, workdir] for i in range(2)))
        assert [result.status for result in results] == [0, 0], results
        return [json.loads(result.stdout) for result in results]

    def test_gloos_rendezvous_with_its_30_second_timeout_precedes_any_download(self, reports):
        assert reports[0]["keys_after_join"]
        assert reports[0]["keys_after_join"] == reports[0]["keys_after_copy"]

    def test_work_is_divided_and_its_results_keep_their_order(self, reports):
        assert [report["mapped"] for report in reports] == [["a0", "b1", "c0", "d1", "e0"]] * 2

    def test_the_follower_receives_a_remote_work_directory(self, reports):
        assert reports[1]["files"] == ["file"]

    def test_an_unwritable_url_is_the_same_user_error_in_every_process(self, reports):
        assert reports[0]["error"].startswith("Cannot write file://")
        assert reports[1]["error"] == reports[0]["error"]


def test_processes_with_different_settings_name_the_difference(short_corpus, tmp_path):
    results = run_cluster(make_train_arguments(short_corpus, tmp_path), ["--config.seed=1"])
    assert 2 in [result.status for result in results]
    assert "Process 1 differs from the first in: seed." in "".join(result.stderr for result in results)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--processes=2", "need --cluster"),
        ("--cluster=127.0.0.1:29400", "needs --processes N"),
        ("--cluster=127.0.0.1:29400 --processes=2 --process-id=2", "from 0 to N-1"),
        ("--cluster=127.0.0.1:99999 --processes=2 --process-id=0", "HOST:PORT"),
        ("--cluster=slrum", "must be auto, slurm"),
    ],
)
def test_invalid_cluster_flags_are_a_user_error(cli, flags, message):
    status, _, stderr = cli("translate", "--model=unused", *flags.split())
    assert status == 2
    assert message in stderr


@pytest.mark.parametrize("variables", [[], ["SLURM_JOB_ID", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID"]])
def test_cluster_slurm_outside_srun_is_a_user_error(cli, monkeypatch, variables):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    for name in variables:  # those that sbatch sets
        monkeypatch.setenv(name, "1")
    status, _, stderr = cli("translate", "--model=unused", "--cluster=slurm")
    assert status == 2
    assert "Start the command with srun" in stderr
