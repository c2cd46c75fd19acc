"""Counts the programs that a jaxmt command compiles, with an empty cache.

python -m benchmarks.compilations run --data corpus --pairs en-mni --workdir runs/count --steps 300
"""

import collections
import sys
import tempfile
from typing import Any

import jax

from jaxmt import cli

_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"


def main() -> None:
    """Runs the command, then prints the count and the compile time for each name of a program."""
    durations = collections.defaultdict(list)

    def record_compilation(event: str, seconds: float, **details: Any) -> None:
        if event == _COMPILE_EVENT:
            durations[details["fun_name"]].append(seconds)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    with tempfile.TemporaryDirectory() as directory:
        jax.config.update("jax_compilation_cache_dir", directory)
        status = cli.main(sys.argv[1:])
    for name, seconds in sorted(durations.items(), key=lambda item: -sum(item[1])):
        print(f"{len(seconds):4} × {name}: {sum(seconds):.1f} s")
    print(f"{sum(map(len, durations.values()))} programs: {sum(map(sum, durations.values())):.0f} s")
    sys.exit(status)


if __name__ == "__main__":
    main()
