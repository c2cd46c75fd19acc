"""The launchers, run against stubs that record their arguments. No test reaches a real cluster."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxmt import cli
from jaxmt.cli import options
from jaxmt.config import load_config
from tests.launch_stubs import install_stub

LAUNCH = Path(__file__).parents[1] / "launch"
ARGUMENTS = ["run", "--workdir", "memory://my bucket/it's $(here)", "--config.model.dropout=0.3"]
REQUIRED_ARGUMENTS = {
    "run": "--workdir w",
    "train": "--workdir w",
    "translate": "--model m",
    "score": "--model m --source s --target t",
    "tune": "--model m",
    "backtranslate": "--model m --input i --output o",
    "evaluate": "--ref r --hyp h",
    "inspect": "--data d --pairs en-fr",
    "export": "--model m --format orbax --output o",
}
COMMANDS = [module.__name__.rpartition(".")[2] for module in cli.COMMANDS]
LAUNCHER_ARGUMENTS = {
    "local": ["2"],
    "gpu": ["0,1"],
    "slurm": ["2", "4", "--time=1:00:00"],
    "tpu": ["run", "pod", "zone-a"],
}
DEFAULT_DEVICES = {"local": "auto", "gpu": "gpu", "slurm": "gpu", "tpu": "tpu"}
CLUSTERS = {"local": "127.0.0.1:29400", "gpu": None, "slurm": "slurm", "tpu": "auto"}
TPU_RUN = ["run", "pod", "zone-a", "--", *ARGUMENTS]
TPU_RESUME = ["resume", "pod", "zone-a", "--version=v", "--spot", "--", *ARGUMENTS]


class Stubs:
    """A directory of stubs that shadow the real programs, and a TPU on which jaxmt is installed."""

    def __init__(self, directory):
        self.directory = directory
        for program in "gcloud", "sbatch", "srun", "jaxmt", "nvidia-smi", "python3", "sleep":
            install_stub(directory / "bin" / program)
        install_stub(directory / "worker/jaxmt-venv/bin/jaxmt")
        (directory / "worker/jaxmt-venv/.installed").touch()
        shutil.copy(LAUNCH / "tpu_worker.sh", directory / "worker/jaxmt-worker.sh")
        (directory / "state").write_text("READY")
        (directory / "calls").touch()
        self.environment = {
            "PATH": f"{directory / 'bin'}:{os.environ['PATH']}",
            "STUB_DIRECTORY": str(directory),
        }

    def queue_outcomes(self, name, *outcomes):
        (self.directory / f"{name}.queue").write_text("\n".join(map(str, outcomes)))

    def delete_tpu(self):
        (self.directory / "state").unlink()
        shutil.rmtree(self.directory / "worker")

    def start(self, launcher, *arguments):
        return subprocess.Popen(
            [LAUNCH / f"{launcher}.sh", *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, launcher, *arguments):
        process = self.start(launcher, *arguments)
        stdout, stderr = process.communicate(timeout=120)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def launch(self, launcher, *jaxmt_arguments):
        return self.run(launcher, *LAUNCHER_ARGUMENTS[launcher], "--", *jaxmt_arguments)

    def get_calls(self, program, field="arguments"):
        calls = map(json.loads, (self.directory / "calls").read_text().splitlines())
        return [call[field] for call in calls if call["program"] == program]

    def get_lifecycle_actions(self):
        return [call[3] for call in self.get_calls("gcloud") if call[3] in ("create", "delete")]

    def get_sleep_seconds(self):
        return [int(seconds) for (seconds,) in self.get_calls("sleep")]


@pytest.fixture
def stubs(tmp_path):
    stubs = Stubs(tmp_path / "a directory")
    yield stubs
    (stubs.directory / "release").touch()  # ends any detached job


@pytest.fixture
def blocked_launcher(stubs):
    """`tpu.sh run`, with a job that has started and runs until the file `release` exists."""
    stubs.queue_outcomes("jaxmt", "block")
    with stubs.start("tpu", *TPU_RUN) as launcher:
        assert launcher.stderr.readline() == "jaxmt log\n"
        yield launcher
        (stubs.directory / "release").touch()


def test_shellcheck_finds_nothing():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run(
        [shellcheck, "--external-sources", *LAUNCH.glob("*.sh"), ".ci/run", ".ci/install"],
        cwd=LAUNCH.parent,
        check=True,
    )


@pytest.mark.parametrize("launcher", LAUNCHER_ARGUMENTS)
class TestEveryLauncher:
    @pytest.mark.parametrize("command", COMMANDS)
    def test_the_real_parser_accepts_its_output(self, stubs, launcher, command):
        arguments = [command, *REQUIRED_ARGUMENTS[command].split()]
        uses_device = hasattr(cli.parse_arguments(arguments), "device")
        result = stubs.launch(launcher, *arguments)
        if not uses_device and launcher != "gpu":
            assert result.returncode == 2
            assert f"jaxmt {command} runs in one process" in result.stderr
            assert not stubs.get_calls("jaxmt")
            return
        assert result.returncode == 0, result.stderr
        parsed = cli.parse_arguments(stubs.get_calls("jaxmt")[0])
        if uses_device:
            assert parsed.device == DEFAULT_DEVICES[launcher]
            assert parsed.cluster == CLUSTERS[launcher]

    @pytest.mark.parametrize(
        "flags", ["--device cpu", "--device=cpu", "--config.device cpu", "--config.device=cpu"]
    )
    def test_the_users_device_takes_precedence(self, stubs, launcher, flags):
        stubs.launch(launcher, *ARGUMENTS, *flags.split())
        settings = options.configured(cli.parse_arguments(stubs.get_calls("jaxmt")[0]))
        assert load_config(settings["config"], settings["overrides"]).device == "cpu"

    def test_arguments_are_passed_unchanged(self, stubs, launcher):
        stubs.launch(launcher, *ARGUMENTS)
        assert stubs.get_calls("jaxmt")[0][: len(ARGUMENTS)] == ARGUMENTS

    def test_the_exit_status_is_passed_back(self, stubs, launcher):
        stubs.queue_outcomes("jaxmt", 7, 7)
        assert stubs.launch(launcher, *ARGUMENTS).returncode == 7

    def test_a_dry_run_prints_the_command_and_starts_nothing(self, stubs, launcher):
        result = stubs.run(launcher, "--dry-run", *LAUNCHER_ARGUMENTS[launcher], "--", *ARGUMENTS)
        assert result.returncode == 0
        assert "my bucket" in result.stdout
        assert not any(map(stubs.get_calls, ["jaxmt", "gcloud", "sbatch"]))

    def test_missing_arguments_print_the_usage(self, stubs, launcher):
        result = stubs.run(launcher)
        assert result.returncode == 2
        assert f"launch/{launcher}.sh" in result.stderr


def test_gpu_restricts_the_visible_devices(stubs):
    stubs.launch("gpu", *ARGUMENTS)
    assert stubs.get_calls("jaxmt", "environment") == [{"CUDA_VISIBLE_DEVICES": "0,1"}]


def test_local_gives_each_process_its_own_gpu(stubs):
    stubs.queue_outcomes("nvidia-smi", "GPU 0: Tesla T4;GPU 1: Tesla T4")
    stubs.launch("local", *ARGUMENTS)
    process_ids = [cli.parse_arguments(call).process_id for call in stubs.get_calls("jaxmt")]
    assert sorted(process_ids) == [0, 1]
    assert stubs.get_calls("jaxmt", "environment") == [{"JAX_LOCAL_DEVICE_IDS": str(i)} for i in process_ids]


@pytest.mark.parametrize(
    ("gpus", "environment"),
    [("GPU 0: Tesla T4", {}), ("GPU 0: Tesla T4;GPU 1: Tesla T4", {"CUDA_VISIBLE_DEVICES": "1"})],
)
def test_local_uses_the_cpu_with_fewer_gpus_than_processes(stubs, gpus, environment):
    stubs.queue_outcomes("nvidia-smi", gpus)
    stubs.environment |= environment
    assert "using the CPU" in stubs.launch("local", *ARGUMENTS).stderr
    assert [call["JAX_PLATFORMS"] for call in stubs.get_calls("jaxmt", "environment")] == ["cpu", "cpu"]


def test_slurm_requests_a_task_for_each_gpu(stubs):
    stubs.run("slurm", "2", "4", "--comment=a b", "--", *ARGUMENTS)
    expected = {"--nodes=2", "--ntasks-per-node=4", "--gpus-per-node=4", "--requeue", "--comment=a b"}
    assert expected <= set(stubs.get_calls("sbatch")[0])


@pytest.mark.parametrize("command", ["train", "run"])
def test_a_slurm_task_fails_if_jax_finds_no_gpu(stubs, tmp_path, capsys, command):
    stubs.launch("slurm", command, "--config", "demo", "--workdir", tmp_path / "work")
    *task_arguments, cluster_flag, _ = stubs.get_calls("jaxmt")[0]
    assert cluster_flag == "--cluster"
    assert cli.main(task_arguments) == 2
    assert "no GPU" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "run"])
def test_a_sweep_gives_each_run_its_own_directory_and_continues_after_a_failure(stubs, command):
    stubs.queue_outcomes("jaxmt", 1)
    arguments = "my runs", "en-mni en-kha,kha-en", "0 1", "--", LAUNCH / "gpu.sh", "--", command
    assert stubs.run("sweep", *arguments).returncode == 1
    runs = list(map(cli.parse_arguments, stubs.get_calls("jaxmt")))
    assert [(run.pairs, run.overrides, run.workdir) for run in runs] == [
        (pairs, {"seed": seed}, f"my runs/{pairs}-seed{seed}")
        for pairs in ("en-mni", "en-kha,kha-en")
        for seed in "01"
    ]


@pytest.mark.parametrize(
    "arguments", [["sweep", "runs", "en-mni", "0", "--", "jaxmt", "train"], ["tpu", *TPU_RESUME]]
)
def test_a_dry_run_of_a_loop_calls_nothing(stubs, arguments):
    assert stubs.run(arguments[0], "--dry-run", *arguments[1:]).returncode == 0
    assert (stubs.directory / "calls").read_text() == ""


class TestTpuInstall:
    def test_it_creates_a_virtual_environment_with_the_projects_python(self, stubs):
        assert stubs.run("tpu", "install", "pod", "zone-a").returncode == 0
        version = (LAUNCH.parent / ".python-version").read_text().strip()
        assert stubs.get_calls("uv") == [
            ["venv", "--python", version, "jaxmt-venv"],
            ["pip", "install", "--python", "jaxmt-venv", "./jaxmt-source[tpu]"],
        ]
        assert "--user" not in stubs.get_calls("python3")[0]
        assert (stubs.directory / "worker/jaxmt-source/configs/default.py").exists()

    def test_it_is_refused_while_a_job_runs(self, stubs, blocked_launcher):
        assert stubs.run("tpu", "install", "pod", "zone-a").returncode == 2
        assert not stubs.get_calls("uv")


class TestTpuJob:
    @pytest.mark.parametrize("separator", [None, "="])
    def test_a_local_config_is_copied_to_the_workers(self, stubs, tmp_path, separator):
        config = tmp_path / "my config.py"
        config.write_text("# the config")
        stubs.run("tpu", *TPU_RUN, *([f"--config={config}"] if separator else ["--config", config]))
        remote_config = cli.parse_arguments(stubs.get_calls("jaxmt")[0]).config
        assert not Path(remote_config).is_absolute()
        assert (stubs.directory / "worker" / remote_config).read_text() == "# the config"

    def test_gclouds_rerun_after_a_dropped_connection_attaches(self, stubs):
        stubs.queue_outcomes("jaxmt", "block")
        stubs.queue_outcomes("ssh", "drop")
        result = stubs.run("tpu", *TPU_RUN)
        assert len(stubs.get_calls("jaxmt")) == 1
        assert result.returncode == 3
        assert result.stdout == "jaxmt result\n"
        assert "jaxmt log" in result.stderr

    def test_gclouds_rerun_after_the_job_ended_reports_its_status(self, stubs):
        stubs.queue_outcomes("jaxmt", 7)
        stubs.run("tpu", *TPU_RUN)
        rerun = subprocess.run(["gcloud", *stubs.get_calls("gcloud")[0]], env=stubs.environment)
        assert rerun.returncode == 7
        assert len(stubs.get_calls("jaxmt")) == 1

    def test_the_same_command_attaches_to_a_running_job(self, stubs, blocked_launcher):
        with stubs.start("tpu", *TPU_RUN) as second_launcher:
            first_line = second_launcher.stderr.readline()
            (stubs.directory / "release").touch()
            assert second_launcher.communicate()[0] == "jaxmt result\n"
        assert "attached" in first_line
        assert second_launcher.returncode == 3
        assert len(stubs.get_calls("jaxmt")) == 1

    def test_another_command_is_refused_while_a_job_runs(self, stubs, blocked_launcher):
        result = stubs.run("tpu", *TPU_RUN, "--steps=5")
        assert result.returncode == 2
        assert "is running a job" in result.stderr
        assert len(stubs.get_calls("jaxmt")) == 1

    def test_the_same_command_starts_again_after_the_job_ended(self, stubs):
        stubs.run("tpu", *TPU_RUN)
        stubs.run("tpu", *TPU_RUN)
        assert len(stubs.get_calls("jaxmt")) == 2

    def test_stop_sends_sigterm(self, stubs, blocked_launcher):
        assert stubs.run("tpu", "stop", "pod", "zone-a").returncode == 0
        assert blocked_launcher.wait() == 143


class TestTpuResume:
    def test_a_missing_tpu_is_created_with_exponential_backoff(self, stubs):
        stubs.delete_tpu()
        stubs.queue_outcomes("create", *[1] * 7)
        assert stubs.run("tpu", *TPU_RESUME).returncode == 0
        assert stubs.get_sleep_seconds() == [30, 60, 120, 240, 480, 900, 900]
        assert len(stubs.get_calls("jaxmt")) == 1

    def test_retries_are_limited(self, stubs):
        stubs.delete_tpu()
        stubs.queue_outcomes("create", *[1] * 4)
        stubs.environment["MAX_RETRIES"] = "2"
        assert stubs.run("tpu", *TPU_RESUME).returncode == 1
        assert stubs.get_lifecycle_actions() == ["create"] * 3

    def test_invalid_create_options_are_not_retried(self, stubs):
        stubs.delete_tpu()
        stubs.queue_outcomes("create", 2)
        assert stubs.run("tpu", *TPU_RESUME).returncode == 2
        assert stubs.get_lifecycle_actions() == ["create"]

    def test_a_preempted_tpu_is_recreated(self, stubs):
        stubs.queue_outcomes("jaxmt", "preempt")
        stubs.queue_outcomes("create", 1)
        assert stubs.run("tpu", *TPU_RESUME).returncode == 0
        assert stubs.get_lifecycle_actions() == ["delete", "create", "create"]
        assert len(stubs.get_calls("jaxmt")) == 2

    def test_a_failed_job_is_not_restarted(self, stubs):
        stubs.queue_outcomes("jaxmt", 1)
        assert stubs.run("tpu", *TPU_RESUME).returncode == 1
        assert stubs.get_lifecycle_actions() == []
        assert len(stubs.get_calls("jaxmt")) == 1

    def test_a_rerun_completes_a_failed_installation(self, stubs):
        stubs.delete_tpu()
        stubs.queue_outcomes("uv", 1)
        assert stubs.run("tpu", *TPU_RESUME).returncode == 1
        assert stubs.run("tpu", *TPU_RESUME).returncode == 0
        assert stubs.get_lifecycle_actions() == ["create"]

    @pytest.mark.parametrize("describe_outcome", [1, "CREATING", "REPAIRING"])
    def test_an_unavailable_tpu_is_waited_for_and_not_deleted(self, stubs, describe_outcome):
        stubs.queue_outcomes("describe", describe_outcome)
        assert stubs.run("tpu", *TPU_RESUME).returncode == 0
        assert "delete" not in stubs.get_lifecycle_actions()
        assert stubs.get_sleep_seconds() == [30]

    def test_it_attaches_again_after_gcloud_runs_out_of_ssh_retries(self, stubs):
        stubs.queue_outcomes("jaxmt", "block")
        stubs.queue_outcomes("ssh", "connect", "drop-and-fail")
        assert stubs.run("tpu", *TPU_RESUME).returncode == 3
        assert len(stubs.get_calls("jaxmt")) == 1
