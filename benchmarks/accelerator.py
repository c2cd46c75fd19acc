"""Checks an accelerator's results against the CPU's, and times it beside a PyTorch bfloat16 baseline.

    python -m benchmarks.accelerator --torch PYTHON --peak 989

It needs no data: sentences are random, and all of one length. Speeds are in target tokens a second on one
device. Each part runs in a process of its own, with a timeout, and its result is printed at once. The exit
status is 1 if any part fails.
"""

import argparse
import dataclasses
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.accelerator_parts import BEAM_SIZE, LENGTH, WORKLOADS
from jaxmt.experiment.costs import operations

_TOTAL_SECONDS = 480
_PART_SECONDS = 120
_DUMP_MARGIN_SECONDS = 5  # between a part's dump of its threads' stacks and its timeout


class _Runner:
    """Runs parts, each within its own timeout and all within the total."""

    def __init__(self, part_seconds: float, total_seconds: float) -> None:
        self._part_seconds = part_seconds
        self._deadline = time.monotonic() + total_seconds
        self.has_failed = False

    def run(self, title: str, command: list[Any], job: dict[str, Any]) -> dict[str, Any]:
        """Gives `job` to `command` as JSON. Prints and returns its result, which is empty if it failed."""
        began = time.monotonic()
        timeout = min(self._part_seconds, self._deadline - began)
        job = job | {"timeout": max(timeout - _DUMP_MARGIN_SECONDS, 1)}
        try:
            output = subprocess.check_output(command, input=json.dumps(job), text=True, timeout=timeout)
            result = json.loads(output.splitlines()[-1])
        except subprocess.SubprocessError as error:
            print(f"{title}: FAILED. {error}", flush=True)
            self.has_failed = True
            return {}
        self.has_failed |= not result.get("passed", True)
        fields = (f"{k}={v:,.0f}" if k == "tokens_per_second" else f"{k}={v}" for k, v in result.items())
        print(f"{title} ({time.monotonic() - began:.0f} s): {', '.join(fields)}", flush=True)
        return result


def main() -> None:
    """Runs the check, then each comparison. This process uses no device, so each part has all its memory."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--torch", default=sys.executable, metavar="PYTHON", help="one that has PyTorch")
    parser.add_argument("--peak", type=float, metavar="TFLOPS", help="one device's, from its data sheet")
    parser.add_argument("--tiny", action="store_true", help="a small model, on the simulated accelerator")
    parser.add_argument("--part-seconds", type=float, default=_PART_SECONDS, help="each part's timeout")
    parser.add_argument("--total-seconds", type=float, default=_TOTAL_SECONDS, help="the timeout of all")
    arguments = parser.parse_args()
    names = ["tiny"] if arguments.tiny else ["default", "big"]
    runner = _Runner(arguments.part_seconds, arguments.total_seconds)
    jaxmt_command = [sys.executable, "-m", "benchmarks.accelerator_parts"]
    torch_command = [arguments.torch, Path(__file__).with_name("torch_peer.py")]

    runner.run("Agreement with the CPU", jaxmt_command, {"part": "check", "workload": names[0]})
    for name in names:
        workload = WORKLOADS[name]
        architecture = workload.architecture
        job = dataclasses.asdict(workload) | {"architecture": dataclasses.asdict(architecture)}
        job |= {"workload": name, "length": LENGTH, "beam_size": BEAM_SIZE}
        token_operations = {
            "training": 3 * operations(architecture, 1),
            "search": operations(architecture, 1, BEAM_SIZE),
        }
        for part, operation_count in token_operations.items():
            title = f"{workload.title}, {part}"
            speed = runner.run(f"{title}, jaxmt", jaxmt_command, job | {"part": part}).get(
                "tokens_per_second"
            )
            if speed and arguments.peak:
                print(f"{title}: {speed * operation_count / (1e12 * arguments.peak):.0%} of peak", flush=True)
            baseline = runner.run(f"{title}, PyTorch", torch_command, job | {"part": part})
            if speed and baseline:
                print(f"{title}: {speed / baseline['tokens_per_second']:.2f}× PyTorch", flush=True)
    sys.exit(runner.has_failed)


if __name__ == "__main__":
    main()
