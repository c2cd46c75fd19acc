import json
import random

import pytest

import jaxmt
from data_pipeline.outputs import write_lines


def test_counts_keep_indic_words_whole_and_the_page_has_plots(tmp_path):
    write_lines(tmp_path / "train.en", ["Slowly , slowly .", "Slowly , slowly .", "<b>it's</b> late", ""])
    write_lines(tmp_path / "train.as", ["লাহে লাহে ।", "লাহে  লাহে ।", "পলম হ'ল", "পলম"])
    write_lines(tmp_path / "test.en", [""])
    write_lines(tmp_path / "test.as", [""])
    splits = jaxmt.inspect(tmp_path, "en-as", tmp_path / "page.html")["en-as"]["splits"]
    train, assamese = splits["train"], splits["train"]["languages"]["as"]
    assert (list(splits), train["pairs"], train["duplicates"]) == (["train", "test"], 4, 1)
    assert (assamese["words"], assamese["distinct_words"], assamese["frequent"][2][0]) == (
        7,
        3,
        ("লাহে লাহে", 2),
    )
    assert train["mean_ratio"] == pytest.approx((1 + 1 + 2 / 4) / 3)
    page = (tmp_path / "page.html").read_text()
    assert (page.count("<img"), "লাহে লাহে" in page, "<b>" in page) == (3, True, False)


def test_a_pair_that_is_not_there_is_named(corpus):
    with pytest.raises(jaxmt.UserError, match=r"train\.en and train\.fr"):
        jaxmt.inspect(corpus, "en-fr")


def prose(rng, letters, length):
    return " ".join("".join(rng.choices(letters, k=rng.randint(2, 7))) for _ in range(length))


def invented(count, seed=0):
    """Sides whose lengths agree about as well as those of real translations do."""
    rng = random.Random(seed)
    lengths = [rng.randint(4, 30) for _ in range(count)]
    english = [prose(rng, "abcdefghij", n).capitalize() + "." for n in lengths]
    return english, [prose(rng, "কখগঘচছজ", round(n * rng.uniform(0.7, 1.1))) + "।" for n in lengths]


def findings(folder, pairs="en-as", **more):
    return [(f["kind"], f["lines"]) for f in jaxmt.inspect(folder, pairs, **more)["en-as"]["findings"]]


def write(folder, name, sides, codes=("en", "as")):
    folder.mkdir(exist_ok=True)
    for code, lines in zip(codes, sides, strict=True):
        write_lines(folder / f"{name}.{code}", lines)


def test_a_sound_corpus_has_no_findings(tmp_path):
    write(tmp_path, "train", invented(2000))
    write(tmp_path, "valid", invented(100, seed=1))
    assert findings(tmp_path) == []


@pytest.mark.parametrize("side", [0, 1])
def test_rows_80_to_120_shifted_by_one_are_pointed_at(tmp_path, side):
    sides = invented(200)
    sides[side].insert(119, sides[side].pop(79))
    write(tmp_path, "train", sides)
    ((kind, lines),) = findings(tmp_path)
    assert (kind, lines[0], lines[-1]) == ("shift", pytest.approx(80, abs=4), pytest.approx(120, abs=4))


def test_duplicates_copies_blanks_and_wrong_scripts_are_found_by_line(tmp_path):
    english, assamese = invented(100)
    english[9], assamese[9] = english[0], assamese[0] + " "
    assamese[19], assamese[29], assamese[39] = english[19].lower(), "", "यह हिंदी में लिखा गया है"
    write(tmp_path, "train", (english, assamese))
    assert findings(tmp_path) == [("blank", [30]), ("duplicate", [10]), ("copy", [20]), ("script", [40])]


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("escape", "Abc l&apos; eau def."),
        ("subword", "A bicy@@ cle."),
        ("subword", "▁A ▁dog"),
        ("marker", "<range>"),
        ("encoding", "It\x92s bad."),
        ("encoding", "A cafÃ© bad."),
    ],
)
def test_artifacts_of_other_tools_are_found_with_their_text(kind, line):
    english, assamese = invented(100)
    english[4] = line
    found = jaxmt.inspect({"en": english, "as": assamese}, "en-as")["en-as"]["findings"]
    (finding,) = (finding for finding in found if finding["kind"] == kind)
    assert finding["lines"] == [5]
    assert finding["examples"][0]["text"] == {"en": line, "as": assamese[4]}


def test_the_command_shows_the_plan_samples_and_flagged_text_and_saves_the_plan(tmp_path, cli):
    english, assamese = invented(30)
    english[9] = "It\x92s \x1b[2J bad."
    write(tmp_path / "corpus", "train", (english, assamese))
    arguments = ["inspect", "--pairs=en-as", "--output", tmp_path / "page.html"]
    _, stdout, stderr = cli(*arguments, "--data", tmp_path / "corpus")
    assert "en-as train: 30 pairs" in stderr
    assert english[0][:50] in stderr
    assert "10: It<U+0092>s <U+001B>[2J bad." in stdout
    assert english[6] in (tmp_path / "page.html").read_text()
    assert cli(*arguments, "--data", tmp_path / "data.toml")[1] == stdout


@pytest.mark.parametrize("output", ["train.en", "notes.txt"])
def test_the_page_never_replaces_a_file_of_the_corpus(tmp_path, cli, output):
    write(tmp_path, "train", invented(5))
    (tmp_path / "notes.txt").write_text("mine")
    before = (tmp_path / output).read_bytes()
    assert cli("inspect", "--pairs=en-as", "--data", tmp_path, "--output", tmp_path / output)[0] == 2
    assert (tmp_path / output).read_bytes() == before


def test_the_page_can_be_written_again_in_the_corpus_directory(tmp_path):
    write(tmp_path, "train", invented(5))
    for _ in range(2):
        jaxmt.inspect(tmp_path, "en-as", tmp_path / "page.html")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "data.toml",
        "page.html",
        "train.as",
        "train.en",
    ]


def test_leaks_are_found_in_other_pairs_and_in_monolingual_text(tmp_path, cli):
    train, test = invented(50), invented(10, seed=1)
    write(tmp_path / "as", "train", ([test[0][0].upper(), *train[0][1:]], train[1]))
    write(tmp_path / "as", "test", test)
    write(tmp_path / "kha", "train", ([f"12 {test[0][1]}"], ["khublei"]), ("en", "kha"))
    write_lines(tmp_path / "news", test[1][2:4])
    flags = ["--data", tmp_path, "--mono", f"as={tmp_path / 'news'}", "--output", tmp_path / "page", "--json"]
    found = json.loads(cli("inspect", "--pairs=en-as,en-kha", *flags)[1])["en-as"]["findings"]
    assert [(f["kind"], f["lines"]) for f in found] == [("leak", [1]), ("leak", [2]), ("leak", [3, 4])]
    assert "2 of 10 as lines also occur in" in (tmp_path / "page").read_text()


def test_conventions_that_differ_between_splits_are_named(tmp_path):
    write(tmp_path, "train", invented(100))
    english, assamese = invented(20, seed=1)
    write(tmp_path, "valid", ([line.lower().replace(".", " .") for line in english], assamese))
    assert [f["message"] for f in jaxmt.inspect(tmp_path, "en-as")["en-as"]["findings"]] == [
        "en-as: en lines that have no capitals: 0% in train, 100% in valid.",
        "en-as: en lines that space their punctuation off: 0% in train, 100% in valid.",
    ]
