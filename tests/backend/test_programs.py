import os

import jax
import numpy as np
import pytest
from jax._src.compilation_cache import compress_executable

from jaxmt.backend import cache, programs, sources


@pytest.fixture
def source_file(tmp_path, monkeypatch):
    path = tmp_path / "checkout/jaxmt/layers.py"
    path.parent.mkdir(parents=True)
    path.write_text("INCREMENT = 1")
    monkeypatch.setattr(sources, "_ROOT", path.parents[1])
    yield path
    sources._hash_contents.cache_clear()


@pytest.fixture
def start_process(tmp_path, source_file, monkeypatch):
    """Imitates a new process's import. Returns a function that runs a program, and says if it was traced."""
    monkeypatch.setattr(programs, "get_cache_directory", lambda: tmp_path)

    def start():
        (path,) = source_file.parents[1].rglob("*.py")
        increment = int(path.read_text()[-1])
        monkeypatch.setattr(sources, "_versions_at_import", sources._read_versions())
        monkeypatch.setattr(programs, "_exported_programs", {})
        sources._hash_contents.cache_clear()
        programs._bind_to_device.cache_clear()
        traces = []

        def define():
            traces.append(increment)
            return jax.jit(lambda state: [state[0] + increment]), ([np.zeros((), np.int32)],)

        def run():
            program = programs.load_program("add", define, jax.devices()[0])
            return int(program(program.create_state())[0]), bool(traces)

        return run

    return start


def test_a_later_process_does_not_trace_again(start_process):
    assert [start_process()() for _ in range(2)] == [(1, True), (1, False)]


def test_a_damaged_program_is_replaced(start_process, tmp_path):
    start_process()()
    (path,) = (tmp_path / "programs").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert [start_process()() for _ in range(2)] == [(1, True), (1, False)]


def test_code_that_changes_after_the_import_is_not_stored_under_the_new_key(start_process, source_file):
    run_old_code = start_process()
    source_file.write_text("INCREMENT =  2")
    assert run_old_code() == (1, True)
    assert start_process()() == (2, True)


def test_a_moved_file_keeps_the_key_and_still_counts_in_it(start_process, source_file):
    start_process()()
    (source_file.parent / "new").mkdir()
    moved_file = source_file.rename(source_file.parent / "new/renamed.py")
    assert start_process()() == (1, False)
    moved_file.write_text("INCREMENT = 2")
    assert start_process()() == (2, True)


def test_a_truncated_executable_is_removed_so_that_jax_writes_it_again(tmp_path):
    entry = compress_executable(np.random.default_rng(0).bytes(1000))
    for name in "intact", "truncated":
        (tmp_path / f"{name}-cache").write_bytes(entry)
    cache.remove_damaged_entries(tmp_path)
    os.truncate(tmp_path / "truncated-cache", 500)
    cache.remove_damaged_entries(tmp_path)
    assert [path.name for path in tmp_path.glob("*-cache")] == ["intact-cache"]


def test_the_least_recently_used_entries_are_evicted_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 250)
    (tmp_path / "programs").mkdir()
    for access_time, name in enumerate(["programs/a", "b-cache", "programs/c", "d-cache"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (access_time, 9 - access_time))
    cache.evict_entries(tmp_path)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"c", "d-cache"}
