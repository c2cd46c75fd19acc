"""The whole `jaxmt translate` command beside `fairseq-generate`, with the same weights.

fairseq is handed pieces and gives pieces back, while jaxmt reads and writes text.
"""

import functools
import os
import tempfile
import time
from collections.abc import Iterator

from benchmarks.bench import Bench, jaxmt_command
from benchmarks.fairseq_bridge import export_model
from benchmarks.race import compare, fastest
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.backend.devices import count_cpu_cores
from jaxmt.bundle import Bundle
from jaxmt.evaluation.metrics import chrf

_UNIT = "Seconds"


def run(bench: Bench) -> Iterator[str]:
    """With the compilation cache filled, and empty."""
    bundle, direction, valid = Bundle.load(bench.direct), bench.corpus.direction, bench.corpus.split("valid")
    checkpoint, source, output = (bench.folder / name for name in ("direct.pt", "source.txt", "output.txt"))
    exported = export_model(bundle.model(direction), bench.folder / "direct.npz")
    bench.fairseq.peer(direct=exported, checkpoint=str(checkpoint))
    write_lines(source, valid.sources)

    def theirs(batch_size: int, shards: int) -> tuple[float, str]:
        data, penalty, began = (
            bench.fairseq_data,
            bundle.settings(direction).length_penalty,
            time.perf_counter(),
        )
        found = bench.fairseq.generate_command(data, checkpoint, batch_size, shards, penalty)
        return time.perf_counter() - began, f"chrF {chrf(bench.as_text(found), valid.targets):.2f}"

    def ours(first_use: bool) -> tuple[float, str]:
        with tempfile.TemporaryDirectory() as empty:
            seconds = jaxmt_command(
                *("translate", "--model", bench.direct, "--input", source, "--output", output),
                env=os.environ | ({"XDG_CACHE_HOME": empty} if first_use else {}),
            )
        return seconds, f"chrF {chrf(read_lines(output), valid.targets):.2f}"

    peers = {
        f"fairseq-generate, processes: {shards}, batches of {size}": functools.partial(theirs, size, shards)
        for size, shards in [(32, 1), (16, count_cpu_cores()), (32, count_cpu_cores())]
    }
    ours(first_use=False)
    contenders = {"jaxmt, cache filled": lambda: ours(False), "jaxmt, cache empty": lambda: ours(True)}
    yield from compare(
        f"Translating {len(valid):,} lines", fastest(peers, _UNIT) | contenders, bench.rounds, _UNIT
    )
