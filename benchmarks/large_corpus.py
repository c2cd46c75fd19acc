"""Peak memory and processor time of `jaxmt train` as its corpus grows. It needs no data, and Linux.

    python -m benchmarks.large_corpus 1000000 10000000

The pairs are random, of six words a side. Pages that are mapped from disk are not counted, as the system
takes them back when it needs to.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.memory import TINY, peak_megabytes
from benchmarks.race import header, row
from data_pipeline.outputs import write_lines

_WORDS, _DISTINCT_WORDS, _VALID_PAIRS = 6, 20_000, 20


def _write_corpus(folder: Path, pairs: int) -> None:
    rng = random.Random(0)
    for code, letters in ("aa", "abcdefghijklmnop"), ("bb", "কখগঘচছজঝটঠডঢতথদধ"):
        words = ["".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(_DISTINCT_WORDS)]
        for split, count in ("train", pairs), ("valid", _VALID_PAIRS):
            write_lines(
                folder / f"{split}.{code}", (" ".join(rng.choices(words, k=_WORDS)) for _ in range(count))
            )


def _processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    """Prints a row for each size."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pairs", type=int, nargs="+")
    sizes = parser.parse_args().pairs
    flags = [f"--config.{name}={value}" for name, value in (TINY | {"training.validations": 1}).items()]
    print(*header("Pairs", "Text, MB", "Peak memory, MB", "Processor seconds, with 200 steps"), sep="\n")
    for pairs in sizes:
        with tempfile.TemporaryDirectory() as folder:
            _write_corpus(Path(folder), pairs)
            text, began = sum(file.stat().st_size for file in Path(folder).iterdir()), _processor_seconds()
            arguments = [
                "--data",
                folder,
                "--pairs=aa-bb",
                "--workdir",
                f"{folder}/run",
                "--steps=200",
                *flags,
            ]
            peak = peak_megabytes(
                subprocess.Popen([sys.executable, "-m", "jaxmt", "train", *arguments]), "RssAnon"
            )
            print(
                row(f"{pairs:,}", f"{text >> 20:,}", f"{peak:,.0f}", f"{_processor_seconds() - began:,.0f}"),
                flush=True,
            )


if __name__ == "__main__":
    main()
