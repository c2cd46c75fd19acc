"""Peak memory of `jaxmt translate` as its input grows to a million lines, with a tiny model to save time."""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.race import header, row
from data_pipeline.outputs import write_lines

TINY = {
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.width": 32,
    "model.ffn_width": 64,
    "model.heads": 2,
    "data.vocab_size": 1000,
}
_WORDS = 4


def peak_megabytes(process: subprocess.Popen[bytes], figure: str = "VmHWM") -> float:
    """Watches a process to its end. `ru_maxrss` would count the size of its parent too."""
    peak = 0
    while process.poll() is None:
        if found := re.search(rf"{figure}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, int(found[1]))
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak / 1024


def run(bench: Bench) -> Iterator[str]:
    """Greedy search, on the first few words of each training line."""
    model = bench.model("tiny", bench.short, 0.5, TINY)
    lines = [" ".join(line.split()[:_WORDS]) for line in bench.short.split("train").sources]
    yield from header("Lines translated", "Peak memory, MB")
    for count in 100_000, 1_000_000:
        with tempfile.TemporaryDirectory() as folder:
            source, output = Path(folder) / "source", Path(folder) / "output"
            write_lines(source, itertools.islice(itertools.cycle(lines), count))
            flags = ["--model", model, "--input", source, "--output", output, "--beam-size", "1"]
            process = subprocess.Popen([sys.executable, "-m", "jaxmt", "translate", *flags])
            peak = peak_megabytes(process)
            yield row(f"{len(output.read_bytes().splitlines()):,}", f"{peak:,.0f}")
