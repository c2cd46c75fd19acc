"""Runs jaxmt beside its peers on this machine's cores. `docs/performance.md` has the method and the results.

    python -m benchmarks --corpus FOLDER en-mni --short FOLDER en-de --long FOLDER en-kha

The peers are installed and the models trained under --workdir, once. Run nothing else meanwhile.
"""

import argparse
import importlib
from pathlib import Path

from data_pipeline.corpus import Direction
from data_pipeline.outputs import write_lines
from jaxmt.backend.allocator import tune_allocator

PARTS = (
    "limits",
    "training",
    "time_to_quality",
    "search",
    "command",
    "noisy_channel",
    "pipeline",
    "features",
    "memory",
)


def main() -> None:
    """Runs each part, prints its tables, and keeps them in `WORKDIR/PART.md`."""
    tune_allocator("cpu")  # as a command does, before JAX is imported
    from benchmarks.bench import Bench, Corpus

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, use in ("corpus", "most parts"), ("short", "search"), ("long", "search"):
        parser.add_argument(
            f"--{name}", nargs=2, required=True, metavar=("FOLDER", "PAIR"), help=f"for {use}"
        )
    parser.add_argument("--workdir", type=Path, default="runs/bench")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender")
    arguments = parser.parse_args()
    corpora = [
        Corpus(Path(folder), Direction.parse(pair))
        for folder, pair in (arguments.corpus, arguments.short, arguments.long)
    ]
    bench = Bench(arguments.workdir, *corpora, arguments.rounds)
    for part in arguments.only:
        lines = []
        for line in importlib.import_module(f"benchmarks.{part}").run(bench):
            print(line, flush=True)
            lines.append(line)
        write_lines(bench.folder / f"{part}.md", lines)


main()
