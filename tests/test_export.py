import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import ctranslate2
import numpy as np
import pytest
from markdown_it import MarkdownIt

import jaxmt
from data_pipeline.corpus import Direction, ParallelText
from data_pipeline.length_statistics import LengthStatistics
from data_pipeline.lines import read_lines
from data_pipeline.profile import Profile
from data_pipeline.vocabulary import Vocabulary, learn_languages
from jaxmt.bundle import Bundle
from jaxmt.exporting.ctranslate2 import write as export_ctranslate2
from jaxmt.routes import Model, Route
from tests import toys

DIRECTION = Direction("en", "qaa")
FORMAT_1_BUNDLE = Path(__file__).parent / "fixtures/bundle-format-1"
ORBAX_CODE, CTRANSLATE2_CODE = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/export.md").read_text(), re.S
)


def load_documented_translate():
    namespace = {}
    exec(CTRANSLATE2_CODE, namespace)
    return namespace["translate"]


def read_short_lines(demo):
    """Returns a few test lines that fit one batch shape, since each shape compiles a search."""
    return sorted(read_lines(demo / "synthetic-data/test.en"), key=len)[:8]


def assert_same_translations(exported_texts, translations):
    """CTranslate2 continues where jaxmt cuts a line off, so only the prefix of such a line is compared."""
    prefixes = [
        text[: len(translation.text)] if "cut" in translation.flags else text
        for text, translation in zip(exported_texts, translations, strict=True)
    ]
    assert prefixes == [translation.text for translation in translations]


def test_the_documented_way_to_feed_an_export_gives_our_greedy_output(demo, translator, tmp_path, cli):
    output_directory = tmp_path / "my export"
    status, _, _ = cli(
        "export", "--model", demo / "model", "--format=ctranslate2", "--output", output_directory
    )
    assert status == 0
    lines = [line.title().replace(" .", ".") for line in read_short_lines(demo)]
    for pair in "en-qaa", "en-qab":
        exported_texts = load_documented_translate()(str(output_directory), pair, lines, beam_size=1)
        translations = translator.translate_detailed(lines, pair, beam_size=1, repair=False)
        assert sum(bool(translation.flags) for translation in translations) <= 1
        assert_same_translations(exported_texts, translations)


@pytest.fixture
def source_tokens(monkeypatch):
    """Records the token sequences that CTranslate2 is asked to translate."""
    recorded = []

    class RecordingTranslator(ctranslate2.Translator):
        def translate_batch(self, sources, **options):
            recorded.extend(sources)
            return super().translate_batch(sources, **options)

    monkeypatch.setattr(ctranslate2, "Translator", RecordingTranslator)
    return recorded


@pytest.mark.parametrize(
    ("length_control", "beam_settings"),
    [
        ("none", {}),
        ("ratio", {}),
        ("none", {"length_control": "ratio", "length_ratio": 0.7}),
        ("sampled", {"seed": 7}),
        ("predicted", {"length_ratio": 1.2}),
    ],
)
def test_ctranslate2_keeps_the_default_length_control(
    demo, full_translator, tmp_path, source_tokens, length_control, beam_settings
):
    route = full_translator.bundle.routes[DIRECTION].with_settings("beam", **beam_settings)
    bundle = full_translator.bundle.with_route(
        DIRECTION, length_control=length_control, decoding=route.decoding
    )
    export_ctranslate2(bundle, route.roles["direct"], tmp_path)
    lines = read_short_lines(demo)

    exported_texts = load_documented_translate()(str(tmp_path), "en-qaa", lines, beam_size=1)

    translations = jaxmt.Translator(bundle, "float32").translate_detailed(lines, beam_size=1, repair=False)
    length_tokens = [[token for token in tokens if token.startswith("<length:")] for tokens in source_tokens]
    assert length_tokens == [[f"<length:{t.control}>"] if t.control else [] for t in translations]
    assert_same_translations(exported_texts, translations)


