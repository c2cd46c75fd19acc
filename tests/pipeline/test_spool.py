import gzip
import tracemalloc

import pytest

from data_pipeline import limits, spool
from data_pipeline.corpus import ParallelText
from data_pipeline.errors import UserError
from data_pipeline.lines import read_lines


def test_lines_on_disk_behave_as_a_list_does(monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 100)
    lines = [f"{n} ক\r" * (n % 3) for n in range(3000)]
    stored = spool.stored(lines)
    assert not isinstance(stored, list)
    assert (list(stored), stored[-1], stored[5:2000], stored[::7], stored[9:9]) == (
        lines,
        lines[-1],
        lines[5:2000],
        lines[::7],
        [],
    )
    on_disk, in_memory = (ParallelText.monolingual("en", "", own) for own in (stored, lines))
    assert on_disk.spread(50).fingerprint() == in_memory.spread(50).fingerprint()


@pytest.mark.parametrize(
    ("piece", "message"), [(b"a", "line 1: it is over the limit"), (b"a" * 999 + b"\n", "for one file")]
)
def test_past_a_limit_a_file_is_refused_in_little_memory(tmp_path, monkeypatch, piece, message):
    monkeypatch.setattr(limits, "FILE_BYTES", 100 << 20)
    (tmp_path / "f.gz").write_bytes(gzip.compress(piece * (10**7 // len(piece)), 1) * 200)
    tracemalloc.start()
    with pytest.raises(UserError, match=message):
        read_lines(tmp_path / "f.gz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 << 20
