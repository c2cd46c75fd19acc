"""Seconds to read and clean a corpus in each format, as `train` does, in one or more checkouts.

    python -m benchmarks.reading . ../release

The pairs are random, of twelve words a side. Each figure is the fastest of --rounds fresh processes, and the
checkouts take turns.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.race import header, row
from data_pipeline.outputs import replacing, write_lines

_WORD_COUNT = 12
_VALID_PAIR_COUNT = 1000
_FORMATS = ("aligned", "tsv", "csv", "jsonl")
_PROGRAM = """
import pathlib, sys, time
from jaxmt.config import load_config
from jaxmt.experiment.corpora import read_corpora
config = load_config(overrides={"data.paths": sys.argv[1], "data.pairs": "en-as"})
start = time.perf_counter()
read_corpora(config, pathlib.Path(sys.argv[1]))
print(time.perf_counter() - start)
"""


def _generate_pairs(count: int, seed: int) -> list[tuple[str, ...]]:
    rng = random.Random(seed)
    vocabularies = [
        ["".join(rng.choices(letters, k=rng.randint(2, 7))) for _ in range(20_000)]
        for letters in ("abcdefghijklmnop,", "কখগঘচছজঝটঠডঢতথদধ,")
    ]
    return [
        tuple(" ".join(rng.choices(words, k=_WORD_COUNT)) for words in vocabularies) for _ in range(count)
    ]


def _write_split(stem: Path, format_name: str, pairs: Sequence[tuple[str, ...]]) -> None:
    codes = ("en", "as")
    if format_name == "aligned":
        for index, code in enumerate(codes):
            write_lines(f"{stem}.{code}", (pair[index] for pair in pairs))
    elif format_name == "jsonl":
        records = (dict(zip(codes, pair, strict=True)) for pair in pairs)
        write_lines(f"{stem}.jsonl", (json.dumps(record, ensure_ascii=False) for record in records))
    else:
        with replacing(f"{stem}.{format_name}") as file:
            csv.writer(file, delimiter="\t" if format_name == "tsv" else ",").writerows([codes, *pairs])


def _time_reading(checkout: Path, directory: str) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, "-P", "-c", _PROGRAM, directory]
    return float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def main() -> None:
    """Prints a row for each format."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    splits = {"train": _generate_pairs(arguments.pairs, 0), "valid": _generate_pairs(_VALID_PAIR_COUNT, 1)}
    print(*header("Format", *map(str, arguments.checkouts)), sep="\n")
    for format_name in _FORMATS:
        with tempfile.TemporaryDirectory() as directory:
            for split, pairs in splits.items():
                _write_split(Path(directory) / split, format_name, pairs)
            rounds = [
                [_time_reading(checkout, directory) for checkout in arguments.checkouts]
                for _ in range(arguments.rounds)
            ]
        print(row(format_name, *(f"{min(seconds):.1f}" for seconds in zip(*rounds, strict=True))), flush=True)


if __name__ == "__main__":
    main()