def test_ctranslate2_gives_a_length_token_to_a_model_that_always_had_one(tmp_path, source_tokens):
    bundle = Bundle.load(FORMAT_1_BUNDLE).with_route(DIRECTION, length_control="ratio")
    model = dataclasses.replace(bundle.model(DIRECTION), length_token=1.0)
    (name,) = bundle.models
    export_ctranslate2(dataclasses.replace(bundle, models={name: model}), name, tmp_path)
    load_documented_translate()(str(tmp_path), "en-qaa", ["the dog sees the cat ."], max_decoding_length=1)
    assert source_tokens[0][-1] == "<length:6>"


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"pre_norm": False, "norm": "layer", "bias": True, "activation": "gelu", "tied_embeddings": "none"},
        {"norm": "layer", "tied_embeddings": "decoder", "positions": "rotary"},
        {"positions": "mixed"},
    ],
)
def test_every_architecture_gives_the_same_probabilities(translator, tmp_path, form):
    vocabulary = translator.bundle.vocabulary
    network = toys.network(vocab_size=len(vocabulary.tokenizer), **form)
    model = dataclasses.replace(
        translator.bundle.model(DIRECTION), architecture=network.architecture, weights=network.weights
    )
    route = dataclasses.replace(translator.bundle.routes[DIRECTION], roles={"direct": "toy"})
    export_ctranslate2(Bundle(vocabulary, {"toy": model}, {DIRECTION: route}), "toy", tmp_path)
    exported = ctranslate2.Translator(str(tmp_path))

    source, target = vocabulary.tokenizer.encode(["the dog sees the cat .", "the old king"]).to_lists()
    source = [*vocabulary.language_tags(DIRECTION), *source]
    (theirs,) = exported.score_batch(
        *([[vocabulary.tokenizer.pieces[i] for i in ids]] for ids in (source, target))
    )
    logits = np.where(
        vocabulary.tokenizer.writable, toys.logits(network, [*source, 1], [*target, 1]), -np.inf
    )
    ours = logits[np.arange(len(target) + 1), [*target, 1]] - np.log(np.exp(logits).sum(axis=-1))
    np.testing.assert_allclose(theirs.log_probs, ours, atol=1e-4)


def test_an_export_overwrites_nothing(demo):
    with pytest.raises(jaxmt.UserError, match="left alone"):
        jaxmt.export(demo / "model", demo / "model", "ctranslate2")


def test_an_orbax_export_is_a_bundle_with_a_card_that_orbax_alone_can_read(demo, tmp_path, cli):
    flags = "--format=orbax", "--precision=bfloat16", "--pair=en-qab", "--output", tmp_path / "mni-bundle"
    assert cli("export", "--model", demo / "model", *flags)[0] == 0
    lines = ["the dog sees the cat ."]
    exported, whole = (
        jaxmt.Translator.load(p, "bfloat16") for p in (tmp_path / "mni-bundle", demo / "model")
    )
    assert exported.translate_detailed(lines) == whole.translate_detailed(lines, "en-qab")

    card = (tmp_path / "mni-bundle/README.md").read_text()
    assert str(demo) not in card
    for fact in "| train, en-qab | 4,000 |", "| `model.width` | 96 |", "en-qab chrF":
        assert fact in card
    check = "import sys; assert 'jaxmt' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", ORBAX_CODE + check], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == f"({len(whole.bundle.vocabulary.tokenizer)}, 96) bfloat16\n"


def export_bundle(bundle, directory, export_format="orbax"):
    bundle.save(directory / "model")
    return jaxmt.export(directory / "model", directory / "export", export_format)


def find_exported_strings(export_directory, strings):
    """Returns those of `strings` that any file contains, as UTF-8 or with JSON's escapes."""
    content = b"".join(path.read_bytes() for path in export_directory.rglob("*") if path.is_file())
    return [s for s in strings if s.encode() in content or json.dumps(s)[1:-1].encode() in content]


