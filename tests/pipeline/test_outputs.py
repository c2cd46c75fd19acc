import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from data_pipeline import outputs
from data_pipeline.errors import UserError
from tests.file_states import limit_file_size, list_names, read_tree, write_tree


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class TestCheckOutput:
    @pytest.fixture(autouse=True)
    def files(self, tmp_path):
        write_tree(tmp_path, {"data/a.txt": b"input", "data/a.txt.out": b"earlier output"})
        Path("symlink").symlink_to("data/a.txt")
        Path("hard-link").hardlink_to("data/a.txt")
        Path("linked-directory").symlink_to("data")

    @pytest.mark.parametrize(
        "spelling",
        [
            "data/a.txt",
            "./data/../data//a.txt",
            "{cwd}/data/a.txt",
            "file://{cwd}/data/a.txt",
            "symlink",
            "hard-link",
            "linked-directory/a.txt",
        ],
    )
    @pytest.mark.parametrize("order", [1, -1])
    def test_every_name_of_an_input_is_refused(self, tmp_path, spelling, order):
        output, source = [spelling.format(cwd=tmp_path), Path("data/a.txt")][::order]
        with pytest.raises(UserError, match="would overwrite the input"):
            outputs.check_output(output, [None, "other", source])

    @pytest.mark.parametrize(
        ("output", "source"),
        [("gs://b/a", "gcs://b/a"), ("memory://b/./a", "memory:///b//a"), ("memory://b/", "memory://b/a")],
    )
    def test_every_spelling_of_a_url_is_refused(self, output, source):
        with pytest.raises(UserError, match="would overwrite the input"):
            outputs.check_overlap(output, [source])

    def test_a_path_inside_an_input_directory_is_refused(self):
        with pytest.raises(UserError, match="is inside the input data"):
            outputs.check_output("linked-directory/new.txt", ["data"])

    @pytest.mark.parametrize(
        ("output", "source"),
        [
            ("data/a.txt.out", "data/a.txt"),
            ("data/new.txt", "data/a.txt"),
            ("data/a.txt", "memory://data/a.txt"),
            (os.devnull, os.devnull),
        ],
    )
    def test_another_file_or_a_device_is_written(self, output, source):
        outputs.check_output(output, [source])
        outputs.write_lines(output, ["new"])
        assert Path(output).read_text() == ("" if output == os.devnull else "new\n")

    @pytest.mark.parametrize(
        ("output", "message"), [("data", "is a directory"), ("missing/a", "does not exist")]
    )
    def test_an_unwritable_path_is_refused(self, output, message):
        with pytest.raises(UserError, match=message):
            outputs.check_output(output, [])


class TestFiles:
    @pytest.mark.parametrize("name", ["out", "out.gz"])
    def test_a_full_disk_leaves_only_the_old_file(self, tmp_path, name):
        Path(name).write_bytes(b"old")
        with pytest.raises(outputs.WriteError, match=f"^Cannot write {name}: "), limit_file_size(100):
            outputs.write_lines(name, map(str, range(9999)))
        assert read_tree(tmp_path) == {name: b"old"}

    def test_a_failed_append_leaves_no_partial_record(self):
        outputs.append_bytes(Path("log"), b"first\n")
        with pytest.raises(outputs.WriteError), limit_file_size(10):
            outputs.append_bytes(Path("log"), b"second\n")
        assert Path("log").read_bytes() == b"first\n"

    def test_a_descriptor_that_is_open_for_appending_keeps_its_content(self):
        Path("log").write_text("old\n")
        with Path("log").open("a") as file:
            outputs.write_lines(f"/dev/fd/{file.fileno()}", ["new"])
        assert Path("log").read_text() == "old\nnew\n"

    def test_a_directory_is_not_replaced_by_a_file(self, tmp_path):
        with pytest.raises(UserError, match="Is a directory"):
            outputs.write_lines(tmp_path, [])


