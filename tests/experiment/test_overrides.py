from pathlib import Path

import pytest

from jaxmt.bundle import Bundle
from jaxmt.cli import parse_arguments
from jaxmt.config import command_overrides, for_model, load_config
from jaxmt.experiment.overrides.commands import check_train_overrides
from jaxmt.experiment.overrides.run import check_run_overrides, list_fixed_settings

BUNDLE = Path(__file__).parents[1] / "fixtures/bundle-format-1"
# No file exists but the bundle, so any work would end in another error.
COMMANDS = {
    "train": "train --data corpus --pairs en-qaa --workdir out",
    "run": "run --data corpus --pairs en-qaa --workdir out",
    "tune": "tune --model model --data corpus",
    "backtranslate": "backtranslate --model model --input text --output out",
    "translate": "translate --model model",
    "score": "score --model model --target text",
    "evaluate": "evaluate --ref text --hyp text",
}


def make_arguments(command, flags):
    return f"{COMMANDS[command]} {flags}".replace("+", "--config.").split()


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("train", "+only.fine-tuning.model.dropout=0.2", "Did you mean 'fine_tuning'"),
        ("train", "+only.fine_tuning.model.dropout=0.2", "only in the scopes en-qaa"),
        ("train", "+only.en-fr.model.dropout=0.2", "only in the scopes en-qaa"),
        ("train", "+tuning.metric=BLEU", "jaxmt train does not read it"),
        ("train", "+run.methods=all", "jaxmt train does not read it"),
        ("train", "+optimizer.name=adam +optimizer.momentum=0.9", "it is for Muon"),
        ("train", "--config=a3_108 +optimizer.newton_schulz_steps=5", "it is for Muon"),
        ("train", "+mixing.masking=0.2", "mixing.pretraining is 0"),
        ("train", "+mixing.real_share=0", "no back-translated pairs"),
        ("train", "+mixing.temperature=5", "one direction"),
        ("train", "+mixing.curriculum", "one pair of languages"),
        ("train", "--role=lm +model.encoder_layers=2", "role=lm does not read it"),
        ("train", "--role=length +decoding.beam_size=2", "role=length does not read it"),
        ("train", "--steps=5 +budget.epochs=2", "replace the whole budget"),
        ("train", "+data.pairs=en-qab", "another argument sets it to en-qaa"),
        ("train", "--device=cpu +device=gpu", "--device cpu conflicts with"),
        ("train", "--init-from BUNDLE +model.width=256", "the model to start from has"),
        ("train", "--init-from BUNDLE +data.vocab_size=4000", "keep the bundle's vocabulary"),
        ("train", "--extend BUNDLE +data.vocab_size=4000", "keep the bundle's vocabulary"),
        ("run", "+only.lm.model.width=128", "only in the scopes multilingual, en-qaa, fine_tuning"),
        ("run", "+only.qaa-en.model.dropout=0.2", "only in the scopes"),
        ("run", "+only.fine_tuning.model.width=256", "architecture of the one that it starts from"),
        ("run", "+only.fine_tuning.data.vocab_size=900", "only in the scopes"),
        ("run", "+only.en-qaa.optimizer.learning_rate=0.1", "only.fine_tuning.optimizer.learning_rate has"),
        ("run", "+only.multilingual.budget.minutes=1", "divides its minutes itself"),
        ("run", "+run.ensemble_size=3", "add ensemble to"),
        ("run", "+tuning.finalists=1", "add noisy_channel to"),
        ("run", "+backtranslation.search=sample", "add back_translation to"),
        ("run", "+run.methods=baseline --mono qaa=text", "--mono has no effect"),
        ("tune", "+model.dropout=0.2", "jaxmt tune does not read it"),
        ("tune", "+decoding.beam_size=2", "jaxmt tune does not read it"),
        ("tune", "--search=mbr +tuning.finalists=1", "add --search noisy-channel"),
        ("tune", "--grid=paper +tuning.grid=joint", "conflicts with"),
        ("backtranslate", "+optimizer.name=adam", "jaxmt backtranslate does not read it"),
        ("backtranslate", "+seed=1", "--seed"),
        ("backtranslate", "--search=beam +backtranslation.search=sample", "--search beam replaces it"),
        ("translate", "--columns=en=1", "no effect on standard input"),
        ("score", "--language=qaa --pair=en-qaa", "--pair has no effect with --language"),
        ("score", "--language=qaa --model=second", "not an ensemble"),
    ],
)
def test_an_ineffective_setting_is_refused_before_any_work(
    cli, tmp_path, monkeypatch, command, flags, message
):
    monkeypatch.chdir(tmp_path)
    status, _, error = cli(*(BUNDLE if word == "BUNDLE" else word for word in make_arguments(command, flags)))
    assert status == 2
    assert message in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("train", "--init-from=a --init-from=b"),
        ("train", "+data.paths=a +data.paths=b"),
        ("run", "--config=a --config=b"),
        ("tune", "--model=second"),
        ("backtranslate", "--input=second"),
        ("translate", "--input=a --input=b"),
        ("score", "--source=a --hyp=second"),
        ("evaluate", "--baseline=a --baseline=b"),
    ],
)
def test_a_second_path_or_list_is_refused(capsys, command, flags):
    with pytest.raises(SystemExit):
        parse_arguments(make_arguments(command, flags))
    assert "takes one value" in capsys.readouterr().err


def test_the_last_value_of_a_scalar_wins():
    arguments = parse_arguments(make_arguments("train", "--steps=1 --steps=2 +seed=1 +seed=2"))
    assert (arguments.steps, arguments.overrides) == (2, {"seed": "2"})


@pytest.mark.parametrize(
    ("name", "pairs", "overrides"),
    [
        ("samsung", "en-kha", {"only.lm.model.width": 128, "mixing.real_share": 0.5}),
        ("samsung", "en-kha", {"only.kha-en.optimizer.learning_rate": 0.1}),
        ("default", "en-kha", {"only.en-kha.optimizer.learning_rate": 1e-3}),
        ("default", "en-kha,kha-en", {"only.kha-en.decoding.beam_size": 2, "tuning.metric": "BLEU"}),
        ("default", "en-kha", {"only.en-kha.data.vocab_size": 900, "seed": 1, "device": "gpu"}),
        ("all_methods", "en-kha", {"only.length.model.width": 64, "run.ensemble_size": 3}),
    ],
)
def test_an_override_that_a_run_reads_is_accepted(name, pairs, overrides):
    arguments = command_overrides(pairs=pairs, minutes=5, mono=["kha=text"])
    assert check_run_overrides(load_config(name, overrides | arguments), overrides, arguments) is None


def test_the_recipe_cannot_mask_a_directions_learning_rate():
    overrides = {"only.en-kha.optimizer.learning_rate": 1e-3}
    fixed_settings = list_fixed_settings(load_config(overrides=overrides), overrides)
    assert "only.fine_tuning.optimizer.learning_rate" in fixed_settings


def test_fine_tuning_accepts_the_overrides_that_trained_the_origin():
    base = Bundle.load(BUNDLE)
    origin = base.model(next(iter(base.routes)))
    overrides = {name: origin.training["settings"][name] for name in ("model.width", "data.vocab_size")}
    config = for_model(load_config(overrides=overrides | {"data.pairs": "en-qaa"}), continues=True)
    assert check_train_overrides(config, overrides, {}, base, origin) is None
