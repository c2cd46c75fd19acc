"""Stubs of the programs that the launchers call. Usage: launch_stubs.py PROGRAM ARGUMENTS...

Each call is recorded in $STUB_DIRECTORY/calls. Other files there hold the simulated state:

    state       the TPU's state; missing if there is no TPU
    worker/     the home directory of its one worker
    NAME.queue  the outcomes of the next calls of a program or a gcloud action, one a line
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path


def install_stub(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", __file__, path.name])} "$@"\n')
    path.chmod(0o755)


def pop_outcome(directory, name):
    queue = directory / f"{name}.queue"
    outcome, _, remainder = (queue.read_text() if queue.exists() else "").partition("\n")
    if outcome:
        queue.write_text(remainder)
    return outcome


def run_jaxmt(directory, outcome):
    print("jaxmt log", file=sys.stderr, flush=True)
    if outcome == "preempt":
        (directory / "state").write_text("PREEMPTED")
        return 143
    if outcome == "block":
        while not (directory / "release").exists():
            time.sleep(0.01)
    print("jaxmt result")
    return 3 if outcome == "block" else 0


def run_ssh(directory, command, outcome):
    def connect():
        return subprocess.Popen(
            ["sh", "-c", command], cwd=directory / "worker", stderr=subprocess.PIPE, start_new_session=True
        )

    connection = connect()
    if outcome in ("drop", "drop-and-fail"):
        connection.stderr.readline()  # the job has started
        os.killpg(connection.pid, signal.SIGKILL)
        if outcome == "drop-and-fail":
            return 255
        connection = connect()  # as gcloud does
    for line in connection.stderr:
        print(line.decode(), end="", file=sys.stderr, flush=True)
        if line.startswith(b"tpu.sh: reconnected"):
            (directory / "release").touch()
    return connection.wait()


def run_gcloud(directory, arguments, outcome):
    state = directory / "state"
    action = arguments[0]
    if state.exists() == (action == "create"):
        print("ALREADY_EXISTS" if state.exists() else "NOT_FOUND", file=sys.stderr)
        return 1
    if action == "describe":
        print(outcome or state.read_text())
    elif action == "create":
        state.write_text("READY")
        (directory / "worker").mkdir()
    elif action == "delete":
        state.unlink()
        shutil.rmtree(directory / "worker")
    elif action == "scp":
        shutil.copy(arguments[1], directory / "worker" / arguments[2].partition(":")[2])
    elif action == "ssh":
        return run_ssh(directory, arguments[3].removeprefix("--command="), outcome)
    return 0


def main(program, *arguments):
    directory = Path(os.environ["STUB_DIRECTORY"])
    names = ("CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS", "JAX_PLATFORMS")
    environment = {name: os.environ[name] for name in names if name in os.environ}
    with (directory / "calls").open("a") as calls:
        calls.write(
            json.dumps({"program": program, "arguments": arguments, "environment": environment}) + "\n"
        )
    outcome = pop_outcome(directory, arguments[3] if program == "gcloud" else program)
    if outcome.isdecimal():
        return int(outcome)
    if program == "jaxmt":
        return run_jaxmt(directory, outcome)
    if program == "gcloud":
        return run_gcloud(directory, arguments[3:], outcome)
    if program == "sbatch":
        return subprocess.call(["sh"], env=os.environ | {"SLURM_CPUS_PER_TASK": "4"})
    if program == "srun":
        return subprocess.call(arguments[2:])
    if program == "nvidia-smi":
        print(outcome.replace(";", "\n"))
    elif program == "python3":
        install_stub(Path(arguments[arguments.index("--target") + 1]) / "bin/uv")
    elif program == "uv" and arguments[0] == "pip":
        install_stub(Path(arguments[arguments.index("--python") + 1]) / "bin/jaxmt")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