class TestDirectories:
    OLD = {"own": b"old", "parts/own": b"old"}  # noqa: RUF012
    NEW = {"own": b"new", "parts/other": b"new"}  # noqa: RUF012
    USER_FILES = {"NOTES.txt": b"a", "parts/NOTES.txt": b"b", "docs/deep/.hidden": b"c"}  # noqa: RUF012

    @pytest.fixture
    def path(self, tmp_path):
        write_tree(tmp_path / "model", self.OLD | self.USER_FILES)
        return tmp_path / "model"

    def list_own_files(self, directory):
        return [directory / name for name in self.OLD]

    def replace(self, path, needs_backup=False):
        return outputs.replace_directory(
            path, lambda new: write_tree(new, self.NEW), self.list_own_files, lambda *_: needs_backup
        )

    def test_user_files_keep_their_paths(self, path):
        self.replace(path)
        assert read_tree(path) == self.NEW | self.USER_FILES
        assert list_names(path.parent) == ["model"]

    def test_a_backup_never_replaces_an_earlier_one(self, path):
        write_tree(path.parent, {"model.previous-1/own": b"older"})
        assert read_tree(self.replace(path, needs_backup=True)) == self.OLD
        assert read_tree(path.parent / "model.previous-1") == {"own": b"older"}

    def test_a_user_file_whose_name_is_taken_stays_in_a_backup(self, path):
        write_tree(path, {"parts/other": b"the user's"})
        assert read_tree(self.replace(path))["parts/other"] == b"the user's"

    def test_a_private_directory_stays_private(self, path):
        path.chmod(0o700)
        self.replace(path)
        assert path.stat().st_mode & 0o777 == 0o700

    def test_a_full_disk_leaves_only_the_old_directory(self, path):
        before = read_tree(path.parent)
        with pytest.raises(outputs.WriteError, match=f"^Cannot write {path}: "), limit_file_size(1):
            self.replace(path)
        assert read_tree(path.parent) == before

    def test_an_error_between_the_renames_restores_the_old_directory(self, path, monkeypatch):
        before = read_tree(path.parent)
        rename = Path.rename

        def interrupt_second_rename(source, destination):
            if source.name.endswith(".partial"):
                raise KeyboardInterrupt
            return rename(source, destination)

        monkeypatch.setattr(Path, "rename", interrupt_second_rename)
        with pytest.raises(KeyboardInterrupt):
            self.replace(path)
        assert read_tree(path.parent) == before

    def test_a_crash_before_any_rename_is_recovered_from(self, path, tmp_path_factory, monkeypatch):
        crash_states = []
        rename = Path.rename

        def copy_state_and_rename(source, destination):
            crash_states.append(shutil.copytree(path.parent, tmp_path_factory.mktemp("crash") / "copy"))
            return rename(source, destination)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", copy_state_and_rename)
            self.replace(path)
        assert len(crash_states) == 6
        for state in crash_states:
            assert (outputs.find_current_directory(state / "model") / "own").exists()
            outputs.recover_directory(state / "model", self.list_own_files)
            assert read_tree(state / "model") in (self.OLD | self.USER_FILES, self.NEW | self.USER_FILES)
            assert not list(state.glob(".*"))


@pytest.mark.parametrize("lock", [outputs.lock_directory, outputs.lock_replaceable_directory])
class TestLocks:
    @pytest.mark.parametrize(
        ("first", "second"),
        [("work", "link"), ("work", "file://{cwd}/work/"), ("gs://bucket/work", "gcs://bucket/work/")],
    )
    def test_a_second_holder_is_refused(self, tmp_path, lock, first, second):
        Path("link").symlink_to("work")
        with lock(first), pytest.raises(UserError, match="in use"), lock(second.format(cwd=tmp_path)):
            pass

    def test_a_refused_holder_leaves_the_lock_in_force(self, lock):
        with lock("work"):
            for _ in range(2):
                with pytest.raises(UserError, match="in use"), lock("work"):
                    pass

    def test_nothing_is_left_behind(self, tmp_path, lock):
        with lock("new/parent/work"):
            pass
        assert list_names(tmp_path) == []

    def test_a_file_in_the_path_is_named(self, lock):
        Path("file").touch()
        with pytest.raises(UserError, match="file is a file, not a directory"), lock("file/work"):
            pass


def test_a_lock_is_held_until_its_process_is_killed():
    program = "from data_pipeline import outputs\nwith outputs.lock_directory('work'): input('locked')"
    environment = os.environ | {"PYTHONPATH": str(Path(outputs.__file__).parents[2])}
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as process:
        assert process.stdout.read(6) == b"locked"
        with pytest.raises(UserError, match="in use"), outputs.lock_directory("work"):
            pass
        process.kill()
    with outputs.lock_directory("work"):
        pass
    assert list_names(Path("work")) == []
