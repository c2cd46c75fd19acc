import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline import limits, lines
from data_pipeline.errors import UserError
from data_pipeline.normalize import normalize
from data_pipeline.outputs import write_lines


class Trickle(io.BytesIO):
    def read1(self, size=-1):
        return super().read1(3)


def test_only_lf_and_crlf_end_a_line(tmp_path):
    (tmp_path / "f").write_bytes("\ufeffone\r\na\u2028b\x85c\fd\re\r\nthree".encode())
    assert list(map(normalize, lines.read_lines(tmp_path / "f"))) == ["one", "a b c d e", "three"]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff"))),
    st.sampled_from(["\n", "\r\n"]),
)
def test_lines_survive_arriving_in_any_pieces(records, ending):
    stream = Trickle("".join(record + ending for record in records).encode())
    assert [line for chunk in lines.stream_lines(stream, "f") for line in chunk] == records


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
@pytest.mark.parametrize("line_count", [3, 40])
def test_cr_ends_a_line_in_a_file_with_no_lf(monkeypatch, stream, line_count):
    monkeypatch.setattr(limits, "LINE_CHARACTERS", 50)
    expected = [f"line {number}" for number in range(line_count)]
    chunks = lines.stream_lines(stream("\r".join([*expected, ""]).encode()), "f")
    assert [line for chunk in chunks for line in chunk] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'<?xml version="1.0"?>\n<tmx/>', "an XML file"),
        (b"PK\x03\x04abc", "docx or xlsx"),
        (b"%PDF-1.7", "PDF"),
        ("Thank you".encode("utf-16-le"), "--encoding f.txt=utf-16-le"),
    ],
)
def test_another_format_under_a_plain_name_is_named(content, message):
    with pytest.raises(UserError, match=message):
        list(lines.stream_lines(io.BytesIO(content), "f.txt"))


def test_unequal_files_are_refused_with_both_paths_and_counts(tmp_path):
    (tmp_path / "a").write_text("x\n" * 5)
    (tmp_path / "b").write_text("x\n" * 6)
    with pytest.raises(UserError, match=r"/a has 5 lines but .*/b has 6"):
        lines.read_aligned(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
@pytest.mark.parametrize(
    ("content", "line"), [(b"a\nb\ncaf\xe9\nd\n", 3), (b"a\n\xe0\xa6", 2), ("a\n".encode("utf-16"), 1)]
)
def test_bytes_that_are_not_utf8_name_file_line_and_option(stream, content, line):
    with pytest.raises(UserError, match=rf"f\.txt, line {line}: .*--encoding"):
        list(lines.stream_lines(stream(content), "f.txt"))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_named_encoding_is_read(tmp_path, encoding):
    (tmp_path / "f").write_bytes("café\r\nnaïve\r\n".encode(encoding))
    assert lines.read_lines(tmp_path / "f", encoding) == ["café", "naïve"]


def test_gzip_is_read_and_written_and_refused_if_truncated(tmp_path):
    path = tmp_path / "f.gz"
    write_lines(path, ["ক", "b"])
    assert gzip.decompress(path.read_bytes()).decode() == "ক\nb\n"
    assert lines.read_lines(path) == ["ক", "b"]
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(UserError, match="not a whole gzip file"):
        lines.read_lines(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_lines(tmp_path / "f", ["old"])
    with pytest.raises(ZeroDivisionError):
        write_lines(tmp_path / "f", (str(1 / n) for n in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old\n"]