@pytest.mark.parametrize("export_format", ["orbax", "ctranslate2"])
def test_an_export_trained_on_chinese_has_no_sentence_and_no_rare_string(tmp_path, export_format):
    names = ["张伟", "王芳", "李娜", "刘洋"]
    cities = ["北京", "上海", "广州", "深圳"]
    sentences = [f"{name}明天要去{city}开会" for name in names for city in cities]
    targets = [f"meeting {index} is tomorrow" for index in range(len(sentences))]
    sentences.append("欧阳锋的电话是13912345678")
    targets.append("ouyang has the number 13912345678")
    text = ParallelText(Direction("zh", "en"), "private", sentences, targets, range(len(sentences)))
    texts = [text, text.facing(text.direction.reversed)]
    vocabulary = Vocabulary.learn(texts, learn_languages(texts, texts, False), 8000)
    network = toys.network(vocab_size=len(vocabulary.tokenizer))
    model = Model(network.architecture, network.weights, (text.direction,))
    route = Route({"direct": "toy"}, LengthStatistics(1.0, 0.1, 20, 1, 20), {"beam": {}})
    bundle = Bundle(vocabulary, {"toy": model}, {text.direction: route})

    export_directory = export_bundle(bundle, tmp_path, export_format)

    strings = [*sentences, *targets, "欧阳", "13912345678", "ouyang", str(tmp_path), "tomorrow"]
    assert find_exported_strings(export_directory, strings) == ["tomorrow"]


def test_an_export_keeps_the_profile_words_that_are_known_to_be_frequent(tmp_path):
    bundle = Bundle.load(FORMAT_1_BUNDLE)
    text = ParallelText.monolingual("fr", "news", [f"aujourd'hui {index}" for index in range(3)])
    vocabulary = bundle.vocabulary.including(learn_languages([text], [], False))
    exported = Bundle.load(export_bundle(dataclasses.replace(bundle, vocabulary=vocabulary), tmp_path))
    assert exported.vocabulary.languages["fr"].profile.common == ["aujourd'hui"]


def test_an_export_of_an_old_bundle_drops_private_words_and_names(tmp_path):
    bundle = Bundle.load(FORMAT_1_BUNDLE)
    ((name, model),) = bundle.models.items()
    profile = Profile(["LATIN"], ["the", "欧阳锋住在白驼山", "ouyang", "dog"])
    languages = bundle.vocabulary.languages
    languages = languages | {"en": dataclasses.replace(languages["en"], profile=profile)}
    private_settings = {"data.paths": ["/home/ann"], "data.columns": "en=Diagnosis", "data.ward_7": 1}
    training = model.training | {
        "data": [entry | {"name": "patients.xlsx"} for entry in model.training["data"]],
        "settings": model.training["settings"] | private_settings,
    }
    models = {name: dataclasses.replace(model, training=training)}
    vocabulary = Vocabulary(bundle.vocabulary.tokenizer, languages)

    export_directory = export_bundle(Bundle(vocabulary, models, bundle.routes), tmp_path)

    exported = Bundle.load(export_directory)
    assert not find_exported_strings(export_directory, ["patients", "/home/ann", "Diagnosis", "ward_7"])
    assert exported.vocabulary.languages["en"].profile.common == ["the", "dog"]
    assert exported.models[name].training["settings"] == model.training["settings"]


@pytest.mark.parametrize("export_format", ["orbax", "ctranslate2"])
def test_only_an_old_tokenizer_is_exported_with_a_warning(demo, tmp_path, cli, export_format):
    def get_messages(model, output_directory):
        return cli("export", "--model", model, "--format", export_format, "--output", output_directory)[2]

    assert "earlier release" in get_messages(FORMAT_1_BUNDLE, tmp_path / "old")
    assert "earlier release" not in get_messages(demo / "model", tmp_path / "new")


def test_the_card_renders_user_text_literally(tmp_path):
    bundle = Bundle.load(FORMAT_1_BUNDLE)
    markup = "<b>x</b> [a](b) ![c](d) *e* _f_ `g` ~~h~~ | &amp; \\"
    direction = Direction("a-_b_-c", "qaa")
    model = bundle.model(DIRECTION)
    training = model.training | {
        "origin": f"{markup}\n# title",
        "settings": {"data.pairs": markup},
    }
    model = dataclasses.replace(model, directions=(direction,), training=training)
    route = dataclasses.replace(bundle.routes[DIRECTION], roles={"direct": "toy"})

    export_directory = export_bundle(Bundle(bundle.vocabulary, {"toy": model}, {direction: route}), tmp_path)

    parser = MarkdownIt().enable(["table", "strikethrough"])
    blocks = parser.parse((export_directory / "README.md").read_text())
    texts = [span.content for block in blocks for span in block.children or [] if span.type == "text"]
    assert "Model card: a-_b_-c:qaa" in texts
    assert markup in texts
    assert f"It started from the model {markup} # title." in texts
